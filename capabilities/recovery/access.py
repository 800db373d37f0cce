"""Who reaches an account's archive (UD-7). Sharing a folder gives no right to it."""

from collections.abc import Iterable

import msgspec
from sqlalchemy import func, select

from capabilities.accounts.audit import audit
from capabilities.accounts.authority import as_of_now
from capabilities.accounts.directory import tenant_if_live
from capabilities.accounts.permissions import require
from capabilities.blobs.ids import parse_blob_id
from capabilities.blobs.reading import Readable, find_blob
from capabilities.core.access import Access, groups_of
from capabilities.holds.authority import sees_held
from capabilities.services import Services
from storage.actor import Actor
from storage.db.sql import Prepared, integer
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import lock_account
from storage.lifecycle.holds import is_held
from storage.lifecycle.items import awaits_destruction, in_archive, only_held
from storage.tables.items import items

AUDITED_AS = "x:ArchivedItem"
GET, QUERY, UPDATE, DESTROY = (f"sysArchivedItem{v}" for v in ("Get", "Query", "Update", "Destroy"))

_MINE = items.c.account_id == integer("account")
_KEPT = {
    held: Prepared(
        select(items.c.id)
        .where(_MINE, items.c.content_id == integer("content"))
        .where(in_archive(integer("now"), held=held))
        .limit(1)
    )
    for held in (False, True)
}
_ANY_DELAYED = Prepared(
    select(items.c.id).where(_MINE, awaits_destruction(integer("now"))).limit(1)
)
_ONLY_HELD = Prepared(
    select(func.count(), func.sum(items.c.id % 2**32)).where(_MINE, only_held(integer("now")))
)


class _WithHeld(Access, frozen=True):
    """What only a hold keeps is in no stream, as the owner could read that. So a change to it
    makes an administrator's client fetch afresh."""

    mark: str = ""

    @property
    def view(self) -> str:
        return self.mark


def _owns(tx: Tx, actor: Actor, account_id: int) -> bool:
    return account_id == actor.account_id or account_id in groups_of(tx, actor)


def _manages(tx: Tx, actor: Actor, account_id: int) -> bool:
    if actor.tenant_id is None:
        return "impersonate" in actor.permissions
    in_tenant = tenant_if_live(tx, account_id) == [actor.tenant_id]
    return in_tenant and "sysAccountUpdate" in actor.permissions


def _authorize(tx: Tx, actor: Actor, account_id: int, permissions: Iterable[str]) -> None:
    for permission in permissions:
        require(actor, permission)
    if not _owns(tx, actor, account_id):
        if not _manages(tx, actor, account_id):
            raise Refusal("forbidden", "That account's archive is not open to you")
        if not tenant_if_live(tx, account_id):
            raise Refusal("accountNotFound", "The account does not exist")


def open_archive(
    tx: Tx, actor: Actor, account_id: int, *permissions: str, write: bool = False
) -> Access:
    """Authorize, and to `write`, lock. Only a server's administrator learns who does not exist."""
    _authorize(tx, actor, account_id, permissions)
    if write:
        # Either account may have been deleted, or moved, in the wait for the lock.
        lock_account(tx, account_id)
        _authorize(tx, as_of_now(tx, actor), account_id, permissions)
    if sees_held(actor) and (
        is_held(tx, account_id) or tx.row(_ANY_DELAYED, account=account_id, now=tx.now)
    ):
        [(count, total)] = tx.rows(_ONLY_HELD, account=account_id, now=tx.now)
        return _WithHeld(actor, account_id, mark=f"h{count}x{total or 0}")
    return Access(actor, account_id)


def open_for_import(tx: Tx, actor: Actor, account_id: int, *, write: bool = False) -> Access:
    """The archive counts for no quota, so only those who manage accounts may add to it."""
    if not _manages(tx, actor, account_id):
        raise Refusal("forbidden", "Only an administrator adds items to an archive")
    return open_archive(tx, actor, account_id, "sysArchivedItemCreate", write=write)


def shows_held(access: Access) -> bool:
    return isinstance(access, _WithHeld)


async def begin_reading(
    services: Services, actor: Actor, account_id: int, *permissions: str
) -> None:
    """Authorize a look into an archive, and audit it unless it is the owner's."""

    def note(tx: Tx) -> None:
        open_archive(tx, actor, account_id, *permissions)
        if not _owns(tx, actor, account_id):
            audit(tx, actor, "accountAccess", AUDITED_AS, account_id=account_id)

    if account_id != actor.account_id:
        # The read comes first, so that a caller who is refused never holds the writer.
        await services.store.db.read(open_archive, actor, account_id, *permissions)
        await services.store.db.write(note)


def _is_kept(tx: Tx, actor: Actor, account_id: int, content_id: int) -> bool:
    kept = _KEPT[sees_held(actor)]
    return tx.row(kept, account=account_id, content=content_id, now=tx.now) is not None


def can_read_kept_copy(tx: Tx, actor: Actor, account_id: int, content_id: int) -> bool:
    """For owners alone, as a guard cannot audit. An administrator has `download_kept_copy`."""
    return (
        GET in actor.permissions
        and _owns(tx, actor, account_id)
        and _is_kept(tx, actor, account_id, content_id)
    )


def find_kept_copy(
    tx: Tx, services: Services, actor: Actor, account_id: int, blob_id: str
) -> Readable | None:
    """An archived item's blob, for whoever may open that archive. The caller audits."""
    may_open = _owns(tx, actor, account_id) or _manages(tx, actor, account_id)
    parsed = parse_blob_id(account_id, blob_id)
    if not (GET in actor.permissions and may_open and parsed):
        return None
    if not _is_kept(tx, actor, account_id, parsed[0]):
        return None
    as_owner = msgspec.structs.replace(actor, account_id=account_id)
    return find_blob(tx, services, as_owner, account_id, blob_id)


async def download_kept_copy(
    services: Services, actor: Actor, account_id: int, blob_id: str
) -> Readable | None:
    """A kept copy in someone else's archive. It is in the audit log before a byte is read."""
    db = services.store.db
    if found := await db.read(find_kept_copy, services, actor, account_id, blob_id):
        await db.write(
            lambda tx: audit(
                tx, actor, "blobAccess", AUDITED_AS, account_id=account_id, blob=blob_id
            )
        )
    return found
