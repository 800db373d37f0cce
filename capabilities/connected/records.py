"""ConnectedAccount, as JMAP shows it."""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

import msgspec

from capabilities.connected import accounts, authorizing, connecting
from capabilities.connected.accounts import Connected, Preferences
from capabilities.connected.connecting import LOGIN, Login, Verified, checked
from capabilities.connected.credentials import Lock, locked
from capabilities.core.access import Access
from capabilities.core.call import Arguments, Call
from capabilities.core.records import Records, SetArguments
from capabilities.core.wire import Ids, Json, utc_date
from storage.db.tx import Tx
from storage.errors import Refusal, accepted, invalid

K = TypeVar("K")

_CHOSEN = Preferences.__struct_fields__


class AuthorizeArguments(Arguments):
    provider: authorizing.OAuthProvider | None = None
    id: str | None = None
    create: Json = {}


def shown(its: Connected) -> Json:
    plain = "provider", "address", *LOGIN[:3], *_CHOSEN, "status", "problem"
    counts = ("total", "done", "skipped")
    return {name: msgspec.to_builtins(getattr(its, name)) for name in plain} | {
        "id": Ids(accounts.LETTER, its.account_id).encode(its.id),
        "createdAt": utc_date(its.created_at),
        "newMailAt": its.new_mail_at and utc_date(its.new_mail_at),
        "retryAt": utc_date(its.due) if its.status in ("failing", "throttled") else None,
        "progress": {name: getattr(its, f"messages_{name}") for name in counts},
    }


def _split(values: Json) -> tuple[Json, Json]:
    """The preferences, and the rest."""
    chosen = {name: value for name, value in values.items() if name in _CHOSEN}
    return chosen, {name: value for name, value in values.items() if name not in chosen}


async def _outcomes(attempts: dict[K, Awaitable[Verified]]) -> dict[K, Verified | Refusal]:
    results: dict[K, Verified | Refusal] = {}
    done = await asyncio.gather(*attempts.values(), return_exceptions=True)
    for key, result in zip(attempts, done, strict=True):
        if not isinstance(result, Verified | Refusal):
            raise result
        results[key] = result
    return results


class ConnectedAccounts(Records):
    name = accounts.STREAM
    letter = accounts.LETTER
    stream = accounts.STREAM
    properties = (
        *("id", "provider", "address", *LOGIN[:3], *_CHOSEN, "createdAt"),
        *("status", "problem", "retryAt", "newMailAt", "progress"),
    )
    writable = ("name", "access", "alert", "mirror", *LOGIN)
    arguments = {"authorize": AuthorizeArguments}

    def __init__(self, call: Call, verb: str, arguments: Json) -> None:
        super().__init__(call, verb, arguments)
        self._new: dict[str, Verified | Refusal] = {}
        self._again: dict[int, Verified | Refusal] = {}
        self._locks: dict[int, Lock] = {}

    def open(self, tx: Tx, *, write: bool = False) -> Access:
        access = super().open(tx, write=write)
        if not access.is_owner:
            raise Refusal("accountNotSupportedByMethod", "Connected accounts are not shared")
        return access

    async def prepare(self, stack: AsyncExitStack) -> None:
        """Make the sign-ins, and only then take the locks."""
        if not isinstance(args := self.args, SetArguments):
            return
        store = self.services.store
        known = await store.db.read(lambda tx: accounts.load_all(tx, self.open(tx).account_id))
        if len(args.create) > accounts.MAX_CONNECTED:
            reason = f"An account has at most {accounts.MAX_CONNECTED} connected accounts"
            raise Refusal("requestTooLarge", reason)
        patches = {self.ids.decode(self.resolve(id_)): patch for id_, patch in args.update.items()}
        again: dict[int, Json] = {}
        for id_ in known.keys() & patches.keys():
            with suppress(Refusal):  # the unit refuses it again
                changes = _split(self.changes_of(id_, shown(known[id_]), patches[id_]))[1]
                again |= {id_: changes} if changes else {}
        self._new = await _outcomes({key: self._sign_in(v) for key, v in args.create.items()})
        self._again = await _outcomes(
            {id_: self._sign_in_again(known[id_], changes) for id_, changes in again.items()}
        )
        doomed = known.keys() & {self.ids.decode(self.resolve(id_)) for id_ in args.destroy}
        for id_ in sorted(again.keys() | doomed):
            with suppress(Refusal):  # it was removed meanwhile
                lock = locked(store, self.account_id, id_)
                self._locks[id_] = await stack.enter_async_context(lock)

    async def _sign_in(self, values: Json) -> Verified:
        chosen, rest = _split(values)
        if rest.get("provider") in ("google", "microsoft"):
            raise invalid("This provider is connected by ConnectedAccount/authorize", "provider")
        checked(chosen, Preferences)
        await self.services.store.db.read(accounts.check_room, self.account_id)
        return await self._verify(checked(rest, Login))

    async def _sign_in_again(self, old: Connected, changes: Json) -> Verified:
        return await self._verify(connecting.login_again(old, changes))

    async def _verify(self, login: Login) -> Verified:
        await self.services.store.db.write(connecting.count_sign_in, self.account_id)
        return await connecting.verify_login(self.services, login)

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return list(accounts.load_all(tx, self.account_id))

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return {id_: shown(its) for id_, its in accounts.load_all(tx, self.account_id, ids).items()}

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        new, wanted = accepted(self._new[creation_id]), checked(_split(values)[0], Preferences)
        made = connecting.connect(tx, self.services.store, access, new, wanted)
        return made.id, {
            name: v for name, v in shown(made).items() if (name, v) not in values.items()
        }

    def update(self, tx: Tx, access: Access, id_: int, changes: Json) -> Json | None:
        before, (chosen, login) = self.read(tx, access, [id_], ())[id_], _split(changes)
        wanted = checked({n: v for n, v in chosen.items() if v is not None}, Preferences)
        values = {name: getattr(wanted, name) for name in chosen}
        if "name" in values:
            values["name"] = wanted.name or before["address"]
        if login and id_ not in self._again:
            raise Refusal("stateMismatch", "The connected account was changed meanwhile")
        if login:
            # Send access may go in the patch that drops the SMTP server, or come with one.
            accounts.prefer(tx, access, id_, {"access": "read"} if "access" in values else {})
            connecting.reconnect(tx, access, self._locks[id_], accepted(self._again[id_]))
        accounts.prefer(tx, access, id_, values)
        after = self.read(tx, access, [id_], ())[id_]
        return {n: v for n, v in after.items() if v != changes.get(n, before[n])} or None

    def destroy(self, tx: Tx, access: Access, id_: int) -> None:
        # One that this call has made has no lock yet, and nobody else knows of it.
        lock = self._locks.get(id_) or Lock(self.services.store, self.account_id, id_, 0)
        connecting.remove(tx, access, lock)


async def authorize(records: ConnectedAccounts) -> Json:
    args: AuthorizeArguments = records.args

    def unit(tx: Tx) -> Json:
        access = records.open(tx, write=True)
        if args.id and args.create:
            raise Refusal("invalidArguments", "Give either id or create")
        target = (
            (records.ids.decode(args.id) or 0) if args.id else checked(args.create, Preferences)
        )
        url = authorizing.begin(tx, records.services, access, args.provider, target)
        return {"url": url, "expiresAt": utc_date(tx.now + authorizing.LIFETIME)}

    return await records.services.store.db.write(unit)
