"""Moving what is sealed to the highest generation, in passes that remember where they are.

A value is swapped in one statement, and only if it is unchanged. An object is written anew under
another name before its row is swapped, and the old one is deleted after.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, LargeBinary, bindparam, func, select, update

from storage.blobs.columns import SEALED_COLUMNS, SealedColumn, count_sealed, generation_values
from storage.blobs.keys import require_writable
from storage.blobs.objects import is_answering
from storage.blobs.sealing import HEADER_SIZE, generation_of, reseal
from storage.blobs.store import Blob, Purpose
from storage.db.scan import Scan
from storage.db.sql import Prepared, among
from storage.db.tx import Row, Tx
from storage.errors import Damaged, Unavailable
from storage.lifecycle.purge import purge_replaced_object
from storage.settings import read_setting, write_setting
from storage.store import Store
from storage.tables.items import blobs, ledgers

_PROGRESS = "reseal"
_PAGE = 250
_COMMIT_BYTES = 2 * 1024 * 1024
_OBJECTS_AT_ONCE = 8
_BATCH_BYTES = 256 * 1024 * 1024

_Values = dict[str, Any]


class Failure(msgspec.Struct, frozen=True):
    column: str
    row: dict[str, Any]
    """The key of the row."""
    reason: str


class Batch(msgspec.Struct, kw_only=True):
    target: int
    resealed: int = 0
    already_current: int = 0
    failed: list[Failure] = []
    remaining: int = 0
    finished: bool = False
    """The pass has tried everything. What remains failed, and the next pass tries it again."""


class _Pass(msgspec.Struct):
    target: int
    remaining: int
    column: str
    after: list[Any] | None = None


class _Column:
    def __init__(self, sealed: SealedColumn) -> None:
        self.sealed = sealed
        table, column = sealed.table, sealed.column
        self.is_blobs = table is blobs
        names = Blob.__struct_fields__ if self.is_blobs else [*sealed.identified_by, column.name]
        self.behind = Scan(table, names, ~sealed.is_under())
        self.key = [each.name for each in table.primary_key]
        self.value_at = self.behind.names.index(column.name)
        same: list[ColumnElement[bool]] = [
            *(table.c[name] == bindparam(f"at_{name}") for name in self.key),
            # Its salt is random, so the header tells any two values apart.
            func.substr(column, 1, HEADER_SIZE) == bindparam("was", type_=LargeBinary()),
        ]
        changed: _Values = {column.name: bindparam("new")}
        if self.is_blobs:
            changed["generation"] = bindparam("target")
        self.swap = Prepared(update(table).where(*same).values(changed))
        self.swap_names = ["new", "was", "target", *(f"at_{name}" for name in self.key)]

    def blob(self, row: Row) -> Blob:
        return Blob(**dict(zip(self.behind.names, row, strict=True)))

    def failure(self, row: Row, error: Exception) -> Failure:
        return Failure(self.sealed.name, dict(zip(self.key, row, strict=False)), str(error))


_COLUMNS = {each.name: _Column(each) for each in SEALED_COLUMNS}
_ORDER = list(_COLUMNS)


async def reseal_batch(store: Store, limit: int) -> Batch:
    """Try the next values that are behind, `limit` at most."""
    db = store.db
    await db.write(store.keyring.require_master)
    batch = Batch(target=store.blobs.keys.current)
    progress = await db.read(_resume, batch.target)
    # One commit goes to disk while the next is being sealed.
    saving = None
    try:
        async for column, swaps in _commits(store, batch, progress, limit):
            if saving:
                await saving
            reached = None if batch.finished else msgspec.structs.replace(progress)
            saving = asyncio.create_task(
                db.write(_swap_values, column, swaps, batch.target, reached)
            )
    finally:
        if saving:
            await saving
    # On the way it is an estimate, since mail is destroyed meanwhile. Zero is never one.
    batch.remaining = progress.remaining
    if batch.finished or batch.remaining <= 0:
        batch.remaining = await db.read(count_sealed, batch.target, under=False)
        batch.finished |= not batch.remaining
    return batch


async def _commits(
    store: Store, batch: Batch, progress: _Pass, limit: int
) -> AsyncIterator[tuple[_Column, list[Row]]]:
    """The swaps for each commit, with `progress` moved past them. Objects are swapped at once."""
    tried = size = 0
    while tried < limit and size < _BATCH_BYTES and not batch.finished:
        column = _COLUMNS[progress.column]
        swaps: list[Row] = []
        is_through, unsaved = False, 0
        while tried < limit and size < _BATCH_BYTES and unsaved < _COMMIT_BYTES and not is_through:
            wanted, failed = min(_PAGE, limit - tried), len(batch.failed)
            found = await store.db.read(
                column.behind.page, progress.after, wanted, **generation_values(batch.target)
            )
            rows, objects = _within(column, found, _BATCH_BYTES - size)
            for at in range(0, len(objects), _OBJECTS_AT_ONCE):
                await _reseal_objects(store, column, objects[at : at + _OBJECTS_AT_ONCE], batch)
            fresh = await asyncio.to_thread(_reseal_values, store, column, rows, batch)
            swaps += fresh
            unsaved += sum([len(swap[0]) for swap in fresh])
            size += sum(column.blob(row).size for row in objects)
            tried += len(rows)
            progress.remaining -= len(rows) - (len(batch.failed) - failed)
            is_through = len(rows) == len(found) < wanted
            progress.after = None if is_through else list(column.behind.key_of(rows[-1]))
        if is_through and (later := _ORDER[_ORDER.index(progress.column) + 1 :]):
            progress.column = later[0]
        elif is_through:
            batch.finished = True
        yield column, swaps


def _resume(tx: Tx, target: int) -> _Pass:
    saved = read_setting(tx, _PROGRESS)
    if saved and saved["target"] == target and saved["column"] in _COLUMNS:
        return _Pass(**saved)
    return _Pass(target, count_sealed(tx, target, under=False), _ORDER[0])


def _within(column: _Column, rows: Sequence[Row], room: int) -> tuple[Sequence[Row], list[Row]]:
    """The rows up to the object that fills the room, and the objects among them."""
    objects = []
    for place, row in enumerate(rows):
        if row[column.value_at] is None:
            objects.append(row)
            if (room := room - column.blob(row).size) <= 0:
                return rows[: place + 1], objects
    return rows, objects


def _reseal_values(store: Store, column: _Column, rows: Sequence[Row], batch: Batch) -> list[Row]:
    """Return the values of `swap_names`, for each row that has its value in it."""
    keys, names = store.keyring.of(column.sealed.series), column.behind.names
    identity, target = column.sealed.identity_over(names).format, batch.target
    hash_at = names.index("sha256") if column.is_blobs else None
    swaps: list[Row] = []
    for row in rows:
        if (old := row[column.value_at]) is None:
            continue
        try:
            new = reseal(keys, identity(*row), old, row[hash_at] if hash_at else None, target)
        except Damaged as error:
            batch.failed.append(column.failure(row, error))
        else:
            swaps.append((new, old[:HEADER_SIZE], target, *row[: len(column.key)]))
    batch.resealed += len(swaps)
    return swaps


def _swap_values(
    tx: Tx, column: _Column, swaps: Sequence[Row], target: int, progress: _Pass | None
) -> None:
    require_writable(tx, target)
    if tx.postgres and "account_id" in column.key:
        # A purge takes these rows in an order of its own.
        at = column.swap_names.index("at_account_id")
        accounts = among(ledgers.c.account_id, {swap[at] for swap in swaps})
        tx.execute(
            select(ledgers.c.account_id).where(accounts).order_by("account_id").with_for_update()
        )
    tx.run_rows(column.swap, column.swap_names, swaps)
    write_setting(tx, _PROGRESS, msgspec.to_builtins(progress) or {})


async def _reseal_objects(store: Store, column: _Column, rows: Sequence[Row], batch: Batch) -> None:
    work = (_reseal_object(store, column.blob(row), batch) for row in rows)
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    # One unreadable file must not stall the pass, but a store that is down should end it.
    is_down = (
        len(rows) == _OBJECTS_AT_ONCE
        and all(isinstance(each, Unavailable) for each in outcomes)
        and not await _is_unreadable(store, column.blob(rows[0]))
    )
    for row, error in zip(rows, outcomes, strict=True):
        if isinstance(error, Damaged | Unavailable) and not is_down:
            batch.failed.append(column.failure(row, error))
        elif error is not None:
            raise error


async def _is_unreadable(store: Store, blob: Blob) -> bool:
    """Whether the fault is this object's own, and not that of reading or writing any."""
    try:
        await store.blobs.check(blob)
    except (Damaged, Unavailable):
        return await is_answering(store.blobs.objects)
    return False


async def _reseal_object(store: Store, old: Blob, batch: Batch) -> None:
    try:
        if await correct_generation(store, old) >= batch.target:
            batch.already_current += 1
            return
        purpose = Purpose(old.name.partition("/")[0])
        with store.blobs.writing():
            new = await store.blobs.seal(old.account_id, store.blobs.checked(old), purpose)
            swapped = await store.db.write(_swap_object, old, new)
    except Damaged:
        if await store.db.read(lambda tx: tx.execute(select(blobs.c.id).where(*_row(old))).first()):
            raise
        return
    batch.resealed += swapped


def _row(blob: Blob) -> list[ColumnElement[bool]]:
    return [blobs.c.account_id == blob.account_id, blobs.c.id == blob.id, blobs.c.name == blob.name]


async def correct_generation(store: Store, blob: Blob) -> int:
    """Return the generation in an object's header, and make its row agree."""
    generation = generation_of(await store.blobs.objects.get(blob.name, 0, HEADER_SIZE))
    if generation != blob.generation:
        store.blobs.keys.get(generation)
        statement = update(blobs).where(*_row(blob)).values(generation=generation)
        await store.db.write(lambda tx: tx.execute(statement).rowcount)
    return generation


def _swap_object(tx: Tx, old: Blob, new: Blob) -> bool:
    require_writable(tx, new.generation)
    values = {name: getattr(new, name) for name in ("name", "generation", "frames", "data")}
    swapped = tx.execute(update(blobs).where(*_row(old)).values(values)).rowcount == 1
    purge_replaced_object(tx, old if swapped else new)
    return swapped
