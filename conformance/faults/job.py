"""One piece of work by one client: the things that it holds, and what became of its changes."""

from contextlib import contextmanager

from conformance.faults import content
from conformance.faults.clients import ALICE, BOB, CUT, Later, Wrong
from conformance.faults.record import ARCHIVED, LIVE, Outcome

POPULATION = 40
"""No more things are made while there are this many, so that a check costs the same all along."""


class NothingToDo(Exception):
    pass


def archived(copies):
    return [c._replace(state=ARCHIVED) if c.state == LIVE else c for c in copies]


def revived(copies):
    return [c._replace(state=LIVE) if c.state == ARCHIVED else c for c in copies]


class Job:
    def __init__(self, rig, random, *, mostly_large=False, refusals_are_final=True):
        self.record, self.accounts, self.random = rig.record, rig.accounts, random
        self._server = rig.server
        self.client = f"client{self.record.serial():07}"
        """A name of its own makes it an activity of its own, which can be undone."""
        self._mostly_large = mostly_large
        self._refusals_are_final = refusals_are_final
        self._held = []
        self._work = None

    def do(self, work):
        """Return whether there was anything to do."""
        self._work = work.__name__
        outcome = Outcome.ACKNOWLEDGED
        try:
            work(self)
        except NothingToDo:
            return False
        except Later:
            outcome = Outcome.REFUSED
        except Exception as error:
            outcome = Outcome.IN_DOUBT
            # Under any other fault than a kill, the server owes an answer.
            if not (isinstance(error, CUT) and self._server.is_killed):
                held = [thing.key for thing in self._held]
                self.record.problems.append(f"{self._work} of {held}: {error!r}")
        finally:
            self.record.give_back(self._held)
        self.record.count("work", self._work, outcome)
        self.record.count("jobs", outcome)
        return True

    def anyone(self):
        return self.accounts[self.random.choice([ALICE, BOB])]

    def size(self):
        weights = (60, 140, 1) if self._mostly_large else (140, 60, 1)
        return self.random.choices([content.SMALL, content.OBJECT, content.SPOOLED], weights)[0]

    def new(self, kind, *addresses):
        """A thing in each of these accounts, all of one name."""
        if self.record.population() >= POPULATION:
            raise NothingToDo
        name = f"{kind}{self.record.serial():07}"
        made = [self.record.add(address, name) for address in addresses]
        self._held += made
        return made

    def take(self, suits, most=1):
        """An account, and then things of it that suit."""
        if not (things := self.record.take(self.random, suits, self.random.randint(1, most))):
            raise NothingToDo
        self._held += things
        return self.accounts[things[0].account], *things

    @contextmanager
    def changing(self, changes, *, whole=True, stepwise=False):
        """Around one request. Unless `whole`, each thing's change is atomic, but not all together.

        Work that is `stepwise` commits more than once, so a refusal may leave some of it done.
        """
        outcome = Outcome.IN_DOUBT
        try:
            yield
            outcome = Outcome.ACKNOWLEDGED
        except Later:
            if self._refusals_are_final and not stepwise:
                outcome = Outcome.REFUSED
            raise
        finally:
            for each in [changes] if whole else [{t: its} for t, its in changes.items()]:
                self.record.note(self._work, each, outcome)

    @contextmanager
    def undoably(self, changes, undone=None):
        """Like `changing`, for a request that is made under the name `client`."""
        thing, *others = changes
        before = thing.copies
        with self.changing(changes, whole=False):
            yield
        if not others:
            thing.undo = self.client, undone or before


def expect(what, found, wanted):
    if found != wanted:
        raise Wrong(f"{what} is {found}, and not {wanted}")


def only(found):
    expect("the number found", len(found), 1)
    return found[0]
