"""Sets of message numbers or UIDs (RFC 9051 §4.1.1), kept as ranges."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from jmapd.imap.grammar.cursor import MAX_NUMBER, Cursor
from jmapd.imap.grammar.errors import ProtocolError

STAR = MAX_NUMBER + 1

_SET = re.compile(rb"[\d*$][\d*$:,]*")
_RANGE = re.compile(rb"([1-9]\d{0,9}|\*)(?::([1-9]\d{0,9}|\*))?")


class SequenceSet(Struct, frozen=True):
    """Inclusive (low, high) ranges in the order sent, with `STAR` for "*".

    `saved` adds the result of the last SEARCH RETURN (SAVE): "$" of RFC 5182.
    """

    ranges: tuple[tuple[int, int], ...]
    saved: bool = False

    def resolve(self, largest: int) -> list[tuple[int, int]]:
        """Return ascending, disjoint ranges, with `largest` for "*" (0 in an empty mailbox).

        Numbers above `largest` are kept, since they are an error unless they are UIDs.
        """
        ranges = []
        for low, high in self.ranges:
            if high != STAR:
                ranges.append((low, high))
            elif largest:
                # RFC 9051 §6.4.9: n:* includes the last message even when n is above it.
                other = largest if low == STAR else low
                ranges.append((min(other, largest), max(other, largest)))
        return _merge(sorted(ranges))


def read_sequence_set(cursor: Cursor) -> SequenceSet:
    ranges = []
    saved = False
    for piece in cursor.require(_SET, "a sequence set")[0].split(b","):
        if match := _RANGE.fullmatch(piece):
            first = _number(match[1])
            second = _number(match[2]) if match[2] else first
            ranges.append((first, second) if first <= second else (second, first))
        elif piece == b"$":
            saved = True
        else:
            raise ProtocolError(f"Invalid sequence set: numbers run from 1 to {MAX_NUMBER}")
    return SequenceSet(tuple(ranges), saved)


def format_numbers(numbers: Iterable[int]) -> bytes:
    """Print numbers as "1:3,7". Only rising runs are joined, so the order is kept for ESORT."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return format_ranges((low, high) for low, high in runs)


def format_rising(numbers: Sequence[int]) -> bytes:
    """As `format_numbers`, for numbers that only rise, without visiting each one of a run."""
    return format_ranges(_runs(numbers))


def _runs(numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
    places, start = range(len(numbers)), 0
    while start < len(numbers):
        low, stop = numbers[start], start + 1
        if stop < len(numbers) and numbers[stop] == low + 1:
            stop = bisect_right(places, low - start, stop, key=lambda at: numbers[at] - at)
        yield low, numbers[stop - 1]
        start = stop


def format_ranges(ranges: Iterable[tuple[int, int]]) -> bytes:
    return b",".join(b"%d" % low if low == high else b"%d:%d" % (low, high) for low, high in ranges)


def _number(text: bytes) -> int:
    if text == b"*":
        return STAR
    number = int(text)
    if number > MAX_NUMBER:
        raise ProtocolError(f"Invalid sequence set: numbers run from 1 to {MAX_NUMBER}")
    return number


def _merge(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for low, high in ranges:
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged
