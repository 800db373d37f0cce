"""SQLite: one writer thread that commits units in groups, and a few reader threads."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from storage.clock import Clock
from storage.db.database import Database, Reader, T
from storage.db.statistics import fix_statistics
from storage.db.turnstile import Turnstile
from storage.db.tx import Tx
from storage.errors import Damaged, SetupError, Unavailable
from storage.ledger import modseqs

_READERS = 4
_GROUP_SECONDS = 0.025
_POLL_SECONDS = 0.025
_BUSY_SECONDS = 30
_REWRITTEN_UP_TO = 1024**3
_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size"
    " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_TEMPORARY = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}
_RUINED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_WRITER = (
    # Rows of small blobs leave a fifth of each 4 KB page unused.
    "page_size=8192",
    "auto_vacuum=INCREMENTAL",
    "journal_mode=WAL",
    "synchronous=FULL",
    "secure_delete=ON",
    "foreign_keys=ON",
    "temp_store=MEMORY",
    "cache_size=-16384",
    "wal_autocheckpoint=2048",
    "journal_size_limit=67108864",
)
_READER = ("query_only=ON", "temp_store=MEMORY", "cache_size=-6144")


@dataclass(slots=True)
class _Job:
    future: asyncio.Future[Any]
    unit: Callable[[Any], Any]
    alone: bool
    """It takes the connection, outside any transaction, and not a `Tx`."""
    tx: Tx | None = None
    result: Any = None
    error: BaseException | None = None


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _explained(error: Exception) -> Exception:
    cause = error.orig if isinstance(error, DBAPIError) else error
    if getattr(cause, "sqlite_errorcode", 0) & 0xFF in _TEMPORARY:
        return Unavailable(f"The database cannot be used just now: {cause}")
    return error


def _rewrite(connection: Connection) -> None:
    """secure_delete wipes a row, but not the copies that moving it between pages left behind."""
    driver = _driver(connection)
    driver.execute("PRAGMA temp_store=FILE")
    try:
        driver.execute("VACUUM")
    finally:
        driver.execute("PRAGMA temp_store=MEMORY")


def _empty_log(patience: float, connection: Connection) -> bool:
    """Writers wait while this waits for readers, of which a backup can be a long one."""
    driver = _driver(connection)
    driver.execute(f"PRAGMA busy_timeout={patience * 1000:.0f}")
    try:
        [(busy, _, _)] = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        driver.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")
    return not busy


class SqliteDatabase(Database):
    def __init__(self, path: Path, clock: Clock) -> None:
        super().__init__(clock)
        self._path = path
        self.folder = path.parent
        path.touch(0o600)
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            isolation_level="AUTOCOMMIT",
            poolclass=NullPool,
            hide_parameters=True,
            connect_args={"timeout": _BUSY_SECONDS, "check_same_thread": False},
        )
        self._loop = asyncio.get_running_loop()
        try:
            self._connection = self._connect(_WRITER)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in _RUINED:
                raise
            raise SetupError(
                f"The database {path} is damaged: {error}. "
                "Keep this folder, and restore a backup into another."
            ) from None
        self._turnstile = Turnstile(path.with_name(f"{path.name}-turn"))
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._serve, name="writer", daemon=True)
        self._writer.start()
        self._readers = ThreadPoolExecutor(_READERS, "reader")
        # Last in, first out: the connection with the warmest cache is used again.
        self._spare: list[Connection] = []

    def _connect(self, pragmas: tuple[str, ...]) -> Connection:
        connection = self._engine.connect()
        for pragma in pragmas:
            _driver(connection).execute(f"PRAGMA {pragma}")
        return connection

    async def _read(self, unit: Callable[[Tx], T]) -> T:
        return await self._loop.run_in_executor(self._readers, self.read_blocking, unit)

    async def _glance(self, unit: Callable[[Tx], T]) -> T:
        return self.read_blocking(unit)

    def read_blocking(self, unit: Callable[[Tx], T]) -> T:
        try:
            connection = self._spare.pop()
        except IndexError:
            connection = self._connect(_READER)
        driver = _driver(connection)
        try:
            driver.execute("BEGIN")
            return unit(Tx(connection, self.clock.now()))
        except (sqlite3.Error, DBAPIError) as error:
            raise _explained(error) from None
        finally:
            driver.rollback()
            self._spare.append(connection)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[Reader]:
        connection = self._connect(_READER)
        _driver(connection).execute("BEGIN")
        thread = ThreadPoolExecutor(1, "frozen")

        async def read(unit: Callable[[Tx], T]) -> T:
            try:
                tx = Tx(connection, self.clock.now())
                return await self._loop.run_in_executor(thread, unit, tx)
            except (sqlite3.Error, DBAPIError) as error:
                raise _explained(error) from None

        try:
            yield read
        finally:
            await self._loop.run_in_executor(thread, connection.close)
            thread.shutdown(wait=False)

    async def _write(self, unit: Callable[[Tx], T]) -> T:
        return await self._submit(unit, alone=False)

    def _submit(self, unit: Callable[[Any], T], *, alone: bool) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self._jobs.put(_Job(future, unit, alone))
        return future

    def _serve(self) -> None:
        job = self._jobs.get()
        while job is not None:
            group = [job]
            waiting: list[_Job | None] = []
            try:
                if job.alone:
                    job.result = job.unit(self._connection)
                else:
                    self._commit(group, waiting)
            except Exception as error:
                _driver(self._connection).rollback()
                for failed in group:
                    failed.error = failed.error or _explained(error)
            self._loop.call_soon_threadsafe(self._finish, group)
            job = waiting[0] if waiting else self._jobs.get()

    def _commit(self, group: list[_Job], waiting: list[_Job | None]) -> None:
        """Run the first unit and those that queue up behind it, and sync them to disk once."""
        driver = _driver(self._connection)
        with self._turnstile:
            driver.execute("BEGIN IMMEDIATE")
        deadline = time.monotonic() + _GROUP_SECONDS
        self._run(group[0])
        while not self._jobs.empty() and time.monotonic() < deadline:
            job = self._jobs.get()
            if job is None or job.alone:
                waiting.append(job)
                break
            group.append(job)
            driver.execute("SAVEPOINT unit")
            try:
                self._run(job)
            except Exception as error:
                # A full disk can make SQLite roll back the whole transaction.
                if not driver.in_transaction:
                    raise
                job.error = _explained(error)
                driver.execute("ROLLBACK TO unit")
            driver.execute("RELEASE unit")
        driver.execute("COMMIT")

    def _run(self, job: _Job) -> None:
        job.tx = Tx(self._connection, self.clock.now())
        job.result = job.unit(job.tx)
        job.tx.flush()

    def _finish(self, group: list[_Job]) -> None:
        for job in group:
            if job.error is None and job.tx is not None:
                self._announce(job.tx)
            if job.future.cancelled():
                continue
            if job.error is None:
                job.future.set_result(job.result)
            else:
                job.future.set_exception(job.error)

    async def alter(self, change: Callable[[Connection], T]) -> T:
        def exclusively(connection: Connection) -> T:
            driver = _driver(connection)
            # SQLite alters a table by making it anew, so references are checked only at the end.
            driver.execute("PRAGMA foreign_keys=OFF")
            try:
                driver.execute("BEGIN EXCLUSIVE")
                result = change(connection)
                if broken := driver.execute("PRAGMA foreign_key_check").fetchone():
                    raise Damaged(f"The change of schema would break references in {broken[0]}")
                fix_statistics(driver)
                driver.commit()
            finally:
                driver.rollback()
                driver.execute("PRAGMA foreign_keys=ON")
            return result

        return await self._submit(exclusively, alone=True)

    async def snapshot(self, label: str) -> None:
        target = self._path.with_name(f"{self._path.name}.{label}")
        target.write_bytes(b"")
        target.chmod(0o600)
        await self._alone("VACUUM INTO ?", str(target))

    async def scrub(self, *, at_any_size: bool = False) -> None:
        [(size,)] = await self._alone(_USED_BYTES)
        try:
            if at_any_size or size <= _REWRITTEN_UP_TO:
                await self._submit(_rewrite, alone=True)
        finally:
            # A rewrite fails on a full disk, which is when freeing space matters most.
            await self._shrink(_BUSY_SECONDS)

    async def shrink(self) -> None:
        await self._shrink(_GROUP_SECONDS)

    async def _shrink(self, patience: float) -> None:
        while (await self._alone("PRAGMA freelist_count"))[0][0]:
            await self._submit(
                lambda connection: _driver(connection).executescript(
                    "PRAGMA incremental_vacuum(1024)"
                ),
                alone=True,
            )
        if not await self._submit(partial(_empty_log, patience), alone=True):
            raise Unavailable("The write-ahead log is being read, and could not be emptied")

    async def _alone(self, sql: str, *values: str) -> list[Any]:
        return await self._submit(
            lambda connection: _driver(connection).execute(sql, values).fetchall(), alone=True
        )

    async def follow(self) -> None:
        # On the writer's connection, data_version moves only when another process commits.
        version = None
        known: dict[int, int] = {}
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not (watched := self.hub.watched()):
                continue
            try:
                if version == (latest := await self._alone("PRAGMA data_version")):
                    continue
                current = await self.read(modseqs, self.hub.watched() or watched)
            except Unavailable:
                continue
            # An account that has been destroyed has no modseq any more.
            for account_id in self.hub.watched():
                if known.get(account_id, -1) != current.get(account_id):
                    self.hub.announce(account_id)
            version, known = latest, current

    async def close(self) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._writer.join)
        await asyncio.to_thread(self._readers.shutdown)
        for connection in *self._spare, self._connection:
            connection.close()
        self._turnstile.close()
