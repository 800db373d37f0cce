"""Who holds which rights on a container, and which sharees are subscribed to it.

A row with no rights only holds the subscription of someone whose rights come from a group, or
the rights that a deleted account will have again.
"""

from collections.abc import Mapping

from sqlalchemy import delete, select

from capabilities.accounts.addresses import parse_address
from capabilities.accounts.directory import owner_of, tenant_if_live
from capabilities.core.access import ALL_RIGHTS, Access, reachable_accounts
from capabilities.core.wire import Ids, Json
from capabilities.sharing.kinds import Shareable, in_order
from capabilities.sharing.notices import PRINCIPAL_IDS, announce
from storage.actor import Actor
from storage.db.sql import Prepared, integer
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import Event
from storage.lifecycle import journal
from storage.tables.directory import shares

MAX_GRANTEES = 1000

_IN_ACCOUNT = shares.c.account_id == integer("account")
_GRANTS = select(shares.c.container_id, shares.c.grantee_id, shares.c.rights).where(
    _IN_ACCOUNT, shares.c.rights != ""
)
_ALL = Prepared(_GRANTS.order_by(shares.c.grantee_id))
_OF_ONE = Prepared(
    _GRANTS.where(shares.c.container_id == integer("container")).order_by(shares.c.grantee_id)
)
_UNSUBSCRIBED = Prepared(
    select(shares.c.container_id).where(
        _IN_ACCOUNT, shares.c.grantee_id == integer("actor"), ~shares.c.subscribed
    )
)


def grants_on(tx: Tx, access: Access, container_id: int) -> dict[int, str]:
    """Rights by grantee. The owner, who holds them all, is not among them."""
    access.require(container_id, "a")
    rows = tx.rows(_OF_ONE, account=access.account_id, container=container_id)
    return {grantee: rights for _, grantee, rights in rows}


def grantee_named(tx: Tx, access: Access, address: str) -> int:
    """The account with this address, if the owner can share with it."""
    grantee_id = owner_of(tx, parse_address(address))
    if grantee_id is None or not _are_neighbours(tx, access.account_id, grantee_id):
        raise invalid(f"There is no {address} to share with", "shareWith")
    return grantee_id


def _are_neighbours(tx: Tx, one: int, other: int) -> bool:
    """Nothing is shared across tenants, where another's account answers as a missing one does."""
    return tenant_if_live(tx, one) == tenant_if_live(tx, other)


def set_rights(
    tx: Tx, access: Access, kind: Shareable, container_id: int, rights: Mapping[int, str]
) -> None:
    """Give each of these grantees exactly these letters. No letters revoke the share."""
    ledger = access.lock(tx)
    before = grants_on(tx, access, container_id)
    container = kind.load(tx, access.account_id, container_id)
    if unknown := set("".join(rights.values())) - set(ALL_RIGHTS):
        raise invalid(f"There is no right {min(unknown)!r}", "shareWith")
    changed = {g: in_order(new) for g, new in rights.items() if in_order(new) != before.get(g, "")}
    if sum(map(bool, (before | changed).values())) > MAX_GRANTEES:
        raise Refusal("overQuota", f"One thing is shared with at most {MAX_GRANTEES} others")
    for grantee_id, new in changed.items():
        old = before.get(grantee_id, "")
        if grantee_id == access.account_id:
            raise invalid("The owner always holds every right", "shareWith")
        if new and not _are_neighbours(tx, access.account_id, grantee_id):
            raise _no_principal(PRINCIPAL_IDS.encode(grantee_id))
        if not access.may(container_id, "".join(set(new) - set(old))):
            raise Refusal("forbidden", "Nobody gives a right that they do not hold")
        _store(tx, access, kind, container_id, grantee_id, rights=new)
    if changed:
        id_ = Ids(kind.id_letter, access.account_id).encode(container_id)
        changes = [(grantee, before.get(grantee, ""), new) for grantee, new in changed.items()]
        announce(tx, access, kind.name, id_, container.name, changes)
        ledger.record(kind.name, Event.UPDATED, [container_id])
        group = {"shares": before}, [container.lineage_id]
        journal.record(tx, ledger, access.actor, kind.name, "shared", [group])


def _no_principal(principal_id: str) -> Refusal:
    return invalid(f"There is no Principal {principal_id[:64]} to share with", "shareWith")


def _store(
    tx: Tx, access: Access, kind: Shareable, container_id: int, grantee_id: int, **values: object
) -> None:
    key = {"account_id": access.account_id, "container_id": container_id, "grantee_id": grantee_id}
    if values.get("rights") == "":
        tx.execute(delete(shares).filter_by(**key))
    else:
        row = key | {"kind": kind.name, "rights": "", "subscribed": True} | values
        new = tx.upsert(shares).values(row)
        tx.execute(new.on_conflict_do_update(index_elements=list(key), set_=values))


def share_with(tx: Tx, access: Access, kind: Shareable) -> dict[int, Json]:
    """`shareWith` (RFC 9670 §4) by container. It is null for those that are left out."""
    found: dict[int, Json] = {}
    for container_id, grantee_id, rights in tx.rows(_ALL, account=access.account_id):
        if access.may(container_id, "a"):
            principal_id = PRINCIPAL_IDS.encode(grantee_id)
            found.setdefault(container_id, {})[principal_id] = kind.named(rights)
    return found


def set_share_with(
    tx: Tx, access: Access, kind: Shareable, container_id: int, value: object
) -> None:
    """Replace a container's `shareWith` by what a client sent."""
    if not isinstance(value, dict | None):
        raise invalid("shareWith maps Principal ids to rights", "shareWith")
    access.lock(tx)
    before = grants_on(tx, access, container_id)
    rights = dict.fromkeys(before, "")
    for principal_id, wanted in (value or {}).items():
        if (grantee_id := PRINCIPAL_IDS.decode(principal_id)) is None:
            raise _no_principal(principal_id)
        rights[grantee_id] = kind.letters(wanted, before.get(grantee_id, ""))
    set_rights(tx, access, kind, container_id, rights)


def subscriptions(tx: Tx, access: Access) -> set[int]:
    """The containers that a sharee is subscribed to: all of theirs, until they say otherwise."""
    who = {"account": access.account_id, "actor": access.actor.account_id}
    return set(access.shared or ()).difference(tx.column(_UNSUBSCRIBED, **who))


def set_subscribed(
    tx: Tx, access: Access, kind: Shareable, container_id: int, subscribed: bool
) -> None:
    """Change a sharee's own subscription. The owner's is kept with the container."""
    assert not access.is_owner
    assert access.actor.account_id is not None
    ledger = access.lock(tx)
    access.require(container_id, "")
    if subscribed != (container_id in subscriptions(tx, access)):
        _store(tx, access, kind, container_id, access.actor.account_id, subscribed=subscribed)
        ledger.record(kind.name, Event.UPDATED, [container_id])


def followed_accounts(tx: Tx, actor: Actor) -> dict[int, Access]:
    """RFC 9670 §1.4: the session and push leave out accounts with no subscription."""
    return {
        account_id: access
        for account_id, access in reachable_accounts(tx, actor).items()
        if access.is_owner or subscriptions(tx, access)
    }
