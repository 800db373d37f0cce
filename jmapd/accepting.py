"""Every connection's way in: accepting, the PROXY header and the gate; its way out at a stop."""

import asyncio
import logging
import select
import socket
from collections.abc import Iterable
from weakref import WeakSet

from jmapd.front import Front, Guest, NotConnected, Protocol, Serve
from jmapd.gate import Networks, TooManyConnections, unmapped
from jmapd.monitoring.counters import CONNECTIONS, OPEN, TURNED_AWAY
from jmapd.monitoring.events import event
from jmapd.proxy_header import MAX_HEADER, BadHeader, Header, parse_header

log = logging.getLogger(__name__)

HEADER_SECONDS = 5.0

_AT_ONCE = 32
_YIELD_SECONDS = 0.003
"""How long a worker leaves a connection to another that has fewer."""
_AFTER_YIELDING = 4
_LINGER_SECONDS = 0.01
_CLOSED_YET_SECONDS = 0.1


class Acceptor:
    def __init__(self, front: Front) -> None:
        self._front = front
        self._senders = Networks(front.config.proxy_protocol)
        self._reverse_proxies = Networks(front.config.trusted_proxies)
        self._listening: dict[asyncio.Task[None], socket.socket] = {}
        self._serving: dict[asyncio.Task[None], Guest | None] = {}
        self._sockets: WeakSet[socket.socket] = WeakSet()

    def listen(self, protocol: Protocol, port: str, bound: socket.socket, serve: Serve) -> None:
        bound.setblocking(False)
        self._listening[asyncio.create_task(self._accept(protocol, port, bound, serve))] = bound

    async def stop(self, seconds: float) -> int:
        """Stop accepting, and let what is in flight finish. Return how many had to be cut off."""
        deadline = asyncio.get_running_loop().time() + seconds
        await _cancel(self._listening)
        for bound in self._listening.values():
            bound.close()
        for task, guest in list(self._serving.items()):
            (guest.stop if guest else task.cancel)()
        if self._serving:
            await asyncio.wait(self._serving, timeout=seconds)
        late = len(self._serving)
        await _cancel(self._serving)
        await self._linger(deadline)
        return late

    async def _accept(
        self, protocol: Protocol, port: str, bound: socket.socket, serve: Serve
    ) -> None:
        counters = self._front.counters
        while True:
            await _readable(bound)
            # Every worker wakes. One that is busy or dead holds nobody up for long.
            if has_yielded := counters.is_ahead(protocol.name):
                await asyncio.sleep(_YIELD_SECONDS)
            for _ in range(_AFTER_YIELDING if has_yielded else _AT_ONCE):
                try:
                    client, peer = bound.accept()
                except (BlockingIOError, ConnectionError):
                    break
                except OSError as error:
                    log.warning("Cannot accept a connection for %s: %s", port, error.strerror)
                    await asyncio.sleep(1)
                    break
                self._start(protocol, port, client, unmapped(peer[0]), serve)
                if not has_yielded and counters.is_ahead(protocol.name):
                    break

    def _start(
        self, protocol: Protocol, port: str, client: socket.socket, peer: str, serve: Serve
    ) -> None:
        counters = self._front.counters

        def ended(task: asyncio.Task[None]) -> None:
            counters.add(OPEN, protocol.name, amount=-1)
            if self._serving.pop(task) is None:
                client.close()
            if not task.cancelled() and (error := task.exception()):
                log.error("A connection for %s failed", port, exc_info=error)

        counters.add(CONNECTIONS, protocol.name)
        counters.add(OPEN, protocol.name)
        client.setblocking(False)
        self._sockets.add(client)
        task = asyncio.create_task(self._admit(protocol, port, client, peer, serve))
        self._serving[task] = None
        task.add_done_callback(ended)

    async def _admit(
        self, protocol: Protocol, port: str, client: socket.socket, address: str, serve: Serve
    ) -> None:
        front, wants_tls = self._front, port == protocol.tls_port
        guest = Guest(front, protocol.name, client, address, wants_tls, is_secure=wants_tls)
        try:
            if address in self._senders and port in (front.config.proxy_protocol_ports or [port]):
                header = await _read_header(client)
                guest.address = header.address or address
                guest.is_secure |= header.is_secure
            if protocol.name != "http" or guest.address not in self._reverse_proxies:
                guest.ticket = front.gate.admit(guest.address)
        except BadHeader as fault:
            front.counters.add(TURNED_AWAY, protocol.name, "proxy_header")
            return event("bad_proxy_header", str(fault), logging.WARNING, proxy=address, port=port)
        except TooManyConnections as crowd:
            front.counters.add(TURNED_AWAY, protocol.name, "limit")
            return _turn_away(client, b"" if wants_tls else protocol.crowded(str(crowd)))
        except OSError:
            return None
        task = asyncio.current_task()
        assert task
        self._serving[task] = guest
        event("connection", "A client connected", logging.DEBUG, client=guest.address, port=port)
        try:
            await serve(guest)
        except NotConnected:
            client.close()
        finally:
            guest.on_stop = None
            _count_out(guest)

    async def _linger(self, deadline: float) -> None:
        """Wait until the last answers have been handed to the system, which sends them on.

        A socket that stays writable has nothing waiting for it, though TLS may keep it open.
        """
        loop, calm = asyncio.get_running_loop(), 0
        while calm < 3 and (left := [each for each in self._sockets if each.fileno() >= 0]):
            poll = select.poll()
            for each in left:
                poll.register(each, select.POLLOUT)
            calm = calm + 1 if len(poll.poll(0)) == len(left) or loop.time() > deadline else 0
            await asyncio.sleep(_LINGER_SECONDS)


def _count_out(guest: Guest) -> None:
    """TLS keeps a socket until the peer agrees to close, and for that long it must count."""
    if (guest.wants_tls or guest.has_started_tls) and guest.socket.fileno() >= 0:
        asyncio.get_running_loop().call_later(_CLOSED_YET_SECONDS, _count_out, guest)
    elif guest.ticket:
        guest.ticket.close()


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    if running := list(tasks):
        for task in running:
            task.cancel()
        await asyncio.wait(running)


async def _readable(sock: socket.socket) -> None:
    loop, stirred, descriptor = asyncio.get_running_loop(), asyncio.Event(), sock.fileno()
    loop.add_reader(descriptor, stirred.set)
    try:
        await stirred.wait()
    finally:
        loop.remove_reader(descriptor)


async def _read_header(client: socket.socket) -> Header:
    """Take the header off the socket, and not a byte more: a TLS handshake may follow it."""
    taken = b""
    try:
        async with asyncio.timeout(HEADER_SECONDS):
            while True:
                await _readable(client)
                if not (seen := client.recv(MAX_HEADER, socket.MSG_PEEK)):
                    raise ConnectionResetError
                header = parse_header(taken + seen)
                taken += client.recv(header.size - len(taken) if header else len(seen))
                if header:
                    return header
    except TimeoutError:
        raise BadHeader(f"No PROXY header came within {HEADER_SECONDS:g} seconds") from None


def _turn_away(client: socket.socket, farewell: bytes) -> None:
    try:
        client.send(farewell)
        # Closing with bytes unread would reset the connection, and could take the farewell along.
        client.recv(65536)
    except OSError:
        pass
