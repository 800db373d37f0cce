"""Making, editing, removing and restoring items. No bytes are ever copied."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

import msgspec
import orjson
from sqlalchemy import ColumnElement, Text, and_, bindparam, func, insert, null, select, update

from storage.actor import Actor
from storage.blobs.store import Blob, insert_blob
from storage.ceiling import check_ceiling
from storage.clock import whole_seconds
from storage.db.sql import Bulk, Prepared, among, integer, numbered, prepared_insert
from storage.db.tx import Row, Tx
from storage.errors import Refusal
from storage.ledger import Event, Ledger
from storage.lifecycle import journal
from storage.lifecycle.holds import is_covered
from storage.lifecycle.journal import ALIVE, CONTENT, IN
from storage.lifecycle.kinds import ARCHIVE, COUNT_LIMITS, Kind, is_listed
from storage.lifecycle.purge import purge
from storage.search.index import enqueue
from storage.settings import item_retention
from storage.tables.items import contents, items
from storage.text import fold

NO_KEYWORDS = " "
NO_ORIGIN = "[]"
"""Where an imported item was is not known, so it goes back to its kind's default place."""


class Removable(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def lineage_id(self) -> int: ...
    @property
    def size(self) -> int: ...


class Removal(msgspec.Struct, frozen=True):
    ids: list[int]
    lineages: list[int]
    size: int
    """Of them all."""

    @staticmethod
    def of(removed: Collection[Removable]) -> "Removal":
        ids, lineages = [item.id for item in removed], [item.lineage_id for item in removed]
        return Removal(ids, lineages, sum(item.size for item in removed))


class Archived(msgspec.Struct, frozen=True, gc=False):
    id: int
    kind: str
    content_id: int
    lineage_id: int
    size: int
    created_at: int
    thread_id: int
    keywords: str
    archived_until: int
    origin: str
    restore_error: str | None
    former_id: int | None = None
    """For an earlier version, the id of the item that was edited."""
    superseded_by: int | None = None

    def bound_for(self, origin: str) -> "Archived":
        """The item, to be restored to another place than its own."""
        elsewhere = msgspec.structs.replace(self, origin=origin)
        return _Redirected(*msgspec.structs.astuple(elsewhere), self.origin)  # type: ignore[call-arg]


class _Redirected(Archived, frozen=True, gc=False):
    own_origin: str = NO_ORIGIN


def restorable(now: int | ColumnElement[int]) -> ColumnElement[bool]:
    """The archive as its owner sees it. An expired item is out of it before any clean-up."""
    return and_(
        items.c.archived_at.is_not(None),
        items.c.archive_number.is_not(None),
        items.c.archived_until > now,
    )


def in_archive(now: int | ColumnElement[int], *, held: bool) -> ColumnElement[bool]:
    """With `held`, the archive as an administrator sees it: with what only a hold keeps, or the
    delay on deleting forever."""
    if not held:
        return restorable(now)
    return items.c.archived_at.is_not(None) & ((items.c.archived_until > now) | is_covered())


def only_held(now: int | ColumnElement[int]) -> ColumnElement[bool]:
    return in_archive(now, held=True) & ~restorable(now)


def awaits_destruction(now: int | ColumnElement[int]) -> ColumnElement[bool]:
    """It was deleted forever, and the delay on that has not passed."""
    return and_(
        items.c.archived_at.is_not(None),
        items.c.archive_number.is_(None),
        items.c.archived_until > now,
    )


_MINE = items.c.account_id == integer("account")
_LISTED = numbered("ids")
_ADD_CONTENT = prepared_insert(contents)
_ADD_ITEM = prepared_insert(
    items,
    *("account_id", "id", "kind", "content_id", "lineage_id", "size", "created_at", "modseq"),
    *("thread_id", "keywords"),
)
_ARCHIVE = Prepared(
    update(items)
    .where(_MINE, items.c.id == _LISTED.c.value)
    .values(
        archived_at=integer("at"),
        archived_until=integer("until"),
        archive_number=integer("first") + _LISTED.c.key,
        archived_by=integer("by"),
        activity_id=integer("activity"),
        origin=bindparam("place", type_=Text()),
    )
)
_SIZE = Prepared(select(func.sum(items.c.size)).where(_MINE, among(items.c.id, "ids")))
ARCHIVED = select(*(items.c[name] for name in Archived.__struct_fields__))
_LOAD = {
    held: Bulk(
        ARCHIVED.where(
            _MINE, among(items.c.id, "ids"), in_archive(integer("now"), held=held)
        ).order_by(items.c.id)
    )
    for held in (False, True)
}
_IDS = select(items.c.id, items.c.archived_at).where(_MINE)
_NEVER_RESTORED = Bulk(_IDS.where(among(items.c.id, "ids"), items.c.lineage_id == items.c.id))
_RESTORED = Bulk(_IDS.where(among(items.c.lineage_id, "ids"), items.c.lineage_id != items.c.id))
_ARCHIVE_COLUMNS = (
    *("archived_at", "archived_until", "archive_number", "archived_by"),
    *("activity_id", "origin", "restore_error", "version_of", "former_id", "superseded_by"),
)
_THE_ITEM = _MINE, items.c.id == integer("item"), items.c.archived_at.is_(None)
_SAME = "account_id", "kind", "content_id", "size", "created_at", "modseq", "keywords"
_ADD_VERSION = Prepared(
    insert(items)
    .from_select(
        [*_SAME, "id", "lineage_id", "version_of", "former_id"],
        select(*(items.c[name] for name in _SAME))
        .add_columns(integer("version").label("new_id"), integer("version").label("new_lineage"))
        .add_columns(items.c.lineage_id, items.c.id)
        .where(*_THE_ITEM),
    )
    .returning(items.c.version_of, items.c.size, items.c.content_id)
)
_LIVE_CONTENT = Prepared(select(*items.c["lineage_id", "size", "content_id"]).where(*_THE_ITEM))
_POINT = Prepared(
    update(items)
    .where(*_THE_ITEM)
    .values(content_id=integer("content"), size=integer("bytes"), modseq=integer("changed"))
)
_REVIVE = Prepared(
    update(items)
    .where(_MINE, items.c.id == _LISTED.c.value)
    .values(id=integer("first") + _LISTED.c.key, modseq=integer("changed"))
    .values(dict.fromkeys(_ARCHIVE_COLUMNS, null()))
)


def add_content(
    tx: Tx, ledger: Ledger, kind: Kind, blob: Blob, title: str, author: str = ""
) -> int:
    """Store a sealed blob as content, to be indexed. Make an item on it in the same unit.

    A blob that has a row already must be an upload of this account's, and never yet a content.
    """
    check_ceiling(tx, ledger)
    content_id = blob.id or insert_blob(tx, ledger, blob)
    tx.run(
        _ADD_CONTENT,
        account_id=ledger.account_id,
        content_id=content_id,
        kind=kind.value,
        title=title,
        author=author,
        folded=fold(f"{title}\n{author}"),
    )
    enqueue(tx, ledger.account_id, kind, content_id)
    return content_id


def retitle(tx: Tx, account_id: int, content_id: int, title: str, author: str = "") -> None:
    """Change what the archive lists and finds a content by."""
    its = contents.c.account_id == account_id, contents.c.content_id == content_id
    folded = fold(f"{title}\n{author}")
    tx.execute(update(contents).where(*its).values(title=title, author=author, folded=folded))


def count_live(tx: Tx, account_id: int, kind: Kind) -> int:
    live = {"account_id": account_id, "kind": kind.value, "archived_at": None}
    return int(tx.execute(select(func.count(items.c.id)).filter_by(**live)).scalar_one())


def _check_count(tx: Tx, ledger: Ledger, kind: Kind, more: int) -> None:
    if (limit := ledger.count_limits.get(COUNT_LIMITS.get(kind, ""))) is not None:
        # Counted once for a run of additions, which `_retire` ends.
        counts = tx.memo.setdefault((_check_count, ledger.account_id), {})
        if kind not in counts:
            counts[kind] = count_live(tx, ledger.account_id, kind)
        if counts[kind] + more > limit:
            raise Refusal("overQuota", f"The account's {COUNT_LIMITS[kind]} is {limit}")
        counts[kind] += more


def create(
    tx: Tx,
    ledger: Ledger,
    kind: Kind,
    content_id: int,
    size: int,
    created_at: int,
    *,
    thread_id: int | None = None,
    keywords: str = NO_KEYWORDS,
) -> int:
    """Make a live item, within the account's quota, and return its id, which is its lineage too."""
    _check_count(tx, ledger, kind, 1)
    ledger.charge(size, kind.messages(1))
    item_id = ledger.take_ids()
    tx.run(
        _ADD_ITEM,
        account_id=ledger.account_id,
        id=item_id,
        kind=kind.value,
        content_id=content_id,
        lineage_id=item_id,
        size=size,
        created_at=created_at,
        modseq=ledger.modseq,
        thread_id=thread_id,
        keywords=keywords,
    )
    return item_id


def remove(
    tx: Tx,
    ledger: Ledger,
    actor: Actor,
    kind: Kind,
    by_origin: Mapping[str, Removal],
    *,
    from_trash: bool = False,
) -> None:
    """Take live items out of an account: the one way out, for every protocol and job.

    They are grouped by origin, the JSON from which their kind will know where to put them back.
    """
    for origin, removed in by_origin.items():
        ledger.charge(-removed.size, -kind.messages(len(removed.ids)))
        before = {ALIVE: True, IN: orjson.loads(origin)}, removed.lineages
        action = "emptied" if from_trash else "removed"
        activity_id = journal.record(tx, ledger, actor, kind.value, action, [before])
        _retire(tx, ledger, actor, removed, origin, activity_id, item_retention(tx), listed=True)


def set_origin(tx: Tx, account_id: int, ids: Collection[int], origin: str) -> None:
    """Have items that this unit has archived go back to another place than they last had."""
    these = items.c.account_id == account_id, among(items.c.id, ids)
    tx.execute(update(items).where(*these, items.c.archived_at.is_not(None)).values(origin=origin))


def discard(tx: Tx, ledger: Ledger, actor: Actor, kind: Kind, item: Removable, origin: str) -> None:
    """Remove an item that its owner never saw. It is kept only if a hold covers it."""
    ledger.charge(-item.size, -kind.messages(1))
    _retire(tx, ledger, actor, Removal.of([item]), origin, None, None, listed=False)


def replace(
    tx: Tx,
    ledger: Ledger,
    actor: Actor,
    kind: Kind,
    item_id: int,
    content_id: int,
    size: int,
    origin: str,
    instead_of: Archived | None = None,
    along: journal.State | None = None,
) -> None:
    """Give a live item new content, within quota. It keeps its id, lineage and time of creation.

    The version before is kept as a removed item would be, and can be restored beside it, to
    `origin`. The caller records the change in its own streams. To go back to an earlier version,
    pass that as `instead_of`: the two change places. `along` has other facets as they were.
    """
    its = {"account": ledger.account_id, "item": item_id}
    version_id = ledger.take_ids()
    if instead_of:
        lineage_id, old_size, old_content = _exchange(tx, ledger, item_id, instead_of, version_id)
    else:
        [(lineage_id, old_size, old_content)] = tx.rows(_ADD_VERSION, version=version_id, **its)
    ledger.charge(size - old_size, 0)
    tx.run(_POINT, content=content_id, bytes=size, changed=ledger.modseq, **its)
    before = {CONTENT: old_content, **(along or {})}, [lineage_id]
    activity_id = journal.record(tx, ledger, actor, kind.value, "overwritten", [before])
    _retire(
        tx,
        ledger,
        actor,
        Removal([version_id], [version_id], old_size),
        origin,
        activity_id,
        item_retention(tx),
        listed=kind.lists_versions,
    )


def _exchange(tx: Tx, ledger: Ledger, item_id: int, version: Archived, new_id: int) -> Row:
    """Make an archived row into a copy of a live item, as _ADD_VERSION would add one."""
    [live] = tx.rows(_LIVE_CONTENT, account=ledger.account_id, item=item_id)
    values = dict(zip(("version_of", "size", "content_id"), live, strict=True))
    values |= {"id": new_id, "lineage_id": new_id, "former_id": item_id, "restore_error": None}
    tx.execute(update(items).filter_by(account_id=ledger.account_id, id=version.id).values(values))
    ledger.kept_bytes -= version.size
    if is_listed(version.kind, version.former_id):
        ledger.record(ARCHIVE, Event.DESTROYED, [version.id])
    return live


def _retire(
    tx: Tx,
    ledger: Ledger,
    actor: Actor,
    removed: Removal,
    origin: str,
    activity_id: int | None,
    retention: int | None,
    *,
    listed: bool,
) -> None:
    tx.memo.pop((_check_count, ledger.account_id), None)
    ids, size, now = removed.ids, removed.size, whole_seconds(tx.now)
    if retention is None:
        # What a hold keeps from being purged is archived as expired, out of its owner's sight.
        ids, first = list(purge(tx, ledger, ids)), None
        size = int(tx.column(_SIZE, account=ledger.account_id, ids=ids)[0]) if ids else 0
    else:
        first = ledger.take_archive_numbers(len(ids))
        ledger.record(ARCHIVE, Event.CREATED, ids if listed else ())
    if ids:
        ledger.kept_bytes += size
        tx.run(
            _ARCHIVE,
            account=ledger.account_id,
            ids=ids,
            at=now,
            until=whole_seconds(now + (retention or 0)),
            first=first,
            by=actor.account_id,
            activity=activity_id,
            place=origin,
        )


def add_archived(
    tx: Tx,
    ledger: Ledger,
    kind: Kind,
    content_id: int,
    size: int,
    thread_id: int | None,
    created_at: int,
    archived_at: int,
    archived_until: int,
) -> int:
    """Make an item that was removed on another server, and return its id."""
    item_id = ledger.take_ids()
    row = {
        "account_id": ledger.account_id,
        "id": item_id,
        "kind": kind.value,
        "content_id": content_id,
        "lineage_id": item_id,
        "size": size,
        "created_at": created_at,
        "modseq": ledger.modseq,
        "thread_id": thread_id,
        "keywords": NO_KEYWORDS,
        "archived_at": archived_at,
        "archived_until": archived_until,
        "archive_number": ledger.take_archive_numbers(1),
        "origin": NO_ORIGIN,
    }
    tx.execute(insert(items), row)
    ledger.kept_bytes += size
    ledger.record(ARCHIVE, Event.CREATED, [item_id])
    return item_id


def load_archived(
    tx: Tx, account_id: int, ids: Iterable[int], *, held: bool = False
) -> list[Archived]:
    """Those of the items that can be restored, in the order in which they were made."""
    return list(map(Archived, *tx.columns(_LOAD[held], account=account_id, ids=ids, now=tx.now)))


def archived_with(tx: Tx, account_id: int, content_id: int) -> Archived | None:
    """An item in the archive that has this content, such as an earlier version."""
    ids = select(items.c.id).filter_by(account_id=account_id, content_id=content_id)
    return next(iter(load_archived(tx, account_id, tx.execute(ids).scalars())), None)


def by_lineage(
    tx: Tx, account_id: int, lineage_ids: Collection[int]
) -> tuple[list[int], list[Archived]]:
    """The ids of those that are live, and those that can be restored."""
    rows = [*tx.rows(_NEVER_RESTORED, account=account_id, ids=lineage_ids)]
    if len(rows) < len(lineage_ids):
        rows += tx.rows(_RESTORED, account=account_id, ids=lineage_ids)
    archived = [id_ for id_, at in rows if at is not None]
    live = [id_ for id_, at in rows if at is None]
    return live, load_archived(tx, account_id, archived) if archived else []


def restore(
    tx: Tx, ledger: Ledger, actor: Actor, kind: Kind, archived: Sequence[Archived]
) -> range:
    """Make archived items live under new ids, which are returned in the same order.

    The caller puts them back in their containers, in the same unit.
    """
    ids = [item.id for item in archived]
    _check_count(tx, ledger, kind, len(ids))
    size = sum([item.size for item in archived])
    ledger.charge(size, kind.messages(len(ids)))
    ledger.kept_bytes -= size
    first = ledger.take_ids(len(ids))
    tx.run(_REVIVE, account=ledger.account_id, ids=ids, first=first, changed=ledger.modseq)
    listed = ids if kind.lists_versions else [i.id for i in archived if i.former_id is None]
    ledger.record(ARCHIVE, Event.DESTROYED, listed)
    by_origin = defaultdict(list)
    for item in archived:
        origin = item.own_origin if isinstance(item, _Redirected) else item.origin
        by_origin[origin].append(item.lineage_id)
    before = [({ALIVE: False, IN: orjson.loads(o)}, these) for o, these in by_origin.items()]
    journal.record(tx, ledger, actor, kind.value, "restored", before)
    return range(first, first + len(ids))
