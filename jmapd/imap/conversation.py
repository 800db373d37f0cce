"""A session from greeting to goodbye: read a command, run it, report changes, answer."""

import asyncio
import logging
from contextlib import closing, suppress

from capabilities.accounts.standing import ENDED
from capabilities.imap.metadata import MAX_VALUE_BYTES
from jmapd.imap import (
    adding,
    fetching,
    greeting,
    listing,
    marking,
    properties,
    search,
    selecting,
    tree,
)
from jmapd.imap.connection import Disconnected
from jmapd.imap.grammar import commands
from jmapd.imap.grammar.encode import error_response, status_line
from jmapd.imap.grammar.errors import ProtocolError
from jmapd.imap.grammar.framer import Chunk, Frame, Literal
from jmapd.imap.grammar.parser import parse_command
from jmapd.imap.grammar.search import uses_numbers
from jmapd.imap.literals import Literals
from jmapd.imap.session import Bye, Handlers, Session
from jmapd.imap.updates import report_changes
from storage.errors import Damaged, Refusal, Unavailable

log = logging.getLogger(__name__)

SIGN_IN_SECONDS = 120
MAX_ANONYMOUS_ERRORS = 20

_HANDLERS: Handlers = {
    **greeting.HANDLERS,
    **selecting.HANDLERS,
    **listing.HANDLERS,
    **tree.HANDLERS,
    **adding.HANDLERS,
    **fetching.HANDLERS,
    **marking.HANDLERS,
    **properties.HANDLERS,
    **search.HANDLERS,
}
_SEARCHING = commands.Search, commands.Sort, commands.Thread
_READING = (commands.Fetch, *_SEARCHING)
_NUMBERED = (*_READING, commands.Store)
# RFC 5530 §3, by the type of a refusal.
_CODES = {
    "notFound": "NONEXISTENT",
    "accountNotFound": "NONEXISTENT",
    "targetNotFound": "TRYCREATE",
    "alreadyExists": "ALREADYEXISTS",
    "forbidden": "NOPERM",
    "overQuota": "OVERQUOTA",
    "tooLarge": "TOOBIG",
    "tooManyKeywords": "LIMIT",
    "tooManyMailboxes": "LIMIT",
    "limit": "LIMIT",
    "mailboxHasChild": "HASCHILDREN",
    "specialUse": "USEATTR",
    "annotationTooLarge": f"METADATA MAXSIZE {MAX_VALUE_BYTES}",
    "tooManyAnnotations": "METADATA TOOMANY",
    "expunged": "EXPUNGEISSUED",
}
_FAILURES = ProtocolError, Refusal, Unavailable, Damaged


async def converse(session: Session) -> None:
    farewell = b""
    try:
        session.note(greeting.capability_code(session), "jmapd is ready")
        async with asyncio.timeout(SIGN_IN_SECONDS):
            await _until_signed_in(session)
        while True:
            await _exchange(session)
    except Disconnected:
        pass
    except Bye as bye:
        farewell = bye.line
    except TimeoutError:
        farewell = Bye("Nothing was heard for too long").line
    except asyncio.CancelledError:
        farewell = Bye("The server is shutting down", "UNAVAILABLE").line
        if session.door.has_lapsed:
            farewell = Bye(ENDED, "EXPIRED").line
        raise
    except Exception:
        log.exception("An IMAP session failed")
        farewell = Bye("The server failed; its log has the cause", "SERVERBUG").line
    finally:
        session.unselect()
        if not session.connection.in_literal:
            session.send(farewell)


async def _until_signed_in(session: Session) -> None:
    errors = 0
    while session.signed_in_as is None:
        errors += not await _exchange(session)
        if errors >= MAX_ANONYMOUS_ERRORS:
            raise Bye(f"{MAX_ANONYMOUS_ERRORS} commands failed before sign-in", "LIMIT")


async def _exchange(session: Session) -> bool:
    """Serve one command, and say whether it succeeded."""
    guest = session.connection.guest
    with closing(Literals(session)) as literals:
        try:
            command = parse_command(await _read_frame(session, literals), utf8=session.utf8)
            _check_state(session, command)
        except _FAILURES as error:
            _refuse(session, literals.tag, error)
            guest.end()
            return False
        if isinstance(command, commands.Idle):
            # It lasts as long as the client likes, so it is not timed, and no stop waits for it.
            guest.end()
        succeeded = await _run(session, command)
    guest.end()
    if session.connection.is_full:
        await session.connection.flush()
    return succeeded


async def _read_frame(session: Session, literals: Literals) -> Frame:
    waited = False
    while True:
        match session.framer.next_event():
            case None:
                session.framer.feed(await session.connection.receive())
                waited = True
            case Frame() as frame:
                if not waited:
                    # A long pipeline takes turns with other clients.
                    await asyncio.sleep(0)
                session.connection.guest.begin()
                return frame
            case Literal() as literal:
                session.connection.guest.begin()
                await literals.answer(literal)
            case Chunk(data=data):
                literals.write(data)


def _check_state(session: Session, command: commands.Command) -> None:
    if session.signed_in_as is None:
        if isinstance(command, commands.Authenticated | commands.Selected):
            raise ProtocolError("Sign in first", tag=command.tag)
    elif isinstance(command, commands.NotAuthenticated):
        raise ProtocolError("Already signed in", tag=command.tag)
    elif isinstance(command, commands.Selected) and session.selected is None:
        raise ProtocolError("Select a folder first", tag=command.tag)


def _relies_on_numbers(command: commands.Command) -> bool:
    """If so, no expunge may be reported (RFC 9051 §7.5.1, RFC 7162 §3.2.10.2)."""
    if isinstance(command, _SEARCHING) and uses_numbers(command.key):
        return True
    return isinstance(command, _NUMBERED) and not command.uid


async def _run(session: Session, command: commands.Command) -> bool:
    failure = code = None
    try:
        # Only before reading: "*" must not make a change reach mail that the client has not seen.
        if isinstance(command, _READING):
            await report_changes(session, expunges=False)
        code = await _handle(session, command)
    except _FAILURES as error:
        failure = error
        if session.connection.in_literal:
            log.error("A message could not be sent to its end: %s", error)
            raise Disconnected from None
    if isinstance(command, greeting.Final) and not failure:
        await greeting.finish(session, command)
        return True
    if session.selected and not isinstance(command, commands.Select):
        # The command itself is done, and the news keeps until the next.
        with suppress(Unavailable):
            await report_changes(session, expunges=not _relies_on_numbers(command))
        if held_back := _held_back(session):
            if failure or code:
                session.note(held_back, "Expunges are held back")
            code = code or held_back
        elif isinstance(command, commands.Move) and not failure:
            code = _highest(session)  # RFC 6851 §4.4
    if failure:
        _refuse(session, command.tag, failure)
    else:
        session.send(status_line(command.tag, "OK", "Done", code))
    return failure is None


async def _handle(session: Session, command: commands.Command) -> str | None:
    state = session.view.state if isinstance(command, commands.Fetch) else None
    try:
        return await _HANDLERS[type(command)](session, command)
    except _FAILURES:
        if state:
            # It may have set \Seen on messages that it did not get to show.
            session.view.state, session.view.is_stale = state, True
        raise


def _held_back(session: Session) -> str | None:
    """RFC 7162 §3.2: a MODSEQ that was sent must not make the client skip an unsent expunge."""
    return _highest(session) if session.view.gone else None


def _highest(session: Session) -> str | None:
    view = session.view
    if session.qresync and not view.ref.is_archive:
        return f"HIGHESTMODSEQ {view.settled_modseq}"
    return None


def _refuse(session: Session, tag: str | None, error: Exception) -> None:
    if isinstance(error, ProtocolError):
        error.tag = error.tag or tag
        session.send(error_response(error))
        if error.clears_saved and session.selected:
            session.view.saved = ()
        if error.fatal:
            raise Disconnected
    elif isinstance(error, Refusal):
        code = error.details.get("code") or _CODES.get(error.type, "CANNOT")
        session.send(status_line(tag, "NO", error.description, code))
    else:
        log.warning("An IMAP command failed: %s", error)
        code = "CORRUPTION" if isinstance(error, Damaged) else "UNAVAILABLE"
        session.send(status_line(tag, "NO", str(error), code))
