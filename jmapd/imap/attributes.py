"""How each FETCH attribute is answered (RFC 9051 §7.5.2), and what it needs from the store."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter

import msgspec
import orjson

from capabilities.core.wire import Ids
from capabilities.imap.messages import Message
from capabilities.mail.mime.bodystructure import render_body, render_bodystructure
from capabilities.mail.mime.parts import load_structure
from jmapd.imap import sections
from jmapd.imap.grammar.dates import MONTHS
from jmapd.imap.grammar.encode import attribute_name, string
from jmapd.imap.grammar.fetch import (
    Attribute,
    Binary,
    BinarySize,
    BodySection,
    Item,
    Partial,
    Preview,
    Section,
    SectionText,
)
from jmapd.imap.session import Session
from storage.clock import SECOND

FETCH_LINE = b"* %%d FETCH (%b)\r\n"

_AS_SECTIONS: dict[Attribute, BodySection] = {
    Item.RFC822: BodySection(Section()),
    Item.RFC822_HEADER: BodySection(Section(text=SectionText.HEADER), peek=True),
    Item.RFC822_TEXT: BodySection(Section(text=SectionText.TEXT)),
}


class Render(msgspec.Struct, frozen=True):
    """An attribute that is answered from stored values, for a page of messages at a time."""

    field: str
    form: bytes
    """With one place for a value."""
    values: Callable[[Sequence[Message]], Iterable[bytes | int]]


def rendered(
    form: bytes, numbers: Sequence[int], renders: Sequence[Render], messages: Sequence[Message]
) -> Iterator[bytes]:
    """`form` has a place for a message's number, escaped, and one for its attributes."""
    line = form % b" ".join([render.form for render in renders])
    columns = [render.values(messages) for render in renders]
    return map(line.__mod__, zip(numbers, *columns, strict=True))


def _stored(field: str, form: bytes) -> Render:
    return Render(field, form, partial(map, attrgetter(field)))


def _made(field: str, name: bytes, make: Callable[[Message], bytes]) -> Render:
    return Render(field, name + b" %b", partial(map, make))


class Content(msgspec.Struct, frozen=True):
    """An attribute that is answered from the message's own bytes."""

    name: bytes
    locate: Callable[[Message], sections.Span | None]
    partial: Partial | None
    peek: bool
    binary: bool
    fields: set[str]


def content_of(attribute: Attribute) -> Content | None:
    name = attribute_name(attribute)
    match _AS_SECTIONS.get(attribute, attribute):
        case BodySection(section, window, peek):
            fields = sections.fields_needed(section)
            return Content(name, sections.locator(section), window, peek, False, fields)
        case Binary(part, window, peek):
            fields = {"size", "structure"}
            return Content(
                name, lambda m: sections.decoded_span(m, part), window, peek, True, fields
            )
    return None


def renderer(session: Session, attribute: Attribute) -> Render:
    """For an attribute that is neither FLAGS nor content."""
    account_id, rev2, name = session.view.ref.account_id, session.rev2, attribute_name(attribute)
    match attribute:
        case Item.UID:
            return _stored("uid", b"UID %d")
        case Item.MODSEQ:
            return _stored("modseq", b"MODSEQ (%d)")
        case Item.RFC822_SIZE:
            return _stored("size", b"RFC822.SIZE %d")
        case Item.INTERNALDATE:
            return _made("received_at", name, lambda m: _date_time(m.received_at))
        case Item.SAVEDATE:
            return _made("saved_at", name, lambda m: _date_time(m.saved_at))
        case Item.ENVELOPE:
            return _stored("envelope", b"ENVELOPE %b")
        case Item.BODYSTRUCTURE if not rev2:
            return _stored("bodystructure", b"BODYSTRUCTURE %b")
        case Item.BODYSTRUCTURE | Item.BODY:
            render = render_body if attribute is Item.BODY else render_bodystructure
            return _made(
                "structure", name, lambda m: render(load_structure(m.structure), rev2=rev2)
            )
        case Item.EMAILID:
            # RFC 8474 §5.1: it names the content, so it survives a copy and a restore.
            return _stored("content_id", b"EMAILID (%b%%d)" % Ids("B", account_id).prefix.encode())
        case Item.THREADID:
            return _stored("thread_id", b"THREADID (%b%%d)" % Ids("T", account_id).prefix.encode())
        case Preview():
            return _made("summary", b"PREVIEW", lambda m: _preview(m, session.utf8))
    assert isinstance(attribute, BinarySize)
    field = "structure" if attribute.part else "size"
    return _made(field, name, lambda m: _binary_size(m, attribute))


def _preview(message: Message, utf8: bool) -> bytes:
    return string(orjson.loads(message.summary)["preview"], utf8=utf8)


def _binary_size(message: Message, attribute: BinarySize) -> bytes:
    span = sections.decoded_span(message, attribute.part)
    return b"%d" % (span.size if span else 0)


def _date_time(instant: int) -> bytes:
    year, month, day, hour, minute, second, *_ = time.gmtime(instant // SECOND)
    moment = day, MONTHS[month - 1], year, hour, minute, second
    return b'"%02d-%b-%04d %02d:%02d:%02d +0000"' % moment
