"""Destroying a deleted account: a chunk at a time, from wherever the last attempt stopped."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, select, union, update

from capabilities.accounts.audit import DELETED_ACCOUNT, audit, forget_addresses
from capabilities.accounts.authority import lock_directory
from capabilities.accounts.directory import LIVE
from capabilities.accounts.permissions import SERVER
from capabilities.accounts.throttle import forgive_account
from capabilities.core.wire import ACCOUNT_IDS
from capabilities.directory.entries import DOMAIN
from capabilities.services import Services
from capabilities.sharing.notifications import dismiss, drop_notices, told_of
from storage.actor import Actor
from storage.clock import HOUR
from storage.db.database import CHUNK
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import lock_account
from storage.lifecycle.holds import is_held
from storage.lifecycle.purge import purge_account, purge_uploads
from storage.tables.directory import accounts, addresses
from storage.tables.items import activities, items, uploads
from storage.tables.system import tasks
from storage.tasks import Task, add_task

DESTROY_ACCOUNT = "DestroyAccount"
_HELD_WAIT = HOUR
_NOBODY = "a deleted account"

Account = Row[*tuple[Any, ...]]


def schedule_destruction(tx: Tx, account: Account, due: int) -> None:
    id_ = ACCOUNT_IDS.encode(account.id)
    payload = {
        "accountId": id_,
        "accountName": account.name,
        "accountDomainId": DOMAIN.encode(account.domain_id),
        "accountType": account.kind.capitalize(),
    }
    add_task(tx, DESTROY_ACCOUNT, payload, account_id=account.id, subject=id_, due=due)


def cancel_destruction(tx: Tx, account_id: int) -> None:
    tx.execute(delete(tasks).where(_its_task(account_id)))


def _its_task(account_id: int) -> ColumnElement[bool]:
    return (tasks.c.topic == DESTROY_ACCOUNT) & (tasks.c.subject == ACCOUNT_IDS.encode(account_id))


def condemn(tx: Tx, actor: Actor, account_id: int) -> None:
    """The point of no return. Its addresses, domain, tenant and roles are free from here on."""
    audit(tx, actor, "destroy", DELETED_ACCOUNT, account_id, account_id=account_id)
    tx.execute(delete(addresses).where(addresses.c.account_id == account_id))
    nothing = dict.fromkeys(("kept_until", "domain_id", "tenant_id", "role", "role_ids"))
    tx.execute(update(accounts).where(accounts.c.id == account_id).values(nothing))
    tx.execute(update(tasks).where(_its_task(account_id)).values(due=tx.now))
    tx.added_tasks = True


def due_accounts(tx: Tx) -> Sequence[int]:
    due = select(accounts.c.id).where(~LIVE, func.coalesce(accounts.c.kept_until, 0) <= tx.now)
    return tx.execute(due).scalars().all()


async def destroy_account_task(services: Services, task: Task) -> None:
    assert task.account_id is not None
    await destroy_if_due(services, task.account_id)


async def destroy_if_due(services: Services, account_id: int) -> None:
    """Destroy a deleted account, unless its deadline or a hold is still in the way."""
    db = services.store.db
    if not await db.write(_begin, account_id):
        return
    await db.write(drop_notices, account_id)
    for recipient, ids in (await db.read(told_of, account_id)).items():
        await db.write(_dismiss, recipient, ids)
    for host in await db.read(_hosts, account_id):
        await db.write(_forget_guest, host, account_id)
    while await db.write(_destroy_some, account_id):
        await services.indexer.catch_up(account_id, purged=True)


def _may_go(tx: Tx, account_id: int) -> Account | None:
    """The account, if it may be destroyed now. If it may later, its task is put off until then."""
    tx.lock_policy()
    account = tx.execute(select(accounts).where(accounts.c.id == account_id, ~LIVE)).first()
    if account is None:
        return None
    due = max(account.kept_until or 0, tx.now + _HELD_WAIT if is_held(tx, account_id) else 0)
    if due <= tx.now:
        return account
    # The new lease keeps the worker that runs it now from finishing it.
    later = {"due": due, "lease": tasks.c.lease + 1, "leased_until": None}
    tx.execute(update(tasks).where(_its_task(account_id)).values(later))
    return None


def _begin(tx: Tx, account_id: int) -> bool:
    lock_directory(tx)
    if (account := _may_go(tx, account_id)) is None:
        return False
    if account.kept_until is not None:
        condemn(tx, SERVER, account_id)
    forgive_account(tx, account_id)
    return True


def _destroy_some(tx: Tx, account_id: int) -> bool:
    # A command and the worker may both be at it, and the other may have finished in the wait.
    if not _lock_if_there(tx, account_id) or _may_go(tx, account_id) is None:
        return False
    if not (remains := purge_account(tx, account_id, CHUNK)):
        forget_addresses(tx, account_id)
    return remains


def _lock_if_there(tx: Tx, account_id: int) -> bool:
    try:
        lock_account(tx, account_id)
    except Refusal:
        return False
    return True


def _dismiss(tx: Tx, recipient: int, ids: Sequence[int]) -> None:
    if _lock_if_there(tx, recipient):
        dismiss(tx, lock_account(tx, recipient), ids)


def _hosts(tx: Tx, guest: int) -> Sequence[int]:
    """The other accounts in which it has acted: as a sharee, a member or an administrator."""
    hosts = union(
        select(activities.c.account_id).where(activities.c.actor_id == guest),
        select(uploads.c.account_id).where(uploads.c.uploader_id == guest),
    )
    return [host for host in tx.execute(hosts).scalars() if host != guest]


def _forget_guest(tx: Tx, host: int, guest: int) -> None:
    """What it did there stays, without its name. A hold on the host keeps that too."""
    if not _lock_if_there(tx, host) or is_held(tx, host):
        return
    nobody = {"actor_id": None, "actor_name": _NOBODY, "credential_id": None}
    tx.execute(update(activities).filter_by(account_id=host, actor_id=guest).values(nobody))
    removed = update(items).filter_by(account_id=host, archived_by=guest)
    tx.execute(removed.where(items.c.archived_at.is_not(None)).values(archived_by=None))
    its = select(uploads.c.blob_id).filter_by(account_id=host, uploader_id=guest)
    purge_uploads(tx, host, tx.execute(its).scalars().all())
