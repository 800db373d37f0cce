"""The listeners of the SMTP family."""

from contextlib import nullcontext

from jmapd.front import Guest, Protocol
from jmapd.smtp.inbound import LmtpSession, SmtpSession
from jmapd.smtp.session import Session


def protocol_of(name: str, kind: type[Session], tls_port: str | None = None) -> Protocol:
    async def serve(guest: Guest) -> None:
        await kind(guest).serve()

    return Protocol(
        name, tls_port, lambda _: nullcontext(serve), lambda why: f"421 4.7.0 {why}\r\n".encode()
    )


SMTP = protocol_of("smtp", SmtpSession)
LMTP = protocol_of("lmtp", LmtpSession)
