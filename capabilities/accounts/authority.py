"""What an account may do, from its roles, groups and tenant, and whom it may manage."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import orjson
from sqlalchemy import (
    ColumnElement,
    Row,
    Select,
    Table,
    exists,
    literal_column,
    select,
    true,
    union_all,
)

from capabilities.accounts.directory import IS_OPEN, LIVE
from capabilities.accounts.networks import is_among
from capabilities.accounts.permissions import (
    ADMIN,
    TENANT_ADMIN,
    USER,
    require,
    require_grantable,
)
from storage.actor import Actor
from storage.db.sql import Prepared, among, integer
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.tables.directory import accounts, credentials, domains, group_members, roles, tenants

_OWN, _GROUP, _TENANT = range(3)
_BUILT_IN = {"user": USER, "admin": ADMIN, "custom": frozenset[str]()}


def _grants(source: int, table: Table) -> Select[*tuple[Any, ...]]:
    return select(literal_column(str(source)), table.c.role, table.c.role_ids, table.c.permissions)


_THIS = accounts.c.id == integer("account")
_GRANTS = Prepared(
    union_all(
        _grants(_OWN, accounts).where(_THIS),
        _grants(_GROUP, accounts).where(
            group_members.c.member_id == integer("account"),
            group_members.c.group_id == accounts.c.id,
            LIVE,
        ),
        _grants(_TENANT, tenants).where(_THIS, accounts.c.tenant_id == tenants.c.id),
    )
)
_TENANT_GRANTS = Prepared(_grants(_TENANT, tenants).where(tenants.c.id == integer("tenant")))


def lock_directory(tx: Tx) -> None:
    """The first step of a unit that changes accounts, domains, tenants, roles or lists.

    It excludes every other write, so what such a unit has counted or checked stays true.
    """
    tx.lock_policy(exclusive=True)


def role_permissions(tx: Tx, role_ids: Iterable[int]) -> tuple[set[str], set[str]]:
    """What these roles, and those that they inherit, enable and disable."""
    enabled: set[str] = set()
    disabled: set[str] = set()
    seen: set[int] = set()
    wanted = set(role_ids)
    while wanted:
        seen |= wanted
        rows = tx.execute(select(roles).where(among(roles.c.id, wanted))).all()
        enabled.update(*(row.enabled for row in rows))
        disabled.update(*(row.disabled for row in rows))
        wanted = {id_ for row in rows for id_ in row.role_ids} - seen
    return enabled, disabled


def _resolve(
    tx: Tx, given: frozenset[str], role_ids: str | None, changes: str | None
) -> frozenset[str]:
    """Apply an account's or a tenant's custom roles and own permissions. Disabled wins."""
    if role_ids is None and changes is None:
        return given
    enabled, disabled = role_permissions(tx, orjson.loads(role_ids or "[]"))
    if changes:
        own = orjson.loads(changes)
        if own["replace"]:
            given, enabled, disabled = frozenset(), set(), set()
        enabled.update(own["enabled"])
        disabled.update(own["disabled"])
    return (given | enabled) - disabled


def permissions_of(tx: Tx, account_id: int) -> frozenset[str]:
    """An account's effective permissions. For a deleted one, those that it would come back with."""
    held: frozenset[str] = frozenset()
    rows = tx.rows(_GRANTS, account=account_id)
    for source, role, *rest in rows:
        if source == _GROUP:
            held |= _resolve(tx, _BUILT_IN[role or "custom"], *rest)
    for source, role, *rest in rows:
        if source == _OWN:
            held = _resolve(tx, held | _BUILT_IN[role or "custom"], *rest)
    for source, role, *rest in rows:
        if source == _TENANT:
            held &= _ceiling(tx, role, *rest)
    return held


def _ceiling(tx: Tx, role: str | None, role_ids: str | None, changes: str | None) -> frozenset[str]:
    return TENANT_ADMIN & _resolve(tx, _BUILT_IN[role or "admin"], role_ids, changes)


def tenant_permissions(tx: Tx, tenant_id: int) -> frozenset[str]:
    """The most that the tenant's members can hold."""
    [(_, *grants)] = tx.rows(_TENANT_GRANTS, tenant=tenant_id)
    return _ceiling(tx, *grants)


def as_of_now(tx: Tx, actor: Actor) -> Actor:
    """The actor, less whatever has been taken from their account since they signed in.

    They hold nothing once their credential is gone, or their account is closed to them.
    """
    if actor.account_id is None:
        return actor
    query = select(accounts.c.tenant_id).join_from(accounts, domains)
    query = query.where(accounts.c.id == actor.account_id, LIVE, IS_OPEN)
    if actor.credential_id is not None:
        query = query.where(exists().where(credentials.c.id == actor.credential_id))
    is_same = tx.execute(query).first() == (actor.tenant_id,)
    held = permissions_of(tx, actor.account_id) if is_same else frozenset()
    return msgspec.structs.replace(actor, permissions=actor.permissions & held)


def in_reach(actor: Actor, tenant_id: ColumnElement[int]) -> ColumnElement[bool]:
    """The rows that an administrator sees, given the column that names their tenant."""
    return true() if actor.tenant_id is None else tenant_id == actor.tenant_id


def managed_account(
    tx: Tx, actor: Actor, account_id: int, permission: str, *, deleted: bool = False
) -> Row[*tuple[Any, ...]]:
    """The row of an account that the actor may use a permission on.

    Another tenant's answers as a missing one does. Only to read may it hold more than the actor.
    """
    require(actor, permission)
    query = select(accounts).where(accounts.c.id == account_id, ~LIVE if deleted else LIVE)
    if (row := tx.execute(query.where(in_reach(actor, accounts.c.tenant_id))).first()) is None:
        raise Refusal("notFound", "There is no such account")
    if not permission.endswith(("Get", "Query")):
        require_grantable(actor, permissions_of(tx, account_id))
    return row


def _admin_passwords(tx: Tx) -> list[Row[*tuple[Any, ...]]]:
    """Of those outside any tenant who can sign in, and hold every permission."""
    candidates = tx.execute(
        select(accounts.c.id, credentials.c.expires_at, credentials.c.allowed_ips)
        .join_from(accounts, domains)
        .join(credentials, credentials.c.account_id == accounts.c.id)
        .where(accounts.c.role == "admin", accounts.c.tenant_id.is_(None), LIVE)
        .where(IS_OPEN, credentials.c.kind == "password")
        .where(credentials.c.expires_at.is_(None) | (credentials.c.expires_at > tx.now))
    )
    return [each for each in candidates.all() if permissions_of(tx, each.id) >= ADMIN]


def _lacks(tx: Tx, actor: Actor) -> list[str]:
    """The ways in which the server is without an admin, the gravest first."""
    passwords = _admin_passwords(tx)
    lasting = [each for each in passwords if each.expires_at is None]

    def from_here(rows: list[Row[*tuple[Any, ...]]]) -> bool:
        # A command has no address, and whoever runs one can always make another admin.
        return any(
            not (actor.address and each.allowed_ips) or is_among(actor.address, each.allowed_ips)
            for each in rows
        )

    wanted = {
        "": passwords,
        " whose password does not expire": lasting,
        " who can sign in from your address": from_here(passwords),
        " who can sign in from your address, with a password that lasts": from_here(lasting),
    }
    return [how for how, is_there in wanted.items() if not is_there]


@contextmanager
def keeping_an_admin(tx: Tx, actor: Actor) -> Iterator[None]:
    """Lock the directory, and refuse the block's work if it shuts out the last server admin."""
    lock_directory(tx)
    before = _lacks(tx, actor)
    yield
    for how in _lacks(tx, actor):
        if how not in before:
            raise Refusal("forbidden", f"This would leave the server without an administrator{how}")
