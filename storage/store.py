"""One open store: its database, its keys and its blobs."""

import asyncio
import fcntl
import re
import secrets
import shutil
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from storage.blobs.following import follow_keys
from storage.blobs.keys import Keyring, Keys, make_first_keys, wrapped_keys
from storage.blobs.master import finish_replacement, read_master_key, write_master_key
from storage.blobs.objects import FileStore, ObjectStore
from storage.blobs.store import Blob, Blobs, Purpose
from storage.blobs.whereabouts import agree_on_blobs
from storage.clock import Clock
from storage.db.database import Database
from storage.db.sqlite import SqliteDatabase
from storage.durable import create_file, locked, make_folder
from storage.errors import Refusal, SetupError
from storage.lifecycle.purge import discard_refused
from storage.processes import Processes
from storage.schema import ensure_schema, has_schema
from storage.search.finder import Finder
from storage.space import DEFAULT_RESERVE, Space
from storage.spool import Source, Spool, read_file

DATABASE_FILE = "jmapd.sqlite"
URL_START = re.compile(r"[^/]*:")
"""A colon before any slash: a mistyped URL must not be taken for a folder."""
MASTER_KEY_FILE = "master.key"
MARK_FILE = "store.made"
_MARK = b"This folder has had a store. While this file is here, an empty database is refused.\n"
_LOCAL = SqliteDatabase, FileStore


@dataclass(frozen=True)
class Store:
    db: Database
    blobs: Blobs
    keyring: Keyring
    finder: Finder
    processes: Processes
    spool_folder: Path
    space: Space

    @property
    def credential_keys(self) -> Keys:
        return self.keyring.credentials

    def now(self) -> int:
        return self.db.clock.now()

    def spool(self) -> Spool:
        return Spool(self.spool_folder)

    @asynccontextmanager
    async def sealed(
        self,
        account_id: int,
        source: Source | AsyncIterable[bytes],
        purpose: Purpose = Purpose.CONTENT,
    ) -> AsyncIterator[Blob]:
        """Seal a blob for the block to store. If the block is refused, the blob is dropped.

        After any other failure the row may have been committed, so the object stays.
        """
        chunks = read_file(source) if isinstance(source, Path) else source
        with self.blobs.writing():
            blob = await self.blobs.seal(account_id, chunks, purpose)
            try:
                yield blob
            except Refusal:
                await discard_refused(self.blobs.objects, blob)
                raise


@asynccontextmanager
async def open_store(
    data: Path,
    *,
    database: str | None = None,
    blobs: str | None = None,
    master_key: Path | None = None,
    clock: Clock | None = None,
    migrate: bool = False,
    set_up: bool = True,
    reserve: int = DEFAULT_RESERVE,
    first_key: bytes | None = None,
) -> AsyncIterator[Store]:
    """Open a store, setting it up if it is empty. Only with `migrate` is an old one upgraded."""
    async with AsyncExitStack() as stack:
        try:
            make_folder(data)
            objects = _object_store(blobs, data)
            spool_folder = stack.enter_context(_spool_folder(data / "spool"))
            db = _database(database, data, clock or Clock())
            stack.push_async_callback(db.close)
            # Only a restore may fill a database that is empty where there has been a store.
            had_one = (data / MARK_FILE).exists() and first_key is None
            if had_one and not (await has_schema(db)):
                raise _emptied(data)
            await ensure_schema(db, migrate=migrate, set_up=set_up)
            is_new = not await db.read(wrapped_keys)
            if had_one and is_new:
                raise _emptied(data)
            master_file = master_key or data / MASTER_KEY_FILE
            if first_key and not master_file.exists():
                if not is_new:
                    raise SetupError(
                        "The database holds a store already, and nothing was changed. Restore "
                        f"into an empty one, or copy this one's master key to {master_file}."
                    )
                write_master_key(master_file, first_key)
            master = read_master_key(master_file, create=is_new)
        except OSError as error:
            raise SetupError(f"Cannot use {error.filename or data}: {error.strerror}") from None
        if is_new:
            await db.write(make_first_keys, master)
        reread = partial(db.read_blocking, wrapped_keys)
        keyring = Keyring(await db.read(wrapped_keys), master, master_file, reread)
        finish_replacement(master_file, keyring.master)
        await agree_on_blobs(db, blobs, joins=not (had_one or is_new), may_move=migrate)
        if not had_one:
            # On a full disk, the store must still open.
            with suppress(OSError):
                create_file(data / MARK_FILE, _MARK)
        folders = [each.folder for each in (db, objects) if isinstance(each, _LOCAL)]
        space = Space([data, *folders], reserve)
        sealed = Blobs(keyring.blobs, objects, db, space)
        stack.push_async_callback(_stop, asyncio.create_task(follow_keys(db, keyring, sealed)))
        processes = Processes()
        stack.callback(processes.close)
        finder = Finder(keyring.blobs, keyring.credentials)
        yield Store(db, sealed, keyring, finder, processes, spool_folder, space)


def _emptied(data: Path) -> SetupError:
    return SetupError(
        f"There is no store in the database: it is empty, though {data} has had one. Check which "
        "is named, put it back, or run `jmapd backup restore`. To start again with no mail, use "
        f"a new data folder and blob store, or remove {data / MARK_FILE}."
    )


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def _database(url: str | None, data: Path, clock: Clock) -> Database:
    if url is None:
        return SqliteDatabase(data / DATABASE_FILE, clock)
    with suppress(ArgumentError, ValueError):
        parsed = make_url(url)
        if parsed.get_backend_name() == "sqlite" and parsed.database:
            return SqliteDatabase(Path(parsed.database), clock)
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            from storage.db.postgres import PostgresDatabase

            return PostgresDatabase(parsed, clock)
    raise SetupError("The database is written postgresql://user@host/name, or sqlite:///path")


def _object_store(url: str | None, data: Path) -> ObjectStore:
    if url is None:
        return FileStore(data / "blobs")
    if url.startswith("s3://"):
        from storage.blobs.s3 import BucketStore

        return BucketStore(url)
    path = url.removeprefix("file://")
    if URL_START.match(path):
        raise SetupError("The blob store is a folder, file:///path, or s3://bucket/prefix")
    return FileStore(Path(path).absolute())


@contextmanager
def _spool_folder(root: Path) -> Iterator[Path]:
    """A folder that this process holds locked. Those of processes that died are removed."""
    make_folder(root)
    with locked(root, fcntl.LOCK_EX) as guard:
        for other in root.iterdir():
            with (
                suppress(OSError),
                locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB),
            ):
                shutil.rmtree(other)
        ours = root / secrets.token_hex(8)
        ours.mkdir(0o700)
        with locked(ours, fcntl.LOCK_EX):
            fcntl.flock(guard, fcntl.LOCK_UN)
            try:
                yield ours
            finally:
                shutil.rmtree(ours, ignore_errors=True)
