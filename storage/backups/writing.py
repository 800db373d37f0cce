"""Taking a backup: the rows from one snapshot, then the objects that they name."""

import asyncio
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import IO

import msgspec
from sqlalchemy import Table

from storage import pauses
from storage.backups.folder import FORMAT, OBJECTS, Dump, Folder, Manifest, Run, Sealing
from storage.backups.reading import (
    NAMED_AT_MOST,
    SETTINGS,
    Advance,
    keyed_hash,
    run_file,
    signature_of,
)
from storage.backups.tables import SAVED, is_per_account, read_counter
from storage.blobs.columns import SEALED_COLUMNS
from storage.blobs.keys import Keyring, Keys, wrapped_keys
from storage.blobs.master import fingerprint
from storage.blobs.objects import is_answering, read_object
from storage.blobs.sealing import seal, unseal
from storage.db.database import Reader
from storage.db.scan import Scan
from storage.db.tx import Row
from storage.durable import drafted
from storage.errors import Damaged, Refusal, Unavailable
from storage.lifecycle.purge import DELETE_OBJECTS
from storage.schema import REVISIONS
from storage.store import Store
from storage.tables.items import blobs

_PAGE = 256
_RUN_BYTES = 256 * 1024
_LONGEST_RUN = 8 * _RUN_BYTES
_OBJECTS_AT_ONCE = 4
_ID = "%Y%m%dT%H%M%SZ"


class Taken(msgspec.Struct, kw_only=True, rename="camel"):
    id: str
    size: int = 0
    written: int = 0
    """The bytes that no earlier backup had."""
    missing_count: int = 0
    missing: list[str] = []
    """Why objects that the store should have could not be copied."""
    pruned: list[str] = []
    held: list[str] = []
    """Those that would have been pruned, but for a legal hold."""
    not_pruned_because: str | None = None


async def take_backup(
    store: Store, folder: Folder, settings: bytes, advance: Advance, *, is_serving: bool
) -> Taken:
    """Call it while the folder is `writing`. `advance` counts bytes."""
    db = store.db
    await db.read(store.keyring.require_master)
    _refuse_another_servers(folder, store.keyring.masters())
    taken = Taken(id=_next_id(folder, store.now()))
    async with pauses.pausing(db, DELETE_OBJECTS):
        async with pauses.pausing(db, pauses.SCRUB), db.frozen() as read:
            wrapped = await read(wrapped_keys)
            master = await read(store.keyring.require_master)
            keys = Keyring(wrapped, master).credentials
            manifest = Manifest(
                format=FORMAT,
                id=taken.id,
                created_at=store.now(),
                schema=REVISIONS[-1],
                was_serving=is_serving,
                master_key=fingerprint(master),
                keys=wrapped,
                settings=seal(keys, SETTINGS, settings),
            )
            with drafted(folder.list_file(taken.id)) as listing:
                for table in SAVED:
                    writer = _TableWriter(table, folder, keys, listing, taken)
                    manifest.tables[str(table.name)] = await writer.dump(read, advance)
        await _copy_objects(store, folder, taken, advance)
    manifest.size, manifest.files_sha256 = taken.size, folder.list_digest(taken.id)
    manifest.signature = signature_of(keys, manifest)
    with drafted(folder.manifest_file(taken.id)) as file:
        file.write(msgspec.json.encode(manifest))
    return taken


def _refuse_another_servers(folder: Folder, masters: Sequence[bytes]) -> None:
    """Pruning would destroy them."""
    ours, is_foreign = set(map(fingerprint, masters)), False
    for id_ in reversed(folder.ids()):
        try:
            if folder.manifest(id_).master_key in ours:
                return
        except Damaged:
            continue
        is_foreign = True
    if is_foreign:
        raise Refusal("conflict", f"{folder.path} holds the backups of another server")


def _next_id(folder: Folder, now: int) -> str:
    """The time, or if the clock is behind the newest backup, a second after that."""
    at = datetime.fromtimestamp(now // 1000, UTC)
    if ids := folder.ids():
        at = max(at, datetime.fromisoformat(ids[-1]) + timedelta(seconds=1))
    return at.strftime(_ID)


class _TableWriter:
    """A run ends where a row's key says so, and so a change leaves the other runs as they were."""

    def __init__(
        self, table: Table, folder: Folder, keys: Keys, listing: IO[bytes], taken: Taken
    ) -> None:
        self._table, self._folder, self._keys = table, folder, keys
        self._listing, self._taken = listing, taken
        self._scan = Scan(table, table.c.keys())
        sealed = {
            str(each.column.name): Sealing(each.series, each.column.info["identity"])
            for each in SEALED_COLUMNS
            if each.table is table
        }
        self._dump = Dump(list(map(str, self._scan.names)), sealed)
        self._pending: list[msgspec.Raw] = []
        self._size = self._first = self._last = 0

    async def dump(self, read: Reader, advance: Advance) -> Dump:
        after = None
        while rows := await read(partial(self._scan.page, after=after, limit=_PAGE)):
            advance(await asyncio.to_thread(self._add, rows))
            after = self._scan.key_of(rows[-1])
        if self._pending:
            await asyncio.to_thread(self._end_run)
        self._dump.counter = await read(partial(read_counter, table=self._table))
        return self._dump

    def _add(self, rows: Sequence[Row]) -> int:
        total = 0
        for row in rows:
            packed = msgspec.msgpack.encode(tuple(row))
            if not self._pending:
                self._first = row[0]
            self._last = row[0]
            self._pending.append(msgspec.Raw(packed))
            self._size += len(packed)
            total += len(packed)
            lot = zlib.crc32(msgspec.msgpack.encode(self._scan.key_of(row))) % _RUN_BYTES
            if lot < len(packed) or self._size >= _LONGEST_RUN:
                self._end_run()
        if self._table is blobs:
            name, frames = self._scan.names.index("name"), self._scan.names.index("frames")
            for row in (row for row in rows if row[frames] is not None):
                self._list(f"{OBJECTS}/{row[name]}", msgspec.msgpack.decode(row[frames])[-1])
        return total

    def _end_run(self) -> None:
        plain = msgspec.msgpack.encode(self._pending)
        name = keyed_hash(self._keys, b"backup rows", plain)[:16].hex()
        path = self._folder.path / run_file(name)
        try:
            # A run that has rotted is written again, for every backup that shares it.
            unseal(self._keys, run_file(name), path.read_bytes())
        except (FileNotFoundError, Damaged):
            with drafted(path) as file:
                self._taken.written += file.write(seal(self._keys, run_file(name), plain))
        self._list(run_file(name), path.stat().st_size)
        accounts = (self._first, self._last) if is_per_account(self._table) else None
        self._dump.runs.append(Run(name, accounts))
        self._pending, self._size = [], 0

    def _list(self, name: str, length: int) -> None:
        self._listing.write(f"{name} {length}\n".encode())
        self._taken.size += length


async def _copy_objects(store: Store, folder: Folder, taken: Taken, advance: Advance) -> None:
    files = (each for each in folder.files(taken.id) if each[0].startswith(OBJECTS))

    async def copy() -> None:
        for name, length in files:
            path = folder.path / name
            await asyncio.sleep(0)
            advance(length)
            if path.exists() and path.stat().st_size == length:
                continue
            chunks = read_object(store.blobs.objects, name.removeprefix(f"{OBJECTS}/"), length)
            try:
                with drafted(path) as file:
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
                taken.written += length
            except (Damaged, Unavailable) as error:
                if isinstance(error, Unavailable) and not await is_answering(store.blobs.objects):
                    raise
                # One lost message must not leave all the others without a backup.
                taken.missing_count += 1
                if len(taken.missing) < NAMED_AT_MOST:
                    taken.missing.append(f"{name}: {error}")

    for error in await asyncio.gather(
        *(copy() for _ in range(_OBJECTS_AT_ONCE)), return_exceptions=True
    ):
        if error:
            raise error
