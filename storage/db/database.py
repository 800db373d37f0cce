"""The runner of units of work, as its callers see it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import Connection

from storage.clock import Clock
from storage.db.hub import Hub
from storage.db.tx import Tx

P = ParamSpec("P")
T = TypeVar("T")

CHUNK = 2048
"""Items in one unit of bulk work, which then holds the writer for about 25 ms."""


def in_chunks(values: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(values[at : at + size]) for at in range(0, len(values), size))


class Reader(Protocol):
    def __call__(self, unit: Callable[[Tx], T], /) -> Awaitable[T]: ...


class Database(ABC):
    """A unit is a plain function over a `Tx`. It does no I/O but SQL, as it may be run again."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.hub = Hub()

    async def read(
        self, unit: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a unit that only reads. It sees one snapshot."""
        return await self._read(lambda tx: unit(tx, *args, **kwargs))

    async def glance(
        self, unit: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `read`, for a unit that looks up a few rows by key, in tables that stay cached.

        On SQLite it runs on the spot, since the hop to a thread would cost more than the work.
        On PostgreSQL its plans are kept.
        """
        return await self._glance(lambda tx: unit(tx, *args, **kwargs))

    async def write(
        self, unit: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a unit, and return once it is durable. It finishes even if the caller gives up."""
        return await self._write(lambda tx: unit(tx, *args, **kwargs))

    def _announce(self, tx: Tx) -> None:
        for account_id, streams in tx.changed.items():
            self.hub.announce(account_id, streams)
        if tx.added_tasks:
            self.hub.tasks_added.set()

    @abstractmethod
    async def _read(self, unit: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    async def _glance(self, unit: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    async def _write(self, unit: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    def read_blocking(self, unit: Callable[[Tx], T]) -> T:
        """For the rare caller that cannot await. Any thread may call it, even inside a unit."""

    @abstractmethod
    def frozen(self) -> AbstractAsyncContextManager[Reader]:
        """Yield a `read` whose units, one after another, all see the same snapshot."""

    @abstractmethod
    async def alter(self, change: Callable[[Connection], T]) -> T:
        """Change the schema in one transaction, under a lock that every other `alter` takes."""

    @abstractmethod
    async def snapshot(self, label: str) -> None:
        """Before a migration, keep a copy of the database, where it is ours to copy."""

    @abstractmethod
    async def scrub(self, *, at_any_size: bool = False) -> None:
        """Drop what deleted rows left in the database's files, as far as it allows.

        The last of it takes a rewrite, for which writers wait. A large database is spared that,
        unless `at_any_size`.
        """

    @abstractmethod
    async def shrink(self) -> None:
        """Return the room that deleted rows left to the file system."""

    @abstractmethod
    async def follow(self) -> None:
        """Announce what other processes commit, until cancelled."""

    @abstractmethod
    async def close(self) -> None: ...
