"""An HTTP connection, counted by the gate like those of every other protocol."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from jmapd.front import Guest

STALL_SECONDS = 120.0
"""For a client that has stopped reading."""
_PROGRESS_BYTES = 64 * 1024
_SIGN_IN_SECONDS = 60
_IDLE_SECONDS = 630
"""Longer than the common proxies keep an idle connection, so that they close it first."""
_NO_LOG: Any = None


class Connection(web.RequestHandler):
    def __init__(self, server: web.Server, guest: Guest) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, access_log=_NO_LOG, keepalive_timeout=_IDLE_SECONDS)
        self.guest = guest
        self.is_stream = False
        """Whether the current request stays open for pushes, and so has no duration."""
        self._wire: asyncio.Transport | None = None
        self._sign_in_by: asyncio.TimerHandle | None = None
        self._stalled: asyncio.TimerHandle | None = None
        self._unsent = 0
        self._ending = asyncio.Event()

    async def serve(self) -> None:
        await self.guest.connect(self)
        if (handler := self._task_handler) is None:
            return
        self.guest.on_stop = self._stop
        try:
            await asyncio.wait([handler])
        finally:
            handler.cancel()
            self.force_close()
            await asyncio.wait([handler])

    def _stop(self) -> None:
        """aiohttp's own `close` would discard the rest of a body that is on its way."""
        self._ending.set()
        if self._waiter and not self._waiter.done():
            self.force_close()

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        if self._ending.is_set():
            resp.force_close()
        finished = await super().finish_response(request, resp, start_time)
        if self._ending.is_set():
            self.close()
        return finished

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire = cast(asyncio.Transport, transport)
        if self.guest.ticket:
            self._sign_in_by = self._loop.call_later(_SIGN_IN_SECONDS, self._wire.abort)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stalled and self.transport:
            self._stalled.cancel()
            self._stalled = None

    def force_close(self) -> None:
        # Closing waits for the bytes that are unsent.
        self._expect_reading()
        super().force_close()

    def _expect_reading(self) -> None:
        if self._wire and not self._stalled:
            self._unsent = self._wire.get_write_buffer_size()
            self._stalled = self._loop.call_later(STALL_SECONDS, self._check_reading)

    def _check_reading(self) -> None:
        """A long answer is written at once, so writing stays paused while a slow client reads."""
        self._stalled = None
        if self._wire and self._unsent - self._wire.get_write_buffer_size() < _PROGRESS_BYTES:
            self._wire.abort()
        else:
            self._expect_reading()

    def log_exception(self, *args: Any, **kw: Any) -> None:
        # A malformed request is the client's fault, and the client has been told.
        if not isinstance(kw.get("exc_info"), HttpProcessingError):
            super().log_exception(*args, **kw)

    @contextmanager
    def counted(self, address: str) -> Iterator[Callable[[int], None]]:
        """Count a request, and give the function that moves it to an account once signed in.

        A proxy's connection serves many clients, so there each request counts as one.
        """
        if (ticket := self.guest.ticket) is None:
            with closing(self.guest.front.gate.admit(address)) as its_own:
                yield its_own.sign_in
            return

        def sign_in(account_id: int) -> None:
            ticket.sign_in(account_id)
            if self._sign_in_by:
                self._sign_in_by.cancel()

        yield sign_in

    async def while_open(self, *jobs: Coroutine[Any, Any, None]) -> None:
        """Run jobs until one of them ends, the client goes, or the server stops."""
        self.is_stream = True
        running = [asyncio.ensure_future(each) for each in (*jobs, self._ending.wait())]
        try:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        done.pop().result()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._ending.set()
        self._wire = None
        if self.guest.ticket:
            self.guest.ticket.close()
        for timer in self._sign_in_by, self._stalled:
            if timer:
                timer.cancel()
        super().connection_lost(exc)


def connection_of(request: web.Request) -> Connection:
    return cast(Connection, request.protocol)
