"""How much each account or address holds just now, summed over the workers of one server.

Each worker keeps its own counts, and shows them to the others in a hash table that only it writes.
No lock is taken, so a worker that is killed leaves none held.
"""

import mmap
from collections import Counter

Key = tuple[str, int | str | None]
"""What is held, and by whom. Python seeds its hashes as it starts, so forks agree on them."""

_BUCKETS = 2**14
_SLOTS = 8
_COUNT_BITS = 24
_COUNT = 2**_COUNT_BITS - 1
"""A slot is a key's mark and its count in one word, so that no reader sees half of a change."""


class Tally:
    """Make it before the workers are forked."""

    def __init__(self, workers: int = 1) -> None:
        size = 8 * _BUCKETS * _SLOTS
        self._tables = [memoryview(mmap.mmap(-1, size)).cast("Q") for _ in range(workers)]
        self._own: Counter[Key] = Counter()
        self.become(0)

    def become(self, worker: int) -> None:
        self._table = self._tables[worker]
        self._others = self._tables[:worker] + self._tables[worker + 1 :]

    def bury(self, worker: int) -> None:
        table = self._tables[worker].cast("B")
        table[:] = bytes(len(table))

    def take(self, key: Key, limit: int) -> bool:
        """Count one more, unless that passes the limit."""
        # Shown before the others are read, so that two workers cannot both take the last.
        held = self._change(key, 1)
        for table in self._others:
            mark, slots = _place(key)
            held += sum(word & _COUNT for n in slots if (word := table[n]) & ~_COUNT == mark)
        if held > limit:
            self.give_back(key)
        return held <= limit

    def give_back(self, key: Key) -> None:
        self._change(key, -1)

    def _change(self, key: Key, amount: int) -> int:
        count = self._own[key] = self._own[key] + amount
        if not count:
            del self._own[key]
        if self._others:
            table, (mark, slots) = self._table, _place(key)
            # Where a bucket is full, only this worker knows of the key: nobody is refused wrongly.
            fitting = [n for n in slots if table[n] & ~_COUNT == mark]
            for slot in fitting or [n for n in slots if not table[n]][:1]:
                table[slot] = mark | count if count else 0
        return count


def _place(key: Key) -> tuple[int, range]:
    """The key's mark, which is never 0, and the slots of its bucket."""
    code = hash(repr(key)) % 2**64
    start = code % _BUCKETS * _SLOTS
    return (code | 1 << _COUNT_BITS) & ~_COUNT, range(start, start + _SLOTS)
