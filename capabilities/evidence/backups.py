"""What an admin does with backups."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from sqlalchemy import func, select

from capabilities.accounts.audit import audit
from capabilities.accounts.permissions import require_server_level
from capabilities.core.wire import utc_date
from capabilities.evidence.merging import Merged, merge_account
from capabilities.mail.mailboxes import renew_uid_validities
from capabilities.services import Services
from storage import pauses
from storage.actor import Actor
from storage.backups.folder import Folder
from storage.backups.loading import load_store
from storage.backups.reading import Advance, Backup, Verified
from storage.backups.writing import Taken, take_backup
from storage.clock import SECOND
from storage.db.tx import Tx
from storage.errors import Damaged, Refusal, SetupError, Unavailable
from storage.ledger import lock_account, start_epoch
from storage.lifecycle.holds import STANDS
from storage.settings import read_setting, write_setting
from storage.tables.items import ledgers
from storage.tables.submission import sends
from storage.tables.system import holds, tasks

_AUDITED_AS = "Backup"
_LAST = "lastBackup"
_HOLDER = "restore"


class Status(msgspec.Struct, frozen=True):
    last_backup_at: int | None
    paused_since: int | None
    """When the server was restored, if it has not been released."""
    pending_sends: int
    """Those that wait for the release."""


class Listed(msgspec.Struct, frozen=True, rename="camel"):
    id: str
    created_at: str | None = None
    """This and the rest are None where the manifest is damaged."""
    size: int | None = None
    master_key: str | None = None


def _unseen(_: int) -> None:
    pass


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"Cannot use {error.filename or path}: {error.strerror}") from None
    except (Damaged, SetupError) as error:
        raise Refusal("conflict", str(error)) from None


def _status(tx: Tx) -> Status:
    since = pauses.paused_since(tx, pauses.AFTER_RESTORE)
    pending = select(func.count()).where(
        sends.c.finished_at.is_(None), sends.c.created_at <= (since or 0)
    )
    return Status(read_setting(tx, _LAST), since, tx.execute(pending).scalar_one() if since else 0)


def _newest_hold_at(tx: Tx) -> int | None:
    """Only a backup from before a hold can have something that it covers and the store has not."""
    return tx.execute(select(func.max(holds.c.placed_at)).where(STANDS)).scalar()


async def backup_status(services: Services) -> Status:
    return await services.store.db.read(_status)


def list_backups(actor: Actor, path: Path) -> list[Listed]:
    require_server_level(actor, "sysBackupGet")
    folder, listed = Folder(path), []
    with _explaining(path):
        for id_ in folder.ids():
            try:
                each = folder.manifest(id_)
            except Damaged:
                listed.append(Listed(id_))
            else:
                listed.append(Listed(id_, utc_date(each.created_at), each.size, each.master_key))
    return listed


async def create(
    services: Services,
    actor: Actor,
    path: Path,
    settings_file: Path,
    *,
    keep: int | None = None,
    is_serving: bool = True,
    advance: Advance = _unseen,
) -> Taken:
    require_server_level(actor, "sysBackupCreate")
    if keep is not None and keep < 1:
        raise Refusal("invalidArguments", "At least one backup is kept")
    store, folder = services.store, Folder(path)
    began = store.now()

    def note(tx: Tx) -> None:
        write_setting(tx, _LAST, began)
        audit(tx, actor, "backup.created", _AUDITED_AS, backup=taken.id, pruned=taken.pruned)

    with _explaining(path), folder.writing():
        settings = settings_file.read_bytes() if settings_file.exists() else b""
        taken = await take_backup(store, folder, settings, advance, is_serving=is_serving)
        if keep and taken.missing_count:
            taken.not_pruned_because = "An older backup may have what this one lacks."
        elif keep:
            try:
                # The newer backups may have mail that the one which was restored lacks.
                await store.db.read(pauses.require_released)
                held_until = await store.db.read(_newest_hold_at)
                taken.pruned, taken.held = await asyncio.to_thread(folder.prune, keep, held_until)
            except (Refusal, Damaged, SetupError) as error:
                taken.not_pruned_because = str(error)
    await store.db.write(note)
    return taken


@contextmanager
def opened(path: Path, id_: str | None, masters: Sequence[bytes]) -> Iterator[Backup]:
    """The newest backup, unless one is named. It is not pruned meanwhile."""
    folder = Folder(path)
    with _explaining(path), folder.reading(id_) as manifest:
        yield Backup(folder, manifest, masters)


async def verify(actor: Actor, backup: Backup, advance: Advance = _unseen) -> Verified:
    require_server_level(actor, "sysBackupGet")
    return await backup.verify(advance)


def check_movable(backup: Backup) -> None:
    if backup.manifest.was_serving:
        raise Refusal(
            "conflict",
            f"The backup {backup.id} is of a running server, whose clients may have seen more. "
            "Stop it and take another, or restore without --move.",
        )


async def restore_server(
    services: Services, actor: Actor, backup: Backup, *, move: bool, advance: Advance = _unseen
) -> Status:
    """Fill an empty store. With `move`, no client has seen anything that the backup lacks."""
    require_server_level(actor, "sysBackupRestore")
    taken_at = backup.manifest.created_at
    if move:
        check_movable(backup)

    def finish(tx: Tx) -> None:
        write_setting(tx, _LAST, taken_at)
        audit(tx, actor, "backup.restored", _AUDITED_AS, backup=backup.id, move=move)
        if move:
            return
        start_epoch(tx, not_before=taken_at)
        lost_seconds = max(tx.now - taken_at, 0) // SECOND
        for account_id in tx.execute(select(ledgers.c.account_id)).scalars().all():
            renew_uid_validities(tx, lock_account(tx, account_id), lost_seconds)
        pauses.resume(tx, pauses.AFTER_RESTORE, _HOLDER)
        last_task = tx.execute(select(func.max(tasks.c.id))).scalar()
        pauses.pause(tx, pauses.AFTER_RESTORE, _HOLDER, None, last_task)

    await load_store(services.store, backup, finish, advance)
    return await backup_status(services)


async def restore_account(
    services: Services,
    actor: Actor,
    backup: Backup,
    address: str,
    into: str | None = None,
    advance: Advance = _unseen,
) -> Merged:
    require_server_level(actor, "sysBackupRestore")
    if into:
        require_server_level(actor, "impersonate")

    def record(tx: Tx, account_id: int, source_id: int) -> None:
        audit(
            tx,
            actor,
            "backup.merged",
            _AUDITED_AS,
            account_id=account_id,
            backup=backup.id,
            source=source_id,
        )

    return await merge_account(services, actor, backup, address, into, record, advance)


async def release(services: Services, actor: Actor) -> Status:
    """End the pause that follows a restore. Return how things stood before."""
    require_server_level(actor, "sysBackupRestore")

    def unit(tx: Tx) -> Status:
        if (status := _status(tx)).paused_since is not None:
            pauses.resume(tx, pauses.AFTER_RESTORE, _HOLDER)
            audit(tx, actor, "backup.released", _AUDITED_AS)
        return status

    return await services.store.db.write(unit)
