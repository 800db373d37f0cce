"""The retention settings. A change holds from its commit, on every node (UD-6a)."""

from collections.abc import Collection, Mapping, Sequence

from capabilities.accounts.audit import audit
from capabilities.accounts.permissions import require_server_level
from capabilities.admin.cron import checked_cron, daily
from capabilities.admin.objects import ServerObject, whole_number, wrong_type
from capabilities.core.access import Access
from capabilities.core.patch import apply_patch, patched_properties
from capabilities.core.wire import SINGLETON, Json
from storage.actor import Actor
from storage.clock import DAY, SECOND
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.settings import (
    CEILING,
    DEFAULT_CEILING,
    DEFAULT_NOTICE_AFTER,
    DESTROY_DELAY,
    ITEMS_FOR,
    NOTICE_AFTER,
    RETENTION,
    read_setting,
    write_setting,
)

ACCOUNTS_FOR = "archiveDeletedAccountsFor"
TRASH_AFTER = "expungeTrashAfter"
LONGEST = 1000 * 365 * DAY
HIGHEST_CEILING = 1000

_LACKING: Json = {
    "expungeSchedulingInboxAfter": 30 * DAY,
    "holdMtaReportsFor": 30 * DAY,
    "holdTracesFor": 30 * DAY,
    "holdMetricsFor": 90 * DAY,
    "metricsCollectionInterval": {"@type": "Hourly", "minute": 0},
}
"""These are for features that jmapd lacks. Tools send them back, so their defaults are taken."""

OURS: Json = {CEILING: DEFAULT_CEILING, NOTICE_AFTER: DEFAULT_NOTICE_AFTER, DESTROY_DELAY: None}

_DEFAULTS: Json = {
    ITEMS_FOR: None,
    ACCOUNTS_FOR: None,
    # Other servers empty Trash after 30 days. Here no default destroys mail.
    TRASH_AFTER: None,
    "expungeShareNotifyAfter": 30 * DAY,
    "expungeSubmissionsAfter": 3 * DAY,
    "maxChangesHistory": 10_000,
    "expungeSchedule": daily(0),
    "dataCleanupSchedule": daily(2),
    "blobCleanupSchedule": daily(4),
    **OURS,
    **_LACKING,
}


def _stored(tx: Tx) -> Json:
    return read_setting(tx, RETENTION) or {}


def read_retention(tx: Tx) -> Json:
    """Every property of `x:DataRetention`, as it is in force."""
    return _DEFAULTS | _stored(tx) | _LACKING


def account_retention(tx: Tx) -> int | None:
    """How long a deleted account is kept, or None if it is not. Under a second is off."""
    duration: int | None = _stored(tx).get(ACCOUNTS_FOR)
    return duration if duration is not None and duration >= SECOND else None


def set_retention(tx: Tx, actor: Actor, values: Json) -> Json:
    """Store properties, as the first step of a unit, and return all that are then in force."""
    require_server_level(actor, "sysDataRetentionUpdate")
    tx.lock_policy(exclusive=True)
    before = read_retention(tx)
    if checked := {name: _checked(name, value) for name, value in values.items()}:
        write_setting(tx, RETENTION, _stored(tx) | checked)
        changes = [{"field": n, "before": before[n], "after": new} for n, new in checked.items()]
        audit(tx, actor, "update", DataRetention.name, changes=changes)
    return before | checked


def seed_retention(tx: Tx, actor: Actor, duration: int | None) -> Json:
    """Keep items and accounts this long, unless someone has chosen otherwise, or chosen off."""
    tx.lock_policy(exclusive=True)
    never_set = [name for name in (ITEMS_FOR, ACCOUNTS_FOR) if name not in _stored(tx)]
    return set_retention(tx, actor, dict.fromkeys(never_set, duration))


def _checked(name: str, value: object) -> object:
    if name not in _DEFAULTS:
        raise wrong_type(f"There is no setting {name}", name)
    if isinstance(_DEFAULTS[name], dict):
        value = checked_cron(name, value)
    elif name == CEILING and value is not None:
        if type(value) is not int or not 1 <= value <= HIGHEST_CEILING:
            raise invalid(f"The ceiling is from 1 to {HIGHEST_CEILING} times the quota", name)
    elif value is not None:
        value = whole_number(name, value, LONGEST)
    if value != _LACKING.get(name, value):
        raise invalid(f"{name} cannot be changed, as jmapd lacks the feature that it is for", name)
    return value


class DataRetention(ServerObject):
    name = "x:DataRetention"
    letter = SINGLETON
    properties = ("id", *_DEFAULTS)

    def default_properties(self) -> Sequence[str]:
        """Other servers' tools do not know ours, so those are given only when asked for."""
        return [name for name in self.properties if name not in OURS]

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return [1]

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return dict.fromkeys(ids, read_retention(tx))

    def update_all(
        self, tx: Tx, access: Access, patches: Mapping[int, Json]
    ) -> Mapping[int, Json | Refusal | None]:
        [(id_, patch)] = patches.items()
        if patch.get("id") == self.letter:
            patch = {path: value for path, value in patch.items() if path != "id"}
        tx.lock_policy(exclusive=True)
        current = read_retention(tx)
        try:
            # A value that equals the default is stored too: "off" is then a choice.
            patched = current | apply_patch(current, patch)
            set_retention(tx, access.actor, {n: patched.get(n) for n in patched_properties(patch)})
        except Refusal as refusal:
            return {id_: refusal}
        return {id_: None}
