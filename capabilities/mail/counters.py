"""What a set of changes does to each mailbox's counts, and to threads."""

from collections import defaultdict
from collections.abc import Collection

import msgspec
from sqlalchemy import bindparam, select, update

from capabilities.mail.emails import ITS_ITEM, Email
from capabilities.mail.keywords import is_seen, is_unread
from capabilities.mail.lots import LotChange
from storage.db.sql import Bulk, Prepared, integer, numbered, unindexed
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import Event, Ledger
from storage.tables.items import items
from storage.tables.mail import mailboxes, placements

MAX_UID = 2**32 - 1


class Counts(msgspec.Struct, gc=False):
    messages: int = 0
    unseen: int = 0
    size: int = 0
    total_emails: int = 0
    unread_emails: int = 0
    total_threads: int = 0
    unread_threads: int = 0


_THREADS = numbered("threads")
_MEMBERS = Bulk(
    select(items.c.id)
    .join_from(_THREADS, items, items.c.thread_id == unindexed(_THREADS.c.value))
    .where(items.c.account_id == integer("account"))
)
_LISTED = numbered("ids")
_SHOWN = Bulk(
    select(items.c.thread_id, items.c.keywords, placements.c.mailbox_id)
    .join_from(_LISTED, placements, placements.c.email_id == unindexed(_LISTED.c.value))
    .join(items, ITS_ITEM)
    .where(placements.c.account_id == integer("account"), ~placements.c.deleted)
)
_ADJUST = Prepared(
    update(mailboxes)
    .where(mailboxes.c.account_id == integer("account"), mailboxes.c.id == integer("mailbox"))
    .values({n: mailboxes.c[n] + integer(f"more_{n}") for n in Counts.__struct_fields__})
    .values(uid_next=mailboxes.c.uid_next + integer("added"), modseq=bindparam("changed"))
    .returning(mailboxes.c.uid_next)
)


class Tally:
    """Emails on one side of a change, counted by mailbox."""

    def __init__(self) -> None:
        self.counts: defaultdict[int, Counts] = defaultdict(Counts)
        self.threads: defaultdict[int, set[int]] = defaultdict(set)
        self.unread_threads: defaultdict[int, set[int]] = defaultdict(set)

    def add(self, model: Email, count: int, size: int, threads: set[int]) -> None:
        for mailbox_id in model.uids:
            counts = self.counts[mailbox_id]
            counts.messages += count
            counts.unseen += 0 if is_seen(model.keywords) else count
            counts.size += size
            if mailbox_id not in model.deleted:
                counts.total_emails += count
                self.threads[mailbox_id] |= threads
                if is_unread(model.keywords):
                    counts.unread_emails += count
                    self.unread_threads[mailbox_id] |= threads

    def all_threads(self) -> set[int]:
        return set().union(*self.threads.values())


def count_changes(tx: Tx, ledger: Ledger, changes: Collection[LotChange]) -> dict[int, Counts]:
    """The difference for each mailbox. It also records the threads whose members changed.

    The other Emails of a thread decide whether it enters or leaves a mailbox.
    """
    old, new = Tally(), Tally()
    regrouped: set[int] = set()
    for lot, after in changes:
        threads = set(lot.threads)
        old.add(lot.model, len(lot.ids), lot.size, threads)
        new.add(after, len(lot.ids), lot.size, threads)
        if bool(lot.model.shown_in) != bool(after.shown_in):
            regrouped |= threads
    boxes = old.counts.keys() | new.counts.keys()
    doubtful = set(regrouped)
    for box in boxes:
        doubtful |= old.threads[box] ^ new.threads[box]
        doubtful |= old.unread_threads[box] ^ new.unread_threads[box]
    members = tx.column(_MEMBERS, account=ledger.account_id, threads=doubtful) if doubtful else ()
    if others := set(members).difference(*(lot.ids for lot, _ in changes)):
        for thread_id, keywords, box in tx.rows(_SHOWN, account=ledger.account_id, ids=others):
            for tally in old, new:
                tally.threads[box].add(thread_id)
                if is_unread(keywords):
                    tally.unread_threads[box].add(thread_id)
    if regrouped:
        were, are = old.all_threads(), new.all_threads()
        ledger.record("Thread", Event.CREATED, regrouped - were)
        ledger.record("Thread", Event.UPDATED, regrouped & were & are)
        ledger.record("Thread", Event.DESTROYED, regrouped - are)
    differences = {}
    for box in boxes:
        was, now = old.counts[box], new.counts[box]
        differences[box] = Counts(
            now.messages - was.messages,
            now.unseen - was.unseen,
            now.size - was.size,
            now.total_emails - was.total_emails,
            now.unread_emails - was.unread_emails,
            len(new.threads[box]) - len(old.threads[box]),
            len(new.unread_threads[box]) - len(old.unread_threads[box]),
        )
    return differences


def adjust_mailbox(tx: Tx, ledger: Ledger, mailbox_id: int, more: Counts, added: int) -> int:
    """Apply a difference, and reserve UIDs for `added` placements. Return the first of them."""
    amounts = {f"more_{name}": getattr(more, name) for name in Counts.__struct_fields__}
    row = tx.row(
        _ADJUST,
        account=ledger.account_id,
        mailbox=mailbox_id,
        added=added,
        changed=ledger.modseq,
        **amounts,
    )
    if row is None:
        raise Refusal("notFound", "The folder does not exist")
    if added and row[0] > MAX_UID:
        raise Refusal("overQuota", "The folder has used up its UIDs; move its mail to a new one")
    if more.total_emails or more.unread_emails or more.total_threads or more.unread_threads:
        ledger.record("Mailbox", Event.TOUCHED, [mailbox_id])
    return int(row[0]) - added
