"""Looking up accounts and addresses."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Text, and_, bindparam, select

from capabilities.accounts.addresses import Address
from capabilities.accounts.default_domain import full_address
from storage.db.sql import Prepared, among, integer
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.tables.directory import accounts, addresses, domain_names, domains

LIVE = accounts.c.deleted_at.is_(None)
"""A deleted account keeps its row and its addresses, and is otherwise as if it did not exist."""
IS_OPEN = and_(accounts.c.suspended_at.is_(None), domains.c.enabled)
"""Of an account that is joined to its domain: nothing keeps it from signing in."""

_DOMAIN = domain_names.c.name == bindparam("domain", type_=Text())
_OWNER = Prepared(
    select(addresses.c.account_id)
    .join_from(domain_names, addresses, addresses.c.domain_id == domain_names.c.domain_id)
    .join(accounts, accounts.c.id == addresses.c.account_id)
    .where(_DOMAIN, addresses.c.local_part == bindparam("local_part", type_=Text()))
    .where(addresses.c.enabled, LIVE)
)
_DOMAIN_ID = Prepared(select(domain_names.c.domain_id).where(_DOMAIN))
_MAIN_ADDRESSES = Prepared(
    select(accounts.c.id, accounts.c.name, domains.c.name)
    .join_from(accounts, domains)
    .where(among(accounts.c.id, "ids"))
)
_TENANT = Prepared(select(accounts.c.tenant_id).where(accounts.c.id == integer("account"), LIVE))


def owner_of(tx: Tx, address: Address) -> int | None:
    row = tx.row(_OWNER, domain=address.domain, local_part=address.local_part)
    return row[0] if row else None


def domain_id(tx: Tx, name: str) -> int | None:
    row = tx.row(_DOMAIN_ID, domain=name)
    return row[0] if row else None


def first_admin(tx: Tx) -> int | None:
    admins = select(accounts.c.id).where(accounts.c.role == "admin", accounts.c.tenant_id.is_(None))
    return tx.execute(admins.where(LIVE).order_by(accounts.c.id).limit(1)).scalar()


def account_named(tx: Tx, name: str) -> int:
    """The account that has an address, as its own or as an alias."""
    if (account_id := owner_of(tx, full_address(tx, name))) is None:
        raise Refusal("notFound", f"No account has the address {name}")
    return account_id


def is_live(tx: Tx, account_id: int) -> bool:
    return bool(tx.execute(select(LIVE).where(accounts.c.id == account_id)).scalar())


def tenant_if_live(tx: Tx, account_id: int) -> list[int | None]:
    """The account's tenant, which is None outside any. Empty if it is deleted or missing."""
    return list(tx.column(_TENANT, account=account_id))


def main_addresses(tx: Tx, account_ids: Iterable[int]) -> dict[int, str]:
    rows = tx.rows(_MAIN_ADDRESSES, ids=account_ids)
    return {account_id: f"{name}@{domain}" for account_id, name, domain in rows}


def addresses_of(tx: Tx, account_ids: Iterable[int]) -> dict[int, list[Address]]:
    """Every address of each account, aliases included."""
    found: dict[int, list[Address]] = {}
    for account_id, local_part, domain in tx.execute(
        select(addresses.c.account_id, addresses.c.local_part, domains.c.name)
        .join_from(addresses, domains)
        .where(among(addresses.c.account_id, account_ids), addresses.c.enabled)
        .order_by(domains.c.name, addresses.c.local_part)
    ):
        found.setdefault(account_id, []).append(Address(local_part, domain))
    return found


def all_account_ids(tx: Tx, *, kept: bool = True) -> Sequence[int]:
    """With the deleted ones that are `kept`, but never one that is being destroyed."""
    chosen = LIVE | accounts.c.kept_until.is_not(None) if kept else LIVE
    return tx.execute(select(accounts.c.id).where(chosen).order_by(accounts.c.id)).scalars().all()


def all_domain_names(tx: Tx) -> set[str]:
    return set(tx.execute(select(domain_names.c.name)).scalars())
