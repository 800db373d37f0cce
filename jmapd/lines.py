"""Connections that take commands a line at a time: limits, TLS and shutdown."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import cast

from capabilities.accounts.standing import ENDED
from jmapd.front import Guest, Protocol
from jmapd.sasl import Door

log = logging.getLogger(__name__)

MAX_LINE = 16 * 1024
SIGN_IN_SECONDS = 60.0
IDLE_SECONDS = 30 * 60.0
_CLOSING_SECONDS = 10
_TURN = 64
"""How many lines are taken from the buffer before other connections get a turn."""


class Hangup(Exception):
    """The connection cannot go on. The text, if there is any, is for the client."""


def door_of(guest: Guest) -> Door:
    assert guest.ticket
    return Door(guest.front, guest.ticket, guest.protocol, guest.address, secure=guest.is_secure)


class Lines(asyncio.Protocol):
    """One connection. Whatever waits on the client raises Hangup if it leaves or stalls."""

    door: Door

    def __init__(self, guest: Guest) -> None:
        self.front = guest.front
        self._guest = guest
        self._has_answered = False
        self._transport: asyncio.Transport
        self._buffer = bytearray()
        self._stirred = asyncio.Event()
        self._has_room = True
        self._at_end = False
        self._taken = 0
        self._sign_in_by: float | None = asyncio.get_running_loop().time() + SIGN_IN_SECONDS

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > 2 * MAX_LINE:
            self._transport.pause_reading()
        self._stirred.set()

    def eof_received(self) -> bool:
        """A client may send its last command and stop writing, and still wait for answers."""
        self.connection_lost(None)
        return self._transport.get_extra_info("sslcontext") is None

    def connection_lost(self, exc: Exception | None) -> None:
        self._at_end = True
        self._stirred.set()

    def pause_writing(self) -> None:
        self._has_room = False

    def resume_writing(self) -> None:
        self._has_room = True
        self._stirred.set()

    def signed_in(self) -> None:
        """Lift the deadline for signing in. From now on only a silence ends the connection."""
        self._sign_in_by = None

    async def read_line(self) -> bytes:
        """The next line, without its CRLF or LF."""
        self._taken += 1
        # A command lasts from its first line until a line is asked for after an answer.
        if self._has_answered:
            self._has_answered = False
            self._guest.end()
        if self._taken % _TURN == 0:
            await asyncio.sleep(0)
        while (end := self._buffer.find(b"\n", 0, MAX_LINE)) < 0:
            if len(self._buffer) >= MAX_LINE:
                raise Hangup(f"A line has at most {MAX_LINE} bytes")
            await self._more()
        self._guest.begin()
        return self._take(end + 1)[:-1].removesuffix(b"\r")

    async def read_exactly(self, size: int) -> bytes:
        """The caller bounds the size."""
        data = bytearray(self._take(size))
        while len(data) < size:
            await self._more()
            data += self._take(size - len(data))
        return bytes(data)

    async def send(self, data: bytes) -> None:
        self._has_answered = True
        while not self._transport.is_closing():
            if self._has_room:
                return self._transport.write(data)
            await self._wait()
        raise Hangup

    async def start_tls(self, go_ahead: bytes) -> None:
        """Answer the command and negotiate. What was sent after it in the clear is dropped."""
        await self.send(go_ahead)
        self._buffer.clear()
        try:
            async with asyncio.timeout_at(self._sign_in_by):
                self._transport = await self._guest.start_tls(self._transport, self)
        except OSError:
            raise Hangup from None
        self._has_room = self.door.secure = True

    def close(self, farewell: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(farewell)
            self._transport.close()
        if self._transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self._transport.abort)

    def _take(self, size: int) -> bytes:
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    async def _more(self) -> None:
        if self._at_end or self._transport.is_closing():
            raise Hangup
        self._transport.resume_reading()
        await self._wait()

    async def _wait(self) -> None:
        self._stirred.clear()
        deadline = self._sign_in_by or asyncio.get_running_loop().time() + IDLE_SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                await self._stirred.wait()
        except TimeoutError:
            if self._sign_in_by:
                raise Hangup(f"Sign in within {SIGN_IN_SECONDS:.0f} seconds") from None
            raise Hangup(f"Idle for {IDLE_SECONDS:.0f} seconds") from None


@dataclass(frozen=True)
class LineService:
    name: str
    """The protocol, as activities record it."""
    session: Callable[[Lines], Awaitable[None]]
    """Greets the client and serves it. The connection is closed when it returns."""
    farewell: Callable[[str], bytes]
    """The line that tells a client why the server hangs up."""
    tls_port: str | None = None
    """The name of the port on which TLS starts at once."""

    @property
    def protocol(self) -> Protocol:
        return Protocol(self.name, self.tls_port, lambda _: nullcontext(self._serve), self.farewell)

    async def _serve(self, guest: Guest) -> None:
        await guest.connect(lines := Lines(guest))
        lines.door = door = door_of(guest)
        reason = "The server is shutting down"
        try:
            with closing(door):
                await self.session(lines)
            reason = ""
        except Hangup as hangup:
            reason = str(hangup)
        except Exception:
            log.exception("A %s session failed", self.name)
            reason = "The server failed"
        finally:
            reason = ENDED if door.has_lapsed else reason
            lines.close(self.farewell(reason) if reason else b"")
