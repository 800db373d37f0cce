"""PostgreSQL: units run on pooled connections, in parallel, and are retried after a deadlock."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import asyncpg
from msgspec import DecodeError, json
from sqlalchemy import ARRAY, URL, Connection, Text, bindparam, func, select
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.util import greenlet_spawn

from storage.clock import Clock
from storage.db.database import Database, Reader, T
from storage.db.sql import Prepared
from storage.db.tx import Tx
from storage.errors import Unavailable

log = logging.getLogger(__name__)

_CONNECTIONS = 8
_ATTEMPTS = 5
_BLOCKING_SECONDS = 5
SILENCE_SECONDS = 30
"""After this long without a word, PostgreSQL gives a node's writes up, and a node PostgreSQL."""
_CONNECT_SECONDS = 10
_HEARTBEAT_SECONDS = 2
_CHANNEL = "jmapd"
_SCHEMA_LOCK = 0x6A6D6170_0002
_NOTICES = func.unnest(bindparam("notices", type_=ARRAY(Text))).column_valued()
_NOTIFY = Prepared(select(func.pg_notify(_CHANNEL, _NOTICES)))
_NOTICE = json.Decoder(tuple[str, int, frozenset[str]])
"""The node that committed, the account, and its streams that changed."""
_PLANNING = {
    "jit": "off",
    # A kept plan suits the average account, and can be quadratic in a large one.
    "plan_cache_mode": "force_custom_plan",
    # A plan that is made while a table is nearly empty would scan it whole once it has grown.
    "enable_seqscan": "off",
}
# SQLSTATE: a serialization failure or a deadlock, and the classes for a lost connection, refused
# credentials, a missing database, exhausted resources, one that is closed or locked, a shutdown
# and an I/O error. 25006 is a write to a standby, as during a failover, and 25P03 a transaction
# that was silent for too long.
_RETRY = ("40001", "40P01")
_TEMPORARY = ("08", "28", "3D", "53", "55", "57", "58", "25006", "25P03", *_RETRY)


def _causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_causes(error.__cause__)]


def _state(error: BaseException) -> str:
    return next(filter(None, (getattr(e, "sqlstate", None) for e in _causes(error))), "")


def _is_temporary(error: BaseException) -> bool:
    lost = OSError | PoolTimeout | asyncpg.InterfaceError | asyncpg.InternalClientError
    return _state(error).startswith(_TEMPORARY) or any(isinstance(e, lost) for e in _causes(error))


def _reason(error: BaseException) -> str:
    return str(_causes(error)[-1]) or "it does not answer"


def _unavailable(error: BaseException) -> Unavailable:
    return Unavailable(f"The database cannot be used just now: {_reason(error)}")


def _run(connection: Connection, work: Callable[[Connection], T]) -> T:
    try:
        return work(connection)
    except asyncio.CancelledError:
        # SQLAlchemy does not see what befalls the driver's cursor. After a BEGIN that was cut off,
        # nothing would be rolled back, and all later units would read from that one snapshot.
        connection.invalidate()
        raise


class PostgresDatabase(Database):
    def __init__(self, url: URL, clock: Clock) -> None:
        super().__init__(clock)
        self._dsn = url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._node = secrets.token_hex(8)
        self._connections: WeakKeyDictionary[asyncpg.Connection, object] = WeakKeyDictionary()
        """Those of the pools, each with its event loop."""
        # A node that loses power or its network in a unit would keep its locks for hours.
        self._writer = self._engine(
            "READ COMMITTED",
            synchronous_commit="on",
            idle_in_transaction_session_timeout=f"{SILENCE_SECONDS}s",
        )
        self._reader = self._engine("REPEATABLE READ", default_transaction_read_only="on")
        # Lookups by key, such as a sign-in's, take longer to plan than to run.
        self._glancer = self._engine(
            "REPEATABLE READ", default_transaction_read_only="on", plan_cache_mode="auto"
        )
        self._writing: set[asyncio.Task[Any]] = set()

    async def _connect(self, **settings: str) -> asyncpg.Connection:
        # PostgreSQL's limit on idle transactions covers neither readers nor half a statement.
        settings |= {
            "tcp_keepalives_idle": f"{SILENCE_SECONDS // 3}s",
            "tcp_keepalives_interval": f"{SILENCE_SECONDS // 3}s",
            "tcp_keepalives_count": "2",
            "tcp_user_timeout": f"{SILENCE_SECONDS}s",
        }
        return await asyncpg.connect(self._dsn, timeout=_CONNECT_SECONDS, server_settings=settings)

    def _engine(self, isolation: str, **settings: str) -> AsyncEngine:
        async def connect() -> asyncpg.Connection:
            connection = await self._connect(**_PLANNING | settings)
            self._connections[connection] = asyncio.get_running_loop()
            return connection

        return create_async_engine(
            "postgresql+asyncpg://",
            async_creator=connect,
            isolation_level=isolation,
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )

    async def _transact(self, engine: AsyncEngine, work: Callable[[Connection], T]) -> T:
        attempt, committing = 0, False

        def whole() -> T:
            nonlocal committing
            with engine.sync_engine.begin() as connection:
                result = _run(connection, work)
                committing = True
            return result

        while True:
            attempt += 1
            committing = False
            try:
                # The async `begin` and `run_sync` take several greenlets and a task for this.
                return await greenlet_spawn(whole)
            except Exception as error:
                if not _is_temporary(error):
                    raise
                if _state(error) not in _RETRY:
                    # The pool's other connections are probably dead too. A commit that was cut
                    # off may have happened, so that unit is never run again.
                    await engine.dispose()
                    attempt = _ATTEMPTS if committing else max(attempt, _ATTEMPTS - 1)
                if attempt >= _ATTEMPTS:
                    raise _unavailable(error) from None

    async def _read(self, unit: Callable[[Tx], T]) -> T:
        return await self._transact(self._reader, lambda c: unit(Tx(c, self.clock.now())))

    async def _glance(self, unit: Callable[[Tx], T]) -> T:
        return await self._transact(self._glancer, lambda c: unit(Tx(c, self.clock.now())))

    def read_blocking(self, unit: Callable[[Tx], T]) -> T:
        async def apart() -> T:
            # A pool belongs to the loop that made it.
            engine = self._engine("REPEATABLE READ", default_transaction_read_only="on")
            try:
                async with asyncio.timeout(_BLOCKING_SECONDS):
                    return await self._transact(engine, lambda c: unit(Tx(c, self.clock.now())))
            except TimeoutError:
                raise Unavailable("The database does not answer") from None
            finally:
                await engine.dispose()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, apart()).result()

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[Reader]:
        async with self._reader.begin() as connection:

            async def read(unit: Callable[[Tx], T]) -> T:
                try:
                    return await connection.run_sync(_run, lambda c: unit(Tx(c, self.clock.now())))
                except Exception as error:
                    if _is_temporary(error):
                        raise _unavailable(error) from None
                    raise

            yield read

    async def _write(self, unit: Callable[[Tx], T]) -> T:
        def work(connection: Connection) -> tuple[Tx, T]:
            tx = Tx(connection, self.clock.now())
            result = unit(tx)
            tx.flush()
            if tx.changed:
                notices = [json.encode([self._node, *each]).decode() for each in tx.changed.items()]
                tx.rows(_NOTIFY, notices=notices)
            return tx, result

        async def commit() -> T:
            tx, result = await self._transact(self._writer, work)
            self._announce(tx)
            return result

        task = asyncio.create_task(commit())
        self._writing.add(task)
        task.add_done_callback(self._writing.discard)
        return await asyncio.shield(task)

    async def alter(self, change: Callable[[Connection], T]) -> T:
        def exclusively(connection: Connection) -> T:
            connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            return change(connection)

        return await self._transact(self._writer, exclusively)

    async def snapshot(self, label: str) -> None:
        """PostgreSQL's files are its operator's to copy."""

    async def scrub(self, *, at_any_size: bool = False) -> None:
        """Autovacuum frees dead rows on its own schedule."""

    async def shrink(self) -> None:
        """Its disk is not one of ours."""

    async def follow(self) -> None:
        while True:
            try:
                await self._listen()
            except Exception as error:
                if not _is_temporary(error):
                    raise
                log.warning("Not hearing of other nodes' changes: %s", _reason(error))
                await asyncio.sleep(1)

    def _heard(self, _connection: object, _pid: int, _channel: str, payload: str) -> None:
        # Anyone who can connect to the database can send a notice.
        with suppress(DecodeError):
            node, account_id, streams = _NOTICE.decode(payload)
            if node != self._node:
                self.hub.announce(account_id, streams, is_ours=False)

    async def _listen(self) -> None:
        connection = await self._connect()
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                await connection.add_listener(_CHANNEL, self._heard)
            for account_id in self.hub.watched():
                self.hub.announce(account_id, is_ours=False)
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                await connection.execute("SELECT 1", timeout=SILENCE_SECONDS)
        except TimeoutError:
            # Its host or the network is gone. Units that wait for an answer would fill the pools
            # for as long as TCP tries, even once the name leads to a standby.
            for pooled, loop in list(self._connections.items()):
                if loop is asyncio.get_running_loop():
                    pooled.terminate()
            raise
        finally:
            connection.terminate()

    async def close(self) -> None:
        await asyncio.gather(*self._writing, return_exceptions=True)
        for engine in self._writer, self._reader, self._glancer:
            await engine.dispose()
