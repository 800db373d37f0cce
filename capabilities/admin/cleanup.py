"""The clean-up: it destroys what has expired, and then what that left behind (UD-13)."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from sqlalchemy import func, select, update

from capabilities.accounts.directory import all_account_ids
from capabilities.accounts.throttle import forget_old_failures
from capabilities.admin.retention import read_retention
from capabilities.blobs.uploads import purge_expired_uploads
from capabilities.recovery.destroying import destroy_if_due, due_accounts
from capabilities.services import Services
from storage import feed, names, pauses, tasks
from storage.ceiling import count_kept
from storage.clock import DAY
from storage.db.database import CHUNK
from storage.db.tx import Tx
from storage.errors import Refusal, Unavailable
from storage.ledger import lock_account
from storage.lifecycle import purge
from storage.lifecycle.holds import standing_holds
from storage.lifecycle.kinds import Kind
from storage.search.index import merge_index
from storage.tables.items import items
from storage.tables.system import tasks as task_table

log = logging.getLogger(__name__)

CHANGES_KEPT_FOR = 90 * DAY
"""A client that has been away for longer fetches afresh."""

_Step = Callable[[Services, int], Awaitable[None]]


async def sweep(services: Services, account_ids: Sequence[int] | None = None) -> None:
    """Do the automatic deleting, such as the emptying of Trash, in these accounts or in all.

    A deleted account is left as it was.
    """
    await services.store.db.read(pauses.require_released)
    if account_ids is None:
        account_ids = await services.store.db.read(all_account_ids, kept=False)
    if await _in_each(services, account_ids, services.registry.sweeps):
        raise Unavailable("Some accounts were not swept; the server's log has the cause")


async def clean_up(
    services: Services, account_ids: Sequence[int] | None = None, *, at_any_size: bool = False
) -> None:
    """Destroy what has expired, in these accounts or in all, and scrub the store's files."""
    db = services.store.db
    await db.read(pauses.require_released)
    steps = _purge_expired, _trim_changes, _drop_search_entries
    failed = await _in_each(services, account_ids, steps)
    if account_ids is None:
        failed |= await _in_each(services, await db.read(due_accounts), [destroy_if_due])
    await db.write(forget_old_failures)
    await db.write(_retry_object_deletions)
    # Objects go first: on a full disk, that makes the room which the scrub needs.
    try:
        await delete_purged_objects(services)
    finally:
        while await db.write(merge_index):
            pass
        await pauses.scrub_unless_paused(db, at_any_size=at_any_size)
    if failed:
        raise Unavailable("Some accounts were not cleaned up; the server's log has the cause")


async def _in_each(
    services: Services, account_ids: Sequence[int] | None, steps: Sequence[_Step]
) -> bool:
    """Return whether a step failed. One account's trouble does not keep the others waiting."""
    db = services.store.db
    failed = False
    if account_ids is None:
        account_ids = await db.read(all_account_ids)
    for account_id in account_ids:
        for step in steps:
            try:
                await step(services, account_id)
            except Exception as error:
                if isinstance(error, Unavailable):
                    # If it is the database that is away, this raises, and spares the others.
                    await db.write(Tx.lock_policy)
                    log.warning("Maintenance of account %s waits: %s", account_id, error)
                    failed = True
                elif not (isinstance(error, Refusal) and error.type == "accountNotFound"):
                    log.exception("Maintenance of account %s failed", account_id)
                    failed = True
    return failed


async def _purge_expired(services: Services, account_id: int) -> None:
    db = services.store.db
    expired = await db.read(purge.expired_items, account_id)
    for at in range(0, len(expired), CHUNK):
        await db.write(purge.purge_expired, account_id, expired[at : at + CHUNK])
    while await db.write(purge.purge_history, account_id, CHUNK):
        pass
    while await db.write(purge_expired_uploads, account_id):
        pass


async def _trim_changes(services: Services, account_id: int) -> None:
    db = services.store.db
    if (most := (await db.read(read_retention))["maxChangesHistory"]) is not None:
        for stream, scope, last in await db.read(feed.surplus, account_id, most):
            while await db.write(feed.trim_stream, account_id, stream, scope, last, CHUNK):
                pass
    while await db.write(feed.trim, account_id, services.store.now() - CHANGES_KEPT_FOR, CHUNK):
        pass
    await db.write(names.trim, account_id, services.store.now() - CHANGES_KEPT_FOR)


async def _drop_search_entries(services: Services, account_id: int) -> None:
    await services.indexer.catch_up(account_id, purged=True)


def _retry_object_deletions(tx: Tx) -> None:
    waiting = task_table.c.topic == purge.DELETE_OBJECTS, tasks.unclaimed(tx)
    tx.execute(update(task_table).where(*waiting).values(due=tx.now))


async def delete_purged_objects(services: Services) -> None:
    """Delete the objects of purged blobs now, as a running server's worker would."""
    db = services.store.db
    while task := await db.write(tasks.claim, [purge.DELETE_OBJECTS]):
        try:
            await delete_objects(services, task)
        except Unavailable as error:
            await db.write(tasks.fail, task, str(error), retry=True)
            raise
        await db.write(tasks.finish, task)


async def delete_objects(services: Services, task: tasks.Task) -> None:
    # A hold may have been placed while the task waited. They then stay, as orphans.
    if task.payload.get("orphans") and await services.store.db.write(standing_holds):
        return
    await purge.delete_objects(services.store.blobs.objects, task.payload["names"])


def recount_usage(tx: Tx, account_id: int) -> None:
    """Set what the account is charged to what its live items add up to."""
    ledger = lock_account(tx, account_id)
    live = tx.execute(
        select(items.c.kind, func.count(), func.sum(items.c.size))
        .where(items.c.account_id == account_id, items.c.archived_at.is_(None))
        .group_by(items.c.kind)
    ).all()
    ledger.used_bytes = sum(int(size) for _, _, size in live)
    ledger.used_messages = sum(Kind(kind).messages(count) for kind, count, _ in live)
    ledger.kept_bytes = count_kept(tx, account_id)
    ledger.touch("Quota")
