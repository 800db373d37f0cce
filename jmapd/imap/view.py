"""The selected folder as the client knows it: its message numbers, and what it has yet to hear."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from weakref import WeakValueDictionary

import msgspec

from capabilities.imap.folders import Ref
from capabilities.imap.uid_lists import KeptUids
from capabilities.imap.watching import Opened, Update
from jmapd.imap.grammar.errors import ProtocolError
from jmapd.imap.grammar.sequence import SequenceSet

_SLICE = 8192


class UidLists:
    """What the sessions of a process share. No list is changed in place."""

    def __init__(self) -> None:
        self.kept = KeptUids()
        self.in_use: WeakValueDictionary[tuple[Ref, int], array[int]] = WeakValueDictionary()
        """By folder and modseq."""


class View:
    def __init__(self, opened: Opened, read_only: bool, lists: UidLists) -> None:
        self.ref = opened.ref
        self.rights = opened.rights
        self.read_only = read_only
        self.state = opened.state
        self.uids = opened.uids
        self.gone = array("I")
        """Expunged, but still numbered, as the client could not be told yet. They ascend."""
        self.settled_modseq = opened.state.modseq
        """The client has heard of every expunge up to here."""
        self.keywords = tuple(dict.fromkeys(opened.keywords))
        """Those that a FLAGS response has named."""
        self.saved: Sequence[int] = ()
        """The UIDs of "$" (RFC 5182)."""
        self.is_stale = True
        self._recent: list[int] = []
        """Where runs of recent UIDs start and stop, in turn."""
        self._lists = lists
        self._settle()

    def number_of(self, uid: int) -> int:
        """A message's number, or 0 if the client knows of no such message."""
        index = bisect_left(self.uids, uid)
        return index + 1 if index < len(self.uids) and self.uids[index] == uid else 0

    def numbers_of(self, uids: Sequence[int]) -> Sequence[int]:
        """The numbers of ascending UIDs, which are all in the view."""
        if not uids:
            return ()
        run = range(self.number_of(uids[0]), self.number_of(uids[-1]) + 1)
        return run if len(run) == len(uids) else array("I", map(self.number_of, uids))

    def resolve(self, messages: SequenceSet, uid: bool, strict: bool = True) -> Sequence[int]:
        """The ascending UIDs that a set names. If `strict`, a number past the end is an error."""
        uids, found = self.uids, array("I")
        if uid:
            for low, high in messages.resolve(uids[-1] if uids else 0):
                found += uids[bisect_left(uids, low) : bisect_right(uids, high)]
        else:
            for low, high in messages.resolve(len(uids)):
                if strict and high > len(uids):
                    raise ProtocolError(f"There is no message {high}: the folder has {len(uids)}")
                found += uids[low - 1 : high]
        if messages.saved:
            return sorted({*found, *filter(self.number_of, self.saved)})
        return found

    def recent_test(self) -> Callable[[int], bool]:
        bounds = self._recent
        if len(bounds) <= 2:
            return range(*bounds or [0]).__contains__
        return lambda uid: bisect_right(bounds, uid) % 2 == 1

    def recent_ranges(self) -> list[tuple[int, int]]:
        bounds = self._recent
        return [(low, stop - 1) for low, stop in zip(bounds[::2], bounds[1::2], strict=True)]

    def count_recent(self) -> int:
        uids = self.uids
        return sum(bisect_right(uids, b) - bisect_left(uids, a) for a, b in self.recent_ranges())

    def add_recent(self, uids: range) -> None:
        last = self._recent[-1] if self._recent else 0
        if uids and uids.stop > last:
            if uids.start > last:
                self._recent += uids.start, uids.stop
            else:
                self._recent[-1] = uids.stop

    def apply(self, update: Update) -> None:
        runs = [update.gone] if update.present is None else _absent(self.uids, update.present)
        for uids in filter(None, runs):
            span = slice(bisect_left(self.gone, uids[0]), bisect_right(self.gone, uids[-1]))
            self.gone[span] = array(
                "I", sorted({*self.gone[span], *uids}) if span.stop > span.start else uids
            )
        if update.added:
            self.uids = self.uids + array("I", update.added)
        self.state = update.state
        self._settle()

    def skip(self, before: int, after: int) -> None:
        """Pass over a change of flags that this session made, if nothing came in between."""
        if self.state.modseq == before:
            self.state = msgspec.structs.replace(self.state, modseq=after)
            self._settle()

    def drop_gone(self) -> tuple[Sequence[int], Sequence[int]]:
        """Renumber. Return the UIDs that left, and the numbers that they had."""
        uids = self.gone
        numbers = self.numbers_of(uids)
        kept, start = array("I"), 0
        if isinstance(numbers, range):
            kept, start = self.uids[: numbers.start - 1], numbers.stop - 1
        else:
            for number in numbers:
                kept += self.uids[start : number - 1]
                start = number
        self.uids, self.gone = kept + self.uids[start:], array("I")
        self._settle()
        return uids, numbers

    def _settle(self) -> None:
        if not self.gone:
            self.settled_modseq = self.state.modseq
            if not self.ref.is_archive:
                self.uids = self._lists.in_use.setdefault((self.ref, self.state.modseq), self.uids)


def common(uids: Sequence[int], others: Sequence[int]) -> Sequence[int]:
    """Both ascend, as does what they have in common."""
    found = array("I")
    for some, near in _side_by_side(uids, others):
        found.extend(some if some == near else sorted(set(some).intersection(near)))
    return found


def _absent(uids: Sequence[int], present: Sequence[int]) -> Iterator[Sequence[int]]:
    for some, near in _side_by_side(uids, present):
        if some != near:
            yield sorted(set(some).difference(near)) if near else some


def _side_by_side(
    uids: Sequence[int], others: Sequence[int]
) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """A slice at a time, as a set of all would be large."""
    for start in range(0, len(uids), _SLICE):
        some = uids[start : start + _SLICE]
        yield some, within(others, some[0], some[-1])


def within(uids: Sequence[int], low: int, high: int) -> Sequence[int]:
    return uids[bisect_left(uids, low) : bisect_right(uids, high)]
