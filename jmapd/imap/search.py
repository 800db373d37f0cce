"""SEARCH (RFC 9051 §6.4.4, RFC 4731, RFC 5182), SORT and THREAD (RFC 5256, RFC 5267 §3)."""

import asyncio
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from capabilities.imap.folders import open_folder
from capabilities.mail.search import threads
from capabilities.mail.search.criteria import EVERYTHING, Criterion
from capabilities.mail.search.folder import find, find_uids, prepare, sort_columns, sort_rows
from jmapd.imap.grammar import commands
from jmapd.imap.grammar.commands import SearchReturn, ThreadAlgorithm
from jmapd.imap.grammar.encode import string
from jmapd.imap.grammar.search import Key, uses_modseq
from jmapd.imap.grammar.sequence import format_numbers
from jmapd.imap.search_keys import Translation
from jmapd.imap.session import Handlers, Session
from jmapd.imap.view import View
from storage.db.database import CHUNK, in_chunks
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
        if columns := sort_columns(keys) + ["modseq"] * with_modseq:
            rows = await sort_rows(await _rows(session, command.key, columns), keys)
            uids: Sequence[int] = array("I", map(_uid_of, rows))
        else:
            rows, uids = [], await _uids(session, command.key)
    except (Refusal, Unavailable):
        # RFC 5182 §2.1: a NO leaves nothing saved.
        view.saved = () if saves else view.saved
        raise
    wanted = (returns or frozenset()) - {SearchReturn.SAVE}
    if uids and wanted and wanted <= _ENDS.keys():
        # RFC 4731 §3.2, RFC 5182 §2.4: only these count for the mod-sequence, and are saved.
        ends = [end for name, end in _ENDS.items() if name in wanted]
        uids, rows = [uids[end] for end in ends], rows and [rows[end] for end in ends]
    if saves:
        view.saved = array("I", sorted(set(uids)))
    numbers = uids if command.uid else _numbers(view, uids, is_sort)
    modseq = b"MODSEQ %d" % max(row[-1] for row in rows) if with_modseq and rows else b""
    if returns is None:
        session.send(b"* SORT" if is_sort else b"* SEARCH")
        for chunk in in_chunks(numbers, CHUNK):
            session.send(b" %d" * len(chunk) % tuple(chunk))
        session.send((modseq and b" (%b)" % modseq) + b"\r\n")
    elif wanted:
        start = b"* ESEARCH (TAG %b)" % string(command.tag) + b" UID" * command.uid
        session.send(b" ".join(filter(None, [start, *_results(wanted, numbers), modseq])) + b"\r\n")


async def thread(session: Session, command: commands.Thread) -> None:
    rows = await _rows(session, command.key, threads.COLUMNS)
    roots = await asyncio.to_thread(_ALGORITHMS[command.algorithm], rows)
    uids = list(map(_uid_of, rows))
    numbers = dict(zip(uids, uids if command.uid else session.view.numbers_of(uids), strict=True))
    session.send(f"* THREAD {_thread_lists(roots, numbers)}".rstrip().encode() + b"\r\n")


async def _uids(session: Session, key: Key) -> Sequence[int]:
    """The matching messages that the client knows of, ascending."""
    view, criterion = session.view, _criterion(session, key)
    if criterion == EVERYTHING and not view.gone:
        await session.read(open_folder, view.ref, "r")
        return view.uids
    with _as_limit():
        uids = await session.read(find_uids, await prepare(session.services, view.ref, criterion))
    if view.ref.is_archive:
        # What the client saw expire is back if the clock is set back.
        return array("I", filter(view.number_of, uids))
    # UIDs only rise, so whatever came after the client's last news is at the end.
    return uids[: bisect_right(uids, view.uids[-1] if view.uids else 0)]


async def _rows(session: Session, key: Key, columns: Sequence[str]) -> Sequence[Row]:
    """As `_uids`, each with the named columns."""
    view, criterion = session.view, _criterion(session, key)
    with _as_limit():
        query = await prepare(session.services, view.ref, criterion)
        rows = await session.read(find, query, columns)
    if view.ref.is_archive:
        return [row for row in rows if view.number_of(row[0])]
    return rows[: bisect_right(rows, view.uids[-1] if view.uids else 0, key=_uid_of)]


def _criterion(session: Session, key: Key) -> Criterion:
    if uses_modseq(key):
        session.use_condstore()
    return Translation(session.view, session.services.store.now()).of(key)


@contextmanager
def _as_limit() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.type == "unsupportedFilter":
            raise Refusal("limit", refusal.description) from None
        raise


def _numbers(view: View, uids: Sequence[int], in_any_order: bool) -> Sequence[int]:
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
