"""Message submission (RFC 6409) with AUTH (RFC 4954), after STARTTLS or under TLS (RFC 8314)."""

# aiosmtpd finds commands by their names.
# ruff: noqa: N802

from asyncio import LimitOverrunError
from collections.abc import Sequence
from functools import partial

from aiosmtpd.smtp import syntax

from capabilities.accounts.standing import ENDED
from capabilities.submission.outbox import OverRate
from capabilities.submission.smtp import allow_recipient, allow_sender, submit
from jmapd.lines import door_of
from jmapd.sasl import Door, NotSignedIn, Why
from jmapd.smtp.listener import protocol_of
from jmapd.smtp.session import Session, reply_to
from storage.actor import Actor
from storage.errors import Refusal, Unavailable
from storage.spool import Source

# RFC 4954 §4 and §6.
_AUTH_CODES = {
    Why.MECHANISM: "504 5.5.4",
    Why.MALFORMED: "501 5.5.2",
    Why.CANCELLED: "501 5.7.0",
    Why.NEEDS_TLS: "538 5.7.11",
    Why.WRONG: "535 5.7.8",
    Why.OTHER_USER: "535 5.7.8",
    Why.THROTTLED: "454 4.7.0",
    Why.CROWDED: "454 4.7.0",
    Why.UNAVAILABLE: "454 4.7.0",
}
_CODES = {
    "signInFirst": "530 5.7.0",
    "forbiddenMailFrom": "550 5.7.1",
    "forbiddenFrom": "550 5.7.1",
    "forbiddenToSend": "550 5.7.1",
    "invalidRecipients": "550 5.1.1",
    "invalidEmail": "554 5.6.0",
}


class SubmissionSession(Session):
    _actor: Actor

    def _door(self) -> Door:
        door = door_of(self.guest)
        door.secure = self.is_encrypted
        door.client = self.session.host_name or ""
        door.end = partial(self.end, f"421 4.7.0 {ENDED}")
        return door

    def extensions(self) -> list[str]:
        mechanisms = " ".join(self._door().mechanisms)
        return super().extensions() + ([f"AUTH {mechanisms}"] if mechanisms else [])

    @syntax("AUTH mechanism [initial-response]")
    async def smtp_AUTH(self, arg: str) -> None:
        await self.push(await self._sign_in((arg or "").split()))

    async def _sign_in(self, words: list[str]) -> str:
        if not self.session.extended_smtp:
            return "503 5.5.1 Send EHLO first"
        if self.session.authenticated:
            return "503 5.5.1 You are signed in already"
        if len(words) not in (1, 2):
            return "501 5.5.4 Syntax: AUTH mechanism [initial-response]"
        initial = words[1].encode(errors="replace") if words[1:] else None
        door = self._door()
        try:
            self._actor = await door.authenticate(words[0], initial, self._ask)
        except NotSignedIn as failure:
            return f"{_AUTH_CODES[failure.why]} {failure}"
        except LimitOverrunError:
            return "421 4.5.6 The response is too long"
        assert self._handler_coroutine
        self._handler_coroutine.add_done_callback(lambda _: door.close())
        self.session.authenticated = True
        self._reset_timeout()
        return "235 2.7.0 Signed in"

    async def _ask(self, challenge: bytes) -> bytes:
        await self.push(b"334 " + challenge)
        return await self._reader.readuntil()

    def _getparams(self, params: Sequence[str]) -> dict[str, str | bool] | None:
        # RFC 4954 §5: the parameter must be taken, and need not be believed.
        return super()._getparams([each for each in params if not each.startswith("AUTH=")])

    async def check_sender(self, sender: str) -> None:
        if not self.session.authenticated:
            raise Refusal("signInFirst", "Sign in with AUTH before sending")
        await allow_sender(self.front.services, self._actor, sender)

    async def add_recipient(self, address: str) -> None:
        await allow_recipient(self.front.services, self._actor, self.sender(), address)

    async def accept(self, message: Source) -> Sequence[str]:
        recipients = self.envelope.rcpt_tos
        id_ = await submit(self.front.services, self._actor, self.sender(), recipients, message)
        return [f"250 2.0.0 Queued as {id_}"]

    def accounts(self) -> list[list[int]]:
        return [[self._actor.account_id or 0]]

    def reply_to(self, failure: Refusal | Unavailable) -> str:
        if isinstance(failure, OverRate):
            return f"451 4.7.1 {failure}"
        if isinstance(failure, Refusal) and failure.type in _CODES:
            return (
                f"{_CODES[failure.type]} {failure.description.encode('ascii', 'replace').decode()}"
            )
        return reply_to(failure)


PROTOCOL = protocol_of("submission", SubmissionSession, "submissions")
