"""Carrying out a reversal, a chunk at a time. Each commits with the note of how far it got."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from capabilities.core.access import Access
from capabilities.core.registry import Registry
from capabilities.recovery.undo.deciding import decide
from capabilities.recovery.undo.history import Chain, History
from capabilities.recovery.undo.reversal import (
    Retry,
    Reversal,
    load_reversal,
    save_reversal,
    unfinished,
)
from capabilities.recovery.undo.reverser import Refused, Reverser, Shift, Things
from capabilities.services import Services
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import lock_account
from storage.lifecycle.journal import ALIVE, CONTENT
from storage.lifecycle.kinds import Kind
from storage.settings import item_retention
from storage.tasks import Task, add_task, drop_tasks

REVERSE = "Reverse"
_FINAL = ("overQuota", "gone")
"""Refusals that are not listed for another round."""
_LAST = 3
"""The phase in which containers are removed."""

Stage = tuple[int, str]
"""A phase, and a type."""


class Decision(NamedTuple):
    """What is to change, what cannot go back whole, and how many are not to be found."""

    shifts: list[Shift]
    overtaken: list[object]
    gone: int


def require_archiving(tx: Tx) -> int:
    """Without it, what a reversal removes or overwrites would be destroyed."""
    if (retention := item_retention(tx)) is None:
        raise Refusal("forbidden", "Nothing can be undone while archiving is off")
    return retention


def schedule(tx: Tx, account_id: int, activity_id: int, delay: int = 0) -> None:
    subject, payload = f"{account_id}/{activity_id}", {"activity": activity_id}
    drop_tasks(tx, REVERSE, [subject])
    add_task(tx, REVERSE, payload, account_id=account_id, subject=subject, due=tx.now + delay)


class Run:
    """Any number of these may work on one reversal: each step goes on from the stored cursor."""

    def __init__(self, tx: Tx, registry: Registry, account_id: int, activity_id: int) -> None:
        if (found := load_reversal(tx, account_id, activity_id)) is None:
            raise Refusal("notFound", "The undo is no longer kept")
        choice, self._access, self._id = found[0].choice, Access(found[1], account_id), activity_id
        self._reversers = {
            name: each
            for name, each in registry.reversers.items()
            if choice.kinds is None or each.kind in choice.kinds
        }
        self._history = History(tx, account_id, activity_id, choice, self._reversers)
        # Containers come first and go last, and removals free names and quota for the rest.
        work = defaultdict(list)
        for name, chains in self._history.chains.items():
            stays, leaves = (0, _LAST) if self._reversers[name].holds_items else (2, 1)
            for lineage, chain in chains.items():
                work[leaves if chain.is_leaving else stays, name].append(lineage)
        self._work = sorted((stage, sorted(lineages)) for stage, lineages in work.items())

    def step(self, tx: Tx) -> Reversal:
        ledger = lock_account(tx, self._access.account_id)
        found = load_reversal(tx, ledger.account_id, self._id)
        if found is None or ledger.is_deleted:
            raise Refusal("notFound", "The undo is no longer kept, or its account was deleted")
        if (reversal := found[0]).is_finished:
            return reversal
        require_archiving(tx)
        self._history.catch_up(tx)
        if reversal.total is None:
            reversal.total = sum(len(lineages) for _, lineages in self._work)
        if reversal.round:
            self._retry(tx, reversal)
        elif reversal.round_size is not None or not self._advance(tx, reversal):
            self._end_round(tx, reversal)
        save_reversal(tx, ledger, self._id, reversal)
        return reversal

    def _advance(self, tx: Tx, reversal: Reversal) -> bool:
        reached, last = reversal.cursor[:2], reversal.cursor[2]
        for stage, lineages in self._work:
            start = bisect_right(lineages, last) if stage == reached else 0
            if stage >= reached and start < len(lineages):
                done = self._begin_on(tx, reversal, stage, lineages[start:])
                reversal.cursor = *stage, lineages[start + done - 1]
                reversal.done += done
                return True
        return False

    def _begin_on(self, tx: Tx, reversal: Reversal, stage: Stage, rest: Sequence[int]) -> int:
        """Deal with the first of the rest of a stage, and return how many those were."""
        reverser = self._reversers[stage[1]]
        chunk = rest[: reverser.at_once]
        self._carry_out(tx, reversal, reverser, self._decide(tx, reverser, chunk), None)
        return len(chunk)

    def _removes_containers(self, kind: Kind) -> bool:
        last = [name for (phase, name), _ in self._work if phase == _LAST]
        return any(self._reversers[name].kind == kind for name in last)

    def _retry(self, tx: Tx, reversal: Reversal) -> None:
        reverser = self._reversers[reversal.round[0].type]
        some = reversal.round[: reverser.at_once]
        chunk = list(takewhile(lambda each: each.type == reverser.name, some))
        del reversal.round[: len(chunk)]
        counted = {each.lineage_id for each in chunk if each.is_counted}
        decision = self._decide(tx, reverser, [each.lineage_id for each in chunk])
        self._carry_out(tx, reversal, reverser, decision, counted)

    def _end_round(self, tx: Tx, reversal: Reversal) -> None:
        waiting, reversal.next_round = reversal.next_round, []
        if waiting and len(waiting) != reversal.round_size:
            reversal.round, reversal.round_size = waiting, len(waiting)
            return
        if reversal.has_made_room and any(each.reason == "overQuota" for each in reversal.left):
            reversal.start_over()
            return
        for each in waiting:
            reversal.leave(each.type, each.reason, each.description, [each.id])
        reversal.is_finished, reversal.total = True, reversal.done
        drop_tasks(tx, REVERSE, [f"{self._access.account_id}/{self._id}"])

    def _carry_out(
        self,
        tx: Tx,
        reversal: Reversal,
        reverser: Reverser,
        decision: Decision,
        counted: Collection[int] | None,
    ) -> None:
        """`counted` is None in the first round, and later has what the counts include already."""
        name, account_id = reverser.name, self._access.account_id
        shifts, overtaken, gone = decision
        if counted is None:
            ids = [reverser.id_of(account_id, thing) for thing in overtaken]
            reversal.leave(name, "changedLater", "It was changed again later", ids)
            reversal.leave(name, "gone", "It is no longer in the archive", [None] * gone)
        by_outcome: dict[str, list[Shift]] = {"removed": [], "restored": [], "changed": []}
        for shift in shifts:
            outcome = "changed" if shift.now[ALIVE] else "restored"
            by_outcome[outcome if shift.target[ALIVE] else "removed"].append(shift)
        refused, revived = self._apply(tx, reverser, **by_outcome)
        reversal.has_made_room |= any(
            shift.now.get(CONTENT) != shift.target.get(CONTENT)
            and refused.keys().isdisjoint(shift.things)
            for shift in by_outcome["changed"] + by_outcome["restored"]
        )
        for outcome, group in by_outcome.items():
            things = {lineage: each for shift in group for lineage, each in shift.things.items()}
            done = revived if outcome == "restored" else things.keys() - refused.keys()
            reversal.count(name, outcome, len(set(done).difference(counted or ())))
            for lineage in sorted(things.keys() & refused.keys()):
                id_, why = reverser.id_of(account_id, things[lineage]), refused[lineage]
                if why.type in _FINAL:
                    reversal.leave(name, why.type, why.description, [id_])
                else:
                    is_counted = lineage in done or lineage in (counted or ())
                    again = Retry(name, lineage, is_counted, id_, why.type, why.description)
                    reversal.next_round.append(again)

    def _decide(self, tx: Tx, reverser: Reverser, lineages: Sequence[int]) -> Decision:
        chains: Mapping[int, Chain] = self._history.chains[reverser.name]
        shifts, missing = [], set(lineages)
        overtaken: list[object] = []
        for now, things in reverser.load(tx, self._access, lineages):
            missing.difference_update(things)
            alike: defaultdict[Chain | None, Things] = defaultdict(dict)
            for lineage, thing in things.items():
                if now[ALIVE] or not (thing and self._history.is_autosave(thing)):
                    alike[chains.get(lineage)][lineage] = thing
            for chain, these in alike.items():
                target, is_whole = decide(chain or (), now, many_places=reverser.many_places)
                if not is_whole:
                    overtaken += these.values()
                if (target := reverser.feasible(now, target)) != now:
                    shifts.append(Shift(now, target, these))
        # What was to leave is not missed, such as a restored version that is its file again.
        gone = sum(not (each in chains and chains[each].is_leaving) for each in missing)
        return Decision(shifts, overtaken, gone)

    def _apply(
        self,
        tx: Tx,
        reverser: Reverser,
        removed: list[Shift],
        restored: list[Shift],
        changed: list[Shift],
    ) -> tuple[Refused, set[int]]:
        access = self._access
        refused = reverser.remove(tx, access, removed) if removed else {}
        refused |= reverser.revive(tx, access, restored) if restored else {}
        revived = {lineage for shift in restored for lineage in shift.things} - refused.keys()
        targets = {
            lineage: shift.target
            for shift in restored
            if not reverser.is_settled_by_reviving(shift)
            for lineage in shift.things
            if lineage in revived
        }
        changed = changed + [
            Shift(now, targets[lineage], {lineage: thing})
            for now, things in (reverser.load(tx, access, targets) if targets else ())
            for lineage, thing in things.items()
            if now != targets[lineage]
        ]
        return refused | (reverser.adjust(tx, access, changed) if changed else {}), revived


async def carry_out(
    services: Services,
    account_id: int,
    activity_id: int,
    *,
    seconds: float | None = None,
    progress: Callable[[Reversal], object] | None = None,
) -> None:
    """Finish a reversal, after any earlier ones. After `seconds`, leave the rest to the worker."""
    db, began = services.store.db, time.monotonic()
    for id_ in await db.read(unfinished, account_id, activity_id):
        run = await db.read(Run, services.registry, account_id, id_)
        while not (reversal := await db.write(run.step)).is_finished:
            if progress:
                progress(reversal)
            if seconds is not None and time.monotonic() - began > seconds:
                await db.write(schedule, account_id, activity_id)
                return


async def reverse_task(services: Services, task: Task) -> None:
    assert task.account_id is not None
    await carry_out(services, task.account_id, task.payload["activity"])
