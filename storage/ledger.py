"""An account's lock and counters. Every write to an account begins with `lock_account`."""

from collections.abc import Callable, Collection, Iterable
from copy import copy
from enum import IntEnum
from typing import cast
from weakref import proxy

import msgspec
import orjson
from sqlalchemy import bindparam, func, insert, select, update

from storage.clock import SECOND
from storage.db.sql import Prepared, among, integer, prepared_insert
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.settings import read_setting, write_setting
from storage.tables.directory import accounts, tenants
from storage.tables.items import changes, ledgers

EPOCH = "epoch"
"""A setting: the second at which the server was last restored from a backup, as `epoch_at` counts.

A backup does not know what became of its server, nor whether it was restored before. The clock
does, so an epoch's ids and modseqs start at a number that rises faster than accounts use them.
"""
_EPOCH_SHIFT = 9
_YEAR_2020 = 1_577_836_800


class Event(IntEnum):
    CREATED = 0
    UPDATED = 1
    DESTROYED = 2
    TOUCHED = 3
    """Updated in a way that the type calls minor, such as only a mailbox's counts."""


Events = list[tuple[Event, list[int]]]

_COUNTERS = "modseq", "next_id", "next_archive_number", "used_bytes", "used_messages", "states"
_TENANT_QUOTA = select(tenants.c.quota_bytes).where(tenants.c.id == accounts.c.tenant_id)
NEAREST_QUOTA = func.coalesce(accounts.c.quota_bytes, _TENANT_QUOTA.scalar_subquery())
"""An account's quota in bytes, or failing that, its tenant's."""
_LIVE = accounts.c.deleted_at.is_(None)
TENANT_ROOM = select(tenants.c.quota_bytes - tenants.c.used_bytes).where(
    tenants.c.id == accounts.c.tenant_id, tenants.c.quota_bytes.is_not(None), _LIVE
)
"""A subquery for the bytes that an account's tenant has left, if it has a quota."""
_LOCK = Prepared(
    select(*(ledgers.c[name] for name in _COUNTERS))
    .add_columns(accounts.c.quota_bytes, accounts.c.quota_messages, accounts.c.tenant_id)
    # PostgreSQL computes the columns before it locks the row, so the tenant's lock comes first.
    .add_columns(TENANT_ROOM.with_for_update(key_share=True).scalar_subquery())
    .add_columns(accounts.c.deleted_at, accounts.c.quotas, ledgers.c.kept_bytes, NEAREST_QUOTA)
    .add_columns(ledgers.c.epoch)
    .join_from(ledgers, accounts, accounts.c.id == ledgers.c.account_id)
    .where(ledgers.c.account_id == integer("account"))
    .with_for_update(of=ledgers)
)
_SAVE = Prepared(
    update(ledgers)
    .where(ledgers.c.account_id == integer("account"))
    .values({name: bindparam(name) for name in (*_COUNTERS, "kept_bytes")})
)
_CHARGE_TENANT = Prepared(
    update(tenants)
    .where(tenants.c.id == integer("tenant"))
    .values(used_bytes=tenants.c.used_bytes + integer("more"))
)
_ADD_CHANGE = prepared_insert(changes)


class Ledger:
    def __init__(self, tx: Tx, account_id: int) -> None:
        tx.lock_policy()
        row = tx.row(_LOCK, account=account_id)
        if row is None:
            raise Refusal("accountNotFound", "The account does not exist")
        # As a cycle, the ids of every chunk of a bulk job would wait for the collector.
        self._tx: Tx = proxy(tx)
        self.account_id = account_id
        self.modseq: int = row[0] + 1
        """The modseq of whatever this unit changes."""
        self._next_id: int = row[1]
        self._next_archive_number: int = row[2]
        self.used_bytes: int = row[3]
        self.used_messages: int = row[4]
        self.states: dict[str, int] = orjson.loads(row[5])
        self.quota_bytes: int | None = row[6]
        self.quota_messages: int | None = row[7]
        self.tenant_id: int | None = row[8]
        self._tenant_room: int | None = row[9]
        self.is_deleted = row[10] is not None
        self.count_limits: dict[str, int] = orjson.loads(row[11] or "{}")
        self.kept_bytes: int = row[12]
        self.nearest_quota: int | None = row[13]
        self.has_ceiling = True
        """Cleared by a unit whose new content comes from no client, such as a delivery."""
        self._used_before = self.used_bytes
        self._is_limited = True
        self.epoch: int = row[-1]
        self._pending: list[tuple[str, int, Event, list[int]]] = []

    @property
    def ids_taken(self) -> int:
        """In all epochs together."""
        return self._next_id - (self.epoch << _EPOCH_SHIFT)

    def take_ids(self, count: int = 1) -> int:
        """Reserve consecutive ids, and return the first."""
        self._next_id += count
        return self._next_id - count

    def take_archive_numbers(self, count: int) -> int:
        self._next_archive_number += count
        return self._next_archive_number - count

    def shortfall(self, size: int, messages: int) -> str | None:
        """Say which quota this much more would pass, if any."""
        if not self._is_limited:
            return None
        if size and self.quota_bytes is not None and self.used_bytes + size > self.quota_bytes:
            return f"The account would be over its quota of {self.quota_bytes} bytes"
        limit = self.quota_messages
        if messages and limit is not None and self.used_messages + messages > limit:
            return f"The account would be over its quota of {limit} messages"
        if size and self._tenant_room is not None:
            taken = sum(
                each.used_bytes - each._used_before
                for each in self._tx.participants.values()
                if isinstance(each, Ledger) and each.tenant_id == self.tenant_id
            )
            if taken + size > self._tenant_room:
                return "The account's tenant would be over its quota"
        return None

    def waive_quotas(self) -> None:
        """Let this unit go past the limits. What it adds is counted all the same."""
        self._is_limited = self.has_ceiling = False

    def charge(self, size: int, messages: int) -> None:
        """Add to what the account uses, within its quota, or with negative amounts, release."""
        if reason := self.shortfall(max(size, 0), max(messages, 0)):
            raise Refusal("overQuota", reason)
        self.used_bytes += size
        self.used_messages += messages
        self.states["Quota"] = self.modseq

    def record(self, stream: str, event: Event, ids: Collection[int], scope: int = 0) -> None:
        """Add to the change feed. A stream is a JMAP type, or is split by `scope`."""
        if ids:
            self._pending.append((stream, scope, event, list(ids)))
            self.states[stream] = self.modseq

    def touch(self, stream: str) -> None:
        """Advance the state of a stream that keeps no history."""
        self.states[stream] = self.modseq

    def mark(self) -> Callable[[], None]:
        saved = {name: copy(value) for name, value in vars(self).items() if name != "_tx"}
        return lambda: vars(self).update(saved)

    def flush(self) -> None:
        tx = self._tx
        streams = frozenset(name for name, at in self.states.items() if at == self.modseq)
        packed: dict[tuple[str, int], Events] = {}
        for stream, scope, event, ids in self._pending:
            packed.setdefault((stream, scope), []).append((event, ids))
        for (stream, scope), events in packed.items():
            tx.run(
                _ADD_CHANGE,
                account_id=self.account_id,
                stream=stream,
                scope=scope,
                modseq=self.modseq,
                at=tx.now,
                events=msgspec.msgpack.encode(events),
            )
        tx.run(
            _SAVE,
            account=self.account_id,
            modseq=self.modseq if streams else self.modseq - 1,
            next_id=self._next_id,
            next_archive_number=self._next_archive_number,
            used_bytes=self.used_bytes,
            used_messages=self.used_messages,
            kept_bytes=self.kept_bytes,
            states=orjson.dumps(self.states).decode(),
        )
        if self._tenant_room is not None and (more := self.used_bytes - self._used_before):
            tx.run(_CHARGE_TENANT, tenant=self.tenant_id, more=more)
        if streams:
            tx.changed[self.account_id] = streams


def lock_account(tx: Tx, account_id: int) -> Ledger:
    """Lock an account until the unit ends. Lock several by ascending id, before reading them."""
    if account_id not in tx.participants:
        # What was read before the locks, such as the retention, may have changed in the wait.
        tx.memo.clear()
        tx.participants[account_id] = Ledger(tx, account_id)
    return cast(Ledger, tx.participants[account_id])


def locked_ledger(tx: Tx, account_id: int) -> Ledger | None:
    return cast(Ledger | None, tx.participants.get(account_id))


def open_ledger(tx: Tx, account_id: int) -> None:
    """Start the counters of a new account."""
    epoch = read_setting(tx, EPOCH) or 0
    first = epoch << _EPOCH_SHIFT
    starts = {"epoch": epoch, "modseq": first, "next_id": first + 1}
    starts |= {"next_archive_number": 1, "states": "{}", "kept_bytes": 0}
    tx.execute(
        insert(ledgers).values(account_id=account_id, used_bytes=0, used_messages=0, **starts)
    )


def epoch_at(instant: int) -> int:
    return max(instant // SECOND - _YEAR_2020, 0)


def start_epoch(tx: Tx, not_before: int) -> None:
    """Move every account on, in a unit that has locked none of them."""
    epoch = max(epoch_at(max(tx.now, not_before)), (read_setting(tx, EPOCH) or 0) + 1)
    write_setting(tx, EPOCH, epoch)
    leap = (epoch - ledgers.c.epoch) * (1 << _EPOCH_SHIFT)
    moved = {"next_id": ledgers.c.next_id + leap, "modseq": ledgers.c.modseq + leap}
    tx.execute(update(ledgers).values(epoch=epoch, **moved))


def modseqs(tx: Tx, account_ids: Iterable[int]) -> dict[int, int]:
    query = select(ledgers.c.account_id, ledgers.c.modseq)
    rows = tx.execute(query.where(among(ledgers.c.account_id, account_ids)))
    return {row.account_id: row.modseq for row in rows}


def tenant_usage(tx: Tx, tenant_id: int) -> int:
    """What a tenant's accounts use together. A deleted account is charged to nobody."""
    query = select(func.sum(ledgers.c.used_bytes)).where(ledgers.c.account_id == accounts.c.id)
    return int(tx.execute(query.where(accounts.c.tenant_id == tenant_id, _LIVE)).scalar() or 0)


def recount_tenant(tx: Tx, tenant_id: int | None) -> None:
    """Call this under the exclusive policy lock, once a tenant's quota or accounts have changed."""
    this = tenants.c.id == tenant_id
    if tenant_id is not None:
        is_limited = tx.execute(select(tenants.c.quota_bytes).where(this)).scalar() is not None
        used = tenant_usage(tx, tenant_id) if is_limited else None
        tx.execute(update(tenants).where(this).values(used_bytes=used))
