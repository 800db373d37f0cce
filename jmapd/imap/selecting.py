"""Entering a folder, waiting in it, and leaving it."""

import time

from capabilities.imap.status import object_id
from capabilities.imap.watching import open_selected
from jmapd.imap.connection import SILENCE_SECONDS
from jmapd.imap.grammar import commands
from jmapd.imap.grammar.errors import ProtocolError
from jmapd.imap.grammar.sequence import STAR, SequenceSet
from jmapd.imap.listing import describe
from jmapd.imap.resync import changed_since
from jmapd.imap.session import Handlers, Session
from jmapd.imap.updates import announce_flags, report_changes, report_recent, report_settled
from jmapd.imap.view import View
from storage.clock import SECOND

_KEEP_ALIVE_SECONDS = 120
_EVERY_UID = SequenceSet(((1, STAR),))


async def select(session: Session, command: commands.Select) -> str:
    if command.qresync and not session.qresync:
        raise ProtocolError("ENABLE QRESYNC first")
    if session.selected:
        session.unselect()
        session.note("CLOSED", "The previous folder is closed")
    session.condstore |= command.condstore
    try:
        return await _enter(session, command)
    except Exception:
        # RFC 9051 §6.3.2: after a failure no folder is selected.
        session.unselect()
        raise


async def _enter(session: Session, command: commands.Select) -> str:
    opened = await session.read(open_selected, command.mailbox, session.uid_lists.kept)
    # RFC 4314 §5.2. Every flag is shared here, \Seen too.
    read_only = command.read_only or not set(opened.rights) & set("iestw")
    view = View(opened, read_only, session.uid_lists)
    session.select(view)
    announce_flags(session)
    session.send(b"* %d EXISTS\r\n" % len(view.uids))
    await report_recent(session)
    if session.rev2:
        await describe(session, command.mailbox)
    elif opened.first_unseen:
        session.note(f"UNSEEN {view.number_of(opened.first_unseen)}", "First unseen")
    session.note(f"UIDVALIDITY {opened.uid_validity}", "UIDs are valid")
    session.note(f"UIDNEXT {view.state.uid_next}", "Next UID")
    session.note(f"MAILBOXID ({object_id(view.ref)})", "Its id")
    if view.ref.is_archive:
        session.note("NOMODSEQ", "No modification sequences")
    else:
        session.note(f"HIGHESTMODSEQ {view.state.modseq}", "Highest")
        if command.qresync and command.qresync.uidvalidity == opened.uid_validity:
            await _resynchronize(session, command.qresync)
    return "READ-ONLY" if read_only else "READ-WRITE"


async def _resynchronize(session: Session, known: commands.Qresync) -> None:
    """RFC 7162 §3.2.5."""
    wanted = known.known_uids or _EVERY_UID
    uids = await changed_since(session, wanted, known.modseq, uid=True, vanished=True)
    await report_settled(session, uids, session.view.state.modseq, uid=True)


async def unselect(session: Session, command: commands.Unselect) -> None:
    session.unselect()


async def noop(session: Session, command: commands.Noop | commands.Check) -> None:
    await _look_again(session)


async def _look_again(session: Session) -> None:
    """Trust no notice: another process's may be late, and a revoked credential sends none."""
    if session.selected:
        session.view.is_stale = True
    elif session.signed_in_as:
        await session.read(lambda tx, actor: None)


async def idle(session: Session, command: commands.Idle) -> None:
    """RFC 9051 §6.3.13."""
    session.send(b"+ Idling\r\n")
    started = checked = time.monotonic()
    while (line := session.framer.next_line()) is None:
        if (now := time.monotonic()) - started > SILENCE_SECONDS:
            raise TimeoutError
        if now - checked >= _KEEP_ALIVE_SECONDS:
            checked = now
            await _look_again(session)
            session.send(b"* OK Still here\r\n")
        if session.selected:
            await report_changes(session, expunges=True)
        await session.connection.flush()
        session.framer.feed(await session.connection.poll(_seconds_to_wait(session, checked)))
    if line.upper() != b"DONE":
        raise ProtocolError("Expected DONE")


def _seconds_to_wait(session: Session, checked: float) -> float:
    seconds = checked + _KEEP_ALIVE_SECONDS - time.monotonic()
    if view := session.selected:
        if view.is_stale:
            return 0
        if view.state.expires_at:
            seconds = min(seconds, (view.state.expires_at - session.services.store.now()) / SECOND)
    return max(seconds, 0.01)


HANDLERS: Handlers = {
    commands.Select: select,
    commands.Unselect: unselect,
    commands.Noop: noop,
    commands.Check: noop,
    commands.Idle: idle,
}
