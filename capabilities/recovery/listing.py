"""Finding and describing what is in an account's archive."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, exists, func, literal_column, or_, select

from capabilities.blobs.ids import blob_id
from capabilities.core.wire import ACCOUNT_IDS, Ids, Json, utc_date
from capabilities.services import Services
from storage.db.sql import Bulk, Prepared, among, contains, integer
from storage.db.tx import Tx
from storage.lifecycle.items import Archived, awaits_destruction, in_archive, restorable
from storage.lifecycle.kinds import Kind
from storage.tables.items import IS_NO_MAIL, activities, contents, imports, items
from storage.text import fold

LETTER = "K"
ACTIVITY_LETTER = "Y"
ADDED = (
    "folders",
    "deletedBy",
    "originalId",
    "restoreError",
    "isVersion",
    "isHeldOnly",
    "nodeType",
    "activityId",
    "isSuperseded",
    "isDestroyed",
)
"""The properties that only our own name has."""

_ITS_CONTENT = (contents.c.account_id == items.c.account_id) & (
    contents.c.content_id == items.c.content_id
)
_ITS_ACTIVITY = (activities.c.account_id == items.c.account_id) & (
    activities.c.id == items.c.activity_id
)
_ANY_IMPORT = Prepared(
    select(imports.c.key).where(imports.c.account_id == integer("account")).limit(1)
)
_DESCRIBE = {
    held: Prepared(
        select(items.c.archived_at, contents.c.title, contents.c.author, items.c.archived_by)
        .add_columns(activities.c.actor_name, activities.c.protocol, activities.c.client)
        .add_columns(
            restorable(integer("now")), awaits_destruction(integer("now")), activities.c.id
        )
        .add_columns(*(items.c[name] for name in Archived.__struct_fields__))
        .select_from(items.join(contents, _ITS_CONTENT).outerjoin(activities, _ITS_ACTIVITY))
        .where(items.c.account_id == integer("account"), among(items.c.id, "ids"))
        .where(in_archive(integer("now"), held=held))
    )
    for held in (False, True)
}
_NO_DEADLINE = "9999-12-31T23:59:59Z"

IS_VERSION = items.c.version_of.is_not(None)
IS_SUPERSEDED = items.c.superseded_by.is_not(None)


def is_of_kind(kind: Kind) -> ColumnElement[bool]:
    """All kinds but mail have an index of their own, so that mail does not hide them."""
    same = items.c.kind == kind.value
    return same if kind is Kind.EMAIL else same & literal_column(f"(items.{IS_NO_MAIL})")


def summary_has(text: str) -> ColumnElement[bool]:
    """The sender, subject, name or title has this in it, whatever its case and accents."""
    return exists().where(_ITS_CONTENT, contains(contents.c.folded, fold(text)))


def anything_has(tx: Tx, services: Services, account_id: int, text: str) -> ColumnElement[bool]:
    """The summary has the text, or the body has its words. Have the indexer catch up first."""
    matches = [summary_has(text)]
    for name, kind in services.registry.kinds.items():
        if found := services.store.finder.find(tx, account_id, text, kind.searched_fields):
            matches.append((items.c.kind == name) & among(items.c.content_id, found))
    return or_(*matches)


def deletion_order(tx: Tx, account_id: int, *, held: bool = False) -> list[ColumnElement[Any]]:
    """Archive numbers rise with time, and have an index, but imported items bring older dates."""
    if held:
        # What only a hold keeps has no archive number.
        return [items.c.archived_at, func.coalesce(items.c.archive_number, 0), items.c.id]
    has_imports = tx.row(_ANY_IMPORT, account=account_id) is not None
    return [*([items.c.archived_at] if has_imports else []), items.c.archive_number]


def find(
    tx: Tx,
    account_id: int,
    *conditions: ColumnElement[bool],
    order: Sequence[ColumnElement[Any]] = (),
    limit: int | None = None,
    held: bool = False,
) -> Sequence[int]:
    """Restorable items, newest first where `order` leaves it open. See `in_archive` for `held`."""
    query = (
        select(items.c.id)
        .where(items.c.account_id == account_id, in_archive(tx.now, held=held), *conditions)
        .order_by(*order, *(each.desc() for each in deletion_order(tx, account_id, held=held)))
    )
    return tx.column(Bulk(query.limit(limit)))


def by_kind(tx: Tx, account_id: int, ids: Collection[int]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    query = select(items.c.kind, items.c.id).filter_by(account_id=account_id)
    for kind, id_ in tx.execute(query.where(among(items.c.id, ids))):
        found.setdefault(kind, []).append(id_)
    return found


def describe(
    tx: Tx, services: Services, account_id: int, ids: Collection[int], *, held: bool = False
) -> dict[int, Json]:
    """The properties of those that are restorable, but for `id` and a script's `content`."""
    rows = tx.rows(_DESCRIBE[held], account=account_id, ids=ids, now=tx.now)
    found = [(Archived(*row[10:]), row[:10]) for row in rows]
    kinds = services.registry.kinds
    folders = {
        name: kinds[name].describe_origins(
            tx, account_id, {item.origin for item, _ in found if item.kind == name}
        )
        for name in {item.kind for item, _ in found}
    }
    summaries: dict[int, Json] = {}
    for name in folders:
        contents = [item.content_id for item, _ in found if item.kind == name]
        summaries |= kinds[name].summarise_contents(tx, account_id, contents)
    records = {}
    for item, (archived_at, title, author, by, name, protocol, client, *standing) in found:
        is_restorable, is_destroyed, activity_id = standing
        has_deadline = is_restorable or is_destroyed
        kind = kinds[item.kind]
        who = {"accountId": by and ACCOUNT_IDS.encode(by), "name": name}
        records[item.id] = {
            "@type": item.kind,
            "accountId": ACCOUNT_IDS.encode(account_id),
            "archivedAt": utc_date(archived_at),
            "archivedUntil": utc_date(item.archived_until) if has_deadline else _NO_DEADLINE,
            "blobId": blob_id(account_id, item.content_id),
            "status": "archived",
            **kind.summarise(item, title, author),
            **summaries.get(item.content_id, {}),
            "folders": folders[item.kind][item.origin],
            "deletedBy": who | {"protocol": protocol, "client": client or None},
            "originalId": Ids(kind.id_letter, account_id).encode(item.former_id or item.id),
            "isVersion": item.former_id is not None,
            "isHeldOnly": not has_deadline,
            "isDestroyed": bool(is_destroyed),
            "isSuperseded": item.superseded_by is not None,
            "activityId": activity_id and Ids(ACTIVITY_LETTER, account_id).encode(activity_id),
            "restoreError": item.restore_error,
        }
    return records
