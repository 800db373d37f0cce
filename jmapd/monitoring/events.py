"""The events that an operator follows. Each is counted, and logged with fields of its own.

An account is named by its id. No field holds anything that a client wrote.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

from capabilities.accounts.default_domain import full_address
from capabilities.accounts.directory import owner_of
from capabilities.accounts.sign_in import Authenticator, CodeNeeded
from capabilities.accounts.standing import Origin, SignInFailed
from capabilities.accounts.throttle import Throttled
from jmapd.monitoring.counters import DELIVERIES, SIGN_IN_FAILURES, Counters
from storage.actor import Actor
from storage.errors import Refusal, Unavailable
from storage.store import Store

log = logging.getLogger(__name__)

_OUTCOMES = {"2": "accepted", "4": "deferred", "5": "refused"}


def event(name: str, text: str, level: int = logging.INFO, **fields: object) -> None:
    log.log(level, text, extra={"fields": {"event": name, **fields}})


def note_delivery(
    counters: Counters,
    protocol: str,
    client: str,
    reply: str,
    accounts: Sequence[int],
    recipients: int = 1,
    size: int | None = None,
) -> None:
    """Note a reply that is about some recipients. Only one to the message itself has a size."""
    outcome = _OUTCOMES[reply[0]]
    counters.add(DELIVERIES, protocol, outcome, amount=recipients)
    event(
        "delivery",
        f"Mail was {outcome}",
        protocol=protocol,
        client=client,
        outcome=outcome,
        # The reply's text can quote an address, or a user's script.
        status=reply[4:].split(maxsplit=1)[0],
        accounts=[f"a{number}" for number in accounts],
        recipients=recipients,
        size=size,
    )


class WatchedAuthenticator(Authenticator):
    """Notes the sign-ins that fail, whichever protocol they come by."""

    def __init__(self, store: Store, counters: Counters) -> None:
        super().__init__(store)
        self._counters = counters

    async def sign_in(
        self, name: str, password: str, origin: Origin, code: str | None = None
    ) -> Actor:
        try:
            return await super().sign_in(name, password, origin, code)
        except CodeNeeded:
            # Being asked for a code is a step of signing in.
            if code:
                self._note(origin, "code", await self._account(name))
            raise
        except (SignInFailed, Throttled) as failure:
            reason = "throttled" if isinstance(failure, Throttled) else "password"
            self._note(origin, reason, await self._account(name))
            raise

    async def sign_in_with_key(self, token: str, origin: Origin) -> Actor:
        try:
            return await super().sign_in_with_key(token, origin)
        except SignInFailed:
            # For the pages it is a cookie that is missing or has run out.
            if origin.protocol != "web":
                self._note(origin, "key")
            raise

    async def _account(self, name: str) -> str | None:
        """The name itself is never logged: people type passwords where it belongs."""
        with suppress(Refusal, Unavailable):
            if number := await self._db.glance(lambda tx: owner_of(tx, full_address(tx, name))):
                return f"a{number}"
        return None

    def _note(self, origin: Origin, reason: str, account: str | None = None) -> None:
        if (origin.protocol, reason) in SIGN_IN_FAILURES.cells:
            self._counters.add(SIGN_IN_FAILURES, origin.protocol, reason)
        event(
            "sign_in_failed",
            "A sign-in failed",
            logging.WARNING,
            client=origin.address,
            protocol=origin.protocol,
            reason=reason,
            account=account,
        )
