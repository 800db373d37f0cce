"""Telling the client what has changed in its folder (RFC 9051 §5.2, §7.5)."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from capabilities.imap.messages import Message, Page, read_page
from capabilities.imap.watching import catch_up, claim_recent
from jmapd.imap.attributes import FETCH_LINE, Render, rendered, renderer
from jmapd.imap.grammar import flags
from jmapd.imap.grammar.encode import flag_list
from jmapd.imap.grammar.fetch import Item
from jmapd.imap.grammar.sequence import format_rising
from jmapd.imap.session import Bye, Session
from storage.db.database import CHUNK, in_chunks
from storage.errors import Refusal, Unavailable

_RIGHT_TO_SET = {
    flags.ANSWERED: "w",
    flags.FLAGGED: "w",
    flags.DELETED: "t",
    flags.SEEN: "s",
    flags.DRAFT: "w",
}


async def report_changes(session: Session, *, expunges: bool) -> None:
    view = session.view
    expires_at = view.state.expires_at
    is_due = view.is_stale or (expires_at and expires_at <= session.services.store.now())
    has_grown = is_due and await _catch_up(session)
    if view.gone and expunges:
        uids, numbers = view.drop_gone()
        if session.qresync and not view.ref.is_archive:
            session.send(b"* VANISHED %b\r\n" % format_rising(uids))
        else:
            # From the end, so that no number shifts and a client's list is cheap to shorten.
            for chunk in in_chunks(numbers[::-1], CHUNK):
                session.send(b"* %d EXPUNGE\r\n" * len(chunk) % tuple(chunk))
                if session.connection.is_full:
                    await session.connection.flush()
    if has_grown:
        session.send(b"* %d EXISTS\r\n" % len(view.uids))
        await report_recent(session)


async def _catch_up(session: Session) -> bool:
    """Report new flags, and say whether there are new messages."""
    view = session.view
    view.is_stale = False
    try:
        if (update := await session.read(catch_up, view.ref, view.state)) is None:
            return False
        if update.flagged:
            report_flags(session, update.flagged, uid=session.rev2)
        await report_settled(session, update.also_flagged, update.state.modseq, uid=session.rev2)
    except Refusal:
        # RFC 2180 §3.3.
        raise Bye("The selected folder was deleted, or is no longer open to you") from None
    except Unavailable:
        view.is_stale = True
        raise
    view.apply(update)
    return bool(update.added)


async def report_settled(session: Session, uids: Sequence[int], modseq: int, *, uid: bool) -> None:
    """Report the flags of those that have not changed again since `modseq`."""
    for chunk in in_chunks(uids, CHUNK):
        page = await session.read(read_page, session.view.ref, chunk, frozenset(), bodies=False)
        # A later MODSEQ could make the client skip an expunge. It comes with the next news.
        settled = [each for each in page.messages if each.modseq <= modseq]
        report_flags(session, Page(settled, page.flags), uid=uid)
        await session.connection.flush()


async def report_recent(session: Session) -> None:
    """RFC 3501 §2.3.2: a message is recent in the first session that may write and hears of it."""
    view = session.view
    if session.rev2:
        return
    unclaimed = range(view.state.first_recent_uid, view.state.uid_next)
    if view.read_only:
        view.add_recent(unclaimed)
    elif unclaimed:
        # News of mail does not wait for the disk, and a full disk does not stop it.
        await session.connection.flush()
        with suppress(Unavailable, Refusal):
            view.add_recent(await session.write(claim_recent, view.ref, unclaimed.stop))
    session.send(b"* %d RECENT\r\n" % view.count_recent())


def announce_flags(session: Session) -> None:
    view = session.view
    session.send(b"* FLAGS %b\r\n" % flag_list([*_RIGHT_TO_SET, *view.keywords]))
    rights = "" if view.read_only or view.ref.is_archive else view.rights
    settable = [flag for flag, right in _RIGHT_TO_SET.items() if right in rights]
    if "w" in rights:
        settable += *view.keywords, "\\*"
    session.note(f"PERMANENTFLAGS {flag_list(settable).decode()}", "Flags that are kept")


def flag_renderer(session: Session, page: Page) -> Render:
    """Renders FLAGS for a page's messages, having announced any keyword that is new."""
    view = session.view
    in_use = {flag for each in page.flags.values() for flag in each if not flag.startswith("\\")}
    if new := in_use.difference(view.keywords):
        view.keywords += tuple(sorted(new))
        announce_flags(session)
    is_recent = view.recent_test()

    @cache
    def listed(keywords: str, deleted: bool, recent: bool) -> bytes:
        return flag_list(
            [*page.flags[keywords], *[flags.DELETED] * deleted, *[flags.RECENT] * recent]
        )

    def values(messages: Sequence[Message]) -> Iterable[bytes]:
        keywords, marks = [m.keywords for m in messages], [m.deleted for m in messages]
        return map(listed, keywords, marks, map(is_recent, [m.uid for m in messages]))

    return Render("keywords", b"FLAGS %b", values)


def report_flags(session: Session, page: Page, *, uid: bool, silent: bool = False) -> None:
    """RFC 7162 §3.1: with CONDSTORE, each has its UID and MODSEQ, even if it is `silent`."""
    modseq = session.condstore and not session.view.ref.is_archive
    render = flag_renderer(session, page)
    if silent and not modseq:
        return
    numbers = session.view.numbers_of([message.uid for message in page.messages])
    renders = [renderer(session, Item.UID)] if uid or modseq else []
    renders += [render] * (not silent) + [renderer(session, Item.MODSEQ)] * modseq
    session.send(b"".join(rendered(FETCH_LINE, numbers, renders, page.messages)))
