"""The text of a message: for reading, for previews and for search."""

import codecs
from collections.abc import Iterable, Iterator

import msgspec

from capabilities.mail.mime import transfer
from capabilities.mail.mime.buffer import Buffer, release, windows
from capabilities.mail.mime.fields import parse_fields, unfold
from capabilities.mail.mime.markup import html_text
from capabilities.mail.mime.parts import MESSAGE_TYPES, Part, split, walk
from capabilities.mail.mime.words import UTF8, decode_words, find_codec
from storage.text import storable

MAX_SEARCHABLE_CHARACTERS = 4_000_000
MAX_SEARCHED_BYTES = 16 * 1024 * 1024  # of the bodies of one message, before decoding
MAX_PREVIEW_CHARACTERS = 256  # RFC 8621 §4.1.4

_PREVIEW_PARTS = 4
_PREVIEW_BYTES = {"text/plain": 4096, "text/html": 64 * 1024}
_PRIMARY_FIELDS = frozenset({"from", "to", "cc", "bcc", "subject"})
_SIGNATURE_FIELDS = ("dkim-signature", "arc-seal", "arc-message-signature")
_REPORT_TYPES = ("delivery-status", "disposition-notification", "global-headers")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, UTF8),
    (codecs.BOM_UTF16_LE, codecs.lookup("utf-16-le")),
    (codecs.BOM_UTF16_BE, codecs.lookup("utf-16-be")),
)


class BodyValue(msgspec.Struct, frozen=True, rename="camel"):
    """An EmailBodyValue (RFC 8621 §4.1.4)."""

    value: str
    is_encoding_problem: bool
    is_truncated: bool


def body_value(part: Part, body: bytes | Iterable[bytes], max_bytes: int = 0) -> BodyValue:
    """Decode a part's stored body, given whole or in chunks. `max_bytes` is maxBodyValueBytes.

    With a limit, no more chunks are taken than it calls for.
    """
    # No charset needs more than eight bytes for a character, escape sequences included.
    enough = 8 * max_bytes + 64
    data = bytearray()
    is_whole = True
    for chunk in transfer.decode(part.encoding, [body] if isinstance(body, bytes) else body):
        data += chunk
        if max_bytes and len(data) > enough:
            del data[enough:]
            is_whole = False
            break
    text, is_malformed = _decode_charset(bytes(data), part, is_whole=is_whole)
    text = text.replace("\r\n", "\n")
    is_truncated = not is_whole or 0 < max_bytes < len(text.encode())
    if is_truncated:
        # RFC 8621 §4.2: cut neither a character nor a tag.
        text = text.encode()[:max_bytes].decode("utf-8", "ignore")
        if part.type == "text/html" and (opening := text.find("<", text.rfind(">") + 1)) >= 0:
            text = text[:opening]
    is_problem = is_malformed or part.encoding not in transfer.KNOWN_ENCODINGS
    return BodyValue(text, is_problem, is_truncated)


def _decode_charset(data: bytes, part: Part, *, is_whole: bool) -> tuple[str, bool]:
    """Text, and whether it had a problem. No charset or an unknown one is read as UTF-8."""
    declared = find_codec(part.parameters.get("charset") or "utf-8")
    codec = declared or UTF8
    # The Encoding Standard lets a byte order mark overrule the label.
    for mark, marked in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            data, codec = data[len(mark) :], marked
            break
    try:
        return codec.decode(data, "strict")[0], declared is None
    except UnicodeDecodeError as error:
        is_only_cut = not is_whole and error.end == len(data)
        return codec.decode(data, "replace")[0], declared is None or not is_only_cut


def _opening_text(raw: Buffer, part: Part, limit: int) -> str:
    """The text in the first `limit` stored bytes of a part's body."""
    end = min(part.end, part.body_start + limit)
    data = b"".join(transfer.decode(part.encoding, windows(raw, part.body_start, end)))
    return _decode_charset(data, part, is_whole=end == part.end)[0]


def preview(raw: Buffer, text_body: list[Part]) -> str:
    """The opening words of a message, leaving out quoted lines if it has any others."""
    for part in [part for part in text_body if part.type in _PREVIEW_BYTES][:_PREVIEW_PARTS]:
        text = _opening_text(raw, part, _PREVIEW_BYTES[part.type])
        if part.type == "text/html":
            text = next(html_text(text), "")
        elif ">" in text:
            own = " ".join([line for line in text.split("\n") if not line.startswith(">")])
            text = own.strip() or text
        if words := text.lstrip()[: 3 * MAX_PREVIEW_CHARACTERS].split():
            return storable(" ".join(words)[:MAX_PREVIEW_CHARACTERS].rstrip())
    return ""


def searchable_text(raw: Buffer, root: Part) -> tuple[str, str, str]:
    """The body's text; the addresses, subject and attachment names; and the other headers."""
    primary, others = [], []
    for name, value in _readable_fields(raw, root):
        if name.lower() in _PRIMARY_FIELDS:
            primary.append(value)
        else:
            others.append(f"{name}: {value}")
    primary += [part.name for part in walk(root) if part.name]
    texts = []
    room = MAX_SEARCHABLE_CHARACTERS
    for text in _BodyReader().texts(raw, root, is_decoded=False):
        texts.append(text[:room])
        room -= len(text) + 1
        if room <= 0:
            break
    return storable("\n".join(texts)), "\n".join(primary), "\n".join(others)


def _readable_fields(raw: Buffer, message: Part) -> list[tuple[str, str]]:
    header = raw[message.header_start : message.body_start]
    release(raw)
    return [
        # A word in quotes or in a comment is shown decoded, so it must be found that way too.
        (field.name, storable(decode_words(unfold(field.value), anywhere=True)))
        for field in parse_fields(header)
        if not field.name.lower().endswith(_SIGNATURE_FIELDS)
    ]


class _BodyReader:
    """Reads the text of parts until MAX_SEARCHED_BYTES are spent."""

    def __init__(self) -> None:
        self._budget = MAX_SEARCHED_BYTES

    def texts(self, raw: Buffer, root: Part, *, is_decoded: bool) -> Iterator[str]:
        for part in walk(root):
            if part.type in MESSAGE_TYPES and part.children:
                yield self._header(raw, part.children[0])
            elif part.type in MESSAGE_TYPES and not is_decoded:
                end = part.body_start + self._spend(part)
                data = b"".join(transfer.decode(part.encoding, windows(raw, part.body_start, end)))
                message = split(data)
                yield self._header(data, message)
                yield from self.texts(data, message, is_decoded=True)
            elif part.type == "text/html":
                yield from html_text(_opening_text(raw, part, self._spend(part)))
            elif part.type.startswith("text/") or part.type.endswith(_REPORT_TYPES):
                yield _opening_text(raw, part, self._spend(part)).replace("\r\n", "\n")

    def _spend(self, part: Part) -> int:
        granted = min(self._budget, part.end - part.body_start)
        self._budget -= granted
        return granted

    @staticmethod
    def _header(raw: Buffer, message: Part) -> str:
        return "\n".join(f"{name}: {value}" for name, value in _readable_fields(raw, message))
