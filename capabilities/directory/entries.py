"""What the directory's objects share: who may change them, their checks, and their audit."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sqlalchemy import ColumnElement, Row, Select, Table, insert, select, update

from capabilities.accounts.addresses import parse_address
from capabilities.accounts.audit import audit
from capabilities.accounts.authority import in_reach, keeping_an_admin, lock_directory
from capabilities.accounts.directory import domain_id
from capabilities.accounts.permissions import require
from capabilities.admin.objects import wrong_type
from capabilities.core.filters import expect, sql_filter, unsupported_filter
from capabilities.core.patch import apply_patch
from capabilities.core.wire import ACCOUNT_IDS, Ids, Json
from capabilities.directory.fields import check_lacking, required_text
from capabilities.services import Services
from storage.actor import Actor
from storage.db.sql import among
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.tables.directory import accounts, addresses, domains, mailing_lists, roles, tenants

Stored = Row[*tuple[Any, ...]]
MAX_LINKS_SHOWN = 100


@dataclass(frozen=True)
class Sort:
    """One sort of object, as others refer to it."""

    name: str
    table: Table
    ids: Ids

    def seen_by(self, actor: Actor) -> ColumnElement[bool]:
        columns = self.table.c
        reach = in_reach(actor, columns.get("tenant_id", columns.id))
        return reach & columns.deleted_at.is_(None) if "deleted_at" in columns else reach

    def encode(self, number: int | None) -> str | None:
        return None if number is None else self.ids.encode(number)

    def link(self, number: int) -> Json:
        return {"object": self.name, "id": self.ids.encode(number)}


ACCOUNT = Sort("Account", accounts, ACCOUNT_IDS)
LIST = Sort("MailingList", mailing_lists, Ids("l"))
DOMAIN = Sort("Domain", domains, Ids("d"))
TENANT = Sort("Tenant", tenants, Ids("o"))
ROLE = Sort("Role", roles, Ids("r"))


@dataclass(frozen=True)
class Desk:
    """An administrator at work in one unit."""

    tx: Tx
    services: Services
    actor: Actor
    resolve: Callable[[str], str] = str
    """Replaces a creation reference by its id."""
    hashes: Mapping[str, str | Refusal] = field(default_factory=dict)
    """Of the passwords that are being set, made before the unit."""

    def row(self, sort: Sort, id_: int) -> Stored:
        """Whether or not the actor can see it."""
        return self.tx.execute(select(sort.table).where(sort.table.c.id == id_)).one()

    def follow(self, name: str, value: object, sort: Sort, known: Collection[int] = ()) -> Stored:
        """What a reference leads to. Unless it was `known` already, the actor has to see it."""
        id_ = self.resolve(required_text(name, value))
        number = sort.ids.decode(id_)
        query = select(sort.table).where(sort.table.c.id == number)
        query = query if number in known else query.where(sort.seen_by(self.actor))
        if (row := self.tx.execute(query).first()) is None:
            missing = {"object": sort.name, "id": id_}
            description = f"The {sort.name} in {name} does not exist"
            raise Refusal("invalidForeignKey", description, objectId=missing)
        return row

    def tenant(self, value: object) -> int | None:
        """What a `memberTenantId` names. Whatever a tenant's member makes is in that tenant."""
        if value is None:
            return self.actor.tenant_id
        return int(self.follow("memberTenantId", value, TENANT).id)

    def taken(self, what: str, name: str, sort: Sort, holder: int) -> Refusal:
        """Another tenant's holder is not named."""
        columns = sort.table.c
        reach = in_reach(self.actor, columns.get("tenant_id", columns.id))
        is_seen = self.tx.execute(select(columns.id).where(columns.id == holder, reach)).first()
        more = {"objectId": sort.link(holder)} if is_seen else {}
        return Refusal("primaryKeyViolation", what, properties=[name], **more)

    def anonymous(self, text: str) -> str:
        """An address for the audit log, which keeps nothing of an account but its id."""
        with suppress(Refusal):
            address = parse_address(text)
            here = select(addresses.c.account_id).filter_by(
                domain_id=domain_id(self.tx, address.domain)
            )
            for each in address, address.without_detail():
                if row := self.tx.execute(here.filter_by(local_part=each.local_part)).first():
                    return ACCOUNT.encode(row.account_id) or text
        return text


class Entries:
    """The objects of one sort, in their shapes on the wire."""

    sort: ClassVar[Sort]
    writable: ClassVar[Sequence[str]]
    read_only: ClassVar[Sequence[str]] = ()
    lacking: ClassVar[Json] = {}
    """The properties of features that jmapd does not have, with their defaults."""
    personal: ClassVar[Collection[str]] = ()
    """The properties whose values stay out of the audit log."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.tx, self.actor = desk, desk.tx, desk.actor
        self.table = self.sort.table

    def describe(self, rows: Sequence[Stored]) -> Iterable[Json]:
        raise NotImplementedError

    def store(self, old: Stored | None, record: Json, changed: Collection[str]) -> int:
        """Check and write a whole record, new or patched, and return its id."""
        raise NotImplementedError

    def remove(self, row: Stored) -> None:
        """Refuse, or delete the row and what depends on it."""
        raise NotImplementedError

    def matching(self, text: str) -> ColumnElement[bool]:
        """The `text` filter."""
        raise NotImplementedError

    def condition(self, name: str, value: object) -> ColumnElement[bool]:
        if name == "text":
            return self.matching(expect(name, value, str))
        if name == "memberTenantId" and "tenant_id" in self.table.c:
            return self.table.c.tenant_id == (None if value is None else self.id_in(value, TENANT))
        raise unsupported_filter(name)

    def id_in(self, value: object, sort: Sort) -> int:
        """The number in a filter's id; 0, which is nobody's, if it is not one of ours."""
        return sort.ids.decode(self.desk.resolve(expect("id", value, str))) or 0

    def selection(self, filter_: Json | None = None) -> Select[int]:
        wanted = sql_filter(filter_, self.condition)
        return select(self.table.c.id).where(self.sort.seen_by(self.actor), wanted)

    def read(self, ids: Iterable[int]) -> dict[int, Json]:
        rows = self._rows(among(self.table.c.id, ids))
        records = zip(rows, self.describe(rows), strict=True)
        return {
            row.id: {"id": self.sort.encode(row.id)} | record | self.lacking_in(row)
            for row, record in records
        }

    def lacking_in(self, row: Stored) -> Json:
        return self.lacking

    def get(self, id_: int) -> Json:
        return self.read([self._row(id_).id])[id_]

    def everything(self, filter_: Json | None = None) -> list[Json]:
        self._require("Get")
        return list(self.read(self.tx.execute(self.selection(filter_)).scalars().all()).values())

    def create(self, values: Json) -> int:
        self._require("Create")
        lock_directory(self.tx)
        self._check_names(values, "@type")
        id_ = self.store(None, values, self.writable)
        self._audit("create", self.desk.row(self.sort, id_), {}, values)
        return id_

    def update(self, id_: int, patch: Json) -> None:
        self._require("Update")
        with keeping_an_admin(self.tx, self.actor):
            row = self._row(id_)
            before = self.read([id_])[id_]
            if changes := apply_patch(before, patch):
                self._check_names(changes)
                self.store(row, before | changes, changes)
                self._audit("update", self.desk.row(self.sort, id_), before, changes)

    def destroy(self, id_: int) -> None:
        self._require("Destroy")
        lock_directory(self.tx)
        self.remove(row := self._row(id_))
        self._audit("destroy", row, {}, {})

    def save(self, old: Stored | None, columns: Json, **if_new: Any) -> int:
        if old is None:
            new = insert(self.table).returning(self.table.c.id)
            return int(self.tx.execute(new, columns | if_new).scalar_one())
        self.tx.execute(update(self.table).where(self.table.c.id == old.id).values(columns))
        return int(old.id)

    def refuse_if_linked(self, why: str, *links: tuple[Sort, Iterable[int]]) -> None:
        if linked := [sort.link(id_) for sort, ids in links for id_ in ids][:MAX_LINKS_SHOWN]:
            raise Refusal("objectIsLinked", why, linkedObjects=linked)

    def _require(self, verb: str) -> None:
        require(self.actor, f"sys{self.sort.name}{verb}")

    def _rows(self, condition: ColumnElement[bool]) -> Sequence[Stored]:
        query = select(self.table).where(condition, self.sort.seen_by(self.actor))
        return self.tx.execute(query.order_by(self.table.c.id)).all()

    def _row(self, id_: int) -> Stored:
        if not (rows := self._rows(self.table.c.id == id_)):
            raise Refusal("notFound", f"There is no such {self.sort.name}")
        return rows[0]

    def _check_names(self, values: Json, *settable: str) -> None:
        for name, value in values.items():
            if name in self.lacking:
                check_lacking(name, value, self.lacking[name])
            elif name not in (*self.writable, *self.read_only, "id"):
                raise wrong_type(f"x:{self.sort.name} has no property {name[:100]}", name[:100])
            elif name not in (*self.writable, *settable):
                raise invalid(f"{name} cannot be changed", name)

    def audited(self, name: str, value: Any) -> object:
        return value

    def _audit(self, action: str, row: Stored, before: Json, given: Json) -> None:
        after = self.read([row.id]).get(row.id, {})
        changes = [
            {"field": name, "redacted": True}
            if name in self.personal
            else {"field": name}
            | {"before": self.audited(name, before.get(name))}
            | {"after": self.audited(name, after.get(name))}
            for name in (*self.writable, "@type")
            if name in given or (before and before.get(name) != after.get(name))
        ]
        is_account = self.sort is ACCOUNT
        named = {} if is_account else {"name": getattr(row, "name", None) or row.description}
        audit(
            self.tx,
            self.actor,
            action,
            f"x:{self.sort.name}",
            row.id,
            account_id=row.id if is_account else None,
            tenant_id=getattr(row, "tenant_id", row.id),
            changes=changes,
            **named,
        )
