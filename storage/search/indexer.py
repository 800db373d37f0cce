"""Works off the search queue in batches: continuously, and on demand before a search."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import func, select

from storage.ahead import in_turn
from storage.blobs.store import Blob, load_blobs
from storage.db.sql import Prepared, integer
from storage.db.tx import Tx
from storage.errors import Damaged, Refusal, Unavailable
from storage.lifecycle.purge import purge_search_entries
from storage.search.index import add_entries
from storage.search.words import Terms, analyse, forget_words, terms_of
from storage.spool import Source
from storage.store import Store
from storage.tables.items import blobs, search_queue

log = logging.getLogger(__name__)
T = TypeVar("T")

_BATCH = 384
_PART = 64
"""So many are analysed together, and then hold the writer for about 25 ms."""
_AHEAD = 2
_BATCH_BYTES = 8 * 1024 * 1024
_INLINE_BYTES = 96 * 1024
"""Less than this is analysed on the spot, which is quicker than handing it to a process."""
_GATHER_SECONDS = 0.2
_LONGEST_BURST_SECONDS = 2
_SWEEP_SECONDS = 10
_UNREADABLE = "", ""
"""Such content is indexed as empty, so that it cannot stall every search."""

_Sources = Mapping[int, tuple[Source, Any]]
_Words = dict[int, tuple[str, Terms]]

_FIRST = Prepared(
    select(search_queue.c.account_id, func.min(search_queue.c.content_id)).group_by(
        search_queue.c.account_id
    )
)
_ANY_WAITING = Prepared(
    select(search_queue.c.content_id)
    .where(search_queue.c.account_id == integer("account"))
    .limit(1)
)
_WAITING = Prepared(
    select(search_queue.c.content_id, search_queue.c.kind, search_queue.c.purged, blobs.c.size)
    .outerjoin_from(
        search_queue,
        blobs,
        (blobs.c.account_id == search_queue.c.account_id)
        & (blobs.c.id == search_queue.c.content_id),
    )
    .where(search_queue.c.account_id == integer("account"))
    .where(search_queue.c.purged <= (integer("purged") > 0))
    .order_by(search_queue.c.content_id)
    .limit(_BATCH)
)


@dataclass(frozen=True)
class Extractor:
    """How one kind of content becomes fields of text."""

    hints: Callable[[Tx, int, Sequence[int]], Mapping[int, Any]]
    """Reads what is stored about contents that spares `extract` from parsing them again."""
    extract: Callable[[Any, Any], Sequence[str]]
    """Takes a `Source` and its hint. It runs in another process."""
    reads: int | None = None
    """How many bytes of a content it is given, if not all."""


@dataclass
class _Batch:
    key: bytes
    purged: dict[int, str]
    kind: str
    blobs: dict[int, Blob]
    hints: Mapping[int, Any]


class Indexer:
    def __init__(self, store: Store, extractors: Mapping[str, Extractor]) -> None:
        self._store = store
        self._extractors = extractors
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def catch_up(self, account_id: int, *, purged: bool = False) -> None:
        """Index all that the account holds now; with `purged`, drop what it held before too."""
        glance = self._store.db.glance
        more = await glance(lambda tx: tx.row(_ANY_WAITING, account=account_id)) is not None
        while more:
            more = await self._step(account_id, purged)

    async def run(self) -> None:
        """Keep every account's index current, until cancelled.

        A process indexes what it has stored itself, and what has not moved between two sweeps.
        """
        db = self._store.db
        changed = asyncio.Event()
        resting: dict[int, float] = {}
        ours: set[int] = set()
        swept, sweep_at = await self._waiting(), 0.0

        def noticed(account_id: int, _streams: object) -> None:
            ours.add(account_id)
            changed.set()

        with db.hub.watch(None, noticed):
            while True:
                changed.clear()
                busy, due = False, ours.copy()
                ours.clear()
                waiting = await self._waiting()
                if time.monotonic() >= sweep_at:
                    due.update(account_id for account_id, _ in waiting.items() & swept.items())
                    swept, sweep_at = waiting, time.monotonic() + _SWEEP_SECONDS
                resting = {each: at for each, at in resting.items() if at > time.monotonic()}
                for account_id in sorted((due & waiting.keys()) - resting.keys()):
                    try:
                        if await self._step(account_id, purged=True):
                            ours.add(account_id)
                            busy = True
                    except Exception as error:
                        resting[account_id] = time.monotonic() + _SWEEP_SECONDS
                        if isinstance(error, Unavailable | Refusal):
                            log.warning("Indexing of account %s waits: %s", account_id, error)
                        else:
                            log.exception("Indexing of account %s failed", account_id)
                if not busy:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(sweep_at - time.monotonic()):
                            await changed.wait()
                    await _lull(changed)

    async def _waiting(self) -> dict[int, int]:
        """By account, the first content that waits."""
        try:
            return await self._store.db.read(lambda tx: {row[0]: row[1] for row in tx.rows(_FIRST)})
        except Unavailable as error:
            log.warning("Indexing has to wait: %s", error)
            return {}

    async def _step(self, account_id: int, purged: bool) -> bool:
        """Do one batch. Return whether more was waiting behind it."""
        db = self._store.db
        async with self._locks.setdefault(account_id, asyncio.Lock()):
            batch, more = await db.read(self._next_batch, account_id, purged)
            if batch is None:
                return False
            for part in _parts(batch.purged):
                words = list(part.values())
                terms = await self._compute(sum(map(len, words)), terms_of, batch.key, words)
                await db.write(
                    purge_search_entries, account_id, dict(zip(part, terms, strict=True))
                )
            left = dict(batch.blobs)
            parts = (self._analyse(account_id, batch, p, self._together) for p in _parts(left))
            async with aclosing(in_turn(parts, _AHEAD)) as analysed:
                async for entries in analysed:
                    await db.write(add_entries, account_id, entries)
                    left = {id_: blob for id_, blob in left.items() if id_ not in entries}
            # A process that dies fails every part in the pool, so blame waits until none is.
            for failed in _parts(left):
                entries = await self._analyse(account_id, batch, failed, self._one_by_one)
                await db.write(add_entries, account_id, entries)
            return more

    def _next_batch(self, tx: Tx, account_id: int, purged: bool) -> tuple[_Batch | None, bool]:
        rows = tx.rows(_WAITING, account=account_id, purged=int(purged))
        if not rows:
            return None, False
        gone = [content_id for content_id, _, is_purged, _ in rows if is_purged]
        kind = next((kind for _, kind, is_purged, _ in rows if not is_purged), "")
        ids, total = [], 0
        for content_id, its_kind, is_purged, size in rows:
            if not is_purged and its_kind == kind and total < _BATCH_BYTES:
                ids.append(content_id)
                total += size
        finder = self._store.finder
        batch = _Batch(
            key=finder.account_key(tx, account_id),
            purged=dict(finder.stored_words(tx, account_id, gone)),
            kind=kind,
            blobs=load_blobs(tx, account_id, ids),
            hints=self._extractors[kind].hints(tx, account_id, ids) if ids else {},
        )
        return batch, len(rows) == _BATCH or len(gone) + len(ids) < len(rows)

    async def _analyse(
        self,
        account_id: int,
        batch: _Batch,
        part: Mapping[int, Blob],
        words_of: Callable[[_Batch, _Sources], Awaitable[_Words]],
    ) -> dict[int, tuple[bytes, str]]:
        store = self._store
        results: _Words = {}
        reads = self._extractors[batch.kind].reads
        with ExitStack() as spools:
            sources = {}
            for content_id, blob in part.items():
                spool = spools.enter_context(store.spool())
                try:
                    async for chunk in store.blobs.stream(blob, 0, reads):
                        spool.write(chunk)
                    sources[content_id] = spool.source(), batch.hints.get(content_id)
                except Damaged as error:
                    log.error("Not indexed: %s", error)
                    results[content_id] = _UNREADABLE
            results |= await words_of(batch, sources)
        return {
            content_id: (store.finder.seal_words(account_id, content_id, words), terms)
            for content_id, (words, terms) in results.items()
        }

    async def _together(self, batch: _Batch, sources: _Sources) -> _Words:
        """All of them, or none if the analysis fails."""
        size = sum(batch.blobs[content_id].size for content_id in sources)
        job = analyse, batch.key, self._extractors[batch.kind].extract
        try:
            done = await self._compute(size, *job, list(sources.values()))
        except OSError as error:
            raise Unavailable(f"Content cannot be analysed: {error.strerror}") from error
        except Exception:
            return {}
        return dict(zip(sources, done, strict=True))

    async def _one_by_one(self, batch: _Batch, sources: _Sources) -> _Words:
        """Give up any content that makes the analysis fail, or kills its process, when alone."""
        job = analyse, batch.key, self._extractors[batch.kind].extract
        # Unless the analysis works with nothing to do, the content is not to blame.
        await self._compute(sum(batch.blobs[each].size for each in sources), *job, [])
        results = dict.fromkeys(sources, _UNREADABLE)
        for content_id, source in sources.items():
            blob = batch.blobs[content_id]
            try:
                [results[content_id]] = await self._compute(blob.size, *job, [source])
            except Exception as error:
                # Its text might quote the content.
                log.error("Not indexed: the content %s gave %s", blob.identity, type(error))
        return results

    async def _compute(self, size: int, function: Callable[..., T], *args: Any) -> T:
        if size >= _INLINE_BYTES:
            return await self._store.processes.run(function, *args)
        try:
            return function(*args)
        finally:
            forget_words()


def _parts(by_id: Mapping[int, T]) -> list[dict[int, T]]:
    pairs = sorted(by_id.items())
    return [dict(pairs[at : at + _PART]) for at in range(0, len(pairs), _PART)]


async def _lull(changed: asyncio.Event) -> None:
    """Let a burst of writes finish, so that indexing does not compete with it for the writer."""
    deadline = time.monotonic() + _LONGEST_BURST_SECONDS
    while changed.is_set() and time.monotonic() < deadline:
        changed.clear()
        await asyncio.sleep(_GATHER_SECONDS)
