"""`x:Task`, the task table as an administrator sees it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, select, update

from capabilities.accounts.audit import audit
from capabilities.accounts.directory import main_addresses
from capabilities.accounts.permissions import require
from capabilities.admin.maintenance import (
    ACCOUNT_MAINTENANCE,
    ACCOUNT_WORK,
    STORE_MAINTENANCE,
    STORE_WORK,
)
from capabilities.admin.objects import (
    ServerObject,
    validation_failed,
    variant_of,
    whole_number,
    wrong_type,
)
from capabilities.core.access import Access
from capabilities.core.filters import check_sort, date_comparison, expect, ordered, sql_filter
from capabilities.core.wire import ACCOUNT_IDS, Json, parse_date, utc_date
from capabilities.recovery.destroying import DESTROY_ACCOUNT
from storage.db.sql import among
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.tables.system import tasks
from storage.tasks import Task, add_task, as_task, unclaimed
from storage.text import storable

RESTORE = "RestoreArchivedItem"

_FIELDS = {
    RESTORE: ("accountId", "archivedItemType", "blobId", "createdAt", "archivedUntil"),
    DESTROY_ACCOUNT: ("accountId", "accountName", "accountDomainId", "accountType"),
    STORE_MAINTENANCE: ("maintenanceType", "shardIndex"),
    ACCOUNT_MAINTENANCE: ("maintenanceType", "accountId"),
}
"""What is shown of a payload. Other topics are the server's own, and show only their status."""
_CREATABLE: Mapping[str, Collection[str]] = {
    STORE_MAINTENANCE: STORE_WORK,
    ACCOUNT_MAINTENANCE: ACCOUNT_WORK,
}
_STATUSES = {
    "Pending": tasks.c.due.is_not(None) & (tasks.c.attempts == 0),
    "Retry": tasks.c.due.is_not(None) & (tasks.c.attempts > 0),
    "Failed": tasks.c.due.is_(None),
}


def _status(task: Task) -> Json:
    status: Json = {"createdAt": utc_date(task.created_at)}
    if task.due is None:
        return status | {
            "@type": "Failed",
            "failedAt": utc_date(task.failed_at or task.created_at),
            "failedAttemptNumber": task.attempts,
            "failureReason": task.failure,
        }
    status |= {"@type": "Pending", "due": utc_date(task.due)}
    retry = {"@type": "Retry", "attemptNumber": task.attempts, "failureReason": task.failure}
    return status | retry if task.attempts else status


def _describe(task: Task) -> Json:
    fields = {name: task.payload.get(name) for name in _FIELDS.get(task.topic, ())}
    due = {} if task.due is None else {"due": utc_date(task.due)}
    return {"@type": task.topic, "status": _status(task)} | fields | due


def _due(tx: Tx, status: object) -> int:
    """When a `status` that a client sent asks for the task to be run."""
    if not isinstance(status, dict) or status.get("@type", "Pending") not in ("Pending", "Retry"):
        raise wrong_type("A task is scheduled with a status whose @type is Pending", "status")
    due = tx.now if status.get("due") is None else parse_date(status["due"])
    if due is None:
        raise wrong_type("due is a date, such as 2030-01-31T08:00:00Z", "status")
    return due


def _condition(name: str, value: Any) -> ColumnElement[bool]:
    if name == "@type":
        return tasks.c.topic == storable(expect(name, value, str))
    if name != "status":
        return date_comparison(name, value, "due", tasks.c.due)
    if expect(name, value, str) not in _STATUSES:
        raise Refusal("invalidArguments", "A task's status is Pending, Retry or Failed")
    return _STATUSES[value]


class Tasks(ServerObject):
    name = "x:Task"
    letter = "t"
    properties = ("id", "@type", "status", "due", *sorted(set().union(*_FIELDS.values())))
    writable = ("status",)

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        query = select(tasks.c.id).order_by(tasks.c.id.desc()).limit(limit)
        return tx.execute(query).scalars().all()

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        rows = tx.execute(select(tasks).where(among(tasks.c.id, ids)))
        return {row.id: _describe(as_task(row)) for row in rows}

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        sort = self.args.sort[:1]
        check_sort(sort, ("due", "id"))
        order = [ordered(tasks.c[each.property], each).nulls_last() for each in sort]
        query = select(tasks.c.id).where(sql_filter(self.args.filter, _condition))
        return tx.execute(query.order_by(*order, tasks.c.id.desc()).limit(limit)).scalars().all()

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        if (topic := variant_of(values)) not in _CREATABLE:
            raise Refusal("forbidden", f"Only {' and '.join(_CREATABLE)} tasks can be created")
        require(access.actor, f"task{topic}")
        if unknown := sorted(values.keys() - {"@type", "status", *_FIELDS[topic]}):
            raise wrong_type(f"A {topic} task has no {unknown[0]} to set", unknown[0])
        payload = {name: values.get(name) for name in _FIELDS[topic]}
        work = payload["maintenanceType"]
        if not isinstance(work, str) or work not in _CREATABLE[topic]:
            choices = f"maintenanceType is one of {', '.join(_CREATABLE[topic])}"
            raise validation_failed(choices, "Invalid" if work else "Required", "maintenanceType")
        if payload.get("shardIndex") is not None:
            whole_number("shardIndex", payload["shardIndex"], 2**31)
        if isinstance(named := payload.get("accountId"), str):
            payload["accountId"] = self.resolve(named)
        account_id = self._account(tx, payload["accountId"]) if "accountId" in payload else None
        due = _due(tx, values.get("status") or {})
        task_id = add_task(tx, topic, payload, account_id=account_id, due=due)
        assert task_id is not None
        audit(tx, access.actor, "create", self.name, task_id, account_id=account_id, work=work)
        return task_id, {}

    def _account(self, tx: Tx, id_: object) -> int:
        if id_ is None:
            raise validation_failed("accountId is missing", "Required", "accountId")
        number = ACCOUNT_IDS.decode(id_)
        if number is None or not main_addresses(tx, [number]):
            missing = {"object": "Account", "id": id_}
            raise Refusal("invalidForeignKey", "The account does not exist", objectId=missing)
        return number

    def update(self, tx: Tx, access: Access, id_: int, changes: Json) -> Json | None:
        self._take(tx, access, id_, "update")
        afresh = {"attempts": 0, "failure": None, "failed_at": None}
        due = _due(tx, changes["status"])
        tx.execute(update(tasks).where(tasks.c.id == id_).values(due=due, **afresh))
        tx.added_tasks = True
        return None

    def destroy(self, tx: Tx, access: Access, id_: int) -> None:
        self._take(tx, access, id_, "destroy")
        tx.execute(delete(tasks).where(tasks.c.id == id_))

    def _take(self, tx: Tx, access: Access, id_: int, action: str) -> None:
        """Lock a task that the caller may change, and that no worker is running."""
        query = select(tasks.c.topic, tasks.c.account_id, unclaimed(tx)).where(tasks.c.id == id_)
        if (row := tx.execute(query.with_for_update()).first()) is None:
            raise self.not_found()
        topic, account_id, is_idle = row
        require(access.actor, f"task{topic}")
        if topic == DESTROY_ACCOUNT and action == "destroy":
            raise Refusal("forbidden", "Restore the account instead, with DeletedAccount/set")
        if not is_idle:
            raise Refusal("forbidden", "The task is running")
        audit(tx, access.actor, action, self.name, id_, account_id=account_id, topic=topic)
