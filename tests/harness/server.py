"""A server on loopback, in a thread of the test's process, so that its clock can be moved."""

import asyncio
import inspect
import ssl
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack

import msgspec
import uvloop
from sqlalchemy import select

from capabilities.accounts.directory import account_named
from capabilities.accounts.permissions import SERVER
from capabilities.accounts.users import Quota, add_user, set_quota
from capabilities.consistency import inconsistencies_of
from capabilities.mail.delivery import Target, deliver
from jmapd.opening import open_services
from jmapd.server import serving
from jmapd.tls import SELF_SIGNED
from storage.clock import Clock
from storage.settings import RETENTION, read_setting, write_setting
from storage.tables.directory import accounts
from storage.tables.items import ledgers
from tests.harness.user import PASSWORD, User


class MovableClock(Clock):
    def __init__(self):
        self.offset = 0

    def now(self):
        return super().now() + self.offset

    def advance(self, milliseconds):
        self.offset += milliseconds


class TestServer:
    __test__ = False

    def __init__(self, config, clock=None):
        # A test may leave a command half sent.
        self.config = msgspec.structs.replace(config, stop_timeout=200)
        self.clock = clock or MovableClock()
        self._users = {}
        self._thread = None

    def start(self, **settings):
        self.config = msgspec.structs.replace(self.config, **settings)
        started = Future()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._main(started)), daemon=True)
        self._thread.start()
        try:
            started.result()
        except BaseException:
            self._thread = None
            raise
        return self

    async def _main(self, started):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        async with AsyncExitStack() as stack:
            try:
                opened = open_services(self.config, clock=self.clock, migrate=True)
                self.services = await stack.enter_async_context(opened)
                self._server = await stack.enter_async_context(serving(self.services, self.config))
            except Exception as error:
                await stack.aclose()
                started.set_exception(error)
                return
            self.endpoints = self._server.endpoints
            started.set_result(None)
            await self._stopping.wait()

    def begin_stop(self):
        """Return once the stop has begun. Follow it with `stop` or `restart`."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self.run(self._server.front.stopping.wait)

    def stop(self):
        for user in self._users.values():
            user.close()
        if self._thread:
            if not self._stopping.is_set():
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    def restart(self, **settings):
        """Start again on the same data, on new ports, with some settings changed."""
        self.stop()
        return self.start(**settings)

    def tls(self):
        """A client context that trusts this server."""
        return ssl.create_default_context(cafile=self.config.data / SELF_SIGNED)

    # What follows reaches inside, to set a scene. Look at the outcome through a socket.

    def run(self, function, *args, **kwargs):
        """Call a function on the server's loop, and wait for what it returns."""

        async def call():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def read(self, unit, *args, **kwargs):
        return self.run(self.services.store.db.read, unit, *args, **kwargs)

    def write(self, unit, *args, **kwargs):
        return self.run(self.services.store.db.write, unit, *args, **kwargs)

    def finish_tasks(self):
        self.run(self._server.worker.drain)

    def accounts(self):
        """Each account's row with its counters, which every change to the account advances."""
        query = select(accounts, ledgers).outerjoin(ledgers, ledgers.c.account_id == accounts.c.id)
        return self.read(lambda tx: tx.execute(query.order_by(accounts.c.id)).all())

    def inconsistencies(self, untouched=()):
        ids = [account.id for account in self.accounts() if account not in untouched]
        return [p for id_ in ids for p in self.read(inconsistencies_of, self.services, id_)]

    def user(self, address):
        if address not in self._users:
            self._users[address] = User(self, address, self.read(account_named, address))
        return self._users[address]

    def add_user(self, address, **options):
        self.run(add_user, self.services, SERVER, address, PASSWORD, **options)
        return self.user(address)

    def set_quota(self, user, size=None, messages=None):
        self.write(set_quota, self.services, SERVER, user.address, Quota(size, messages))

    def set_retention(self, **properties):
        """Set properties of x:DataRetention, as they are stored."""

        def unit(tx):
            tx.lock_policy(exclusive=True)
            write_setting(tx, RETENTION, (read_setting(tx, RETENTION) or {}) | properties)

        self.write(unit)

    def deliver(self, user, raw, sender="sender@example.net"):
        """Deliver exactly these bytes, with no trace fields."""
        target = Target(user.number, user.address)
        [failure] = self.run(deliver, self.services, SERVER, sender, [target], raw)
        if failure:
            raise failure
