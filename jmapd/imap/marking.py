"""STORE, EXPUNGE and CLOSE."""

from capabilities.imap import marking
from capabilities.imap.messages import read_page
from jmapd.imap.grammar import commands
from jmapd.imap.grammar.sequence import SequenceSet, format_numbers
from jmapd.imap.scripts import after_storing
from jmapd.imap.session import Handlers, Session
from jmapd.imap.updates import report_changes, report_flags
from jmapd.imap.view import common
from storage.db.database import CHUNK, in_chunks
from storage.errors import Refusal


def require_writable(session: Session) -> None:
    if session.view.read_only:
        raise Refusal("forbidden", "The folder is open for reading only")


async def store(session: Session, command: commands.Store) -> str | None:
    view = session.view
    if command.unchanged_since is not None:
        session.use_condstore()
    uids = view.resolve(command.messages, command.uid)
    require_writable(session)
    edit = marking.Edit(command.change, command.flags, command.unchanged_since)
    modified: list[int] = []
    found = 0
    for chunk in in_chunks(uids, CHUNK):
        stored = await session.write(marking.store_flags, view.ref, chunk, edit)
        view.skip(*stored.modseqs)
        modified += stored.modified
        found += len(stored.changed.messages) + len(stored.same) + len(stored.modified)
        report_flags(session, stored.changed, uid=command.uid, silent=command.silent)
        # Even a silent client must hear that the archive kept its flags.
        silent = command.silent and not view.ref.is_archive
        if stored.same and (not silent or command.unchanged_since is not None):
            page = await session.read(read_page, view.ref, stored.same, frozenset(), bodies=False)
            report_flags(session, page, uid=command.uid, silent=silent)
        await after_storing(session, stored)
        if session.connection.is_full:
            await session.connection.flush()
    if modified:
        failed = modified if command.uid else view.numbers_of(modified)
        return f"MODIFIED {format_numbers(failed).decode()}"
    return "EXPUNGEISSUED" if found < len(uids) and not command.uid else None


async def expunge(session: Session, command: commands.Expunge) -> str | None:
    require_writable(session)
    await _expunge(session, command.uids)
    await report_changes(session, expunges=True)
    # RFC 7162 §3.2.7.
    if session.condstore and not session.view.ref.is_archive:
        return f"HIGHESTMODSEQ {session.view.settled_modseq}"
    return None


async def close(session: Session, command: commands.Close) -> None:
    try:
        if not session.view.read_only:
            await _expunge(session, None)
    except Refusal as refusal:
        # RFC 4314 §4: without the right to expunge, the folder is only closed.
        if refusal.type not in ("forbidden", "notFound"):
            raise
    session.unselect()


async def _expunge(session: Session, only: SequenceSet | None) -> None:
    view = session.view
    uids = await session.read(marking.marked_uids, view.ref)
    if only is not None:
        uids = common(uids, view.resolve(only, uid=True))
    for chunk in in_chunks(uids, CHUNK):
        await session.write(marking.expunge, view.ref, chunk)


HANDLERS: Handlers = {commands.Store: store, commands.Expunge: expunge, commands.Close: close}
