"""Whether the database and the blob store answer."""

import asyncio
import time
from collections.abc import Awaitable

from sqlalchemy import select

from storage.blobs.objects import Empty
from storage.db.tx import Tx
from storage.errors import Damaged, Unavailable
from storage.store import Store
from storage.tables.items import blobs

PATIENCE_SECONDS = 3.0
FRESH_SECONDS = 1.0


class Readiness:
    """Anyone may ask, so an answer is shared by all who ask within a second."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._turn = asyncio.Lock()
        self._usable: dict[str, bool] = {}
        self._checked_at = 0.0

    async def check(self) -> dict[str, bool]:
        asked_at = time.monotonic()
        async with self._turn:
            if not self._usable or asked_at - self._checked_at >= FRESH_SECONDS:
                probes = self._store.db.read(_has_objects), self._probe_objects()
                database, objects = await asyncio.gather(*map(_succeeds, probes))
                self._usable = {"database": database, "blobs": objects}
                self._checked_at = time.monotonic()
            return self._usable

    async def _probe_objects(self) -> None:
        try:
            await self._store.blobs.objects.get("absent", 0, 1)
        except Damaged:
            pass
        except Empty:
            # That is right for a new store, and otherwise a volume that is not mounted.
            if await self._store.db.read(_has_objects):
                raise


def _has_objects(tx: Tx) -> bool:
    query = select(blobs.c.name).where(blobs.c.frames.is_not(None)).limit(1)
    return tx.execute(query).first() is not None


async def _succeeds(probe: Awaitable[object]) -> bool:
    try:
        await asyncio.wait_for(probe, PATIENCE_SECONDS)
    except (Unavailable, TimeoutError):
        return False
    return True
