"""APPEND, COPY and MOVE."""

from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack

from capabilities.imap import adding
from capabilities.imap.adding import Batch, Placed
from capabilities.imap.folders import Ref, find_target, may_be_shared, own_account
from capabilities.imap.messages import read_page
from capabilities.imap.status import status_of
from jmapd.imap import sections
from jmapd.imap.grammar import commands, flags
from jmapd.imap.grammar.framer import Spooled
from jmapd.imap.grammar.sequence import format_rising
from jmapd.imap.grammar.url import MessageUrl
from jmapd.imap.literals import chunks_in
from jmapd.imap.marking import require_writable
from jmapd.imap.scripts import after_adding
from jmapd.imap.session import Handlers, Session
from storage.clock import SECOND
from storage.db.database import CHUNK, in_chunks
from storage.errors import Refusal

_PAGE = 128
_KEPT = frozenset({"received_at"})


async def append(session: Session, command: commands.Append) -> str | None:
    view = session.selected
    claims = view.ref if view and not view.read_only and not session.rev2 else None
    if any(isinstance(part, MessageUrl) for new in command.messages for part in new.parts):
        await session.read(find_target, command.mailbox)
    async with AsyncExitStack() as stack:
        batch = Batch(session.services.store, stack, await _account_of(session, command.mailbox))
        for new in command.messages:
            received_at = int(new.received.timestamp()) * SECOND if new.received else None
            await batch.add(_joined(session, new), new.flags, received_at)
        placed = await session.write(adding.append, command.mailbox, batch, claims)
    if view:
        view.add_recent(placed.recent)
    await after_adding(session, placed, "APPEND")
    if placed.uid_validity is None:
        return None
    return f"APPENDUID {placed.uid_validity} {format_rising(placed.uids).decode()}"


async def _account_of(session: Session, name: str) -> int:
    if may_be_shared(name):
        return (await session.read(find_target, name)).account_id
    return own_account(session.actor)


async def _joined(session: Session, new: commands.NewMessage) -> AsyncIterator[bytes]:
    for part in new.parts:
        chunks = chunks_in(part) if isinstance(part, Spooled) else await _at_url(session, part)
        async for chunk in chunks:
            yield chunk


async def _at_url(session: Session, url: MessageUrl) -> AsyncIterator[bytes]:
    """RFC 4469 §3."""
    bad = Refusal("badUrl", "The URL names no stored text", code=f"BADURL {url.text}")
    ref: Ref | None = session.view.ref if session.selected else None
    fields = frozenset(sections.fields_needed(url.section))
    try:
        if url.mailbox is not None:
            status = await session.read(status_of, url.mailbox)
            ref = status.ref if url.uidvalidity in (None, status.uid_validity) else None
        if ref is None:
            raise bad
        page = await session.read(read_page, ref, [url.uid], fields, bodies=True)
    except Refusal:
        raise bad from None
    if not page.messages or not (span := sections.locator(url.section)(page.messages[0])):
        raise bad
    [blob] = page.blobs.values()
    return (await sections.stream(session.services.store.blobs, blob, span, url.partial))[1]


async def copy(session: Session, command: commands.Copy | commands.Move) -> str | None:
    source, move = session.view.ref, isinstance(command, commands.Move)
    uids = session.view.resolve(command.messages, command.uid)
    if move:
        require_writable(session)
    account_id = await _account_of(session, command.mailbox)
    if account_id != source.account_id:
        placed = await _copy_across(session, command, uids, account_id)
    elif move and len(uids) > CHUNK:
        await _move_in_chunks(session, command, uids)
        return None
    else:
        placed = await session.write(
            adding.copy_within, source, uids, command.mailbox, move=move, whole=not command.uid
        )
    await after_adding(session, placed, "COPY")
    if not move:
        return _copy_uid([placed])
    _note_moved(session, [placed])
    return None


async def _move_in_chunks(
    session: Session, command: commands.Copy | commands.Move, uids: Sequence[int]
) -> None:
    """RFC 6851 §3.3: a failure may leave some moved, so other writers need not wait for all."""
    done: list[Placed] = []
    try:
        for chunk in in_chunks(uids, CHUNK):
            where, whole = (session.view.ref, chunk, command.mailbox), not (command.uid or done)
            done.append(await session.write(adding.copy_within, *where, move=True, whole=whole))
            await after_adding(session, done[-1], "COPY")
    finally:
        _note_moved(session, done)


def _note_moved(session: Session, parts: Sequence[Placed]) -> None:
    """RFC 6851 §4.3: it comes before the expunges."""
    if code := _copy_uid(parts):
        session.note(code, "Moved")


def _copy_uid(parts: Sequence[Placed]) -> str | None:
    # The target's name may have come to mean another folder on the way.
    parts = [part for part in parts if part.uids and part.uid_validity == parts[-1].uid_validity]
    if not parts or parts[0].uid_validity is None:
        return None
    sources, copies = array("I"), array("I")
    for part in parts:
        sources.extend(part.sources)
        copies.extend(part.uids)
    sets = b" ".join(map(format_rising, (sources, copies))).decode()
    return f"COPYUID {parts[0].uid_validity} {sets}"


async def _copy_across(
    session: Session, command: commands.Copy | commands.Move, uids: Sequence[int], account_id: int
) -> Placed:
    store, source = session.services.store, session.view.ref
    adding.check_batch(len(uids), 0)
    await session.read(find_target, command.mailbox)
    found = []
    async with AsyncExitStack() as stack:
        batch = Batch(store, stack, account_id)
        for chunk in in_chunks(uids, _PAGE):
            page = await session.read(read_page, source, chunk, _KEPT, bodies=True)
            for each in page.messages:
                names = [*page.flags[each.keywords], *[flags.DELETED] * each.deleted]
                await batch.add(
                    store.blobs.stream(page.blobs[each.content_id]), names, each.received_at
                )
                found.append(each.uid)
        adding.check_present(uids, found, whole=not command.uid)
        move = isinstance(command, commands.Move)
        return await session.write(
            adding.copy_across, source, found, command.mailbox, batch, move=move
        )


HANDLERS: Handlers = {commands.Append: append, commands.Copy: copy, commands.Move: copy}
