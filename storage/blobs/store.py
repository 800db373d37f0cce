"""Sealing blobs on the way in and opening them on the way out. Object first, row second."""

import asyncio
import hashlib
import os
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import aclosing, contextmanager, suppress
from enum import StrEnum

import msgspec
from sqlalchemy import bindparam, insert, select

from storage.ahead import in_turn
from storage.blobs.keys import OVERTAKEN, STILL_WRITABLE, Keys
from storage.blobs.objects import ObjectStore
from storage.blobs.sealing import (
    FRAME,
    HEADER_SIZE,
    Seal,
    check_digest,
    generation_of,
    seal,
    unseal,
)
from storage.clock import HOUR
from storage.db.database import Database
from storage.db.sql import Prepared, among, integer
from storage.db.tx import Tx
from storage.errors import Damaged, Unavailable
from storage.ledger import Ledger
from storage.space import Space
from storage.tables.items import blobs

INLINE_LIMIT = 64 * 1024
ORPHAN_GRACE = HOUR
"""An object with no row is taken for a write in flight until it is this old."""
_FRAMES_PER_READ = 4
_READ_AHEAD = 6


class Purpose(StrEnum):
    """What a blob was written for: the first segment of its object's name."""

    CONTENT = "raw"
    UPLOAD = "drafts"
    EXPORT = "exports"
    SENT = "sent"


class Blob(msgspec.Struct, frozen=True, gc=False):
    account_id: int
    name: str
    size: int
    sha256: bytes
    generation: int
    frames: bytes | None
    data: bytes | None
    id: int | None = None
    """None until it has a row."""

    @property
    def identity(self) -> str:
        return f"{self.account_id}:{self.name}"


_VALUES = select(*(bindparam(each.name, type_=each.type) for each in blobs.c))
_INSERT = Prepared(insert(blobs).from_select(list(blobs.c), _VALUES.where(STILL_WRITABLE.exists())))
_LOAD = Prepared(
    select(*(blobs.c[name] for name in Blob.__struct_fields__)).where(
        blobs.c.account_id == integer("account"), among(blobs.c.id, "ids")
    )
)


def insert_blob(tx: Tx, ledger: Ledger, blob: Blob) -> int:
    """Write a sealed blob's row, and return its id. Refer to it in the same unit."""
    assert blob.account_id == ledger.account_id
    blob_id = ledger.take_ids()
    if not tx.run(_INSERT, **msgspec.structs.asdict(blob) | {"id": blob_id}):
        raise Unavailable(OVERTAKEN)
    return blob_id


def load_blobs(tx: Tx, account_id: int, ids: Iterable[int]) -> dict[int, Blob]:
    """Rows by id. Each can carry INLINE_LIMIT bytes, so ask for a few hundred at a time."""
    return {row[-1]: Blob(*row) for row in tx.rows(_LOAD, account=account_id, ids=ids)}


async def chunks_of(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), FRAME):
        yield data[start : start + FRAME]


class BlobReader:
    """Opens the blobs of a store, or of a backup."""

    def __init__(self, keys: Keys, objects: ObjectStore) -> None:
        self.keys = keys
        self.objects = objects

    def open_inline(self, blob: Blob) -> bytes:
        """The bytes of a blob that lives in its row (`blob.data`), with no waiting."""
        assert blob.data is not None
        return unseal(self.keys, blob.identity, blob.data)

    async def _inlined(self, blob: Blob) -> Blob:
        """An object of one frame, fetched into the form that `open_inline` takes.

        One that cannot be fetched is returned as it is, for `stream` to say why.
        """
        assert blob.frames is not None and blob.size <= FRAME
        end = msgspec.msgpack.decode(blob.frames)[-1]
        with suppress(Damaged, Unavailable):
            data = await self.objects.get(blob.name, 0, end)
            return msgspec.structs.replace(blob, frames=None, data=data)
        return blob

    async def read_ahead(self, blobs: Sequence[Blob]) -> AsyncGenerator[Blob, None]:
        """The blobs in turn. The next few small objects are fetched while one is being used."""
        small = (blob for blob in blobs if blob.frames is not None and blob.size <= FRAME)
        async with aclosing(in_turn(map(self._inlined, small), _READ_AHEAD)) as fetched:
            for blob in blobs:
                yield blob if blob.frames is None or blob.size > FRAME else await anext(fetched)

    async def read(self, blob: Blob, start: int = 0, end: int | None = None) -> bytes:
        """A range, whole in memory. Use `stream` for one that may be large."""
        if blob.data is not None:
            return self.open_inline(blob)[start:end]
        return b"".join([chunk async for chunk in self.stream(blob, start, end)])

    async def checked(self, blob: Blob) -> AsyncIterator[bytes]:
        """All of a blob. Raises `Damaged` after the last chunk if its hash is not the row's."""
        digest = hashlib.sha256()
        async for chunk in self.stream(blob):
            digest.update(chunk)
            yield chunk
        check_digest(blob.identity, digest.digest(), blob.sha256)

    async def check(self, blob: Blob) -> None:
        async for _ in self.checked(blob):
            pass

    async def stream(
        self, blob: Blob, start: int = 0, end: int | None = None
    ) -> AsyncIterator[bytes]:
        """A range of a blob's bytes, reading only the frames that hold it."""
        end = blob.size if end is None else min(end, blob.size)
        if start >= end:
            return
        if blob.frames is None:
            yield self.open_inline(blob)[start:end]
            return
        try:
            async for chunk in self._stream_object(blob, start, end):
                start += len(chunk)
                yield chunk
        except Damaged:
            if (successor := await self._successor(blob)) is None:
                raise
            async for chunk in self.stream(successor, start, end):
                yield chunk

    async def _successor(self, blob: Blob) -> Blob | None:
        """The blob as it is now, if resealing has replaced its object."""
        return None

    async def _stream_object(self, blob: Blob, start: int, end: int) -> AsyncIterator[bytes]:
        assert blob.frames is not None
        ends = msgspec.msgpack.decode(blob.frames, type=list[int])
        stop = (end - 1) // FRAME + 1
        cipher = None
        for first in range(start // FRAME, stop, _FRAMES_PER_READ):
            after = min(first + _FRAMES_PER_READ, stop)
            base = ends[first] if first else 0
            data = await self.objects.get(blob.name, base, ends[after])
            if cipher is None:
                header = await self.objects.get(blob.name, 0, HEADER_SIZE) if first else data
                cipher = Seal(self.keys, blob.identity, header[:HEADER_SIZE])
            for index in range(first, after):
                frame = memoryview(data)[ends[index] - base : ends[index + 1] - base]
                plain = cipher.open_frame(index, frame, last=index == len(ends) - 2)
                yield plain[max(start - index * FRAME, 0) : end - index * FRAME]


def _new_name(purpose: Purpose) -> str:
    token = os.urandom(16).hex()
    return f"{purpose}/{token[:2]}/{token[2:]}"


class Blobs(BlobReader):
    def __init__(self, keys: Keys, objects: ObjectStore, db: Database, space: Space) -> None:
        super().__init__(keys, objects)
        self._db = db
        self._space = space
        self.in_flight: list[tuple[int, float]] = []
        """For each write that has no row yet, its generation and when it began."""

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep retirement and collection away from what the block seals."""
        flight = self.keys.current, time.monotonic()
        self.in_flight.append(flight)
        try:
            yield
        finally:
            self.in_flight.remove(flight)

    async def seal(
        self, account_id: int, source: bytes | AsyncIterable[bytes], purpose: Purpose
    ) -> Blob:
        """Seal bytes for one account. A large blob's object is durable when this returns."""
        if isinstance(source, bytes) and len(source) <= INLINE_LIMIT:
            return self.seal_small(account_id, source, purpose)
        chunks = aiter(chunks_of(source) if isinstance(source, bytes) else source)
        pending = bytearray()
        async for chunk in chunks:
            pending += chunk
            if len(pending) > INLINE_LIMIT:
                with self.writing():
                    return await self._seal_object(account_id, _new_name(purpose), pending, chunks)
        return self.seal_small(account_id, bytes(pending), purpose)

    def seal_small(self, account_id: int, plain: bytes, purpose: Purpose) -> Blob:
        """Up to INLINE_LIMIT bytes. Nothing is written, so a unit may call it."""
        name = _new_name(purpose)
        self._space.take(len(plain))
        data = seal(self.keys, f"{account_id}:{name}", plain)
        digest = hashlib.sha256(plain).digest()
        return Blob(account_id, name, len(plain), digest, generation_of(data), None, data)

    async def _seal_object(
        self, account_id: int, name: str, pending: bytearray, chunks: AsyncIterator[bytes]
    ) -> Blob:
        cipher = Seal(self.keys, f"{account_id}:{name}")
        digest = hashlib.sha256()
        ends = [HEADER_SIZE]
        size = 0

        def close_frame(last: bool) -> bytes:
            nonlocal size
            plain = bytes(pending[:FRAME])
            del pending[:FRAME]
            digest.update(plain)
            size += len(plain)
            frame = cipher.close_frame(len(ends) - 1, plain, last=last)
            ends.append(ends[-1] + len(frame))
            return cipher.header + frame if len(ends) == 2 else frame

        async def frames() -> AsyncIterator[bytes]:
            chunk: bytes | None = b""
            while chunk is not None:
                pending.extend(chunk)
                while len(pending) > FRAME:
                    self._space.take(FRAME)
                    yield await asyncio.to_thread(close_frame, last=False)
                chunk = await anext(chunks, None)
            self._space.take(len(pending))
            yield close_frame(last=True)

        await self.objects.put(name, frames())
        index = msgspec.msgpack.encode(ends)
        return Blob(account_id, name, size, digest.digest(), cipher.generation, index, None)

    async def _successor(self, blob: Blob) -> Blob | None:
        if blob.id is None:
            return None
        now = (await self._db.read(load_blobs, blob.account_id, [blob.id])).get(blob.id)
        return now if now and now.name != blob.name else None
