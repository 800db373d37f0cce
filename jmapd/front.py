"""What a front end is given, and what it gives back."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import cast

from capabilities.monitoring.readiness import Readiness
from capabilities.services import Services
from jmapd.config import Config
from jmapd.gate import Gate, Ticket
from jmapd.monitoring.counters import TURNED_AWAY, Counters
from jmapd.tls import Certificate

HANDSHAKE_SECONDS = 30.0


@dataclass(frozen=True)
class Front:
    services: Services
    config: Config
    certificate: Certificate
    gate: Gate
    ports: Mapping[str, int]
    """Those that are on, as they are bound."""
    counters: Counters
    readiness: Readiness
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def tls(self) -> ssl.SSLContext:
        """Ask for each handshake: a renewal replaces it."""
        return self.certificate.context


class NotConnected(Exception):
    """The client left, or its TLS handshake failed."""


@dataclass(slots=True, eq=False)
class Guest:
    """One accepted connection. Make it in the task that serves it."""

    front: Front
    protocol: str
    socket: socket.socket
    address: str
    """The client's, which behind the PROXY protocol is not the socket's peer."""
    wants_tls: bool
    """The port starts with a handshake."""
    is_secure: bool
    """It is under TLS from the start: ours, or that of a proxy which has said so."""
    ticket: Ticket | None = None
    """None for a reverse proxy, whose requests are counted instead."""
    has_started_tls: bool = False
    on_stop: Callable[[], None] | None = None
    """For a front end that ends its connections itself, in place of `begin` and `end`."""
    _task: asyncio.Task[None] = field(
        default_factory=lambda: cast(asyncio.Task[None], asyncio.current_task())
    )
    _began: float | None = None

    async def connect(self, connection: asyncio.Protocol) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.connect_accepted_socket(
                lambda: connection,
                self.socket,
                ssl=self.front.tls if self.wants_tls else None,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if self.wants_tls else None,
            )
        except OSError:
            if self.wants_tls:
                self.front.counters.add(TURNED_AWAY, self.protocol, "tls")
            raise NotConnected from None

    async def start_tls(
        self, plain: asyncio.Transport, connection: asyncio.Protocol
    ) -> asyncio.Transport:
        """The handshake after STARTTLS. Raises OSError."""
        self.has_started_tls = True
        secured = await asyncio.get_running_loop().start_tls(
            plain,
            connection,
            self.front.tls,
            server_side=True,
            ssl_handshake_timeout=HANDSHAKE_SECONDS,
        )
        if secured is None:
            raise ConnectionResetError
        return secured

    def begin(self) -> None:
        """A command has begun to arrive. A stop waits for its end."""
        self._began = self._began or time.monotonic()

    def end(self) -> None:
        """It has been answered. If a stop has begun, the connection ends here."""
        if self._began:
            self.front.counters.observe(self.protocol, time.monotonic() - self._began)
            self._began = None
            if self.front.stopping.is_set():
                raise asyncio.CancelledError

    def stop(self) -> None:
        """Ask the connection to end as soon as nothing is in flight."""
        if self.on_stop:
            self.on_stop()
        elif not self._began:
            self._task.cancel()


Serve = Callable[[Guest], Awaitable[None]]
"""Connects a guest, serves it and closes it. When cancelled, it says that the server stops."""


@dataclass(frozen=True)
class Protocol:
    name: str
    """Also that of its plain port. Each port has a setting `<name>_port`."""
    tls_port: str | None
    open: Callable[[Front], AbstractAsyncContextManager[Serve]]
    crowded: Callable[[str], bytes]
    """Words the refusal of a connection that is over a limit."""

    @property
    def ports(self) -> tuple[str, ...]:
        return (self.name, self.tls_port) if self.tls_port else (self.name,)
