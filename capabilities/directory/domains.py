"""`x:Domain`. Addresses refer to a domain by its id, so they all follow when it is renamed."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, insert, select, update

from capabilities.accounts.addresses import Address, parse_domain
from capabilities.accounts.audit import audit_move
from capabilities.accounts.authority import permissions_of
from capabilities.accounts.directory import LIVE, domain_id
from capabilities.accounts.permissions import ADMIN, require, require_grantable
from capabilities.accounts.sessions import end_sessions
from capabilities.admin.objects import validation_failed
from capabilities.core.filters import expect
from capabilities.core.wire import Json, utc_date
from capabilities.directory import fields
from capabilities.directory.addressed import checked_target, follow_rename, local_parts
from capabilities.directory.entries import DOMAIN, TENANT, Entries, Sort, Stored
from capabilities.directory.limits import check_limits
from capabilities.directory.tenancy import OWNER, check_tenancy
from storage.db.sql import among, contains
from storage.errors import Refusal
from storage.ledger import recount_tenant
from storage.tables.directory import accounts, addresses, domain_names, domains, mailing_lists
from storage.tables.submission import dkim_keys
from storage.text import fold, storable


def _checked_name(name: str, value: str) -> str:
    try:
        return parse_domain(value)
    except Refusal as refusal:
        raise validation_failed(refusal.description, "Invalid", name, value=value[:253]) from None


def _has_sub_addressing(value: object) -> bool:
    if value != {"@type": "Disabled"}:
        fields.check_lacking("subAddressing", value, {"@type": "Enabled"})
    return value != {"@type": "Disabled"}


class Domains(Entries):
    sort = DOMAIN
    writable = (
        *("name", "aliases", "isEnabled", "description", "logo", "memberTenantId"),
        *("catchAllAddress", "subAddressing"),
    )
    read_only = "createdAt", "dnsZoneFile"
    lacking = {
        "directoryId": None,
        "allowRelaying": False,
        "reportAddressUri": "mailto:postmaster",
        "certificateManagement": {"@type": "Manual"},
        "dnsManagement": {"@type": "Manual"},
        "dkimManagement": {"@type": "Automatic"},
    }
    personal = ("logo",)

    def describe(self, rows: Sequence[Stored]) -> Iterable[Json]:
        names = self._names([row.id for row in rows])
        for row in rows:
            yield {
                "name": row.name,
                "aliases": fields.as_set(name for name in names[row.id] if name != row.name),
                "isEnabled": row.enabled,
                "description": row.description,
                "logo": row.logo,
                "memberTenantId": TENANT.encode(row.tenant_id),
                "catchAllAddress": row.catch_all,
                "subAddressing": {"@type": "Enabled" if row.sub_addressing else "Disabled"},
                "createdAt": utc_date(row.created_at),
            }

    def condition(self, name: str, value: object) -> ColumnElement[bool]:
        if name != "name":
            return super().condition(name, value)
        text = expect(name, value, str)
        try:
            return domains.c.name == parse_domain(text)
        except Refusal:
            return domains.c.name == ""

    def matching(self, text: str) -> ColumnElement[bool]:
        rows = self.tx.execute(select(domains.c.id, domains.c.description))
        described = [id_ for id_, about in rows if about and fold(text) in fold(about)]
        return among(domains.c.id, described) | exists().where(
            domain_names.c.domain_id == domains.c.id,
            contains(domain_names.c.name, storable(text).strip().lower()),
        )

    def store(self, old: Stored | None, record: Json, changed: Collection[str]) -> int:
        name = _checked_name("name", fields.required_text("name", record.get("name")))
        aliases = fields.members("aliases", record.get("aliases"))
        names = {name, *(_checked_name("aliases", each) for each in aliases)}
        for each in sorted(names):
            if (holder := domain_id(self.tx, each)) not in (None, old and old.id):
                where = "name" if each == name else "aliases"
                raise self.desk.taken(f"The domain {each} is taken", where, DOMAIN, holder or 0)
        target = fields.text("catchAllAddress", record.get("catchAllAddress"))
        tenant_id = self.desk.tenant(record.get("memberTenantId"))
        columns = {
            "name": name,
            "tenant_id": tenant_id,
            "description": fields.text("description", record.get("description")),
            "logo": fields.text("logo", record.get("logo"), fields.MAX_LOGO),
            "enabled": fields.switch("isEnabled", record.get("isEnabled")),
            "sub_addressing": _has_sub_addressing(record.get("subAddressing")),
            "catch_all": target and checked_target(self.tx, "catchAllAddress", target),
        }
        id_ = self.save(old, columns, created_at=self.tx.now)
        self._rename(id_, names)
        if tenant_id not in (None, old and old.tenant_id):
            check_limits(self.tx, tenant_id, ["maxDomains"])
            if old:
                self._bring_into_tenant(old, tenant_id or 0)
        if old and old.enabled and not columns["enabled"]:
            for account_id in self._manage_residents(id_):
                end_sessions(self.tx, account_id)
        return id_

    def remove(self, row: Stored) -> None:
        why = f"{row.name} still has addresses, of lists or of accounts, counting deleted ones"
        self.refuse_if_linked(why, *((sort, self._owners(sort, row.id)) for sort in OWNER))
        self._give_up(self._names([row.id])[row.id])
        self.tx.execute(delete(domains).filter_by(id=row.id))

    def audited(self, name: str, value: Any) -> object:
        return self.desk.anonymous(value) if value and name == "catchAllAddress" else value

    def _names(self, ids: Collection[int]) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {id_: [] for id_ in ids}
        query = select(domain_names).where(among(domain_names.c.domain_id, ids)).order_by("name")
        for name, id_ in self.tx.execute(query):
            names[id_].append(name)
        return names

    def _rename(self, id_: int, names: set[str]) -> None:
        had = set(self._names([id_])[id_])
        if new := names - had:
            # A name draws the mail of everyone on the server, whichever domain it is given to.
            require(self.actor, "sysDomainCreate")
            self.tx.execute(insert(domain_names), [{"name": n, "domain_id": id_} for n in new])
        if dropped := had - names:
            self._give_up(dropped)
            self._follow(self.desk.row(DOMAIN, id_), dropped)

    def _follow(self, row: Stored, dropped: Collection[str]) -> None:
        """A name that is dropped is an outside one, to which lists would otherwise relay.

        An address that led nowhere here is left as it is, since it may be real out there.
        """
        known = local_parts(self.tx, row.id) | {"postmaster"}

        def renamed(address: Address) -> Address:
            spellings = address.local_part, address.without_detail().local_part
            if address.domain in dropped and (row.catch_all or not known.isdisjoint(spellings)):
                return address._replace(domain=row.name)
            return address

        follow_rename(self.desk, renamed)

    def _give_up(self, names: Collection[str]) -> None:
        # Whoever is given a name next must not sign with a key that is still published.
        self.tx.execute(delete(dkim_keys).where(dkim_keys.c.domain.in_(names)))
        self.tx.execute(delete(domain_names).where(domain_names.c.name.in_(names)))

    def _owners(self, sort: Sort, id_: int) -> Sequence[int]:
        owner = OWNER[sort]
        query = select(owner).where(addresses.c.domain_id == id_, owner.is_not(None)).distinct()
        return self.tx.execute(query.order_by(owner)).scalars().all()

    def _manage_residents(self, id_: int) -> Sequence[int]:
        """The accounts whose main address is in the domain. None may hold more than the actor."""
        query = select(accounts.c.id).filter_by(domain_id=id_).order_by("id")
        residents = self.tx.execute(query).scalars().all()
        if not self.actor.permissions >= ADMIN:
            for account_id in residents:
                require_grantable(self.actor, permissions_of(self.tx, account_id))
        return residents

    def _bring_into_tenant(self, old: Stored, tenant_id: int) -> None:
        """Its accounts and lists come along. Leaving for no tenant, it leaves them where they are,
        since a tenant's administrator would become the server's."""
        if residents := self._manage_residents(old.id):
            require(self.actor, "sysAccountUpdate")
        kept = select(accounts.c.id).filter_by(domain_id=old.id, tenant_id=old.tenant_id)
        for account_id in self.tx.execute(kept.where(~LIVE)).scalars().all():
            audit_move(self.tx, self.actor, account_id, tenant_id)
        for table in accounts, mailing_lists:
            moving = update(table).filter_by(domain_id=old.id, tenant_id=old.tenant_id)
            self.tx.execute(moving.values(tenant_id=tenant_id))
        self._manage_residents(old.id)
        for sort in OWNER:
            check_tenancy(self.tx, sort, self._owners(sort, old.id))
        check_limits(self.tx, tenant_id, ["maxAccounts", "maxGroups", "maxMailingLists"])
        for each in old.tenant_id, tenant_id:
            recount_tenant(self.tx, each)
        for account_id in residents:
            end_sessions(self.tx, account_id)
