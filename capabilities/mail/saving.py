"""The one way in which Emails change: keywords, placements, and the loss of the last placement.

It keeps the counts, the change feed and the journal in step, set-based, for every protocol.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import orjson
from sqlalchemy import Boolean, Text, bindparam, delete, false, insert, select, update

from capabilities.core.access import Access
from capabilities.mail.counters import Counts, adjust_mailbox, count_changes
from capabilities.mail.drafts import fold_drafts
from capabilities.mail.emails import NEW_UID, Email
from capabilities.mail.keywords import SEEN
from capabilities.mail.lots import Lot, LotChange, load_lots, lot_of
from storage.db.sql import Prepared, Spanning, among, integer, numbered, unindexed
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import Event, Ledger
from storage.lifecycle import journal
from storage.lifecycle.items import Removal, remove
from storage.lifecycle.kinds import Kind
from storage.tables.items import items
from storage.tables.mail import mailboxes, placements

MAX_MAILBOXES_PER_EMAIL = 1000
PLACEMENTS = "Placement"
"""The stream of each mailbox's UIDs, scoped by the mailbox. UPDATED means that flags changed."""

Change = tuple[Email, Email]
"""An Email as it was loaded in this unit, and as it is to be."""

_HERE = placements.c.account_id == integer("account"), placements.c.mailbox_id == integer("mailbox")
_LISTED = numbered("ids")
_DROP = Spanning(placements.c.uid, lambda uids: Prepared(delete(placements).where(*_HERE, uids)))
_MARK = Spanning(
    placements.c.uid,
    lambda uids: Prepared(
        update(placements)
        .where(*_HERE, uids)
        .values(deleted=bindparam("mark", type_=Boolean()), modseq=integer("changed"))
    ),
)
_PLACED = {
    "account_id": items.c.account_id,
    "mailbox_id": integer("mailbox"),
    "uid": integer("first") + _LISTED.c.key,
    "email_id": items.c.id,
    "deleted": false(),
    "entered_at": integer("now"),
    "modseq": integer("changed"),
    "received_at": items.c.created_at,
    "thread_id": items.c.thread_id,
}
_PLACE = Prepared(
    insert(placements).from_select(
        list(_PLACED),
        select(*_PLACED.values())
        .select_from(_LISTED.join(items, items.c.id == unindexed(_LISTED.c.value)))
        .where(items.c.account_id == integer("account")),
    )
)
_SET_KEYWORDS = Prepared(
    update(items)
    .where(items.c.account_id == integer("account"), among(items.c.id, "ids"))
    .values(keywords=bindparam("packed", type_=Text()), modseq=integer("changed"))
)
_LINEAGES = Prepared(
    select(mailboxes.c.id, mailboxes.c.lineage_id, mailboxes.c.role).where(
        mailboxes.c.account_id == integer("account"), among(mailboxes.c.id, "ids")
    )
)


def authorize(access: Access, before: Email, after: Email) -> None:
    """Refuse a change that passes a limit, or a sharee's rights (RFC 4314 §4, RFC 8621 §2)."""
    if len(after.uids) > MAX_MAILBOXES_PER_EMAIL:
        raise Refusal(
            "tooManyMailboxes", f"A message is in at most {MAX_MAILBOXES_PER_EMAIL} folders"
        )
    if access.is_owner:
        return
    for mailbox_id, uid in after.uids.items():
        if uid == NEW_UID or mailbox_id not in before.uids:
            access.require(mailbox_id, "i")
    for mailbox_id, uid in before.uids.items():
        if after.uids.get(mailbox_id) != uid:
            access.require(mailbox_id, "e" if mailbox_id in before.deleted else "te")
        elif (mailbox_id in before.deleted) != (mailbox_id in after.deleted):
            access.require(mailbox_id, "t")
    flipped = set(before.keywords.split()) ^ set(after.keywords.split())
    needed = "".join({"s" if keyword == SEEN else "w" for keyword in flipped})
    for mailbox_id in before.uids:
        if access.may(mailbox_id, "r"):
            access.require(mailbox_id, needed)


def save(tx: Tx, access: Access, changes: Iterable[Change]) -> None:
    """Store changes, at most one for each Email, in a unit that locked the account before loading.

    Each NEW_UID is replaced in place by the UID given, in the order of the changes. A new
    placement may bring its own UID, if that is above all before it.
    An Email that was just made or restored is passed with no placements before.
    """
    groups: dict[object, tuple[list[Email], Email]] = {}
    arriving: defaultdict[int, list[Email]] = defaultdict(list)
    for before, after in changes:
        if before == after:
            continue
        fresh = _fresh(before, after)
        for box in fresh:
            arriving[box].append(after)
        flags = before.keywords, after.keywords, before.deleted, after.deleted
        shape = *flags, *before.uids, None, *after.uids, None, *fresh
        if group := groups.get(shape):
            group[0].append(before)
        else:
            groups[shape] = [before], after
    arrivals = {box: {e.id: e.uids[box] for e in emails} for box, emails in arriving.items()}
    lots = [(lot_of(members), after) for members, after in groups.values()]
    for box, uids in save_lots(tx, access, lots, arrivals).items():
        for email, uid in zip(arriving[box], uids, strict=True):
            email.uids[box] = uid


def take_out(tx: Tx, access: Access, mailbox_id: int, uids: Iterable[int]) -> None:
    """Drop those of a mailbox's placements that exist."""
    lots = load_lots(tx, access.account_id, mailbox_id, uids)
    save_lots(tx, access, [(lot, lot.model.taken_from(mailbox_id)) for lot in lots])


def _fresh(before: Email, after: Email) -> list[int]:
    return [box for box, uid in after.uids.items() if uid == NEW_UID or uid != before.uids.get(box)]


def save_lots(
    tx: Tx,
    access: Access,
    changes: Collection[LotChange],
    arrivals: Mapping[int, Mapping[int, int]] = {},
) -> dict[int, Sequence[int]]:
    """As `save`. Return the UIDs of the `arrivals`.

    Those are, for each mailbox, the Emails that get a new placement in it, in the order of their
    UIDs: by id, NEW_UID or a UID of their own.
    """
    if not changes:
        return {}
    ledger, plan = access.lock(tx), _Plan()
    for lot, after in changes:
        authorize(access, lot.model, after)
        plan.add(lot, after)
    differences = count_changes(tx, ledger, changes)
    given = {}
    for box in sorted(plan.dropped.keys() | arrivals.keys() | plan.flagged.keys()):
        if added := arrivals.get(box, {}):
            given[box] = _take_uids(tx, ledger, box, differences[box], added.values())
        else:
            adjust_mailbox(tx, ledger, box, differences[box], 0)
        plan.write_placements(tx, ledger, box, list(added), given.get(box, ()))
    for packed, ids in plan.keywords.items():
        tx.run(
            _SET_KEYWORDS, account=ledger.account_id, ids=ids, packed=packed, changed=ledger.modseq
        )
    for event, ids in plan.events.items():
        ledger.record("Email", event, ids)
    if not all(lot.uids for lot, _ in changes):
        ledger.touch("EmailDelivery")  # RFC 8621 §1.5
    plan.write_history(tx, ledger, access)
    if plan.drafts:
        fold_drafts(tx, ledger, plan.drafts)
    return given


def _take_uids(
    tx: Tx, ledger: Ledger, box: int, more: Counts, wishes: Collection[int]
) -> Sequence[int]:
    """Apply a mailbox's difference, and give out UIDs: those wished for, or else the next."""
    if not any(wishes):
        first = adjust_mailbox(tx, ledger, box, more, len(wishes))
        return range(first, first + len(wishes))
    first = adjust_mailbox(tx, ledger, box, more, 0)
    uids = [first - 1]
    for uid in wishes:
        if uid != NEW_UID and uid <= uids[-1]:
            raise Refusal("uidTaken", f"The folder has given out the UID {uid} already")
        uids.append(uid or uids[-1] + 1)
    adjust_mailbox(tx, ledger, box, Counts(), uids[-1] + 1 - first)
    return uids[1:]


def _runs(ids: list[int], uids: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """The ids whose UIDs follow one another, each run with its first UID."""
    starts = [0]
    if uids[-1] - uids[0] >= len(uids):
        starts += [at for at in range(1, len(uids)) if uids[at] != uids[at - 1] + 1]
    return ((uids[start], ids[start:end]) for start, end in pairwise([*starts, len(ids)]))


class _Plan:
    """Changes, sorted into the few statements that carry them out."""

    def __init__(self) -> None:
        self.dropped: defaultdict[int, list[int]] = defaultdict(list)
        self.arrive_marked: defaultdict[int, list[int]] = defaultdict(list)
        self.flagged: defaultdict[int, list[int]] = defaultdict(list)
        self.marks: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)
        self.keywords: defaultdict[str, list[int]] = defaultdict(list)
        self.events: defaultdict[Event, list[int]] = defaultdict(list)
        self.journalled: list[tuple[str, Email, list[str], Sequence[int]]] = []
        """An action, an Email as it was, the facets that changed, and the lineages like it."""
        self.removed: defaultdict[tuple[int, ...], list[Lot]] = defaultdict(list)
        self.drafts: list[int] = []
        """The contents of the drafts that come or go."""

    def add(self, lot: Lot, after: Email) -> None:
        before, ids, lineages = lot.model, lot.ids, lot.lineages
        for box in after.deleted.intersection(_fresh(before, after)):
            self.arrive_marked[box] += ids
        if reworded := before.keywords != after.keywords:
            self.keywords[after.keywords] += ids
            self.journalled.append(("flagged", before, ["keywords"], lineages))
        for box, uid in before.uids.items():
            uids = lot.uids[box]
            if after.uids.get(box) != uid:
                self.dropped[box] += uids
            elif (mark := box in after.deleted) != (box in before.deleted):
                self.marks[box, mark] += uids
                self.flagged[box] += uids
            elif reworded:
                self.flagged[box] += uids
        was_shown, is_shown = before.shown_in, after.shown_in
        if not (before.uids and after.uids) and " $draft " in after.keywords:
            self.drafts += lot.contents
        if not after.uids:
            # A placement that was on its way out is no place to come back to.
            self.removed[tuple(was_shown or before.uids)].append(lot)
            if was_shown and before.deleted:
                self.journalled.append(("unfiled", before, [journal.IN, "marks"], lineages))
        elif before.uids:
            were, are = before.uids.keys(), after.uids.keys()
            marks = ["marks"] * (before.deleted != after.deleted)
            if were != are:
                action = "filed" if were < are else "unfiled" if were > are else "moved"
                self.journalled.append((action, before, [journal.IN, *marks], lineages))
            elif marks:
                self.journalled.append(("marked", before, marks, lineages))
        if bool(was_shown) != bool(is_shown):
            self.events[Event.CREATED if is_shown else Event.DESTROYED] += ids
        elif was_shown != is_shown:
            self.events[Event.UPDATED] += ids
        elif reworded and is_shown:
            self.events[Event.TOUCHED] += ids

    def write_placements(
        self, tx: Tx, ledger: Ledger, box: int, added: list[int], given: Sequence[int]
    ) -> None:
        here = {"account": ledger.account_id, "mailbox": box, "changed": ledger.modseq}
        if uids := self.dropped[box]:
            statement, chosen = _DROP.over(uids)
            tx.run(statement, **chosen, **here)
            ledger.record(PLACEMENTS, Event.DESTROYED, uids, box)
        if added:
            for first, ids in _runs(added, given):
                tx.run(_PLACE, ids=ids, first=first, now=tx.now, **here)
            ledger.record(PLACEMENTS, Event.CREATED, given, box)
            if marked := self.arrive_marked[box]:
                self.marks[box, True] += map(
                    dict(zip(added, given, strict=True)).__getitem__, marked
                )
        for mark in True, False:
            if uids := self.marks[box, mark]:
                statement, chosen = _MARK.over(uids)
                tx.run(statement, mark=mark, **chosen, **here)
        ledger.record(PLACEMENTS, Event.UPDATED, self.flagged[box], box)

    def write_history(self, tx: Tx, ledger: Ledger, access: Access) -> None:
        named = {box for boxes in self.removed for box in boxes}
        named.update(box for _, before, _, _ in self.journalled for box in before.uids)
        rows = tx.rows(_LINEAGES, account=ledger.account_id, ids=named) if named else ()
        lineage = {box: lineage_id for box, lineage_id, _ in rows}
        bins = {box for box, _, role in rows if role in ("trash", "junk")}
        by_action = defaultdict(list)
        for action, before, facets, members in self.journalled:
            state = state_of(before, lineage)
            by_action[action].append(({name: state[name] for name in facets}, members))
        for action, groups in by_action.items():
            journal.record(tx, ledger, access.actor, Kind.EMAIL.value, action, groups)
        for boxes, lots in self.removed.items():
            origin = orjson.dumps(sorted(lineage[box] for box in boxes)).decode()
            from_trash = bins.issuperset(boxes)
            removal = Removal(
                [*chain.from_iterable(lot.ids for lot in lots)],
                [*chain.from_iterable(lot.lineages for lot in lots)],
                sum(lot.size for lot in lots),
            )
            remove(tx, ledger, access.actor, Kind.EMAIL, {origin: removal}, from_trash=from_trash)


def state_of(email: Email, lineages: Mapping[int, int]) -> dict[str, Any]:
    """An Email as the journal has it, given the lineage of each of its mailboxes."""
    return {
        journal.IN: sorted(lineages[box] for box in email.uids),
        "keywords": dict.fromkeys(email.keywords.split(), True),
        "marks": {lineages[box]: True for box in email.deleted},
    }
