"""Reading a user's scripts from a ManageSieve server (RFC 5804)."""

from typing import Any, NamedTuple

from capabilities.connected.remote.channel import Channel, open_channel, plain, quoted
from capabilities.connected.remote.network import Host, Reach, Trouble


class Script(NamedTuple):
    text: bytes
    is_active: bool


async def _ask(channel: Channel, command: bytes | None, what: str) -> list[list[Any]]:
    if command:
        channel.send(command)
    found = []
    # Data begins with a string, and a verdict with a word.
    while (response := await channel.response()).line.startswith((b'"', b"{")):
        found.append(response.values)
    if not response.line.upper().startswith(b"OK"):
        raise Trouble(f"{channel.host} refused {what} over ManageSieve")
    return found


async def read_scripts(reach: Reach, host: Host, login: tuple[str, str, str]) -> dict[str, Script]:
    async with open_channel(reach, host) as channel:
        await _ask(channel, None, "the connection")
        if host.security == "starttls":
            await _ask(channel, b"STARTTLS", "STARTTLS")
            await channel.start_tls()
            await _ask(channel, None, "the connection")
        await _ask(channel, b'AUTHENTICATE "PLAIN" ' + quoted(plain(*login)), "the sign-in")
        scripts = {}
        for name, *active in await _ask(channel, b"LISTSCRIPTS", "LISTSCRIPTS"):
            match await _ask(channel, b"GETSCRIPT " + quoted(name), "GETSCRIPT"):
                case [[bytes(text)]]:
                    scripts[name.decode(errors="replace")] = Script(text, bool(active))
                case _:
                    raise Trouble(f"{channel.host} gave an answer that is not ManageSieve")
        return scripts
