"""A connection that carries lines and literals, as IMAP, ManageSieve and POP3 write them."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from capabilities.connected.remote.network import (
    CONNECT_SECONDS,
    Host,
    Reach,
    Trouble,
    dial,
    talking_to,
)
from storage.spool import MEMORY_LIMIT, Source, Spool

SILENCE_SECONDS = 120
MAX_ANSWER = 16 * 1024 * 1024
"""Of a command that asks for no more room."""
MAX_WORDS = 500_000
"""In what is kept of an answer. A word takes far more memory than its bytes."""
_MAX_LINE = 1024 * 1024
_LITERAL = re.compile(rb"\{(\d{1,12})\+?\}\r?\n")
# A string need not close: to fail at each of a line's quotes would take quadratic time.
_TOKEN = re.compile(rb'"((?:[^"\\]|\\.)*+)"?|([()]|[^\s()"]+)')
_ESCAPE = re.compile(rb"\\(.)")


class Response(NamedTuple):
    line: bytes
    """As far as its first literal."""
    values: list[Any]
    """Bytes, None for NIL, lists, and a file for a large literal."""


def quoted(text: bytes) -> bytes:
    return b'"%b"' % re.sub(rb'["\\]', rb"\\\g<0>", text)


def plain(name: str, password: str, acting_as: str = "") -> bytes:
    """RFC 4616 §2."""
    return base64.b64encode(f"{acting_as}\0{name}\0{password}".encode())


def _nest(tokens: list[tuple[bytes, bytes]], open_lists: list[list[Any]]) -> None:
    """It takes any text, since what follows OK or NO has no grammar."""
    for string, atom in tokens:
        if not atom:
            open_lists[-1].append(b"".join(_ESCAPE.split(string)) if b"\\" in string else string)
        elif atom == b"(":
            open_lists[-1].append(inner := [])  # type: ignore[var-annotated]
            open_lists.append(inner)
        elif atom != b")":
            open_lists[-1].append(None if atom == b"NIL" else atom)
        elif len(open_lists) > 1:
            open_lists.pop()


class Channel:
    def __init__(
        self, reach: Reach, host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.host = host.host
        self._reach, self._reader, self._writer = reach, reader, writer
        self._room, self._words, self._buffer = MAX_ANSWER, 0, bytearray()

    def send(self, line: bytes, room: int = MAX_ANSWER) -> None:
        if self._writer.is_closing():
            raise Trouble(f"{self.host} closed the connection")
        self._room, self._words = room, 0
        self._writer.write(line + b"\r\n")

    def forget(self) -> None:
        """The responses so far are no longer held."""
        self._words = 0

    def _spend(self, size: int, words: int = 0) -> None:
        self._room -= size
        self._words += words
        if self._room < 0 or self._words > MAX_WORDS:
            raise Trouble(f"{self.host} sent more than was asked for")

    def _tokenize(self, text: bytes, open_lists: list[list[Any]]) -> None:
        tokens = _TOKEN.findall(text)
        self._spend(0, len(tokens) + 1)
        _nest(tokens, open_lists)

    async def line(self) -> bytes:
        while (end := self._buffer.find(b"\n", 0, _MAX_LINE)) < 0:
            if len(self._buffer) >= _MAX_LINE:
                raise Trouble(f"{self.host} sent a line of over {_MAX_LINE} bytes")
            await self._receive()
        self._spend(end + 1)
        return self._take(end + 1)

    async def _receive(self) -> None:
        with talking_to(self.host):
            async with asyncio.timeout(SILENCE_SECONDS):
                if not (data := await self._reader.read(_MAX_LINE)):
                    raise EOFError
        self._buffer += data

    def _take(self, most: int) -> bytes:
        taken = bytes(self._buffer[:most])
        del self._buffer[:most]
        return taken

    async def response(self, spool: Callable[[], Spool] | None = None) -> Response:
        open_lists: list[list[Any]] = [[]]
        first = line = await self.line()
        while literal := _LITERAL.fullmatch(line, max(line.rfind(b"{"), 0)):
            self._tokenize(line[: literal.start()], open_lists)
            open_lists[-1].append(await self._literal(int(literal[1]), spool))
            line = await self.line()
        self._tokenize(line, open_lists)
        return Response(first, open_lists[0])

    async def _literal(self, size: int, spool: Callable[[], Spool] | None) -> Source:
        self._spend(size)
        file, chunks = spool() if spool and size > MEMORY_LIMIT else None, list[bytes]()
        while size:
            if not self._buffer:
                await self._receive()
            size -= len(chunk := self._take(size))
            (file.write if file else chunks.append)(chunk)
        return file.source() if file else b"".join(chunks)

    async def start_tls(self) -> None:
        # RFC 9051 §6.2.1: what came before the handshake must not pass for what came after it.
        if self._buffer or self._reader._buffer:  # type: ignore[attr-defined]
            raise Trouble(f"{self.host} sent more than was asked for")
        with talking_to(self.host):
            await self._writer.start_tls(
                await self._reach.trust(),
                server_hostname=self.host,
                ssl_handshake_timeout=CONNECT_SECONDS,
            )


@asynccontextmanager
async def open_channel(reach: Reach, host: Host) -> AsyncIterator[Channel]:
    with talking_to(host.host):
        tls = await reach.trust() if host.security == "tls" else None
        reader, writer = await asyncio.open_connection(
            sock=await dial(reach, host),
            limit=_MAX_LINE,
            ssl=tls,
            server_hostname=host.host if tls else None,
            ssl_handshake_timeout=CONNECT_SECONDS if tls else None,
        )
    try:
        yield Channel(reach, host, reader, writer)
    finally:
        writer.transport.abort()
