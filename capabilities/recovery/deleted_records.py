"""DeletedAccount over JMAP, under inbuxa's name and under our own, which adds to it."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, ClassVar

import orjson
from sqlalchemy import ColumnElement, func, select

from capabilities.accounts.audit import DELETED_ACCOUNT, MOVED_IN
from capabilities.accounts.authority import in_reach
from capabilities.accounts.passwords import hash_password
from capabilities.accounts.permissions import require
from capabilities.admin.objects import ManagedObject
from capabilities.core import filters, limits
from capabilities.core.access import Access
from capabilities.core.wire import Json, utc_date
from capabilities.recovery import deleting
from capabilities.recovery.destroying import due_accounts
from capabilities.recovery.kept import kept_accounts
from storage.actor import Actor
from storage.db.sql import among
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.tables.directory import accounts, audit_events
from storage.text import fold

_STATE = re.compile(r"d(\d{1,18})-\w+", re.ASCII)
_SORTS = "name", "deletedAt", "keptUntil", "usedDiskQuota"


def _events(actor: Actor) -> ColumnElement[bool]:
    """A destroyed account leaves nothing but its id in the audit log, so that is the history.

    These events are written under the directory's lock, so their ids rise as they commit.
    """
    return (audit_events.c.target_kind == DELETED_ACCOUNT) & in_reach(
        actor, audit_events.c.target_tenant_id
    )


class ManagedDeletedAccounts(ManagedObject):
    name = "inbuxa:DeletedAccount"
    letter = "a"
    properties: ClassVar[Sequence[str]] = (
        *("id", "name", "addresses", "memberTenantId", "deletedAt", "keptUntil"),
    )

    def authorize(self, actor: Actor) -> None:
        needed = [deleting.GET]
        if self.verb == "set":
            asked = {deleting.RESTORE: self.args.update, deleting.DESTROY: self.args.destroy}
            needed = [permission for permission, ids in asked.items() if ids] or needed
        for permission in needed:
            require(actor, permission)

    async def prepare(self, stack: AsyncExitStack) -> None:
        self._hashes: dict[int | None, str | Refusal] = {}
        if self.verb != "set":
            return
        self.authorize(self.call.actor)
        kept = await self.services.store.db.read(kept_accounts, self.call.actor)
        for id_, patch in self.args.update.items():
            number = self.ids.decode(self.resolve(id_))
            if number in kept and isinstance(password := patch.get("password"), str):
                try:
                    self._hashes[number] = await hash_password(password)
                except Refusal as refusal:
                    self._hashes[number] = invalid(refusal.description, "password")

    def state(self, tx: Tx, access: Access) -> str:
        """The last event, and a hash for what changes without one, such as a domain's name."""
        last = tx.execute(select(func.max(audit_events.c.id)).where(_events(access.actor))).scalar()
        listed = orjson.dumps(list(kept_accounts(tx, access.actor).values()))
        return f"d{last or 0}-{hashlib.blake2s(listed, digest_size=8).hexdigest()}"

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return list(kept_accounts(tx, access.actor))[:limit]

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return kept_accounts(tx, access.actor, ids)

    def update_all(
        self, tx: Tx, access: Access, patches: Mapping[int, Json]
    ) -> Mapping[int, Json | Refusal | None]:
        results: dict[int, Refusal | None] = {}
        for id_ in self.read(tx, access, patches, ()):
            try:
                with tx.savepoint():
                    deleting.restore_account(tx, access.actor, id_, self._hash(id_, patches[id_]))
                results[id_] = None
            except Refusal as refusal:
                results[id_] = refusal
        return results

    def _hash(self, id_: int, patch: Json) -> str | None:
        if others := sorted(patch.keys() - {"restore", "password"}):
            raise invalid("Only restore and password can be set", *others)
        if patch.get("restore") is not True:
            raise invalid("restore can only be set to true", "restore")
        if isinstance(secret_hash := self._hashes.get(id_), Refusal):
            raise secret_hash
        return secret_hash

    def destroy_all(
        self, tx: Tx, access: Access, ids: Sequence[int]
    ) -> Mapping[int, Refusal | None]:
        results: dict[int, Refusal | None] = {}
        for id_ in ids:
            try:
                results[id_] = deleting.destroy_kept(tx, access.actor, id_)
            except Refusal as refusal:
                results[id_] = refusal
        return results


class DeletedAccounts(ManagedDeletedAccounts):
    name = "DeletedAccount"
    properties = (*ManagedDeletedAccounts.properties, "@type", "description", "usedDiskQuota")

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        filters.check_sort(self.args.sort, _SORTS)
        kept = kept_accounts(tx, access.actor)
        matches = filters.python_filter(self.args.filter, _condition)
        ids = [id_ for id_, record in kept.items() if matches(record)]

        def key(name: str, id_: int) -> Any:
            return kept[id_][name]

        for each in reversed(self.args.sort):
            ids.sort(key=partial(key, each.property), reverse=each.is_ascending is False)
        return ids

    def changes_since(self, tx: Tx, state: str) -> Json:
        access = self.open(tx)
        actor, new_state = access.actor, self.state(tx, access)
        created: set[int] = set()
        known: set[int] = set()
        kept = kept_accounts(tx, actor).keys()
        if state != new_state:
            if not (since := _STATE.fullmatch(state)) or int(since[1]) > _last(new_state):
                raise Refusal("cannotCalculateChanges", "That state is not known; fetch afresh")
            newer = select(audit_events.c.target_id, audit_events.c.action).where(
                _events(actor), audit_events.c.id > int(since[1])
            )
            rows = tx.execute(newer.order_by(audit_events.c.id.desc()))
            first = {row.target_id: row.action for row in rows}
            created = {id_ for id_, action in first.items() if action in ("create", MOVED_IN)}
            # One that has expired is out of the list before its task has come to it.
            expired = select(accounts.c.id).where(
                among(accounts.c.id, due_accounts(tx)), in_reach(actor, accounts.c.tenant_id)
            )
            known = {*first, *kept, *tx.execute(expired).scalars()} - created
        lists = {"created": created & kept, "updated": known & kept, "destroyed": known - kept}
        if sum(map(len, lists.values())) > (self.args.max_changes or limits.MAX_CHANGES):
            raise Refusal("cannotCalculateChanges", "Too much has changed; fetch afresh")
        changes: Json = {name: self.ids.encode_all(sorted(ids)) for name, ids in lists.items()}
        return changes | {"oldState": state, "newState": new_state, "hasMoreChanges": False}


def _last(state: str) -> int:
    return int(state[1:].partition("-")[0])


async def deleted_account_changes(records: DeletedAccounts) -> Json:
    return await records.services.store.db.read(records.changes_since, records.args.since_state)


def _condition(name: str, value: Any) -> Callable[[Json], bool]:
    if name == "text":
        text = fold(filters.expect(name, value, str))
        return lambda kept: any(
            text in fold(each) for each in (*kept["addresses"], kept["description"] or "")
        )
    if name in ("after", "before"):
        bound = utc_date(filters.expect_date(name, value))
        return lambda kept: bool(kept["deletedAt"] >= bound) == (name == "after")
    if name not in ("name", "@type", "memberTenantId"):
        raise filters.unsupported_filter(name)
    exact = filters.expect(name, value, str)
    return lambda kept: bool(kept[name] == exact)
