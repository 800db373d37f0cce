"""`jmapd backup`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from capabilities.evidence import backups
from jmapd.cli.command import Json, Shell, command, configured, current_operator
from jmapd.cli.location import LOCATION_FILE, master_key_file, open_located
from jmapd.cli.output import print_json, print_table, progress, say, suggestion, warn
from jmapd.cli.presence import is_serving
from jmapd.cli.settings import STORE_SETTINGS, portable_settings
from jmapd.config import CONFIG_FILE, Config
from jmapd.values import counted
from storage.backups.folder import Folder
from storage.backups.reading import Backup, Verified
from storage.blobs.keys import wrapper_of
from storage.blobs.master import fingerprint, keys_at, read_recovery_key
from storage.durable import create_file
from storage.errors import SetupError, Unavailable

app = typer.Typer()

Where = Annotated[Path, typer.Argument(metavar="PATH", help="The folder of backups.")]
Id = Annotated[str | None, typer.Option("--id", metavar="ID", help="If not the newest backup.")]
RecoveryKey = Annotated[
    Path | None, typer.Option(metavar="FILE", help="What `jmapd keys export` wrote.")
]


@command(app, "create", set_up=False)
async def create(
    shell: Shell,
    path: Where,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Then drop all but the newest N.")
    ] = None,
) -> None:
    """Take a backup. It copies only what the folder does not have yet."""
    if not path.parent.is_dir():
        raise SetupError(f"There is no folder {path.parent}. Is its disk mounted?")
    with progress("Backing up") as advance:
        taken = await backups.create(
            *(shell.services, shell.actor, path, shell.config.settings_file),
            keep=keep,
            is_serving=is_serving(shell.config.data),
            advance=advance,
        )
    shell.report(
        taken,
        f"Took the backup {taken.id}: {taken.size:,} bytes, of which {taken.written:,} are new.",
        *(f"Pruned {id_}." for id_ in taken.pruned),
        *(f"Kept {id_}, which is older than a legal hold." for id_ in taken.held),
        *taken.missing,
    )
    if path.resolve().is_relative_to(shell.config.data.resolve()):
        warn(f"{path} is inside the data folder, and would be lost with it. Copy it elsewhere.")
    if taken.not_pruned_because:
        warn(f"Nothing was pruned. {taken.not_pruned_because}")
    if taken.missing_count:
        lost = counted(taken.missing_count, "object")
        warn(f"The store has lost {lost}. `jmapd reconcile` says whose.")
    if taken.missing_count or taken.not_pruned_because:
        raise typer.Exit(1)


@app.command("list")
@configured(STORE_SETTINGS, needs_data=False)
def list_(_config: Config | None, path: Where, json: Json = False) -> None:
    """List the backups in a folder, oldest first."""
    if not (listed := backups.list_backups(current_operator(), path)):
        raise SetupError(f"There is no backup in {path}")
    if json:
        return print_json(listed)
    rows = [(b.id, b.created_at or "damaged", b.size or "", b.master_key or "") for b in listed]
    print_table(("Id", "Taken", "Bytes", "Master key"), rows)


@asynccontextmanager
async def _opened(
    config: Config | None, path: Path, id_: str | None, recovery_key: Path | None
) -> AsyncIterator[Backup]:
    """It makes no store, so a key that is wrong leaves everything as it was."""
    masters = []
    if recovery_key:
        masters = read_recovery_key(recovery_key)
    elif config:
        masters = keys_at(config.master_key or master_key_file(config.data))
        is_older = masters and not wrapper_of(Folder(path).manifest(id_).keys, masters)
        if is_older and (config.data / LOCATION_FILE).exists():
            # The database has the master keys that were replaced.
            with suppress(SetupError, Unavailable):
                async with open_located(config, set_up=False) as services:
                    masters = services.store.keyring.masters()
    with backups.opened(path, id_, masters) as backup:
        yield backup


async def _verified(backup: Backup) -> Verified:
    with progress("Verifying", backup.run_count) as advance:
        return await backups.verify(current_operator(), backup, advance)


@app.command("verify")
@configured(STORE_SETTINGS, needs_data=False)
def verify(
    config: Config | None,
    path: Where,
    id_: Id = None,
    recovery_key: RecoveryKey = None,
    json: Json = False,
) -> None:
    """Decrypt all of a backup, and check each hash. With a recovery key it needs no --data."""

    async def main() -> Verified:
        async with _opened(config, path, id_, recovery_key) as backup:
            return await _verified(backup)

    found = uvloop.run(main())
    if json:
        print_json(found)
    else:
        blobs = counted(found.blobs, "blob")
        say(f"Checked {found.rows:,} rows and {blobs} of {found.id}.", *found.damaged)
    if found.damaged_count:
        rest = "The rest can be restored" if found.restorable else "It cannot be restored"
        warn(f"The backup is damaged in {counted(found.damaged_count, 'place')}. {rest}.")
        raise typer.Exit(1)


@app.command("restore")
@configured(STORE_SETTINGS)
def restore(
    config: Config,
    path: Where,
    id_: Id = None,
    recovery_key: RecoveryKey = None,
    account: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Merge this account into the store.")
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Merge it into another account.")
    ] = None,
    move: Annotated[
        bool, typer.Option("--move", help="The old server stopped for good before the backup.")
    ] = False,
    json: Json = False,
) -> None:
    """Rebuild a whole server in an empty store, or merge one account into a store in use."""
    if (into and account is None) or (move and account is not None):
        raise typer.BadParameter("--into goes with --account, and --move without it")

    async def main() -> bool:
        async with _opened(config, path, id_, recovery_key) as backup:
            if account is None:
                return await _restore_server(config, backup, move=move, json=json)
            async with open_located(config, set_up=False) as services:
                shell = Shell(services, config, current_operator(), json)
                return await _restore_account(shell, backup, account, into)

    if not uvloop.run(main()):
        raise typer.Exit(1)


async def _restore_server(config: Config, backup: Backup, *, move: bool, json: bool) -> bool:
    if move:
        backups.check_movable(backup)
    found = await _verified(backup)
    if not found.restorable:
        raise SetupError(
            f"The backup {backup.id} is damaged, and nothing was changed. "
            "`jmapd backup verify` says where. Choose another with --id."
        )
    async with open_located(config, migrate=True, first_key=backup.masters[0]) as services:
        shell = Shell(services, config, current_operator(), json)
        with progress("Restoring", backup.run_count) as advance:
            status = await backups.restore_server(
                services, shell.actor, backup, move=move, advance=advance
            )
    lines = [f"Restored the backup {backup.id}.", *found.damaged]
    file = config.data / CONFIG_FILE
    if settings := portable_settings(backup.settings()):
        if config.settings_file.exists():
            file = file.with_suffix(".restored.toml")
        create_file(file, settings)
        lines.append(f"Its settings are in {file}. Check the addresses and files that they name.")
    if (master := services.store.keyring.master) not in backup.masters:
        lines.append(f"It has this folder's master key, {fingerprint(master)}. Export that:")
        lines.append("  " + suggestion("keys export FILE", config.data))
    if is_paused := status.paused_since is not None:
        sends = counted(status.pending_sends, "pending send")
        lines.append(f"Clean-up and {sends} wait until you run:")
        lines.append("  " + suggestion("backup release", config.data))
    report = {"id": backup.id, "paused": is_paused, "pendingSends": status.pending_sends}
    shell.report(report | {"damagedCount": found.damaged_count, "damaged": found.damaged}, *lines)
    if found.damaged_count:
        warn(f"All was restored but what is damaged, in {counted(found.damaged_count, 'place')}.")
    return not found.damaged_count


async def _restore_account(shell: Shell, backup: Backup, address: str, into: str | None) -> bool:
    with progress("Merging") as advance:
        merged = await backups.restore_account(
            shell.services, shell.actor, backup, address, into, advance
        )
    shell.report(
        merged,
        *([f"Made the user {merged.account} again."] if merged.created else []),
        f"Restored {counted(merged.restored, 'item')} to {merged.account}, and "
        f"{merged.archived:,} to the archive. There already: {merged.present:,}.",
        *([f"Repaired {counted(merged.repaired, 'object')}."] if merged.repaired else []),
        *merged.failed,
    )
    if merged.failed_count:
        warn(f"Left out {counted(merged.failed_count, 'item')} for damage in the backup.")
    return not merged.failed_count


@command(app, "release", set_up=False)
async def release(shell: Shell) -> None:
    """After a restore, let clean-up and the pending sends go ahead."""
    before = await backups.release(shell.services, shell.actor)
    released, sends = before.paused_since is not None, counted(before.pending_sends, "send")
    shell.report(
        {"released": released, "pendingSends": before.pending_sends},
        f"Released clean-up and {sends}." if released else "Nothing waits.",
    )
