"""What the archive takes up (UD-14): in each account, and in the server or a tenant as a whole."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, func, null, select

from capabilities.accounts.authority import in_reach
from capabilities.accounts.directory import LIVE
from capabilities.accounts.permissions import require
from capabilities.admin.objects import ManagedObject
from capabilities.core import filters
from capabilities.core.access import Access
from capabilities.core.wire import SINGLETON, Json
from capabilities.holds.authority import sees_held
from capabilities.recovery.deleting import GET, is_kept
from storage.actor import Actor
from storage.db.sql import among
from storage.db.tx import Tx
from storage.lifecycle.items import only_held, restorable
from storage.tables.directory import accounts, domains
from storage.tables.items import items, ledgers

_COUNTS = "usedSize", "archivedItems", "archivedSize"


def account_usage(tx: Tx, actor: Actor, ids: Collection[int] | None = None) -> dict[int, Json]:
    """The accounts that the actor manages, kept ones too, the largest archive first."""
    require(actor, GET)
    chosen: list[ColumnElement[bool]]
    chosen = [(LIVE & in_reach(actor, accounts.c.tenant_id)) | is_kept(tx, actor)]
    chosen += [] if ids is None else [among(accounts.c.id, ids)]

    def archived(total: ColumnElement[Any], *, held: bool = False) -> ColumnElement[Any]:
        its = items.c.account_id == accounts.c.id
        which = only_held(tx.now) if held else restorable(tx.now)
        return select(func.coalesce(total, 0)).where(its, which).scalar_subquery()

    size = func.sum(items.c.size)

    rows = tx.execute(
        select(accounts.c.id, accounts.c.name + "@" + domains.c.name, ~LIVE, ledgers.c.used_bytes)
        .add_columns(archived(size, held=True) if sees_held(actor) else null())
        .add_columns(archived(func.count()), archived(size))
        .join_from(accounts, domains)
        .where(ledgers.c.account_id == accounts.c.id, *chosen)
    )
    return {
        id_: {
            "emailAddress": address,
            "isDeleted": bool(deleted),
            "heldSize": None if held is None else int(held),
        }
        | dict(zip(_COUNTS, map(int, (used, *counts)), strict=True))
        for id_, address, deleted, used, held, *counts in sorted(
            rows, key=lambda row: (-row[-1], row[1])
        )
    }


def totals(usages: Collection[Json]) -> Json:
    live = [each for each in usages if not each["isDeleted"]]
    kept = [each for each in usages if each["isDeleted"]]
    return {
        "accounts": len(live),
        **{name: sum(each[name] for each in live) for name in _COUNTS},
        "deletedAccounts": len(kept),
        "deletedAccountsSize": sum(each["usedSize"] + each["archivedSize"] for each in kept),
    }


class AccountUsages(ManagedObject):
    name = "AccountUsage"
    letter = "a"
    properties = ("id", "emailAddress", "isDeleted", *_COUNTS, "heldSize")

    def authorize(self, actor: Actor) -> None:
        require(actor, GET)

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return list(account_usage(tx, access.actor))[:limit]

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return account_usage(tx, access.actor, ids)

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        filters.check_sort(self.args.sort, ())
        for name in filters.filter_properties(self.args.filter):
            raise filters.unsupported_filter(name)
        return list(account_usage(tx, access.actor))


class StorageReport(ManagedObject):
    name = "StorageReport"
    letter = SINGLETON
    properties = ("id", *totals(()))

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return [1]

    def authorize(self, actor: Actor) -> None:
        require(actor, GET)

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return dict.fromkeys(ids, totals(account_usage(tx, access.actor).values()))
