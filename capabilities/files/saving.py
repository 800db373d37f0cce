"""Writing nodes: their rows, the life cycle, the journal and both change feeds. No rule is here."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import orjson
from sqlalchemy import bindparam, delete, null, select, update

from capabilities.core.access import Access
from capabilities.core.wire import Json
from capabilities.files import locks, nodes
from capabilities.files.names import name_hash
from capabilities.files.nodes import FILE, STREAM, Node
from capabilities.files.tree import Tree
from capabilities.sharing.grants import grants_on, set_rights
from capabilities.sharing.kinds import DIRECTORY
from storage import names
from storage.blobs.store import Blob
from storage.db.sql import Prepared, among, integer, prepared_insert
from storage.ledger import Event
from storage.lifecycle import items as lifecycle
from storage.lifecycle import journal
from storage.lifecycle.kinds import Kind
from storage.tables.directory import shares
from storage.tables.files import file_nodes as table

Dead = Mapping[str, str]

JOURNALLED = (
    *("name", "media_type", "executable", "role", "target", "subscribed"),
    *("created_at", "modified_at", "accessed_at"),
)
_MINE = table.c.account_id == integer("account")
_ITS = _MINE, table.c.content_id == integer("new_content_id")
_ADD = prepared_insert(table)
_REWRITE = Prepared(
    update(table)
    .where(*_ITS)
    .values({name: bindparam(f"new_{name}") for name in (*Node.__struct_fields__[1:], "name_hash")})
)
_TAKE_OUT = Prepared(
    update(table).where(_MINE, among(table.c.id, "ids")).values(id=null(), parent_id=null())
)
_SHARED = Prepared(
    select(shares.c.container_id)
    .where(shares.c.account_id == integer("account"), shares.c.kind == STREAM)
    .distinct()
)


def origin_in(parent: Node) -> str:
    return f"[{parent.lineage_id}]"


def packed(dead: Dead | None) -> str | None:
    return orjson.dumps(dead).decode() if dead else None


def _row(node: Node) -> Json:
    flags = {"executable": bool(node.executable), "subscribed": bool(node.subscribed)}
    return msgspec.structs.asdict(node) | flags | {"name_hash": name_hash(node.name)}


def add_row(tree: Tree, node: Node, dead: Dead | None = None) -> None:
    tree.tx.run(_ADD, account_id=tree.account_id, dead=packed(dead), **_row(node))
    tree.remember(node.id, node)


def rewrite_row(tree: Tree, node: Node) -> None:
    values = {f"new_{name}": value for name, value in _row(node).items()}
    tree.tx.run(_REWRITE, account=tree.account_id, **values)
    tree.remember(node.id, node)


def _note_names(tree: Tree, changed: Iterable[Node], *, gone: bool = False) -> None:
    by_parent = defaultdict(list)
    for node in changed:
        by_parent[node.parent_id].append(node.name)
    for parent_id, these in by_parent.items():
        names.note(tree.tx, tree.ledger, parent_id, these, gone=gone)


def _note_vacated(tree: Tree, left: Iterable[Node]) -> None:
    """Within one FileNode/set, another node may have the name already."""
    _note_names(tree, [n for n in left if not tree.named(n.parent_id, n.name)], gone=True)


def announce(tree: Tree, event: Event, changed: Sequence[Node]) -> None:
    _note_names(tree, changed)
    tree.ledger.record(STREAM, event, [node.id for node in changed])


def insert(tree: Tree, node: Node, blob: Blob, dead: Dead | None = None) -> Node:
    """Make a node that has been given its parent. The caller announces it."""
    tx, ledger = tree.tx, tree.ledger
    content_id = lifecycle.add_content(tx, ledger, Kind.FILE, blob, node.name)
    keywords = lifecycle.NO_KEYWORDS if node.type == FILE else f" {node.type.lower()} "
    id_ = lifecycle.create(
        tx, ledger, Kind.FILE, content_id, blob.size, node.created_at, keywords=keywords
    )
    node = node.but(
        content_id=content_id,
        id=id_,
        lineage_id=id_,
        mark=secrets.randbits(62) + 1 if node.is_directory else None,
        former_name=None,
        size=blob.size,
        changed_at=tx.now,
    )
    add_row(tree, node, dead)
    return node


def save(tree: Tree, old: Node, new: Node, blob: Blob | lifecycle.Archived | None = None) -> Node:
    """With a blob or an earlier version, that is its content now, and the one before is kept."""
    tx, ledger, actor = tree.tx, tree.ledger, tree.access.actor
    if new == old and blob is None:
        return old
    if blob or new.but(subscribed=old.subscribed) != old:
        new = new.but(changed_at=tx.now, former_name=None).put_in(tree.parent(new))
    before, after = (
        {name: getattr(node, name) for name in JOURNALLED}
        | {journal.IN: [tree.parent(node).lineage_id]}
        for node in (old, new)
    )
    if blob:
        dead = nodes.dead_properties(tx, tree.account_id, [old]).get(old.content_id)
        tx.run(_TAKE_OUT, account=tree.account_id, ids=[old.id])
        if version := blob if isinstance(blob, lifecycle.Archived) else None:
            rewrite_row(tree, new := new.but(content_id=version.content_id, size=blob.size))
            _write_dead(tree, new, dead)
            lifecycle.retitle(tx, tree.account_id, new.content_id, new.name)
        elif isinstance(blob, Blob):
            content_id = lifecycle.add_content(tx, ledger, Kind.FILE, blob, new.name)
            add_row(tree, new := new.but(content_id=content_id, size=blob.size), dead)
        # Its time and type are journalled with its content, so that one edit counts once.
        along = {n: before.pop(n) for n in JOURNALLED if n != "name" and before[n] != after[n]}
        its = Kind.FILE, old.id, new.content_id, new.size, origin_in(tree.parent(old))
        lifecycle.replace(tx, ledger, actor, *its, version, along)
    else:
        rewrite_row(tree, new)
        if new.name != old.name:
            lifecycle.retitle(tx, tree.account_id, new.content_id, new.name)
    journal.note(tx, ledger, actor, STREAM, old.lineage_id, before, after)
    if (new.parent_id, new.name) != (old.parent_id, old.name):
        _note_vacated(tree, [old])
        # RFC 4918 §7.6: a lock does not move with what it was taken on.
        locks.drop_on(tree, [lock.node_id for lock in locks.within(tree, new)])
    if new.is_directory and new.parent_id != old.parent_id:
        ledger.record(STREAM, Event.UPDATED, _shared_differently(tree, old, new))
    announce(tree, Event.UPDATED, [new])
    return new


def _shared_differently(tree: Tree, old: Node, new: Node) -> list[int]:
    """The other nodes that a directory's move may have shown to a sharee, or hidden from one."""
    shared = tree.by_id(tree.tx.column(_SHARED, account=tree.account_id))
    passed = {node.id for node in tree.chain(old)} ^ {node.id for node in tree.chain(new)}
    leading = passed if any(tree.is_within(each, new) for each in shared.values()) else ()
    return [*leading, *(node.id for node in (tree.below(new) if passed & shared.keys() else ()))]


def _write_dead(tree: Tree, node: Node, dead: Dead | None) -> None:
    its = table.c.account_id == tree.account_id, table.c.id == node.id
    tree.tx.execute(update(table).where(*its).values(dead=packed(dead)))


def save_dead(tree: Tree, node: Node, before: Dead, after: Dead) -> None:
    _write_dead(tree, node, after)
    states = {"dead": dict(before)}, {"dead": dict(after)}
    journal.note(tree.tx, tree.ledger, tree.access.actor, STREAM, node.lineage_id, *states)
    announce(tree, Event.UPDATED, [node])


def take_out(tree: Tree, doomed: Sequence[Node]) -> None:
    """Remove nodes, among which is every child of each."""
    if not doomed:
        return
    tx, ledger, account_id = tree.tx, tree.ledger, tree.account_id
    ids, by_origin = {node.id for node in doomed}, defaultdict(list)
    for node in doomed:
        by_origin[origin_in(tree.parent(node))].append(node)
    if directories := [node.id for node in doomed if node.is_directory]:
        owner = Access(tree.access.actor, account_id)
        for id_ in ids.intersection(tx.column(_SHARED, account=account_id)):
            set_rights(tx, owner, DIRECTORY, id_, dict.fromkeys(grants_on(tx, owner, id_), ""))
        its = shares.c.account_id == account_id, among(shares.c.container_id, directories)
        tx.execute(delete(shares).where(*its))
        names.forget(tx, ledger, directories)
    locks.drop_on(tree, ids)
    tx.run(_TAKE_OUT, account=account_id, ids=ids)
    _note_vacated(tree, [node for node in doomed if node.parent_id not in ids])
    removals = {origin: lifecycle.Removal.of(its) for origin, its in by_origin.items()}
    lifecycle.remove(tx, ledger, tree.access.actor, Kind.FILE, removals)
    ledger.record(STREAM, Event.DESTROYED, ids)
    for id_ in ids:
        tree.remember(id_, None)
