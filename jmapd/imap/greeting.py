"""What a session agrees on: capabilities, TLS, who is signed in, compression."""

from collections.abc import Awaitable
from urllib.parse import quote

import msgspec

from capabilities.accounts.standing import client_name
from capabilities.core.limits import MAX_MESSAGE_SIZE
from jmapd.config import Config
from jmapd.imap import search
from jmapd.imap.connection import Disconnected
from jmapd.imap.grammar import commands
from jmapd.imap.grammar.encode import status_line
from jmapd.imap.grammar.errors import ProtocolError
from jmapd.imap.grammar.framer import COMMAND_LIMIT
from jmapd.imap.session import Bye, Handlers, Session
from jmapd.sasl import Credentials, NotSignedIn, Why
from storage.actor import Actor

Final = commands.StartTls | commands.Compress | commands.Logout
"""Commands whose answer is the last thing said on the connection as it was."""

_ALWAYS = "IMAP4rev1", "IMAP4rev2", "LITERAL+", "SASL-IR", "ID", "ENABLE", "IDLE"
_SIGNED_IN = (
    *("NAMESPACE", "UNSELECT", "UIDPLUS", "MOVE", "CHILDREN", "CONDSTORE", "QRESYNC", "BINARY"),
    *("MULTIAPPEND", "CATENATE", "LIST-EXTENDED", "LIST-STATUS", "SPECIAL-USE"),
    *("CREATE-SPECIAL-USE", "STATUS=SIZE", f"APPENDLIMIT={MAX_MESSAGE_SIZE}", "OBJECTID"),
    *("SAVEDATE", "PREVIEW", "UTF8=ACCEPT", "COMPRESS=DEFLATE", "ACL", "RIGHTS=texk"),
    *("QUOTA", "QUOTA=RES-STORAGE", "QUOTA=RES-MESSAGE", "METADATA"),
    *search.CAPABILITIES,
)
_ENABLED = {
    "CONDSTORE": "CONDSTORE",
    "QRESYNC": "QRESYNC",
    "UTF8=ACCEPT": "UTF8=ACCEPT",
    "IMAP4REV2": "IMAP4rev2",
}
_SIGN_IN_CODES = {
    Why.NEEDS_TLS: "PRIVACYREQUIRED",
    Why.WRONG: "AUTHENTICATIONFAILED",
    Why.OTHER_USER: "AUTHORIZATIONFAILED",
    Why.THROTTLED: "UNAVAILABLE",
    Why.UNAVAILABLE: "UNAVAILABLE",
    Why.CROWDED: "LIMIT",
}


def _sieve_url(config: Config) -> str:
    """RFC 6785 §2.1, RFC 5804 §3."""
    port = "" if config.any_ports or not config.managesieve_port else f":{config.managesieve_port}"
    return f"sieve://{quote(config.hostname)}{port}"


def capability_code(session: Session) -> str:
    names = [*_ALWAYS]
    if session.signed_in_as:
        names += *_SIGNED_IN, f"IMAPSIEVE={_sieve_url(session.front.config)}"
    else:
        if not session.door.secure:
            names.append("STARTTLS")
        names += [f"AUTH={name}" for name in session.door.mechanisms] or ["LOGINDISABLED"]
    return " ".join(["CAPABILITY", *names])


async def capability(session: Session, command: commands.Capability) -> None:
    session.send(f"* {capability_code(session)}\r\n".encode())


async def identify(session: Session, command: commands.Id) -> None:
    fields = dict(command.fields)
    if name := fields.get("name"):
        session.door.client = client = client_name(f"{name} {fields.get('version') or ''}".strip())
        if session.signed_in_as:
            session.signed_in_as = msgspec.structs.replace(session.actor, client=client)
    session.send(b'* ID ("name" "jmapd")\r\n')


async def login(session: Session, command: commands.Login) -> str:
    given = Credentials(command.username, command.password)
    return await _sign_in(session, session.door.sign_in(given))


async def authenticate(session: Session, command: commands.Authenticate) -> str:
    async def ask(challenge: bytes) -> bytes:
        session.send(b"+ %b\r\n" % challenge)
        return await session.read_line()

    attempt = session.door.authenticate(command.mechanism, command.initial_response, ask)
    return await _sign_in(session, attempt)


async def _sign_in(session: Session, attempt: Awaitable[Actor]) -> str:
    try:
        actor = await attempt
    except NotSignedIn as error:
        if error.why in (Why.MALFORMED, Why.CANCELLED):
            raise ProtocolError(str(error)) from None
        raise ProtocolError(str(error), status="NO", code=_SIGN_IN_CODES.get(error.why)) from None
    session.signed_in_as = actor
    session.framer.limit = COMMAND_LIMIT
    return capability_code(session)


async def enable(session: Session, command: commands.Enable) -> None:
    names = [_ENABLED[name] for name in command.capabilities if name in _ENABLED]
    session.send(" ".join(["* ENABLED", *names]).encode() + b"\r\n")
    session.rev2 |= "IMAP4rev2" in names
    session.utf8 |= session.rev2 or "UTF8=ACCEPT" in names
    session.qresync |= "QRESYNC" in names
    if session.qresync or "CONDSTORE" in names:
        session.enable_condstore()


async def check_final(session: Session, command: Final) -> None:
    if isinstance(command, commands.StartTls) and session.door.secure:
        raise ProtocolError("TLS is already in use")
    if isinstance(command, commands.Compress) and session.connection.is_compressed:
        raise ProtocolError("DEFLATE is already in use", status="NO", code="COMPRESSIONACTIVE")


async def finish(session: Session, command: Final) -> None:
    done = status_line(command.tag, "OK", "Done")
    if isinstance(command, commands.Logout):
        session.send(Bye("Signing out").line + done)
        await session.connection.flush()
        raise Disconnected
    session.send(done)
    early = session.framer.take_buffered()
    if isinstance(command, commands.Compress):
        session.connection.start_deflate(early)
    else:
        await session.connection.start_tls()
        session.door.secure, session.door.client = True, ""


HANDLERS: Handlers = {
    commands.Capability: capability,
    commands.Id: identify,
    commands.Login: login,
    commands.Authenticate: authenticate,
    commands.Enable: enable,
    commands.StartTls: check_final,
    commands.Compress: check_final,
    commands.Logout: check_final,
}
