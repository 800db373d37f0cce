"""A maildrop (RFC 1939 §4): the Inbox as it was when the session began. It locks nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from capabilities.accounts.standing import ENDED, is_current
from capabilities.core.access import Access, open_account
from capabilities.mail.mailboxes import inbox_of
from capabilities.mail.saving import take_out
from storage.actor import Actor
from storage.blobs.store import Blob, load_blobs
from storage.db.database import CHUNK, Database
from storage.db.sql import Prepared, integer
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.tables.connected import pop3_names
from storage.tables.items import items
from storage.tables.mail import message_forms, placements

_PLACED = (
    select()
    .join_from(
        placements,
        items,
        (items.c.account_id == placements.c.account_id) & (items.c.id == placements.c.email_id),
    )
    .where(placements.c.account_id == integer("account"))
    .where(placements.c.mailbox_id == integer("mailbox"))
)
_LISTING = Prepared(
    _PLACED.add_columns(placements.c.uid, items.c.size)
    .where(~placements.c.deleted)
    .order_by(placements.c.uid)
)
_CONTENT = Prepared(
    _PLACED.add_columns(items.c.content_id, message_forms.c.header_size)
    .join(
        message_forms,
        (message_forms.c.account_id == items.c.account_id)
        & (message_forms.c.content_id == items.c.content_id),
    )
    .where(placements.c.uid == integer("uid"))
)
_NAMES = Prepared(
    select(pop3_names.c.uid, pop3_names.c.name).where(
        pop3_names.c.account_id == integer("account"), pop3_names.c.mailbox_id == integer("mailbox")
    )
)


@dataclass(frozen=True)
class Maildrop:
    actor: Actor
    account_id: int
    mailbox_id: int
    uid_validity: int
    sizes: dict[int, int]
    """By ascending UID."""
    names: dict[int, str]
    """What the server that they were migrated from called some of them."""

    def unique_id(self, uid: int) -> bytes:
        """RFC 1939 §7: it lasts across sessions, and is never used again."""
        return self.names.get(uid, "").encode() or b"%08x%08x" % (uid, self.uid_validity)


def open_maildrop(tx: Tx, actor: Actor) -> Maildrop:
    assert actor.account_id is not None
    inbox = inbox_of(tx, actor.account_id)
    rows = tx.rows(_LISTING, account=actor.account_id, mailbox=inbox.id)
    names: dict[int, str] = dict(tx.rows(_NAMES, account=actor.account_id, mailbox=inbox.id))
    return Maildrop(actor, actor.account_id, inbox.id, inbox.uid_validity, dict(rows), names)


def load_message(tx: Tx, drop: Maildrop, uid: int) -> tuple[Blob, int]:
    """A message's blob, and the size of its header."""
    _authorize(tx, drop)
    found = tx.row(_CONTENT, account=drop.account_id, mailbox=drop.mailbox_id, uid=uid)
    if found is None:
        raise Refusal("notFound", "The message has left the Inbox since this session began")
    content_id, header_size = found
    return load_blobs(tx, drop.account_id, [content_id])[content_id], header_size


async def remove_messages(db: Database, drop: Maildrop, uids: Sequence[int]) -> None:
    """Take messages out of the Inbox. Those that are in no other folder are archived."""
    for at in range(0, len(uids), CHUNK):
        await db.write(_remove, drop, uids[at : at + CHUNK])


def _remove(tx: Tx, drop: Maildrop, uids: Sequence[int]) -> None:
    access = _authorize(tx, drop, write=True)
    take_out(tx, access, drop.mailbox_id, uids)


def _authorize(tx: Tx, drop: Maildrop, *, write: bool = False) -> Access:
    access = open_account(tx, drop.actor, drop.account_id, write=write)
    if not is_current(tx, drop.actor):
        raise Refusal("forbidden", ENDED)
    return access
