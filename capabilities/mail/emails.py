"""An Email as the rules see it: its keywords, and where it is placed."""

from collections.abc import Iterable, Sequence, Set

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from capabilities.core.access import Access
from storage.db.sql import Bulk, among, integer
from storage.db.tx import Row, Tx
from storage.tables.items import items
from storage.tables.mail import placements

NEW_UID = 0
"""Stands for the UID of a placement that is yet to be saved."""
NOWHERE: frozenset[int] = frozenset()


class Email(msgspec.Struct, frozen=True, gc=False):
    id: int
    lineage_id: int
    content_id: int
    size: int
    received_at: int
    thread_id: int
    keywords: str
    modseq: int
    uids: dict[int, int]
    """By mailbox. An Email that is saved with none is removed."""
    deleted: frozenset[int] = NOWHERE
    """The mailboxes in which it is marked \\Deleted."""

    @property
    def shown_in(self) -> Set[int]:
        """The mailboxes in which JMAP sees it (RFC 8621 §4.1.1)."""
        return self.uids.keys() - self.deleted if self.deleted else self.uids.keys()

    def with_keywords(self, packed: str) -> "Email":
        return replace(self, keywords=packed)

    def marked(self, mailbox_id: int, deleted: bool) -> "Email":
        marks = self.deleted | {mailbox_id} if deleted else self.deleted - {mailbox_id}
        return replace(self, deleted=marks)

    def placed_in(self, mailbox_id: int) -> "Email":
        """With a fresh placement there, instead of any that it had."""
        uids = {**self.uids, mailbox_id: NEW_UID}
        marks = self.deleted - {mailbox_id} if self.deleted else NOWHERE
        return replace(self, uids=uids, deleted=marks)

    def taken_from(self, mailbox_id: int) -> "Email":
        uids = self.uids.copy()
        del uids[mailbox_id]
        marks = self.deleted - {mailbox_id} if self.deleted and uids else NOWHERE
        return replace(self, uids=uids, deleted=marks)

    def unplaced(self) -> "Email":
        return replace(self, uids={}, deleted=NOWHERE)


ITS_ITEM = (placements.c.account_id == items.c.account_id) & (placements.c.email_id == items.c.id)
_MINE = placements.c.account_id == integer("account")
_ITEM = "id", "lineage_id", "content_id", "size", "created_at", "thread_id", "keywords", "modseq"
_PLACED = (
    select(*(items.c[name] for name in _ITEM), placements.c.uid, placements.c.deleted)
    .join_from(placements, items, ITS_ITEM)
    .where(_MINE)
)
_BY_ID = Bulk(
    _PLACED.add_columns(placements.c.mailbox_id).where(among(placements.c.email_id, "ids"))
)
_HERE = _PLACED.where(placements.c.mailbox_id == integer("mailbox")).order_by(placements.c.uid)
_AT_UIDS = Bulk(_HERE.where(among(placements.c.uid, "uids")))
_FIRST = Bulk(_HERE.where(placements.c.entered_at <= integer("entered")).limit(integer("limit")))
_ELSEWHERE = Bulk(
    select(placements.c.email_id, placements.c.mailbox_id, placements.c.uid, placements.c.deleted)
    .where(_MINE, among(placements.c.email_id, "ids"))
    .where(placements.c.mailbox_id != integer("mailbox"))
)


def load_emails(tx: Tx, account_id: int, ids: Iterable[int]) -> dict[int, Email]:
    """Those of the Emails that are live, \\Deleted or not."""
    found: dict[int, Email] = {}
    for row in tx.rows(_BY_ID, account=account_id, ids=ids):
        id_, lineage, content, size, received, thread, keywords, modseq, uid, deleted, box = row
        if id_ not in found:
            found[id_] = Email(id_, lineage, content, size, received, thread, keywords, modseq, {})
        _add_placement(found, id_, box, uid, deleted)
    return found


def load_placed(tx: Tx, account_id: int, mailbox_id: int, uids: Iterable[int]) -> list[Email]:
    """The Emails at those of the UIDs that exist, by ascending UID."""
    here = {"account": account_id, "mailbox": mailbox_id}
    return _whole(tx, tx.rows(_AT_UIDS, uids=uids, **here), **here)


def load_first(
    tx: Tx, account_id: int, mailbox_id: int, limit: int, entered_by: int = 2**62
) -> list[Email]:
    """A mailbox's first Emails by UID, of those that were put there no later than an instant."""
    here = {"account": account_id, "mailbox": mailbox_id}
    return _whole(tx, tx.rows(_FIRST, entered=entered_by, limit=limit, **here), **here)


def _whole(tx: Tx, rows: Sequence[Row], account: int, mailbox: int) -> list[Email]:
    """Complete Emails that were read from one mailbox with their placements in others."""
    marks = NOWHERE, frozenset((mailbox,))
    found = {
        id_: Email(id_, lineage, content, size, at, thread, words, seq, {mailbox: uid}, marks[mark])
        for id_, lineage, content, size, at, thread, words, seq, uid, mark in rows
    }
    for row in tx.rows(_ELSEWHERE, account=account, mailbox=mailbox, ids=found):
        _add_placement(found, *row)
    return list(found.values())


def _add_placement(found: dict[int, Email], id_: int, box: int, uid: int, deleted: bool) -> None:
    found[id_].uids[box] = uid
    if deleted:
        found[id_] = found[id_].marked(box, True)


def visible_mailboxes(access: Access, email: Email) -> Set[int]:
    """The Email's `mailboxIds`, for this caller. With none, it does not exist for them."""
    if access.is_owner:
        return email.shown_in
    return {mailbox_id for mailbox_id in email.shown_in if access.may(mailbox_id, "r")}
