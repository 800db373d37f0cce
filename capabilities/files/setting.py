"""FileNode/set and FileNode/copy, §3.2.3 and §3.2.4 of the draft.

Names and roles must be unique only once the whole call is done, so that two can be swapped. The
call is therefore tried without those checks. If it ends in a clash it is rolled back, and tried
again with the checks made at once for the creates and updates that came too late.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from capabilities.blobs.reading import find_blob
from capabilities.blobs.uploads import is_unused, mark_used
from capabilities.core import writing
from capabilities.core.access import Access
from capabilities.core.copying import CopyArguments, destroy_originals, open_source
from capabilities.core.patch import apply_patch, differs, open_to_sharees
from capabilities.core.records import SetArguments, stream_state
from capabilities.core.wire import Ids, Json
from capabilities.files import changing, properties, saving
from capabilities.files.changing import MAX_REMOVED, Clashes
from capabilities.files.nodes import FILE, LETTER, STREAM, SYMLINK, TYPES, Node, new_node
from capabilities.files.records import FileNodes, present
from capabilities.files.staging import Staging
from capabilities.files.tree import Tree
from capabilities.sharing.grants import set_share_with, set_subscribed
from capabilities.sharing.kinds import DIRECTORY
from storage.blobs.store import Blob
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.ledger import lock_account

MAX_WALKED = 250_000
"""How many nodes one call may look at, under those that it copies, moves or destroys."""

_ROUNDS = 4
_SERVER_SET = "id", "changed", "myRights"
_REQUIRED = {FILE: ("name", "blobId"), SYMLINK: ("name", "target")}


class _Set(SetArguments):
    on_destroy_remove_children: bool = False
    on_exists: Literal["replace", "rename"] | None = None
    compare_case_insensitively: bool = False


class _Copy(CopyArguments, kw_only=True):
    on_destroy_remove_children: bool = False
    on_exists: Literal["replace", "rename"] | None = None
    compare_case_insensitively: bool = False


class _Clashed(Refusal):
    """It rolls a round back."""


class NodeChanges(FileNodes):
    arguments = {"set": _Set, "copy": _Copy}

    async def run(self, work: Callable[[Tx], Json], *, may_defer: bool) -> Json:
        self._staging = Staging(self.services.store, self.account_id)

        def unit(tx: Tx) -> Json:
            self._checked: set[str | int] = set()
            for _ in range(_ROUNDS if may_defer else 0):
                with suppress(_Clashed), tx.savepoint():
                    response = attempt(tx, checks_all=False)
                    if late := self._late_arrivals(Tree(tx, self.open(tx))):
                        self._checked |= late
                        raise _Clashed("clashed", "")
                    return response
            return attempt(tx, checks_all=True)

        def attempt(tx: Tx, *, checks_all: bool) -> Json:
            self._staging.start_over()
            self._checks_all = checks_all
            self._arrivals: list[tuple[str | int, Node, Node | None]] = []
            self._trees: dict[int, Tree] = {}
            self.removed: list[int] = []
            return work(tx)

        response = await self._staging.write(unit)
        self.call.created_ids.update(self.created)
        return response

    def _tree(self, tx: Tx, access: Access) -> Tree:
        """For the next step, if the call has not done too much already."""
        if sum(each.walked for each in self._trees.values()) > MAX_WALKED:
            raise Refusal("rateLimit", f"One call looks at {MAX_WALKED} nodes at most")
        return self._trees.setdefault(access.account_id, Tree(tx, access))

    def _clashes(self, step: str | int = "") -> Clashes:
        return Clashes(
            self.args.on_exists,
            with_children=self.args.on_destroy_remove_children,
            any_case=self.args.compare_case_insensitively,
            deferred=not self._checks_all and step not in self._checked,
        )

    def _late_arrivals(self, tree: Tree) -> set[str | int]:
        """The steps that gave a node a name or a role which another had first, and still has."""
        clashes, late = self._clashes(), set()
        named = {
            new.id: at
            for at, (_, new, old) in enumerate(self._arrivals)
            if not old or (old.parent_id, old.name) != (new.parent_id, new.name)
        }
        given_roles = {
            new.id: at
            for at, (_, new, old) in enumerate(self._arrivals)
            if new.role != (old.role if old else None)
        }
        for turns in named, given_roles:
            for id_, node in tree.by_id(turns).items():
                if turns is named:
                    others = changing.siblings_named(tree, node, node.name, clashes)
                else:
                    others = changing.others_with_role(tree, node)
                if any(turns.get(other.id, -1) < turns[id_] for other in others):
                    late.add(self._arrivals[turns[id_]][0])
        return late

    def _placed(self, tree: Tree, node: Node, values: Json) -> Node:
        node = properties.applied(node, values, tree.tx.now)
        if "parentId" not in values:
            return node
        if (given := values["parentId"]) is None:
            return node.but(parent_id=0)
        try:
            return node.but(parent_id=tree.get(self.number_of(str(given))).id)
        except Refusal:
            raise invalid("There is no such parent", "parentId") from None

    def _content(self, tx: Tx, values: Json) -> Blob | None:
        if "blobId" not in values:
            return None
        given, actor = values["blobId"], self.call.actor
        if not isinstance(given, str):
            raise invalid("A file always has a blobId", "blobId")
        if not (found := find_blob(tx, self.services, actor, self.account_id, self.resolve(given))):
            raise invalid("There is no such blob", "blobId")
        # An upload becomes the first file that is made of it, and so is not copied.
        is_fresh = not found.slices and is_unused(tx, self.account_id, found.number)
        mark_used(tx, self.account_id, [found.number])
        return found.blob if is_fresh else self._staging.copy_of(found)

    def _finish(
        self, tree: Tree, step: str | int, old: Node | None, node: Node, values: Json, by: Clashes
    ) -> Json:
        """Apply what is not in the node's row, and return the whole record."""
        if (size := values.get("size")) is not None and differs(size, node.size):
            raise invalid(f"The blob has {node.size} bytes", "size")
        access = tree.as_container([node])
        if "isSubscribed" in values:
            wanted = properties.flag("isSubscribed", values["isSubscribed"], default=True)
            if access.is_owner:
                node = saving.save(tree, node, node.but(subscribed=wanted))
            else:
                set_subscribed(tree.tx, access, DIRECTORY, node.id, wanted)
        if values.get("shareWith") is not None or (old and "shareWith" in values):
            set_share_with(tree.tx, access, DIRECTORY, node.id, values["shareWith"])
            node = saving.save(tree, node, node.but(changed_at=tree.tx.now))
        self._arrivals.append((step, node, old))
        self.removed += by.replaced
        return present(tree, [node])[node.id]

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        tree, clashes, given = self._tree(tx, access), self._clashes(creation_id), values
        if self.verb == "copy":
            source = self._tree(tx, open_source(tx, self))
            id_ = self.call.resolve(str(values.get("id")))
            original = source.get(Ids(LETTER, source.account_id).decode(id_))
            values = {"@type": original.type} | {n: v for n, v in values.items() if n != "id"}
            if values["@type"] != original.type:
                raise invalid("A copy has the @type of its original", "@type")
            parent_id = original.parent_id if source.account_id == self.account_id else 0
            node = original.but(id=0, parent_id=parent_id, role=None, subscribed=True)
        else:
            if values.get("@type") not in TYPES:
                raise invalid(f"@type is one of {', '.join(TYPES)}", "@type")
            node = new_node(values["@type"], "", tx.now)
            values = dict.fromkeys(_REQUIRED.get(node.type, ["name"])) | values
        values = properties.own_values(node.type, values)
        if fixed := [name for name in _SERVER_SET if name in values]:
            raise invalid(f"The server sets these: {', '.join(fixed)}", *fixed)
        node, blob = self._placed(tree, node, values), self._content(tx, values)
        if self.verb == "copy":
            node = changing.copy(source, original, tree, node, self._staging, clashes, blob)
        else:
            node = changing.create(tree, node, blob or self._staging.small(), clashes)
        record = self._finish(tree, creation_id, None, node, values, clashes)
        return node.id, self._unforeseen(record, given, record)

    def _unforeseen(self, record: Json, sent: Json, names: Collection[str]) -> Json:
        sent = sent | {n: self.resolve(sent[n]) for n in ("parentId", "blobId") if sent.get(n)}
        return {n: record[n] for n in names if n not in sent or differs(sent[n], record[n])}

    def update_all(
        self, tx: Tx, access: Access, patches: Mapping[int, Json]
    ) -> Mapping[int, Json | Refusal | None]:
        results: dict[int, Json | Refusal | None] = {}
        for id_, patch in patches.items():
            try:
                with tx.savepoint():
                    results[id_] = self._update(self._tree(tx, access), id_, patch) or None
            except Refusal as refusal:
                results[id_] = refusal
        return results

    def _update(self, tree: Tree, id_: int, patch: Json) -> Json:
        old, clashes = tree.get(id_), self._clashes(id_)
        before = present(tree, [old])[id_]
        basis = before | {"id": self.ids.encode(id_)}
        if old.is_directory:
            basis = open_to_sharees(basis, patch)
        values = properties.own_values(old.type, apply_patch(basis, patch))
        if fixed := [name for name in (*_SERVER_SET, "@type") if name in values]:
            raise invalid(f"These cannot be changed: {', '.join(fixed)}", *fixed)
        if "size" in patch and old.type == FILE:
            values["size"] = patch["size"]
        new, blob = self._placed(tree, old, values), self._content(tree.tx, values)
        new = changing.edit(tree, old, new, blob, clashes)
        record = self._finish(tree, id_, old, new, values, clashes)
        return self._unforeseen(record, before | values, record)

    def destroy_all(
        self, tx: Tx, access: Access, ids: Sequence[int]
    ) -> Mapping[int, Refusal | None]:
        tree, replaced = Tree(tx, access), set(self.removed)
        results: dict[int, Refusal | None] = {
            id_: None if id_ in replaced else self.not_found() for id_ in ids
        }
        doomed: dict[int, Node] = {}
        found = tree.seen(tree.by_id(ids).values())
        for node in sorted(found, key=lambda node: -len(tree.chain(node))):
            try:
                whole = self.args.on_destroy_remove_children
                more = changing.to_remove(
                    self._tree(tx, access), node, with_children=whole, gone=doomed
                )
                if doomed and len(doomed) + len(more) > MAX_REMOVED:
                    raise Refusal("rateLimit", f"One call destroys at most {MAX_REMOVED} nodes")
            except Refusal as refusal:
                results[node.id] = refusal
            else:
                doomed |= {each.id: each for each in more}
                results[node.id] = None
        saving.take_out(tree, list(doomed.values()))
        self.removed += doomed
        return results


async def set_nodes(records: NodeChanges) -> Json:
    args: _Set = records.args

    def work(tx: Tx) -> Json:
        response, _, outcomes = writing.apply_set(records, tx)
        response |= writing.destruction(outcomes)
        everything = [*(response["destroyed"] or ()), *records.ids.encode_all(records.removed)]
        return response | {"destroyed": list(dict.fromkeys(everything)) or None}

    steps = len(args.create) + len(args.update) + len(args.destroy)
    return await records.run(work, may_defer=steps > max(len(args.create), len(args.destroy), 1))


async def copy_nodes(records: NodeChanges) -> Json:
    args: _Copy = records.args
    writing.check_set_size(len(args.create))
    originals = {c: records.resolve(str(values.get("id"))) for c, values in args.create.items()}

    def work(tx: Tx) -> Json:
        records.open(tx)
        for account_id in sorted({open_source(tx, records).account_id, records.account_id}):
            lock_account(tx, account_id)
        source = open_source(tx, records)
        state = stream_state(tx, source.account_id, STREAM, source.view)
        if args.if_from_in_state not in (None, state):
            raise Refusal("stateMismatch", f"The state of the other account is {state}")
        access, old_state = writing.begin_set(records, tx, args.if_in_state)
        return writing.create_all(records, tx, access, args.create) | {
            "fromAccountId": args.from_account_id,
            "oldState": old_state,
            "newState": records.state(tx, access),
            "destroyed": records.ids.encode_all(records.removed) or None,
        }

    response = await records.run(work, may_defer=False)
    destroy_originals(records, originals, onDestroyRemoveChildren=True)
    return response
