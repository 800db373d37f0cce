"""The archive as a folder. A message's UID there is its archive number."""

from array import array
from collections.abc import Iterable

import msgspec
from sqlalchemy import select

from capabilities.mail.mailboxes import inbox_of
from storage.db.sql import Bulk, Numbers, Prepared, Spanning, integer
from storage.db.tx import Tx
from storage.feed import head
from storage.ledger import lock_account
from storage.lifecycle.items import ARCHIVED, Archived, restorable
from storage.lifecycle.kinds import ARCHIVE, Kind
from storage.settings import item_retention
from storage.tables.imap import imap_preferences
from storage.tables.items import items, ledgers

IN_ARCHIVE = (
    items.c.account_id == integer("account"),
    items.c.kind == Kind.EMAIL.value,
    restorable(integer("now")),
    items.c.superseded_by.is_(None),
)

_SHOWS = Prepared(
    select(imap_preferences.c.shows_archive).where(
        imap_preferences.c.account_id == integer("account")
    )
)
_NEXT = Prepared(
    select(ledgers.c.next_archive_number).where(ledgers.c.account_id == integer("account"))
)
_LISTED = Numbers(select(items.c.archive_number, items.c.archived_until).where(*IN_ARCHIVE), "Iq")
_AT_UIDS = Spanning(
    items.c.archive_number,
    lambda uids: Bulk(
        ARCHIVED.add_columns(items.c.archive_number)
        .where(*IN_ARCHIVE, uids)
        .order_by(items.c.archive_number)
    ),
)


class ArchiveState(msgspec.Struct, frozen=True):
    uid_validity: int
    uid_next: int
    modseq: int


def shows_archive(tx: Tx, account_id: int) -> bool:
    return item_retention(tx) is not None and wants_archive(tx, account_id)


def wants_archive(tx: Tx, account_id: int) -> bool:
    row = tx.row(_SHOWS, account=account_id)
    return row is None or bool(row[0])


def set_wants_archive(tx: Tx, account_id: int, wanted: bool) -> None:
    lock_account(tx, account_id)
    tx.execute(
        tx.upsert(imap_preferences)
        .values(account_id=account_id, shows_archive=wanted)
        .on_conflict_do_update(index_elements=["account_id"], set_={"shows_archive": wanted})
    )


def archive_state(tx: Tx, account_id: int) -> ArchiveState:
    states = head(tx, account_id)
    [uid_next] = tx.column(_NEXT, account=account_id)
    # Numbers are handed out again by a new account at the same address, and in a new epoch.
    uid_validity = inbox_of(tx, account_id).uid_validity
    return ArchiveState(uid_validity, uid_next, states.states.get(ARCHIVE, 0))


def archived_uids(tx: Tx, account_id: int) -> tuple["array[int]", int | None]:
    """The UIDs, and when the first of them expires."""
    uids, deadlines = tx.arrays(_LISTED, account=account_id, now=tx.now)
    return uids, min(deadlines, default=None)


def archived_at_uids(tx: Tx, account_id: int, uids: Iterable[int]) -> dict[int, Archived]:
    """By ascending UID."""
    statement, chosen = _AT_UIDS.over(uids)
    *columns, found = tx.columns(statement, account=account_id, now=tx.now, **chosen)
    return dict(zip(found, map(Archived, *columns), strict=True))
