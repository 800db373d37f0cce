"""Deleting an account, and bringing it back (UD-15 to UD-17a). Neither touches what it holds."""

from sqlalchemy import ColumnElement, Table, delete, exists, false, insert, select, update

from capabilities.accounts.audit import DELETED_ACCOUNT, audit
from capabilities.accounts.authority import (
    in_reach,
    keeping_an_admin,
    lock_directory,
    managed_account,
    permissions_of,
)
from capabilities.accounts.credentials import store_password
from capabilities.accounts.directory import LIVE
from capabilities.accounts.permissions import require, require_grantable
from capabilities.accounts.sessions import end_sessions_under
from capabilities.admin.retention import account_retention
from capabilities.directory.limits import check_limits
from capabilities.holds.authority import sees_held
from capabilities.holds.blocking import blocked
from capabilities.recovery.destroying import (
    Account,
    cancel_destruction,
    condemn,
    schedule_destruction,
)
from capabilities.sharing.dormancy import reinstate_shares, revoke_shares
from storage.actor import Actor
from storage.clock import whole_seconds
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import lock_account, recount_tenant, tenant_usage
from storage.lifecycle.holds import STANDS, hold_on, is_held
from storage.tables.connected import pending_sign_ins
from storage.tables.directory import accounts, former_members, group_members, tenants
from storage.tables.system import holds

GET, RESTORE, DESTROY = "sysAccountGet", "sysAccountCreate", "sysAccountDestroy"


def seen_as_held(actor: Actor) -> ColumnElement[bool]:
    held = exists().where(STANDS, holds.c.account_id == accounts.c.id)
    return held if sees_held(actor) else false()


def is_kept(tx: Tx, actor: Actor) -> ColumnElement[bool]:
    """The deleted accounts that the actor sees. An expired one is not among them."""
    in_time = (accounts.c.kept_until > tx.now) | seen_as_held(actor)
    mine = in_reach(actor, accounts.c.tenant_id)
    return ~LIVE & accounts.c.kept_until.is_not(None) & in_time & mine


def delete_account(tx: Tx, actor: Actor, account_id: int) -> None:
    """Delete a user or a group. It is kept for the retention in force, or while a hold stands."""
    with keeping_an_admin(tx, actor):
        account = managed_account(tx, actor, account_id, DESTROY)
        now = whole_seconds(tx.now)
        retention = account_retention(tx)
        kept_until = whole_seconds(now + (retention or 0))
        audit(tx, actor, "destroy", "x:Account", account_id, account_id=account_id)
        audit(tx, actor, "create", DELETED_ACCOUNT, account_id, account_id=account_id)
        end_sessions_under(tx, accounts.c.id == account_id)
        revoke_shares(tx, actor, account_id)
        _copy_members(tx, account, group_members, former_members)
        tx.execute(delete(group_members).filter_by(group_id=account_id))
        tx.execute(delete(pending_sign_ins).filter_by(account_id=account_id))
        _mark(tx, account, deleted_at=now, kept_until=kept_until)
        schedule_destruction(tx, account, kept_until)
        if retention is None and not is_held(tx, account_id):
            condemn(tx, actor, account_id)


def delete_forever(tx: Tx, actor: Actor, account_id: int) -> Refusal | None:
    """Delete an account and keep nothing. A hold's refusal is returned, so that its audit stays."""
    lock_directory(tx)
    managed_account(tx, actor, account_id, DESTROY)
    if (hold_id := hold_on(tx, account_id)) is not None:
        return blocked(tx, actor, hold_id, account_id, "The account")
    delete_account(tx, actor, account_id)
    if account_retention(tx) is not None:
        condemn(tx, actor, account_id)
    return None


def destroy_kept(tx: Tx, actor: Actor, account_id: int) -> Refusal | None:
    """Give up a kept account now. A hold's refusal is returned, so that its audit stays."""
    _open_kept(tx, actor, account_id, DESTROY)
    if (hold_id := hold_on(tx, account_id)) is not None:
        return blocked(tx, actor, hold_id, account_id, "The account")
    condemn(tx, actor, account_id)
    return None


def restore_account(tx: Tx, actor: Actor, account_id: int, secret_hash: str | None) -> None:
    """Bring a kept account back as it was, but for a user's password."""
    account = _open_kept(tx, actor, account_id, RESTORE)
    if (secret_hash is None) == (account.kind == "user"):
        rule = "A user needs a new password" if secret_hash is None else "A group has no password"
        raise invalid(rule, "password")
    if secret_hash is not None:
        store_password(tx, account_id, secret_hash)
    _mark(tx, account, deleted_at=None, kept_until=None)
    check_limits(tx, account.tenant_id, ["maxAccounts" if account.kind == "user" else "maxGroups"])
    if lock_account(tx, account_id).used_bytes:
        _check_room(tx, account.tenant_id)
    moved_away = select(accounts.c.id).where(
        accounts.c.tenant_id.is_distinct_from(account.tenant_id)
    )
    its_groups = delete(group_members).filter_by(member_id=account_id)
    tx.execute(its_groups.where(group_members.c.group_id.in_(moved_away)))
    _copy_members(tx, account, former_members, group_members)
    tx.execute(delete(former_members).filter_by(group_id=account_id))
    require_grantable(actor, permissions_of(tx, account_id))
    reinstate_shares(tx, actor, account_id, account.tenant_id)
    cancel_destruction(tx, account_id)
    changes = [{"field": "restore", "after": True}]
    audit(tx, actor, "update", DELETED_ACCOUNT, account_id, account_id=account_id, changes=changes)


def _open_kept(tx: Tx, actor: Actor, account_id: int, permission: str) -> Account:
    require(actor, permission)
    lock_directory(tx)
    if not tx.execute(
        select(accounts.c.id).filter_by(id=account_id).where(is_kept(tx, actor))
    ).all():
        raise Refusal("notFound", "There is no such deleted account")
    return managed_account(tx, actor, account_id, permission, deleted=True)


def _mark(tx: Tx, account: Account, **columns: int | None) -> None:
    tx.execute(update(accounts).where(accounts.c.id == account.id).values(columns))
    recount_tenant(tx, account.tenant_id)


def _check_room(tx: Tx, tenant_id: int | None) -> None:
    if tenant_id is not None:
        quota = tx.execute(select(tenants.c.quota_bytes).filter_by(id=tenant_id)).scalar()
        if quota is not None and tenant_usage(tx, tenant_id) > quota:
            raise Refusal("overQuota", f"The tenant would be over its quota of {quota} bytes")


def _copy_members(tx: Tx, group: Account, source: Table, target: Table) -> None:
    """Copy a group's members, but for any who has left its tenant."""
    its = source.c.group_id == group.id
    staying = select(source.c.member_id, source.c.group_id).where(
        its, source.c.member_id == accounts.c.id, accounts.c.tenant_id == group.tenant_id
    )
    tx.execute(insert(target).from_select(["member_id", "group_id"], staying))
