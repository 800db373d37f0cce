"""What a POP3 server calls its messages. TOP is the one command here that reads any mail."""

import re
from collections.abc import Callable, Container

from capabilities.connected.remote.channel import Channel, open_channel, plain
from capabilities.connected.remote.imap import MAX_LISTING
from capabilities.connected.remote.network import Host, Reach, Trouble

_NUMBER = re.compile("[0-9]{1,10}")


async def _ask(channel: Channel, command: bytes | None, what: str) -> None:
    if command:
        channel.send(command, MAX_LISTING)
    if not (await channel.line()).startswith(b"+"):
        raise Trouble(f"{channel.host} refused {what} over POP3")


async def _lines(channel: Channel, command: bytes) -> list[bytes]:
    """RFC 1939 §3."""
    await _ask(channel, command, command.split()[0].decode())
    lines = []
    while (line := await channel.line()) != b".\r\n":
        lines.append(line.removeprefix(b"."))
    return lines


async def named_headers(
    reach: Reach,
    host: Host,
    login: tuple[str, str, str],
    known: Container[str],
    digest: Callable[[bytes], bytes],
) -> list[tuple[str, bytes]]:
    """Each UIDL that is not `known`, in order, with a digest of its message's header."""
    async with open_channel(reach, host) as channel:
        await _ask(channel, None, "the connection")
        if host.security == "starttls":
            await _ask(channel, b"STLS", "STLS")
            await channel.start_tls()
        await _ask(channel, b"AUTH PLAIN", "the sign-in")
        await _ask(channel, plain(*login), "the sign-in")
        found = []
        for line in await _lines(channel, b"UIDL"):
            number, _, name = line.decode("latin-1").strip().partition(" ")
            if _NUMBER.fullmatch(number) and name.isprintable() and name not in known:
                header = b"".join(await _lines(channel, b"TOP %d 0" % int(number)))
                found.append((name, digest(header)))
        return found
