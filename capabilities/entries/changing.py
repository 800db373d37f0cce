"""Every change to an entry, from any protocol: its rows, its life cycle, and both change feeds."""

import hashlib
import uuid
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter

import msgspec
import orjson
from sqlalchemy import Table, null, select, update

from capabilities.core.access import Access
from capabilities.core.wire import Ids, Json
from capabilities.entries import loading
from capabilities.entries.collections import (
    check_details,
    check_name,
    drop_collection,
    load_collection,
)
from capabilities.entries.kinds import Content, Entry, EntryKind, UidSource
from storage import names
from storage.blobs.store import Blob
from storage.clock import whole_seconds
from storage.db.database import CHUNK
from storage.db.sql import Prepared, among, integer, prepared_insert
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import Event, Ledger
from storage.lifecycle import items as lifecycle
from storage.lifecycle import journal
from storage.lifecycle.items import Archived
from storage.tables.entries import entries
from storage.text import storable

MAX_UID_BYTES = 1024
_MAX_TITLE = 1024

_ADD = prepared_insert(entries)
_PUT_IN = Prepared(
    update(entries)
    .where(entries.c.account_id == integer("account"), entries.c.content_id == integer("content"))
    .values(id=integer("item"), collection_id=integer("collection"))
)
_TAKE_OUT = Prepared(
    update(entries)
    .where(entries.c.account_id == integer("account"), among(entries.c.id, "ids"))
    .values(id=null(), collection_id=null())
)


class UidConflict(Refusal):
    def __init__(self, access: Access, kind: EntryKind, other: Entry, description: str) -> None:
        existing = Ids(kind.letter, access.account_id).encode(other.id)
        super().__init__("alreadyExists", description, existingId=existing)
        self.other = other


def new_name(kind: EntryKind) -> str:
    return f"{uuid.uuid4()}{kind.suffix}"


def new_uid() -> str:
    return str(uuid.uuid4())


def etag_of(sha256: bytes) -> str:
    return sha256[:16].hex()


def etag_with(etag: str, uid: str) -> str:
    """For content that is served with another UID than its own."""
    return etag_of(hashlib.sha256(f"{etag}{uid}".encode()).digest())


def check_size(kind: EntryKind, size: int) -> None:
    if size > kind.max_size:
        raise Refusal("tooLarge", f"A {kind.item} has at most {kind.max_size} bytes")


@cache
def _adding(table: Table) -> Prepared:
    return prepared_insert(table)


def add_content(
    tx: Tx,
    ledger: Ledger,
    kind: EntryKind,
    content: Content,
    blob: Blob,
    name: str,
    details: str | None = None,
    uid: str | None = None,
) -> int:
    """Store content with its rows, in no collection yet. `uid` is for content that has none."""
    check_size(kind, blob.size)
    title, author = storable(content.title[:_MAX_TITLE]), storable(content.author[:_MAX_TITLE])
    content_id = lifecycle.add_content(tx, ledger, kind.item, blob, title, author)
    add_rows(
        tx, ledger.account_id, content_id, kind, content, etag_of(blob.sha256), name, details, uid
    )
    return content_id


def add_rows(
    tx: Tx,
    account_id: int,
    content_id: int,
    kind: EntryKind,
    content: Content,
    etag: str,
    name: str,
    details: str | None = None,
    uid: str | None = None,
) -> None:
    uid = content.uid or uid or new_uid()
    if storable(uid) != uid or len(uid.encode()) > MAX_UID_BYTES:
        raise invalid(f"A UID is text of at most {MAX_UID_BYTES} bytes", "uid")
    key = {"account_id": account_id, "content_id": content_id}
    tx.run(_adding(kind.table), **key, **content.facts)
    tx.run(
        _ADD,
        **key,
        id=None,
        collection_id=None,
        name=name,
        uid=uid,
        uid_source=int(UidSource.STATED if content.uid else UidSource.CHOSEN),
        etag=etag,
        modified_at=whole_seconds(tx.now),
        dav_only=content.dav_only,
        details=details,
    )


def _put_in(
    tx: Tx, access: Access, kind: EntryKind, content_id: int, id_: int, collection_id: int
) -> Entry:
    tx.run(
        _PUT_IN, account=access.account_id, content=content_id, item=id_, collection=collection_id
    )
    entry = loading.load_entries(tx, _as_owner(access), kind, [id_])[id_]
    names.note(tx, access.lock(tx), collection_id, [entry.name])
    return entry


def create_entry(
    tx: Tx,
    access: Access,
    kind: EntryKind,
    collection_id: int,
    content: Content,
    blob: Blob,
    name: str | None = None,
    details: Json | None = None,
) -> Entry:
    ledger = access.lock(tx)
    load_collection(tx, access, kind, collection_id)
    kind.authorize(tx, access, collection_id, None, content)
    name = name or new_name(kind)
    _check_free(tx, access, kind, collection_id, name, content.uid)
    content_id = add_content(tx, ledger, kind, content, blob, name, _packed(details))
    id_ = lifecycle.create(tx, ledger, kind.item, content_id, blob.size, whole_seconds(tx.now))
    entry = _put_in(tx, access, kind, content_id, id_, collection_id)
    record(ledger, kind, Event.CREATED, [entry])
    kind.after_changes(tx, access, [(None, entry)])
    return entry


def replace_entry(
    tx: Tx, access: Access, kind: EntryKind, old: Entry, content: Content, blob: Blob
) -> Entry:
    """Edit an entry, keeping the version before. It was loaded under this unit's lock."""
    ledger = access.lock(tx)
    kind.authorize(tx, access, old.collection_id, old, content)
    if content.uid and kind.is_same_uid(content.uid, old.uid):
        content = msgspec.structs.replace(content, uid=old.uid)
    if content.uid not in (None, old.uid):
        # RFC 6352 §6.3.2.1, RFC 4791 §5.3.2.1.
        if old.uid_source != UidSource.CHOSEN:
            raise UidConflict(access, kind, old, "What is stored there has another UID")
        _check_free(tx, access, kind, old.collection_id, None, content.uid)
    content_id = add_content(tx, ledger, kind, content, blob, old.name, old.packed_details, old.uid)
    return _point_at(tx, access, kind, old, content_id, blob.size)


def revert_entry(tx: Tx, access: Access, kind: EntryKind, old: Entry, version: Archived) -> Entry:
    """Give an entry an earlier version's content. It keeps its name and details."""
    its = {"account_id": access.account_id, "content_id": version.content_id}
    uid, etag = tx.execute(select(entries.c.uid, entries.c.etag).filter_by(**its)).one()
    values: Json = {"name": old.name, "details": old.packed_details}
    if uid != old.uid and old.uid_source == UidSource.REPLACED:
        values |= {"uid": old.uid, "uid_source": old.uid_source, "etag": etag_with(etag, old.uid)}
    elif uid != old.uid:
        _check_free(tx, access, kind, old.collection_id, None, uid)
    tx.execute(update(entries).filter_by(**its).values(modified_at=whole_seconds(tx.now), **values))
    return _point_at(tx, access, kind, old, version.content_id, version.size, version)


def _point_at(
    tx: Tx,
    access: Access,
    kind: EntryKind,
    old: Entry,
    content_id: int,
    size: int,
    version: Archived | None = None,
) -> Entry:
    ledger, origin = access.lock(tx), _origin(tx, access, kind, old.collection_id)
    tx.run(_TAKE_OUT, account=access.account_id, ids=[old.id])
    lifecycle.replace(
        tx, ledger, access.actor, kind.item, old.id, content_id, size, origin, version
    )
    new = _put_in(tx, access, kind, content_id, old.id, old.collection_id)
    if new.dav_only == old.dav_only:
        record(ledger, kind, Event.UPDATED, [new])
    else:
        record(ledger, kind, Event.DESTROYED, [old])
        record(ledger, kind, Event.CREATED, [new])
    kind.after_changes(tx, access, [(old, new)])
    return new


def move_entry(
    tx: Tx, access: Access, kind: EntryKind, old: Entry, collection_id: int, name: str | None = None
) -> Entry:
    """With no `name` it keeps its own, unless that is taken."""
    ledger = access.lock(tx)
    source = load_collection(tx, access, kind, old.collection_id)
    target = load_collection(tx, access, kind, collection_id)
    kind.authorize_move(tx, access, old, collection_id)
    if name is None:
        is_taken = loading.entry_named(tx, _as_owner(access), kind, collection_id, old.name)
        name = new_name(kind) if is_taken else old.name
    uid = None if collection_id == old.collection_id else old.uid
    _check_free(tx, access, kind, collection_id, name, uid)
    _update(tx, access, old, collection_id=collection_id, name=name)
    names.note(tx, ledger, old.collection_id, [old.name], gone=True)
    names.note(tx, ledger, collection_id, [name])
    record(ledger, kind, Event.UPDATED, [old])
    before = {journal.IN: [source.lineage_id], "name": old.name}
    after = {journal.IN: [target.lineage_id], "name": name}
    journal.note(tx, ledger, access.actor, kind.item.value, old.lineage_id, before, after)
    new = msgspec.structs.replace(old, collection_id=collection_id, name=name)
    kind.after_changes(tx, access, [(old, new)])
    return new


def set_details(
    tx: Tx, access: Access, kind: EntryKind, old: Entry, details: Json, rights: str = "w"
) -> Entry:
    """`rights` are those that a sharee needs for it."""
    if details == old.details:
        return old
    ledger = access.lock(tx)
    access.require(old.collection_id, rights)
    _update(tx, access, old, details=(packed := _packed(details)))
    record(ledger, kind, Event.UPDATED, [old])
    states = {"details": old.details}, {"details": details}
    journal.note(tx, ledger, access.actor, kind.item.value, old.lineage_id, *states)
    new = msgspec.structs.replace(old, packed_details=packed)
    kind.after_changes(tx, access, [(old, new)])
    return new


def remove_entries(tx: Tx, access: Access, kind: EntryKind, doomed: Sequence[Entry]) -> None:
    """Up to a CHUNK of them: all, or none."""
    for entry in doomed:
        kind.authorize(tx, access, entry.collection_id, entry, None)
    ledger, place = access.lock(tx), attrgetter("collection_id")
    by_origin = {}
    for collection_id, group in groupby(sorted(doomed, key=place), place):
        by_origin[_origin(tx, access, kind, collection_id)] = removed = list(group)
        names.note(tx, ledger, collection_id, [entry.name for entry in removed], gone=True)
    tx.run(_TAKE_OUT, account=access.account_id, ids=[entry.id for entry in doomed])
    removals = {origin: lifecycle.Removal.of(its) for origin, its in by_origin.items()}
    lifecycle.remove(tx, ledger, access.actor, kind.item, removals)
    record(ledger, kind, Event.DESTROYED, doomed)
    kind.after_changes(tx, access, [(entry, None) for entry in doomed])


def destroy_collection(
    tx: Tx, access: Access, kind: EntryKind, collection_id: int, *, with_entries: bool
) -> bool:
    """Destroy a collection, or only a chunk of its entries. Call it in new units until True."""
    access.lock(tx)
    collection = load_collection(tx, access, kind, collection_id)
    access.require(collection_id, "x")
    doomed = loading.some_members(tx, access.account_id, kind, collection_id, CHUNK + 1)
    if doomed and not with_entries:
        raise Refusal("hasContents", f"The {kind.noun} is not empty")
    remove_entries(tx, access, kind, doomed[:CHUNK])
    if len(doomed) > CHUNK:
        return False
    drop_collection(tx, access, kind, collection)
    return True


def record(ledger: Ledger, kind: EntryKind, event: Event, changed: Sequence[Entry]) -> None:
    """What JMAP cannot show still moves the state, which advances DAV's tokens."""
    if changed:
        ledger.touch(kind.item.value)
        ledger.record(kind.item.value, event, [each.id for each in changed if not each.dav_only])


def _as_owner(access: Access) -> Access:
    return Access(access.actor, access.account_id)


def _origin(tx: Tx, access: Access, kind: EntryKind, collection_id: int) -> str:
    return f"[{load_collection(tx, access, kind, collection_id).lineage_id}]"


def _packed(details: Json | None) -> str | None:
    check_details(details or {})
    return orjson.dumps(details).decode() if details else None


def _update(tx: Tx, access: Access, entry: Entry, **values: object) -> None:
    this = entries.c.account_id == access.account_id, entries.c.content_id == entry.content_id
    tx.execute(update(entries).where(*this).values(values))


def _check_free(
    tx: Tx, access: Access, kind: EntryKind, collection_id: int, name: str | None, uid: str | None
) -> None:
    owner = _as_owner(access)
    if name is not None:
        check_name(name)
        if loading.entry_named(tx, owner, kind, collection_id, name):
            raise Refusal("forbidden", "That name is taken")
    for other in loading.with_uid(tx, owner, kind, storable(uid)) if uid else ():
        if other.collection_id == collection_id:
            raise UidConflict(access, kind, other, f"The {kind.noun} has that UID already")
