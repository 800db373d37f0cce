"""One client's socket, with back-pressure both ways, TLS and DEFLATE."""

import asyncio
import zlib
from typing import cast

from jmapd.front import Guest

SILENCE_SECONDS = 31 * 60
"""RFC 9051 §5.4 asks for at least 30 minutes."""

_BATCH = 128 * 1024
_READ_AHEAD = 256 * 1024
_LINGER_SECONDS = 5


class Disconnected(Exception):
    """The client has gone, or nothing more can be said to it."""


class Connection(asyncio.Protocol):
    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self._transport: asyncio.Transport
        self._received = bytearray()
        self._unsent = bytearray()
        self._waiter: asyncio.Future[None] | None = None
        self._ended = self._lost = self._congested = self._paused = False
        self._inflater: zlib._Decompress | None = None
        self._deflater: zlib._Compress | None = None
        self.in_literal = False
        """A response is half sent, so no other can follow."""

    @property
    def is_compressed(self) -> bool:
        return self._deflater is not None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) > _READ_AHEAD and not self._paused:
            self._paused = True
            self._transport.pause_reading()
        self.wake()

    def eof_received(self) -> bool:
        self._ended = True
        self.wake()
        # Commands that came before the end still get their answers, where TLS allows it.
        return self._transport.get_extra_info("sslcontext") is None

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = self._lost = True
        self.wake()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self.wake()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _wait(self, seconds: float) -> bool:
        """Wait for `wake`, and say whether it came in time."""
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        deadline = loop.time() + seconds
        timer = loop.call_later(seconds, self.wake)
        try:
            await self._waiter
        finally:
            timer.cancel()
            self._waiter = None
        return loop.time() < deadline - 0.01

    async def poll(self, seconds: float) -> bytes:
        """The next bytes, or none after `wake` or that long."""
        if self._inflater and self._received:
            # A few bytes can inflate a thousandfold, and others must get their turns meanwhile.
            await asyncio.sleep(0)
        if not (data := self._take()) and not self._ended:
            await self._wait(seconds)
            data = self._take()
        if not data and self._ended:
            raise Disconnected
        return data

    async def receive(self) -> bytes:
        await self.flush()
        deadline = asyncio.get_running_loop().time() + SILENCE_SECONDS
        while (left := deadline - asyncio.get_running_loop().time()) > 0:
            if data := await self.poll(left):
                return data
        raise TimeoutError

    def _take(self) -> bytes:
        data = bytes(self._received)
        self._received.clear()
        if self._inflater:
            try:
                data = self._inflater.decompress(data, _READ_AHEAD)
            except zlib.error:
                raise Disconnected from None
            if self._inflater.eof:
                self._ended = True
            else:
                self._received += self._inflater.unconsumed_tail
        if self._paused and not self._received and not self._lost:
            self._paused = False
            self._transport.resume_reading()
        return data

    def send(self, data: bytes) -> None:
        self._unsent += data

    @property
    def is_full(self) -> bool:
        return len(self._unsent) >= _BATCH

    async def flush(self) -> None:
        """Hand over what was sent, and wait while the client is behind."""
        self._write()
        while self._congested and not self._lost:
            if not await self._wait(SILENCE_SECONDS):
                raise Disconnected
        if self._lost:
            raise Disconnected

    def _write(self) -> None:
        if self._unsent:
            data, self._unsent = self._unsent, bytearray()
            if self._deflater:
                data[:] = self._deflater.compress(data) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
            if not self._transport.is_closing():
                self._transport.write(data)

    async def start_tls(self) -> None:
        self._write()
        # RFC 9051 §6.2.1: nothing that came in the clear is run.
        self._take()
        try:
            self._transport = await self.guest.start_tls(self._transport, self)
        except OSError:
            raise Disconnected from None

    def start_deflate(self, early: bytes) -> None:
        """RFC 4978 §3. `early` was read past the command, and is compressed already."""
        self._write()
        self._received[:0] = early
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        # A small window and table: these are held for as long as the client idles.
        self._deflater = zlib.compressobj(3, zlib.DEFLATED, -12, 4)

    def close(self) -> None:
        self._write()
        self._transport.close()
        if not self._lost:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._transport.abort)
