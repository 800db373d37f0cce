"""One connection of the SMTP family, on aiosmtpd. A subclass says what becomes of the mail."""

# aiosmtpd finds commands and hooks by their names.
# ruff: noqa: N802

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

from aiosmtpd.smtp import SMTP, Envelope, syntax
from aiosmtpd.smtp import Session as Greeting

from capabilities.core.limits import MAX_MESSAGE_SIZE
from jmapd.front import Guest
from jmapd.monitoring.counters import RECEIVED
from jmapd.monitoring.events import note_delivery
from jmapd.smtp.data import DataDecoder, count_hops, received_field
from storage.errors import NoSpace, Refusal, Unavailable
from storage.spool import Source, Spool, mapped

log = logging.getLogger(__name__)
# It would log what clients send, AUTH included.
logging.getLogger("mail.log").disabled = True

MAX_RECIPIENTS = 1000
MAX_HOPS = 100
"""RFC 5321 §6.3."""
SILENCE_SECONDS = 300.0
"""RFC 5321 §4.5.3.2.7. For a stranger it is a time without progress, which NOOP is not."""

_MAX_COMMAND = 12288
"""RFC 4954 §4."""
_READ = 256 * 1024
_HELD_REPLIES = 64
_PROGRESS_BYTES = 64 * 1024
_STOPPING = "421 4.3.2 The server is stopping"
_GRACE_SECONDS = 5

_NEVER = r"\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff"
_MAILBOX = rf'(?:"(?:[^"\\{_NEVER}]|\\[ -~])*"|[^ "<>{_NEVER}])'
# RFC 5321 §4.1.2. A source route is ignored (§4.1.1.3), and people leave out the brackets.
_PATH = re.compile(rf"(?:<(?:@[^ :<>]*:)?({_MAILBOX}*)>|({_MAILBOX}+))(?: +(.*))?")
_MAX_PATH = 512
_SIZE = re.compile("[0-9]{1,20}")
_NOT_IN_A_REPLY = re.compile(r"[^ -~]")
_CODES = {
    "overQuota": "452 4.2.2",
    "tooLarge": "552 5.3.4",
    "tooManyHops": "554 5.4.6",
    "forbidden": "550 5.7.1",
    "rejected": "550 5.7.1",
    "notFound": "550 5.1.1",
    "accountNotFound": "550 5.1.1",
}
_WITHOUT_DETAIL = re.compile(rb"(?!220)[245]\d\d (?![245]\.\d+\.\d+ )")
_DETAILS = {b"500": b"5.5.2", b"501": b"5.5.4", b"502": b"5.5.1", b"503": b"5.5.1"}
_DETAILS |= {b"552": b"5.3.4", b"555": b"5.5.4"}


def _enhanced(reply: bytes) -> bytes:
    """RFC 2034 §4, which LMTP requires (RFC 2033 §5), for the replies that aiosmtpd words."""
    if not _WITHOUT_DETAIL.match(reply):
        return reply
    return b"%b %b%b" % (reply[:3], _DETAILS.get(reply[:3], reply[:1] + b".0.0"), reply[3:])


def reply_to(failure: Refusal | Unavailable) -> str:
    """A failure that is not known to be final is temporary, so that the sender keeps the mail."""
    code = _CODES.get(failure.type) if isinstance(failure, Refusal) else None
    if isinstance(failure, NoSpace):
        code = "452 4.3.1"
    lines = [_NOT_IN_A_REPLY.sub("?", line[:400]) for line in str(failure).splitlines()[:20]]
    status, detail = (code or "451 4.3.0").split()
    *first, last = lines or ["Refused"]
    return "".join(f"{status}-{detail} {line}\r\n" for line in first) + f"{status} {detail} {last}"


class Session(SMTP):
    """Override `add_recipient` and `accept`; `check_sender`, `extensions` and `trace` as needed.

    They refuse by raising a Refusal or Unavailable. After any 421 reply the connection closes.
    """

    protocol = "ESMTP"
    line_length_limit = _READ // 2
    command_size_limit = _MAX_COMMAND
    envelope: Envelope
    session: Greeting

    def __init__(self, guest: Guest) -> None:
        front = guest.front
        self.command_size_limits = defaultdict(lambda: _MAX_COMMAND)
        super().__init__(
            self,
            data_size_limit=0,  # checked here instead, so that the refusal names the limit
            enable_SMTPUTF8=True,
            hostname=front.config.hostname.encode("idna").decode(),
            ident=f"{self.protocol} jmapd",
            tls_context=front.tls,
            loop=asyncio.get_running_loop(),
        )
        self.front = front
        self.guest = guest
        self.address = guest.address
        self.is_encrypted = guest.is_secure
        self._replies: list[bytes] = []
        self._is_storing = False
        self._farewell: str | None = None
        self._is_leaving = False

    async def check_sender(self, sender: str) -> None:
        """The address is empty for a bounce."""

    async def add_recipient(self, address: str) -> None:
        raise NotImplementedError

    async def accept(self, message: Source) -> Sequence[str]:
        """Make the message durable, and return the replies."""
        raise NotImplementedError

    def accounts(self) -> list[list[int]]:
        """For the log: those of each recipient, or for mail that goes out, that of the sender."""
        raise NotImplementedError

    def refuse(self, failure: Refusal | Unavailable) -> Sequence[str]:
        """The replies to a message that is refused as a whole."""
        return [self.reply_to(failure)]

    def reply_to(self, failure: Refusal | Unavailable) -> str:
        return reply_to(failure)

    def extensions(self) -> list[str]:
        offered = ["PIPELINING", f"SIZE {MAX_MESSAGE_SIZE}", "8BITMIME", "SMTPUTF8"]
        offered.append("ENHANCEDSTATUSCODES")
        return offered if self.is_encrypted else [*offered, "STARTTLS"]

    def trace(self) -> bytes:
        """The fields that go in front of the message."""
        protocol = "SMTP"
        if self.session.extended_smtp:
            # RFC 3848, RFC 6531 §4.3.
            protocol = f"UTF8{self.protocol[-4:]}" if self.envelope.smtp_utf8 else self.protocol
            protocol += "S" * self.is_encrypted + "A" * bool(self.session.authenticated)
        # RFC 5321 §7.2: naming one of several recipients could give away a blind copy.
        only, *others = self.envelope.rcpt_tos
        client, now = self.session.host_name or "", self.front.services.store.now()
        recipient = None if others else only
        return received_field(client, self.address, self.hostname, protocol, recipient, now)

    def sender(self) -> str:
        """Empty for a bounce."""
        return (self.envelope.mail_from or "").removeprefix("<>")

    def declared_size(self) -> int:
        """RFC 1870 §6. Zero if the client gave none."""
        return self._size_in(self.envelope.mail_options)

    def _size_in(self, options: Sequence[str]) -> int:
        return int((self._getparams(options) or {}).get("SIZE", 0))

    def end(self, farewell: str) -> None:
        """End the session. A message being stored gets its reply first, or it would come again."""
        self._farewell = farewell
        if self._is_storing:
            self.loop.call_later(_GRACE_SECONDS, self._hang_up, farewell)
        else:
            self._hang_up(farewell)

    async def serve(self) -> None:
        await self.guest.connect(self)
        assert self._handler_coroutine
        self.guest.on_stop = self._leave
        try:
            await asyncio.wait([self._handler_coroutine])
        except asyncio.CancelledError:
            self.end(_STOPPING)
            await asyncio.wait([self._handler_coroutine])
            raise

    def _leave(self) -> None:
        """The server stops. A transaction that has begun may go on to its end."""
        self._is_leaving = True
        if not self.envelope.mail_from:
            self.end(_STOPPING)

    def _note(self, replies: Sequence[str], size: int) -> None:
        accounts, recipients = self.accounts(), len(self.envelope.rcpt_tos)
        if len(replies) == 1:
            accounts = [[account for each in accounts for account in each]]
        for reply, its in zip(replies, accounts, strict=True):
            self._note_reply(reply, its, recipients // len(replies), size)

    def _note_reply(
        self, reply: str, accounts: Sequence[int] = (), recipients: int = 1, size: int | None = None
    ) -> None:
        counters, protocol = self.front.counters, self.guest.protocol
        note_delivery(counters, protocol, self.address, reply, accounts, recipients, size)

    # What follows fits aiosmtpd to the above.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert self._handler_coroutine
        self._handler_coroutine.add_done_callback(self._ended)

    def _ended(self, handler: asyncio.Task[None]) -> None:
        if self._timeout_handle:
            self._timeout_handle.cancel()
        if transport := cast(asyncio.Transport | None, self.transport):
            transport.close()
            if transport.get_write_buffer_size():
                self.loop.call_later(_GRACE_SECONDS, transport.abort)
        if not handler.cancelled() and not isinstance(error := handler.exception(), OSError | None):
            log.error("An SMTP session failed", exc_info=error)

    def eof_received(self) -> bool:
        # Commands that arrived before the end of input still get their replies.
        self._reader.feed_eof()
        return self.transport is not None and not self.transport.get_extra_info("sslcontext")

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd calls this for every command."""
        if self._timeout_handle is None or self.session.authenticated:
            self._progressed()

    def _progressed(self) -> None:
        super()._reset_timeout(SILENCE_SECONDS)

    def _timeout_cb(self) -> None:
        self.end(f"421 4.4.2 No mail was sent for {SILENCE_SECONDS:.0f} seconds")

    def _hang_up(self, status: str) -> None:
        assert self._handler_coroutine
        self._replies.append(status.encode() + b"\r\n")
        self._flush()
        self._handler_coroutine.cancel()

    def _flush(self) -> None:
        if self.transport and not self.transport.is_closing():
            self._writer.write(b"".join(self._replies))
        self._replies.clear()

    def _unread(self) -> bytearray:
        return cast(bytearray, cast(Any, self._reader)._buffer)

    async def push(self, status: str | bytes) -> None:
        line = status if isinstance(status, bytes) else status.encode(errors="replace")
        answers_helo = status == f"250 {self.hostname}"
        self._replies.append((line if answers_helo else _enhanced(line)) + b"\r\n")
        if self._is_leaving and not self.envelope.mail_from and not line.startswith(b"421"):
            return await self.push(_STOPPING)
        # RFC 2920 §3.2: the replies to a group of commands go out together.
        can_wait = line.startswith(b"250") and len(self._replies) < _HELD_REPLIES
        if can_wait and b"\n" in self._unread():
            return
        self._flush()
        if line.startswith(b"421"):
            raise ConnectionResetError
        await self._writer.drain()
        if self._unread():
            # Commands that are waiting would otherwise keep other connections from their turn.
            await asyncio.sleep(0)

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, Refusal | Unavailable):
            return self.reply_to(error)
        if isinstance(error, EOFError) or self._reader.exception() or not self.transport:
            return "421 4.4.2 The connection ended"
        log.error("An SMTP command failed", exc_info=error)
        return "451 4.3.0 The server failed. Try again later"

    def _getaddr(self, arg: str) -> tuple[str | None, str | None]:
        if not (path := _PATH.fullmatch(arg.strip())):
            return None, None
        address = path[1] or path[2] or "<>"
        return (address, path[3] or "") if len(address) <= _MAX_PATH else (None, None)

    def _getparams(self, params: Sequence[str]) -> dict[str, str | bool] | None:
        found = super()._getparams(params)
        return found if _SIZE.fullmatch(str((found or {}).get("SIZE", 0))) else None

    async def handle_EHLO(
        self, server: SMTP, session: Greeting, envelope: Envelope, client: str, offered: list[str]
    ) -> list[str]:
        session.host_name = client
        lines = [f"250-{line}\r\n" for line in (self.hostname, *self.extensions())]
        return ["".join(lines) + "250 HELP"]

    async def handle_MAIL(
        self, server: SMTP, session: Greeting, envelope: Envelope, sender: str, options: list[str]
    ) -> str:
        _check_size(self._size_in(options))
        await self.check_sender(sender.removeprefix("<>"))
        envelope.mail_from, envelope.mail_options = sender, options
        return "250 2.1.0 OK"

    async def handle_RCPT(
        self, server: SMTP, session: Greeting, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if len(envelope.rcpt_tos) >= MAX_RECIPIENTS:
            return f"452 4.5.3 A message has at most {MAX_RECIPIENTS} recipients"
        try:
            await self.add_recipient(address)
        except (Refusal, Unavailable) as failure:
            self._note_reply(reply := self.reply_to(failure))
            return reply
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def smtp_AUTH(self, arg: str) -> None:
        await self.push("502 5.5.1 This port only receives mail. Send on the submission port")

    @syntax("STARTTLS")
    async def smtp_STARTTLS(self, arg: str) -> None:
        if self.is_encrypted or arg:
            await self.push("501 5.5.4 Syntax: STARTTLS" if arg else "503 5.5.1 TLS is already on")
            return
        self._replies.append(b"220 2.0.0 Ready to start TLS\r\n")
        self._flush()
        # RFC 3207 §4.2: nothing that came in the clear counts, be it still unread.
        self._unread().clear()
        self._set_rset_state()  # type: ignore[no-untyped-call]
        self.session = self._create_session()
        self.is_encrypted = True
        plain = cast(asyncio.Transport, self.transport)
        try:
            secure = await self.guest.start_tls(plain, self)
        except OSError:
            raise ConnectionResetError from None
        self.transport = cast(Any, self._reader)._transport = secure
        cast(Any, self._writer)._transport = secure

    @syntax("DATA")
    async def smtp_DATA(self, arg: str) -> None:
        if arg or not self.envelope.rcpt_tos:
            await self.push("501 5.5.4 Syntax: DATA" if arg else "503 5.5.1 No valid recipients")
            return
        trace = self.trace()
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        with self.front.services.store.spool() as spool:
            spool.write(trace)
            size = await self._read_data(spool)
            self._is_storing, began = True, time.monotonic()
            try:
                replies = await self.accept(_checked(spool, size))
            except (Refusal, Unavailable) as failure:
                replies = self.refuse(failure)
            except Exception:
                log.exception("A message could not be stored")
                replies = self.refuse(Unavailable("The server failed. Try again later"))
        self._is_storing = False
        self.front.counters.observe(self.guest.protocol, time.monotonic() - began)
        self._note(replies, size)
        if any(reply.startswith("250") for reply in replies):
            self.front.counters.add(RECEIVED, self.guest.protocol, amount=size)
            self._progressed()
        self._set_post_data_state()  # type: ignore[no-untyped-call]
        await self.push("\r\n".join(replies))
        if self._farewell:
            await self.push(self._farewell)

    async def _read_data(self, spool: Spool) -> int:
        """Hear the whole message out, even if it is too large to keep, and return its size."""
        decoder, size, noted = DataDecoder(), 0, 0
        while chunk := await self._reader.read(_READ):
            data, rest = decoder.feed(chunk)
            size += len(data)
            if size <= MAX_MESSAGE_SIZE:
                spool.write(data)
            if rest is not None:
                self._unread()[:0] = rest
                return size
            if size - noted >= _PROGRESS_BYTES:
                noted = size
                self._progressed()
        raise EOFError


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_SIZE:
        raise Refusal("tooLarge", f"A message has at most {MAX_MESSAGE_SIZE} bytes")


def _checked(spool: Spool, size: int) -> Source:
    _check_size(size)
    source = spool.source()
    with mapped(source) as raw:
        if count_hops(raw[:_READ]) > MAX_HOPS:
            raise Refusal("tooManyHops", f"A mail loop: more than {MAX_HOPS} Received fields")
    return source
