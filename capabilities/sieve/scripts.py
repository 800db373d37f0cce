"""An account's scripts. Each is an item, so what is deleted or overwritten goes to the archive."""

import re
import unicodedata
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

import msgspec
from sqlalchemy import delete, insert, select, update

from capabilities.core.access import Access, open_account
from capabilities.core.registry import Intake
from capabilities.core.wire import Ids
from capabilities.sieve.language.limits import MAX_SCRIPT_OCTETS
from storage.actor import Actor
from storage.blobs.store import Blob, load_blobs
from storage.ceiling import check_ceiling
from storage.clock import whole_seconds
from storage.db.sql import Prepared, integer
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import Event, Ledger
from storage.lifecycle import items as lifecycle
from storage.lifecycle import journal
from storage.lifecycle.kinds import Kind
from storage.spool import Source, source_size
from storage.store import Store
from storage.tables.items import contents, items
from storage.tables.sieve import scripts
from storage.text import free_name

STREAM = Kind.SCRIPT.value
LETTER = "V"
MAX_SCRIPTS = 100
MAX_NAME_BYTES = 512

_NO_CONTAINER = "[]"
_NOT_IN_NAMES = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class StoredScript(msgspec.Struct, frozen=True):
    id: int
    name: str
    active: bool
    content_id: int
    lineage_id: int
    size: int


_LOAD = Prepared(
    select(scripts.c.id, scripts.c.name, scripts.c.active, scripts.c.content_id)
    .add_columns(items.c.lineage_id, items.c.size)
    .join_from(
        scripts,
        items,
        (items.c.account_id == scripts.c.account_id) & (items.c.id == scripts.c.id),
    )
    .where(scripts.c.account_id == integer("account"))
    .order_by(scripts.c.id)
)


def open_own(tx: Tx, actor: Actor, account_id: int, *, write: bool = False) -> Access:
    """Scripts and the vacation response are the owner's alone: sharing does not reach them."""
    access = open_account(tx, actor, account_id, write=write)
    if not access.is_owner:
        raise Refusal("accountNotSupportedByMethod", "Only mail is shared from this account")
    return access


def load_scripts(tx: Tx, account_id: int) -> dict[int, StoredScript]:
    rows = tx.rows(_LOAD, account=account_id)
    return {id_: StoredScript(id_, name, bool(on), *rest) for id_, name, on, *rest in rows}


def find_script(tx: Tx, account_id: int, name: str) -> StoredScript | None:
    name = unicodedata.normalize("NFC", name)
    return next((s for s in load_scripts(tx, account_id).values() if s.name == name), None)


def script_named(tx: Tx, account_id: int, name: str) -> StoredScript:
    if (script := find_script(tx, account_id, name)) is None:
        raise Refusal("notFound", "There is no script of that name")
    return script


def blob_of(tx: Tx, account_id: int, script: StoredScript) -> Blob:
    return load_blobs(tx, account_id, [script.content_id])[script.content_id]


def check_room(tx: Tx, access: Access, name: str, size: int) -> None:
    """Refuse as `put_script` would, for a script of this size."""
    old = find_script(tx, access.account_id, _clean(name))
    if old is None:
        _check_count(len(load_scripts(tx, access.account_id)) + 1)
    check_ceiling(tx, access.lock(tx))
    if reason := access.lock(tx).shortfall(max(size - (old.size if old else 0), 0), 0):
        raise Refusal("overQuota", reason)


def put_script(tx: Tx, access: Access, name: str, blob: Blob) -> None:
    if old := find_script(tx, access.account_id, name):
        overwrite_script(tx, access, old, blob)
    else:
        create_script(tx, access, name, blob)


def create_script(tx: Tx, access: Access, name: str | None, blob: Blob) -> StoredScript:
    ledger = access.lock(tx)
    others = load_scripts(tx, access.account_id).values()
    _check_count(len(others) + 1)
    name = _choose_name(access, others, name)
    content_id, item_id = _add_item(tx, access, name, blob)
    _add_row(tx, ledger, item_id, content_id, name)
    return StoredScript(item_id, name, False, content_id, item_id, blob.size)


def overwrite_script(tx: Tx, access: Access, script: StoredScript, blob: Blob) -> None:
    content_id = lifecycle.add_content(tx, access.lock(tx), Kind.SCRIPT, blob, script.name)
    _point_at(tx, access, script, content_id, blob.size)


def revert_script(
    tx: Tx, access: Access, script: StoredScript, version: lifecycle.Archived
) -> None:
    lifecycle.retitle(tx, access.account_id, version.content_id, script.name)
    _point_at(tx, access, script, version.content_id, version.size, version)


def _point_at(
    tx: Tx,
    access: Access,
    script: StoredScript,
    content_id: int,
    size: int,
    version: lifecycle.Archived | None = None,
) -> None:
    ledger = access.lock(tx)
    lifecycle.replace(
        tx, ledger, access.actor, Kind.SCRIPT, script.id, content_id, size, _NO_CONTAINER, version
    )
    ours = scripts.c.account_id == access.account_id, scripts.c.id == script.id
    tx.execute(update(scripts).where(*ours).values(content_id=content_id))
    ledger.record(STREAM, Event.UPDATED, [script.id])


def rename_script(tx: Tx, access: Access, script: StoredScript, name: str | None) -> None:
    others = [each for each in load_scripts(tx, access.account_id).values() if each != script]
    name = _choose_name(access, others, name)
    _change(tx, access, script, name=name)
    lifecycle.retitle(tx, access.account_id, script.content_id, name)


def activate_script(tx: Tx, access: Access, script_id: int | None) -> dict[int, bool]:
    """Make this script the only active one, or none. Return what changed."""
    changed = {}
    for script in load_scripts(tx, access.account_id).values():
        if script.active != (script.id == script_id):
            changed[script.id] = not script.active
            _change(tx, access, script, active=not script.active)
    return changed


def destroy_script(tx: Tx, access: Access, script: StoredScript) -> None:
    if script.active:
        raise Refusal("sieveIsActive", "The script is active. Deactivate it first")
    ours = scripts.c.account_id == access.account_id, scripts.c.id == script.id
    tx.execute(delete(scripts).where(*ours))
    removals = {_NO_CONTAINER: lifecycle.Removal.of([script])}
    lifecycle.remove(tx, access.lock(tx), access.actor, Kind.SCRIPT, removals)
    access.lock(tx).record(STREAM, Event.DESTROYED, [script.id])


def put_back(
    tx: Tx, ledger: Ledger, actor: Actor, archived: Sequence[lifecycle.Archived]
) -> Sequence[int]:
    """UD-8: a script comes back inactive, with a suffix if its name is taken."""
    account_id = ledger.account_id
    taken = {script.name for script in load_scripts(tx, account_id).values()}
    _check_count(len(taken) + len(archived))
    ids = lifecycle.restore(tx, ledger, actor, Kind.SCRIPT, archived)
    for id_, item in zip(ids, archived, strict=True):
        its = contents.c.account_id == account_id, contents.c.content_id == item.content_id
        title = tx.execute(select(contents.c.title).where(*its)).scalar_one()
        taken.add(name := free_name(title, "restored", taken, MAX_NAME_BYTES))
        lifecycle.retitle(tx, account_id, item.content_id, name)
        journal.note(tx, ledger, actor, STREAM, item.lineage_id, {"name": title}, {"name": name})
        _add_row(tx, ledger, id_, item.content_id, name)
    return ids


def _add_item(tx: Tx, access: Access, name: str, blob: Blob) -> tuple[int, int]:
    ledger = access.lock(tx)
    content_id = lifecycle.add_content(tx, ledger, Kind.SCRIPT, blob, name)
    now = whole_seconds(tx.now)
    item_id = lifecycle.create(tx, ledger, Kind.SCRIPT, content_id, blob.size, now)
    return content_id, item_id


def _add_row(tx: Tx, ledger: Ledger, id_: int, content_id: int, name: str) -> None:
    row = {"id": id_, "content_id": content_id, "name": name, "active": False}
    tx.execute(insert(scripts).values(account_id=ledger.account_id, **row))
    ledger.record(STREAM, Event.CREATED, [id_])


def _change(tx: Tx, access: Access, script: StoredScript, **values: object) -> None:
    ledger = access.lock(tx)
    ours = scripts.c.account_id == access.account_id, scripts.c.id == script.id
    tx.execute(update(scripts).where(*ours).values(values))
    ledger.record(STREAM, Event.UPDATED, [script.id])
    before = {name: getattr(script, name) for name in values}
    journal.note(tx, ledger, access.actor, STREAM, script.lineage_id, before, values)


@asynccontextmanager
async def imported(_store: Store, source: Source, name: str) -> AsyncIterator[Intake]:
    """It is not compiled: one that needs another server's extensions is still worth having."""
    _clean(name)
    if source_size(source) > MAX_SCRIPT_OCTETS:
        raise Refusal("tooLarge", f"A script has at most {MAX_SCRIPT_OCTETS} bytes")
    yield Intake(source)


def _check_count(wanted: int) -> None:
    if wanted > MAX_SCRIPTS:
        description = f"An account has at most {MAX_SCRIPTS} scripts"
        raise Refusal("overQuota", description, maxNumberScripts=MAX_SCRIPTS)


def _clean(name: str) -> str:
    """RFC 9661 §2.1, RFC 5804 §1.6."""
    if not name or _NOT_IN_NAMES.search(name):
        raise invalid("A script's name is UTF-8, not empty, and has no control character", "name")
    name = unicodedata.normalize("NFC", name)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise invalid(f"A script's name has at most {MAX_NAME_BYTES} bytes", "name")
    return name


def _choose_name(access: Access, others: Collection[StoredScript], name: str | None) -> str:
    taken = {script.name: script.id for script in others}
    if name is None:
        return free_name("script", "new", taken, MAX_NAME_BYTES)
    if (name := _clean(name)) in taken:
        existing = Ids(LETTER, access.account_id).encode(taken[name])
        raise Refusal("alreadyExists", "Another script has that name", existingId=existing)
    return name
