"""The sessions that take mail for local users, and relay nothing."""

# ruff: noqa: N802, N815

from collections.abc import Sequence

from aiosmtpd.smtp import syntax

from capabilities.mail.delivery import Target, deliver_as_one, deliver_to_each, find_targets
from jmapd.front import Guest
from jmapd.smtp.session import Session
from storage.actor import Actor
from storage.errors import Refusal, Unavailable
from storage.spool import Source

MAX_REFUSALS = 1000
"""Against guessing addresses. LMTP has none, as the server in front asks for all its clients."""

_DELIVERED = "250 2.0.0 Delivered"


class _Inbound(Session):
    def __init__(self, guest: Guest) -> None:
        super().__init__(guest)
        self._targets: list[list[Target]] = []

    async def check_sender(self, sender: str) -> None:
        self._targets = []

    async def add_recipient(self, address: str) -> None:
        store, size = self.front.services.store, self.declared_size()
        targets = await store.db.glance(find_targets, address, size)
        store.space.require(size)
        self._targets.append(targets)

    def accounts(self) -> list[list[int]]:
        return [[target.account_id for target in each] for each in self._targets]

    def trace(self) -> bytes:
        return f"Return-Path: <{self.sender()}>\r\n".encode() + super().trace()

    def _actor(self, protocol: str) -> Actor:
        return Actor(name="delivery", protocol=protocol, address=self.address)


class SmtpSession(_Inbound):
    _refusals = 0

    def reply_to(self, failure: Refusal | Unavailable) -> str:
        self._refusals += 1
        if self._refusals > MAX_REFUSALS:
            return f"421 4.7.0 One connection is refused at most {MAX_REFUSALS} times"
        return super().reply_to(failure)

    async def accept(self, message: Source) -> Sequence[str]:
        services, actor = self.front.services, self._actor("smtp")
        targets = [target for each in self._targets for target in each]
        failure = await deliver_as_one(services, actor, self.sender(), targets, message)
        return self.refuse(failure) if failure else [_DELIVERED]


class LmtpSession(_Inbound):
    """RFC 2033 §4.2: after the message, one reply for each recipient that was accepted."""

    protocol = "LMTP"

    async def accept(self, message: Source) -> Sequence[str]:
        services, actor = self.front.services, self._actor("lmtp")
        outcomes = await deliver_to_each(services, actor, self.sender(), self._targets, message)
        return [self.reply_to(failure) if failure else _DELIVERED for failure in outcomes]

    def refuse(self, failure: Refusal | Unavailable) -> Sequence[str]:
        return [self.reply_to(failure)] * len(self._targets)

    @syntax("LHLO hostname")
    async def smtp_LHLO(self, hostname: str) -> None:
        await super().smtp_EHLO(hostname)

    async def smtp_EHLO(self, hostname: str) -> None:
        await self.push("500 5.5.1 This port speaks LMTP, which begins with LHLO")

    smtp_HELO = smtp_EHLO
