"""The audit log. An event is written in the transaction of its act, and is never removed.

It outlives the accounts that it tells of, so it knows them by id alone.
"""

from typing import Any

from sqlalchemy import func, insert, select, update

from storage.actor import Actor
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.lifecycle.holds import STANDS
from storage.tables.directory import accounts, audit_events
from storage.tables.system import holds

DELETED_ACCOUNT = "DeletedAccount"
MOVED_IN = "tenant.entered"
_PERSONAL = ("name", "emailAddress", "aliases", "description")


def audit(
    tx: Tx,
    actor: Actor,
    action: str,
    kind: str,
    target_id: int | None = None,
    *,
    account_id: int | None = None,
    tenant_id: int | None = None,
    refusal: Refusal | None = None,
    **details: Any,
) -> None:
    """`details` hold neither content nor secrets. `name`, `reason` and `changes` are shown apart.

    `tenant_id` is the target's, and by default that of the account.
    """
    if kind == "x:Account":
        details.pop("name", None)
        details["changes"] = [_impersonal(change) for change in details.get("changes", ())]
    its_tenant = select(accounts.c.tenant_id).where(accounts.c.id == account_id).scalar_subquery()
    event = {
        "at": tx.now,
        "actor_id": actor.account_id,
        "actor_name": "" if actor.account_id else actor.name,
        "actor_tenant_id": actor.tenant_id,
        "credential_id": actor.credential_id,
        "via": actor.via,
        "protocol": actor.protocol,
        "address": actor.address,
        "action": action,
        "target_kind": kind,
        "target_id": target_id,
        "target_account_id": account_id,
        "target_tenant_id": tenant_id or (its_tenant if account_id else None),
        "error": refusal and refusal.type,
        "details": details,
    }
    tx.execute(insert(audit_events).values(event))


def audit_move(tx: Tx, actor: Actor, account_id: int, tenant_id: int) -> None:
    """Before a deleted account changes tenant: an event for each, whose lists follow the log."""
    for action, tenant in ("tenant.left", None), (MOVED_IN, tenant_id):
        audit(
            tx, actor, action, DELETED_ACCOUNT, account_id, account_id=account_id, tenant_id=tenant
        )


def forget_addresses(tx: Tx, account_id: int) -> None:
    """Erase where a destroyed account acted from, unless it acted on one that is under a hold.

    The database allows this one change to the log, and only after the event of the destruction.
    """
    held = select(holds.c.account_id).where(STANDS)
    its = update(audit_events).where(
        audit_events.c.actor_id == account_id,
        func.coalesce(audit_events.c.target_account_id, 0).not_in(held),
    )
    tx.execute(its.values(address=""))


def _impersonal(change: dict[str, Any]) -> dict[str, Any]:
    is_personal = change["field"].partition("/")[0] in _PERSONAL
    return {"field": change["field"], "redacted": True} if is_personal else change
