"""What the server has promised so far, and the judgement of what it shows against that."""

import threading
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from typing import NamedTuple

LIVE, ARCHIVED, VERSION = "live", "archived", "version"
NAME = r"(?:mail|file|card|event|script)\d{7}"
"""Each thing carries its name, which is never given twice, in its subject, title or path."""


class Outcome(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    REFUSED = "refused"
    IN_DOUBT = "in doubt"


class Copy(NamedTuple):
    state: str
    content: str
    """A digest of its bytes."""
    place: str = ""
    flags: frozenset = frozenset()

    def shown(self):
        """Where an archived copy was, and its flags, show only when it is restored."""
        return self if self.state == LIVE else Copy(self.state, self.content)


def shown(copies):
    """A message that was in two folders is one item in the archive."""
    archived = {copy.shown() for copy in copies if copy.state == ARCHIVED}
    return Counter([*archived, *(copy.shown() for copy in copies if copy.state != ARCHIVED)])


@dataclass(eq=False)
class Thing:
    """A message, file, card, event or script in one account. With no copies, it must be gone."""

    account: str
    name: str
    copies: tuple = ()
    undo: tuple | None = None
    """The client that made its last change, and the copies that undoing this leaves."""
    restored_from: str | None = None

    @property
    def key(self):
        return self.account, self.name

    @property
    def kind(self):
        return self.name.rstrip("0123456789")

    def having(self, state):
        return [copy for copy in self.copies if copy.state == state]


class Record:
    """A thing is in one client's hands at a time, and one in doubt in nobody's until the check."""

    def __init__(self):
        self.things = {}
        self.counts = Counter()
        self.problems = []
        self._lock = threading.RLock()
        self._held = set()
        self._waiting = set()
        self._doubts = []
        self._serial = count(1)
        self._pins = {}
        self._listed = {}

    def count(self, *key):
        with self._lock:
            self.counts[": ".join(key)] += 1

    def serial(self):
        return next(self._serial)

    def add(self, account, name):
        with self._lock:
            thing = self.things[account, name] = Thing(account, name)
            self._held.add(thing)
            return thing

    def population(self):
        with self._lock:
            return sum(bool(thing.copies) for thing in self.things.values())

    def take(self, random, suits, most):
        """Up to `most` things of one account."""
        with self._lock:
            busy = self._held | self._waiting
            free = [t for t in self.things.values() if t.copies and t not in busy and suits(t)]
            random.shuffle(free)
            taken = [thing for thing in free if thing.account == free[0].account][:most]
            self._held.update(taken)
            return taken

    def give_back(self, things):
        with self._lock:
            self._held.difference_update(things)

    def leave_alone(self, things):
        """Until the check, since the server may finish its work on them in the background."""
        with self._lock:
            self._waiting.update(things)

    def note(self, work, changes, outcome):
        """`changes` has the copies that each thing is to have. They happen all or not at all."""
        with self._lock:
            for thing, copies in changes.items():
                thing.undo = None
                if outcome == Outcome.ACKNOWLEDGED:
                    thing.copies = tuple(copies)
            if outcome == Outcome.IN_DOUBT:
                self._doubts.append((work, changes))
                self._waiting.update(changes)

    def pin(self, key, value):
        """Note something that must never change, such as which message has a UID."""
        with self._lock:
            if (first := self._pins.setdefault(key, value)) != value:
                self.problems.append(f"{key} was {first}, and is now {value}")
                self._pins[key] = value

    def list_folder(self, folder, uids, next_uid):
        """RFC 9051 §2.3.1.1: UIDNEXT never falls, and what arrives is not below an earlier one."""
        before, floor = self._listed.get(folder, (set(), 0))
        if reused := sorted(uid for uid in uids - before if uid < floor):
            self.problems.append(f"{folder} has the new UIDs {reused} after UIDNEXT {floor}")
        if next_uid < floor or any(uid >= next_uid for uid in uids):
            self.problems.append(f"{folder} has UIDNEXT {next_uid} after {floor}, with {uids}")
        self._listed[folder] = uids, next_uid

    def judge(self, found):
        """Settle each doubt by the copies `found`, by key, and then hold all to the record."""

        def agree(changes):
            return all(shown(its) == Counter(found.get(t.key, ())) for t, its in changes.items())

        for work, changes in self._doubts:
            if agree({thing: thing.copies for thing in changes}):
                self.count("doubts", "did not happen")
                continue
            if agree(changes):
                self.count("doubts", "happened")
            else:
                self.problems.append(f"{work} is half done: {[t.key for t in changes]}")
            for thing, copies in changes.items():
                thing.copies = tuple(copies)
        for key in sorted(self.things.keys() | found.keys()):
            thing = self.things.get(key) or self.add(*key)
            promised, there = shown(thing.copies), Counter(found.get(key, ()))
            if promised != there:
                lacks, has = (
                    list((promised - there).elements()),
                    list((there - promised).elements()),
                )
                self.problems.append(f"{key} lacks {lacks}, and should not have {has}")
                # So that it is reported once, and the run can go on.
                thing.copies = tuple(there.elements())
            if not thing.copies:
                del self.things[key]
        for each in self._doubts, self._held, self._waiting:
            each.clear()
