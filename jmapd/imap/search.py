"""SEARCH (RFC 9051 §6.4.4, RFC 4731, RFC 5182), SORT and THREAD (RFC 5256, RFC 5267 §3)."""

import asyncio
from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter

from capabilities.imap.folders import open_folder
from capabilities.mail.search import threads
from capabilities.mail.search.criteria import EVERYTHING
from capabilities.mail.search.folder import find, prepare, sort_columns, sort_rows
from jmapd.imap.grammar import commands
from jmapd.imap.grammar.commands import SearchReturn, ThreadAlgorithm
from jmapd.imap.grammar.encode import string
from jmapd.imap.grammar.search import Key, uses_modseq
from jmapd.imap.grammar.sequence import format_numbers
from jmapd.imap.search_keys import Translation
from jmapd.imap.session import Handlers, Session
from jmapd.imap.view import View
from storage.db.tx import Row
from storage.errors import Refusal, Unavailable

CAPABILITIES = (
    *("ESEARCH", "SEARCHRES", "WITHIN", "SORT", "ESORT"),
    *("THREAD=ORDEREDSUBJECT", "THREAD=REFERENCES"),
)

_ALGORITHMS = {
    ThreadAlgorithm.ORDEREDSUBJECT: threads.by_subject,
    ThreadAlgorithm.REFERENCES: threads.by_references,
}
_ENDS = {SearchReturn.MIN: 0, SearchReturn.MAX: -1}
_uid_of = itemgetter(0)


async def search(session: Session, command: commands.Search | commands.Sort) -> None:
    view, returns = session.view, command.returns
    is_sort = isinstance(command, commands.Sort)
    keys = []
    if isinstance(command, commands.Sort):
        keys = [(criterion.key.value, criterion.reverse) for criterion in command.criteria]
    elif returns is None and session.rev2:
        returns = frozenset({SearchReturn.ALL})
    with_modseq = uses_modseq(command.key)
    saves = returns is not None and SearchReturn.SAVE in returns
    try:
        columns = sort_columns(keys) + ["modseq"] * with_modseq
        rows = await sort_rows(await _matches(session, command.key, columns), keys)
    except (Refusal, Unavailable):
        # RFC 5182 §2.1: a NO leaves nothing saved.
        view.saved = () if saves else view.saved
        raise
    wanted = (returns or frozenset()) - {SearchReturn.SAVE}
    if rows and wanted and wanted <= _ENDS.keys():
        # RFC 4731 §3.2, RFC 5182 §2.4: only these count for the mod-sequence, and are saved.
        rows = [rows[end] for name, end in _ENDS.items() if name in wanted]
    uids = list(map(_uid_of, rows))
    if saves:
        view.saved = sorted(set(uids))
    numbers = uids if command.uid else _numbers(view, uids, is_sort)
    modseq = b"MODSEQ %d" % max(row[-1] for row in rows) if with_modseq and rows else b""
    if returns is None:
        listed = (b"* SORT" if is_sort else b"* SEARCH") + b" %d" * len(numbers) % tuple(numbers)
        session.send(listed + (modseq and b" (%b)" % modseq) + b"\r\n")
    elif wanted:
        start = b"* ESEARCH (TAG %b)" % string(command.tag) + b" UID" * command.uid
        session.send(b" ".join(filter(None, [start, *_results(wanted, numbers), modseq])) + b"\r\n")


async def thread(session: Session, command: commands.Thread) -> None:
    rows = await _matches(session, command.key, threads.COLUMNS)
    roots = await asyncio.to_thread(_ALGORITHMS[command.algorithm], rows)
    uids = list(map(_uid_of, rows))
    numbers = dict(zip(uids, uids if command.uid else session.view.numbers_of(uids), strict=True))
    session.send(f"* THREAD {_thread_lists(roots, numbers)}".rstrip().encode() + b"\r\n")


async def _matches(session: Session, key: Key, columns: Sequence[str]) -> Sequence[Row]:
    """The rows of the matching messages that the client knows of, by ascending UID."""
    view, services = session.view, session.services
    if uses_modseq(key):
        session.use_condstore()
    criterion = Translation(view, services.store.now()).of(key)
    if criterion == EVERYTHING and not columns and not view.gone:
        await session.read(open_folder, view.ref, "r")
        return list(zip(view.uids))
    try:
        rows = await session.read(find, await prepare(services, view.ref, criterion), columns)
    except Refusal as refusal:
        if refusal.type == "unsupportedFilter":
            raise Refusal("limit", refusal.description) from None
        raise
    if view.ref.is_archive:
        # What the client saw expire is back if the clock is set back.
        return [row for row in rows if view.number_of(row[0])]
    # UIDs only rise, so whatever came after the client's last news is at the end.
    return rows[: bisect_right(rows, view.uids[-1] if view.uids else 0, key=_uid_of)]


def _numbers(view: View, uids: list[int], in_any_order: bool) -> Sequence[int]:
    if in_any_order or len(uids) <= len(_ENDS):
        return list(map(view.number_of, uids))
    return view.numbers_of(uids)


def _results(wanted: frozenset[SearchReturn], numbers: Sequence[int]) -> list[bytes]:
    """RFC 4731 §3.1. For a sort, MIN and MAX are the first and the last."""
    results = []
    if numbers:
        ends = [(name, numbers[end]) for name, end in _ENDS.items() if name in wanted]
        results += [b"%b %d" % (name.encode(), number) for name, number in ends]
        if SearchReturn.ALL in wanted:
            results.append(b"ALL " + format_numbers(numbers))
    if SearchReturn.COUNT in wanted:
        results.append(b"COUNT %d" % len(numbers))
    return results


def _thread_lists(roots: list[threads.Node], numbers: dict[int, int]) -> str:
    """RFC 5256 §4: an only child follows its parent, and siblings are each in parentheses."""
    pieces = []
    pending: list[threads.Node | None] = [*reversed(roots)]
    while pending:
        if (node := pending.pop()) is None:
            pieces.append(")")
            continue
        line = [node]
        while len(line[-1].children) == 1:
            line += line[-1].children
        members = " ".join(str(numbers[each.uid]) for each in line if each.uid is not None)
        children = line[-1].children
        pieces.append(f"({members} " if members and children else f"({members}")
        pending += [None, *reversed(children)]
    return "".join(pieces)


HANDLERS: Handlers = {commands.Search: search, commands.Sort: search, commands.Thread: thread}
