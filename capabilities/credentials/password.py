"""`x:AccountPassword`: changing one's own password, and turning TOTP on and off."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import msgspec

from capabilities.accounts.credential_wire import MASK, show_password
from capabilities.accounts.credentials import audit_change, password_of, replace_password
from capabilities.accounts.passwords import hash_password
from capabilities.accounts.permissions import require
from capabilities.accounts.standing import Origin, SignInFailed, is_current
from capabilities.accounts.throttle import Throttled
from capabilities.accounts.tokens import Kind
from capabilities.accounts.totp import Totp, parse_url, seal_totp
from capabilities.admin.objects import needed_permissions, wrong_type
from capabilities.core.access import Access
from capabilities.core.call import Call
from capabilities.core.records import Records
from capabilities.core.wire import SINGLETON, Json
from storage.actor import Actor
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import lock_account

_URL, _CODE = "otpAuth/otpUrl", "otpAuth/otpCode"


class _Change(msgspec.Struct):
    proven: Actor
    """Who the current password signed in as."""
    secret_hash: str | None = None
    totp: tuple[Totp, int] | None = None
    """A new secret, and the moment of the code that showed that an app has it."""
    ends_totp: bool = False


def _flattened(patch: Json) -> dict[str, str | None]:
    given = {name: value for name, value in patch.items() if name not in ("id", "otpAuth")}
    if "otpAuth" in patch:
        if not isinstance(whole := patch["otpAuth"] or {}, dict):
            raise wrong_type("otpAuth is an object with otpUrl and otpCode", "otpAuth")
        given |= {_URL: None} | {f"otpAuth/{name}": value for name, value in whole.items()}
    for name, value in given.items():
        if name not in ("secret", "currentSecret", _URL, _CODE):
            raise wrong_type(f"{name[:80]} cannot be set", name)
        if not isinstance(value, str | None):
            raise wrong_type(f"{name} is text", name)
    return given


class AccountPassword(Records):
    name = "x:AccountPassword"
    letter = SINGLETON
    stream = None
    server_wide = True
    account_optional = True
    properties = ("id", "secret", "currentSecret", "otpAuth", "createdAt", "expiresAt", "lastUsed")

    def __init__(self, call: Call, verb: str, arguments: Json) -> None:
        super().__init__(call, verb, arguments)
        self._change: _Change | Refusal = self.not_found()

    def _authorize(self) -> None:
        for permission in needed_permissions(self):
            require(self.call.actor, permission)
        if self.account_id != self.call.actor.account_id:
            raise Refusal("forbidden", "Another account's password is set through x:Account")

    def open(self, tx: Tx, *, write: bool = False) -> Access:
        self._authorize()
        if write:
            lock_account(tx, self.account_id)
        return Access(self.call.actor, self.account_id)

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return [1] if password_of(tx, self.account_id) else []

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        if (row := password_of(tx, self.account_id)) is None:
            return {}
        shown = show_password(row)
        otp_auth = {"otpUrl": shown["otpAuth"], "otpCode": None}
        return dict.fromkeys(ids, shown | {"currentSecret": None, "otpAuth": otp_auth})

    async def prepare(self, stack: AsyncExitStack) -> None:
        self._authorize()
        if self.verb == "set" and (patch := self.args.update.get(self.letter)) is not None:
            try:
                self._change = await self._read_change(_flattened(patch))
            except Refusal as refusal:
                self._change = refusal

    async def _read_change(self, given: dict[str, str | None]) -> _Change:
        """Whatever can be refused without the code is, since a code is good only once."""
        store, code = self.services.store, given.get(_CODE)
        row = await store.db.read(password_of, self.account_id)
        is_on, url = bool(row and row.otp), given.get(_URL, MASK)
        secret, secret_hash, totp = given.get("secret", MASK), None, None
        if secret != MASK:
            secret_hash = await hash_password(secret or "")
        if url and url != MASK:
            if is_on:
                raise invalid(
                    "TOTP is on already. Turn it off before setting it up anew", "otpAuth"
                )
            new = parse_url(url)
            if (moment := new.moment_of(code or "", store.now())) is None:
                raise invalid("otpCode must be the code that the new secret gives now", "otpAuth")
            totp = new, moment
        proven = await self._prove(given.get("currentSecret"), code)
        return _Change(proven, secret_hash, totp, ends_totp=is_on and not url)

    async def _prove(self, password: str | None, code: str | None) -> Actor:
        if not password:
            raise Refusal("forbidden", "Give the current password as currentSecret")
        actor = self.call.actor
        origin = Origin(actor.protocol, actor.address, actor.client)
        try:
            proven = await self.services.authenticator.sign_in(actor.name, password, origin, code)
        except (SignInFailed, Throttled) as failure:
            raise Refusal("forbidden", str(failure)) from None
        if proven.via != Kind.PASSWORD or proven.account_id != self.account_id:
            raise Refusal("forbidden", "currentSecret is the password, and not an app password")
        return proven

    def update_all(
        self, tx: Tx, access: Access, patches: Mapping[int, Json]
    ) -> Mapping[int, Json | Refusal | None]:
        if isinstance(change := self._change, Refusal):
            return {1: change}
        if not is_current(tx, change.proven):
            return {1: Refusal("forbidden", "The password has changed meanwhile")}
        columns: dict[str, Any] = {}
        if change.secret_hash:
            columns |= {"secret_hash": change.secret_hash, "expires_at": None}
            audit_change(tx, access.actor, self.account_id, "credentials/0/secret")
        if change.totp:
            totp, moment = change.totp
            sealed = seal_totp(tx, self.services.store, self.account_id, totp)
            columns |= {"otp": sealed, "otp_used_at": moment}
            audit_change(tx, access.actor, self.account_id, "credentials/0/otpAuth")
        if change.ends_totp:
            columns |= {"otp": None, "otp_used_at": None}
            audit_change(tx, access.actor, self.account_id, "credentials/0/otpAuth", after=None)
        if columns:
            replace_password(tx, self.account_id, **columns)
        return {1: None}
