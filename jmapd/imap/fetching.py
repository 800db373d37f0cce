"""FETCH, a page at a time, no faster than the client reads."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import aclosing, suppress

from capabilities.imap.marking import Edit, store_flags
from capabilities.imap.messages import Message, Page, read_page
from capabilities.mail.keywords import is_seen
from jmapd.imap import sections
from jmapd.imap.attributes import FETCH_LINE, Content, Render, content_of, rendered, renderer
from jmapd.imap.grammar import commands, flags
from jmapd.imap.grammar.encode import literal_prefix, without_nul
from jmapd.imap.grammar.errors import ProtocolError
from jmapd.imap.grammar.fetch import Attribute, Item
from jmapd.imap.resync import changed_since
from jmapd.imap.scripts import after_storing
from jmapd.imap.session import Handlers, Session
from jmapd.imap.updates import flag_renderer
from storage.ahead import in_turn
from storage.blobs.store import Blob
from storage.db.database import in_chunks
from storage.errors import Damaged, Refusal, Unavailable

MAX_ATTRIBUTES = 500

_PAGE_OF_BODIES = 128
_PAGE_OF_FORMS = 1024
_PAGE_OF_FLAGS = 2048
_FORMS = {"envelope", "bodystructure", "structure", "summary"}
_MARK_SEEN = Edit("add", [flags.SEEN])


async def fetch(session: Session, command: commands.Fetch) -> str | None:
    view = session.view
    if len(command.attributes) > MAX_ATTRIBUTES:
        raise Refusal("limit", f"FETCH takes at most {MAX_ATTRIBUTES} attributes")
    if command.vanished and not session.qresync:
        raise ProtocolError("ENABLE QRESYNC first")
    attributes = [Item.UID, *command.attributes] if command.uid else [*command.attributes]
    if command.changed_since is not None:
        attributes.append(Item.MODSEQ)
    if Item.MODSEQ in attributes:
        session.use_condstore()
    if command.changed_since is None:
        uids = view.resolve(command.messages, command.uid)
    else:
        uids = await changed_since(
            session,
            command.messages,
            command.changed_since,
            uid=command.uid,
            vanished=command.vanished,
        )
    answer = _Answer(session, dict.fromkeys(attributes))
    async with aclosing(in_turn(map(answer.read, in_chunks(uids, answer.page_size)), 1)) as pages:
        async for chunk, page in pages:
            await answer.send(chunk, page)
    if answer.damaged:
        raise Damaged(f"The stored message with UID {answer.damaged[0]} is damaged")
    # RFC 5530 §3. RFC 2180 §4.1.2 would allow a NO, which clients show as an error.
    return "EXPUNGEISSUED" if answer.missed and not command.uid else None


class _Answer:
    def __init__(self, session: Session, attributes: Collection[Attribute]) -> None:
        self._session = session
        self._attributes = attributes
        self._contents: list[Content] = []
        self._renders: list[Render | None] = []
        """None stands for FLAGS, which are spelled anew for each page."""
        fields: set[str] = set()
        for attribute in attributes:
            if content := content_of(attribute):
                self._contents.append(content)
                fields |= content.fields
            elif attribute is Item.FLAGS:
                self._renders.append(None)
            else:
                self._renders.append(render := renderer(session, attribute))
                fields.add(render.field)
        self._fields = frozenset(fields)
        self.page_size = _PAGE_OF_FORMS if fields & _FORMS else _PAGE_OF_FLAGS
        if self._contents:
            self.page_size = _PAGE_OF_BODIES
        # The work done between two turns of the loop stays the same, however much is asked.
        self.page_size //= 1 + len(attributes) // 12
        view = session.view
        may_mark = not view.read_only and "s" in view.rights
        self._marks_seen = may_mark and not all(content.peek for content in self._contents)
        self.missed = False
        self.damaged: list[int] = []

    async def read(self, uids: list[int]) -> tuple[list[int], Page]:
        ref, bodies = self._session.view.ref, bool(self._contents)
        return uids, await self._session.read(read_page, ref, uids, self._fields, bodies=bodies)

    async def send(self, uids: list[int], page: Page) -> None:
        session, connection = self._session, self._session.connection
        # The next page's read must start before this one takes the loop.
        await asyncio.sleep(0)
        messages = page.messages
        if list(self._attributes) == [Item.UID]:
            # The session knows this much even of a message that another has expunged.
            messages = [Message(uid, "", False, 0) for uid in uids]
        self.missed |= len(messages) < len(uids)
        marked = await self._mark_seen(page) if self._marks_seen else ()
        shows_flags = marked or Item.FLAGS in self._attributes
        render_flags = flag_renderer(session, page if shows_flags else Page([], {}))
        renders = [render or render_flags for render in self._renders]
        numbers = session.view.numbers_of([message.uid for message in messages])
        if self._contents:
            starts = self._starts(numbers, messages, renders)
            if marked:
                longer = self._starts(numbers, messages, renders + self._unasked(render_flags))
                pairs = zip(messages, starts, longer, strict=True)
                starts = [long if each.uid in marked else short for each, short, long in pairs]
            wanted = [page.blobs[message.content_id] for message in messages]
            async with aclosing(session.services.store.blobs.read_ahead(wanted)) as blobs:
                for start, message in zip(starts, messages, strict=True):
                    await self._send_contents(start, message, await anext(blobs))
                    if connection.is_full:
                        await connection.flush()
        else:
            connection.send(b"".join(rendered(FETCH_LINE, numbers, renders, messages)))
        if connection.is_full:
            await connection.flush()

    @staticmethod
    def _starts(
        numbers: Sequence[int], messages: Sequence[Message], renders: Sequence[Render]
    ) -> list[bytes]:
        """Each response, up to its first content."""
        return list(rendered(b"* %%d FETCH (%b" + b" " * bool(renders), numbers, renders, messages))

    def _unasked(self, render_flags: Render) -> list[Render]:
        """What must be added when fetching sets \\Seen (RFC 7162 §3.1.4.1)."""
        session = self._session
        implied = [Item.UID, Item.MODSEQ] if session.condstore else []
        renders = [renderer(session, item) for item in implied if item not in self._attributes]
        return renders if Item.FLAGS in self._attributes else [*renders, render_flags]

    async def _mark_seen(self, page: Page) -> Collection[int]:
        session = self._session
        unseen = {each.uid: each for each in page.messages if not is_seen(each.keywords)}
        # Mail can be read on a full disk, and after the right to mark it was taken away.
        with suppress(Unavailable, Refusal):
            if unseen:
                stored = await session.write(store_flags, session.view.ref, [*unseen], _MARK_SEEN)
                session.view.skip(*stored.modseqs)
                await after_storing(session, stored)
                page.flags.update(stored.changed.flags)
                for now in stored.changed.messages:
                    was = unseen[now.uid]
                    was.keywords, was.deleted, was.modseq = now.keywords, now.deleted, now.modseq
                return {each.uid for each in stored.changed.messages}
        return ()

    async def _send_contents(self, before: bytes, message: Message, blob: Blob) -> None:
        spans = [content.locate(message) for content in self._contents]
        if blob.data is None:
            await self._stream_contents(before, spans, blob)
            return
        try:
            raw = self._session.services.store.blobs.open_inline(blob)
        except Damaged:
            self.damaged.append(message.uid)
            return
        send = self._session.connection.send
        for content, span in zip(self._contents, spans, strict=True):
            data = sections.cut(raw, span, content.partial) if span else b""
            binary = content.binary and b"\0" in data
            send(b"%b%b %b" % (before, content.name, literal_prefix(len(data), binary=binary)))
            send(data if binary else without_nul(data))
            before = b" "
        send(b")\r\n")

    async def _stream_contents(
        self, before: bytes, spans: list[sections.Span | None], blob: Blob
    ) -> None:
        connection, blobs = self._session.connection, self._session.services.store.blobs
        for content, span in zip(self._contents, spans, strict=True):
            size, chunks = await sections.stream(
                blobs, blob, span or sections.Span(0, 0, 0), content.partial
            )
            # An object that cannot be read at all fails here, while a NO can still be said.
            chunk = await anext(chunks, None)
            connection.in_literal = True
            prefix = literal_prefix(size, binary=content.binary)
            connection.send(b"%b%b %b" % (before, content.name, prefix))
            while chunk is not None:
                connection.send(chunk if content.binary else without_nul(chunk))
                if connection.is_full:
                    await connection.flush()
                chunk = await anext(chunks, None)
            before = b" "
        connection.send(b")\r\n")
        connection.in_literal = False


HANDLERS: Handlers = {commands.Fetch: fetch}
