"""An IMAP client that only reads: it opens folders with EXAMINE, and fetches with BODY.PEEK."""

import base64
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import msgspec

from capabilities.connected.remote.channel import (
    MAX_ANSWER,
    Channel,
    Response,
    open_channel,
    plain,
    quoted,
)
from capabilities.connected.remote.network import Denied, Host, Reach, Throttled, Trouble
from capabilities.core.limits import MAX_MESSAGE_SIZE
from capabilities.imap.utf7 import decode_utf7
from capabilities.mail.mailboxes import MAX_MAILBOXES, ROLES
from storage.clock import SECOND
from storage.spool import Source, Spool

MAX_LISTING = 256 * 1024 * 1024
"""The flags and sizes of some three million messages in one folder."""
_CODE = re.compile(rb"\S+ (?:OK|NO|BAD|BYE) \[([A-Z-]{1,30})(?: (\d{1,20}))?", re.I)
# RFC 5530 §3, and how Gmail and Exchange say the same.
_BUSY = re.compile(
    rb"\[(UNAVAILABLE|INUSE|LIMIT|OVERQUOTA)\]|throttled|too many simul|exceeded command", re.I
)
_BACKOFF = re.compile(rb"Backoff Time: (\d{1,9}) milli", re.I)
_LAST_DAY = 253402214400


class Refused(Trouble):
    """The server said no to one command, and the connection can go on."""


class Folder(msgspec.Struct, frozen=True):
    name: bytes
    path: tuple[str, ...]
    role: str | None
    is_subscribed: bool


class Standing(msgspec.Struct):
    uid_validity: int = 0
    uid_next: int = 0
    messages: int = 0
    modseq: int = 0

    @property
    def mark(self) -> str | None:
        """It stays the same only while the folder does. Without CONDSTORE nothing tells that."""
        return repr(msgspec.structs.astuple(self)) if self.modseq and self.uid_next else None


class Entry(msgspec.Struct, frozen=True, gc=False):
    uid: int
    size: int
    flags: str
    """Sorted, with spaces between."""
    gmail_id: int | None


class Fetched(msgspec.Struct, frozen=True):
    source: Source
    received_at: int | None


def _number(digits: bytes, most: int = 2**32 - 1) -> int:
    if not 0 <= (number := int(digits)) <= most:
        raise ValueError
    return number


def _instant(text: bytes | None) -> int | None:
    with suppress(ValueError, OverflowError):
        parts = parsedate_tz((text or b"").decode())
        if parts and abs(seconds := mktime_tz(parts)) < _LAST_DAY:
            return max(seconds, 0) * SECOND
    return None


def _text(name: bytes) -> str:
    try:
        return decode_utf7(name)
    except ValueError:
        return name.decode(errors="replace")


class Imap:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._offers: set[bytes] = set()
        self._tags = 0

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Trouble(f"{self._channel.host} gave an answer that is not IMAP") from None

    def _failure(self, what: str, line: bytes, kind: type[Trouble] = Refused) -> Trouble:
        """The server's own words are left out, since they may repeat a password."""
        host = self._channel.host
        if _BUSY.search(line):
            wait = _BACKOFF.search(line)
            return Throttled(f"{host} asks to be left alone for now", wait and int(wait[1]))
        return kind(f"{host} {what}")

    async def _ask(
        self,
        command: bytes,
        *more: bytes,
        room: int = MAX_ANSWER,
        spool: Callable[[], Spool] | None = None,
        signs_in: bool = False,
    ) -> AsyncIterator[Response]:
        """The untagged responses. Each of `more` is sent when the server asks to go on."""
        self._tags += 1
        tag, rest = b"j%d " % self._tags, iter(more)
        self._channel.send(tag + command, room)
        while not (response := await self._channel.response(spool)).line.startswith(tag):
            if response.line.startswith(b"+"):
                if (line := next(rest, None)) is None:
                    raise Trouble(f"{self._channel.host} gave an answer that is not IMAP")
                self._channel.send(line)
            elif response.line[:5].upper() == b"* BYE":
                raise self._failure("closed the connection", response.line, Trouble)
            else:
                yield response
        status = response.line[len(tag) :].upper()
        if signs_in and status.startswith(b"NO") and b"[SERVERBUG" not in status:
            raise self._failure("refused the sign-in", response.line, Denied)
        if not status.startswith(b"OK"):
            verb = command.removeprefix(b"UID ").split()[0].decode()
            raise self._failure(f"refused {verb}", response.line)

    async def _run(self, command: bytes, *more: bytes, signs_in: bool = False) -> list[Response]:
        return [each async for each in self._ask(command, *more, signs_in=signs_in)]

    async def _data(self, command: bytes) -> list[list[Any]]:
        """What follows the command's own name, in each response that has it."""
        start = b"* %b " % command.split()[0]
        responses = await self._run(command)
        return [each.values[2:] for each in responses if each.line.upper().startswith(start)]

    async def _learn_offers(self) -> None:
        with self._understood():
            self._offers = {w.upper() for each in await self._data(b"CAPABILITY") for w in each}

    async def greet(self, *, start_tls: bool) -> None:
        if (line := await self._channel.line())[:4].upper() != b"* OK":
            raise self._failure("did not greet as an IMAP server does", line, Trouble)
        if start_tls:
            await self._run(b"STARTTLS")
            await self._channel.start_tls()

    async def sign_in(self, name: str, password: str, acting_as: str = "") -> None:
        await self._learn_offers()
        if acting_as or b"AUTH=PLAIN" in self._offers:
            await self._run(b"AUTHENTICATE PLAIN", plain(name, password, acting_as), signs_in=True)
        else:
            user, secret = name.encode(), password.encode()
            literals = b"LOGIN {%d}" % len(user), b"%b {%d}" % (user, len(secret)), secret
            await self._run(*literals, signs_in=True)
        await self._learn_offers()

    async def sign_in_with_token(self, address: str, token: str) -> None:
        """A refusal comes as a challenge, which is answered with an empty line."""
        proof = base64.b64encode(f"user={address}\1auth=Bearer {token}\1\1".encode())
        await self._run(b"AUTHENTICATE XOAUTH2", proof, b"", signs_in=True)
        await self._learn_offers()

    def leave(self) -> None:
        with suppress(Trouble):
            self._channel.send(b"j LOGOUT")

    async def _namespaces(self) -> tuple[bytes, tuple[bytes, ...]]:
        """The prefix of the user's own folders, and those of other people's (RFC 2342 §5)."""
        if b"NAMESPACE" not in self._offers:
            return b"", ()
        [[own, others, shared]] = await self._data(b"NAMESPACE")
        foreign = tuple(each[0] for each in (others or []) + (shared or []) if each[0])
        return own[0][0] if own else b"", foreign

    async def folders(self) -> list[Folder]:
        """The user's own folders that can hold mail, the Inbox first."""
        found, uses = {}, {b"SPECIAL-USE", b"LIST-EXTENDED"} <= self._offers
        with self._understood():
            own, foreign = await self._namespaces()
            subscribed = {
                name
                for attributes, _, name, *_ in await self._data(b'LSUB "" "*"')
                if b"\\noselect" not in map(bytes.lower, attributes)
            }
            listed = await self._data(b'LIST "" "*"' + b" RETURN (SPECIAL-USE)" * uses)
            for attributes, separator, name, *_ in listed:
                words = {each.decode("latin-1").lower().lstrip("\\") for each in attributes}
                name = b"NIL" if name is None else name
                is_foreign = (name + (separator or b"")).startswith(foreign)
                if is_foreign or words & {"noselect", "nonexistent"}:
                    continue
                text = _text(name.removeprefix(own))
                path = tuple(text.split(separator.decode()) if separator else [text])
                role = min(words & ROLES - {"inbox", "subscribed"}, default=None)
                role = "inbox" if name.upper() == b"INBOX" else role
                found[name] = Folder(name, path, role, name in subscribed)
        if len(found) > MAX_MAILBOXES:
            raise Trouble(f"{self._channel.host} has more than {MAX_MAILBOXES} folders")
        return sorted(found.values(), key=lambda each: (each.role != "inbox", each.path))

    async def examine(self, name: bytes) -> Standing:
        after, standing = b" (CONDSTORE)" * (b"CONDSTORE" in self._offers), Standing()
        if re.fullmatch(rb"[ -~]*", name):
            responses = await self._run(b"EXAMINE " + quoted(name) + after)
        else:
            responses = await self._run(b"EXAMINE {%d}" % len(name), name + after)
        with self._understood():
            for line, values in responses:
                if line.rstrip().upper().endswith(b" EXISTS") and len(values) == 3:
                    standing.messages = _number(values[1])
                elif (code := _CODE.match(line)) and code[2]:
                    match code[1].upper():
                        case b"UIDVALIDITY":
                            standing.uid_validity = _number(code[2])
                        case b"UIDNEXT":
                            standing.uid_next = _number(code[2])
                        case b"HIGHESTMODSEQ":
                            standing.modseq = int(code[2])
        return standing

    async def _fetch(
        self, uids: str, items: str, room: int, spool: Callable[[], Spool] | None = None
    ) -> AsyncIterator[tuple[int, dict[bytes, Any]]]:
        command = f"UID FETCH {uids} (UID {items})".encode()
        async for _, values in self._ask(command, room=room, spool=spool):
            self._channel.forget()
            if len(values) == 4 and values[2].upper() == b"FETCH":
                found = dict(zip(map(bytes.upper, values[3][::2]), values[3][1::2], strict=True))
                if b"UID" in found:
                    yield _number(found[b"UID"]), found

    async def entries(self, standing: Standing, uids: str = "1:*") -> list[Entry]:
        """Messages of the folder that was examined last, by ascending UID."""
        if not standing.messages:
            return []
        items, found = "FLAGS RFC822.SIZE" + " X-GM-MSGID" * (b"X-GM-EXT-1" in self._offers), {}
        with self._understood():
            async for uid, its in self._fetch(uids, items, MAX_LISTING):
                if b"RFC822.SIZE" in its:
                    flags = (f for f in its.get(b"FLAGS", ()) if f and f.lower() != b"\\recent")
                    text = b" ".join(sorted(flags)).decode("latin-1").replace("\0", "")
                    gmail_id = int(its.get(b"X-GM-MSGID", 0)) or None
                    found[uid] = Entry(uid, _number(its[b"RFC822.SIZE"], 2**62), text, gmail_id)
        return [found[uid] for uid in sorted(found)]

    async def fetch(
        self, uids: Sequence[int], spool: Callable[[], Spool] | None, section: str = ""
    ) -> dict[int, Fetched]:
        """Those of the messages that the server still has."""
        found, key, wanted = {}, f"BODY[{section}]".encode(), set(uids)
        items, room = f"INTERNALDATE BODY.PEEK[{section}]", 2 * MAX_MESSAGE_SIZE
        with self._understood():
            async for uid, its in self._fetch(",".join(map(str, uids)), items, room, spool):
                if uid in wanted and isinstance(its.get(key), Source):
                    found[uid] = Fetched(its[key], _instant(its.get(b"INTERNALDATE")))
        return found


@asynccontextmanager
async def open_imap(reach: Reach, host: Host) -> AsyncIterator[Imap]:
    async with open_channel(reach, host) as channel:
        imap = Imap(channel)
        await imap.greet(start_tls=host.security == "starttls")
        yield imap
        imap.leave()


Dial = Callable[[], Awaitable[Imap]]
"""Close the connection that it last gave, and give a new one that has signed in."""


@asynccontextmanager
async def dialling(connect: Callable[[], AbstractAsyncContextManager[Imap]]) -> AsyncIterator[Dial]:
    async with AsyncExitStack() as stack:

        async def dial() -> Imap:
            await stack.aclose()
            return await stack.enter_async_context(connect())

        yield dial
