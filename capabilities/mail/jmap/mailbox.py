"""Mailbox, RFC 8621 §2."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec

from capabilities.core.access import Access
from capabilities.core.filters import check_sort, expect, python_filter, unsupported_filter
from capabilities.core.patch import open_to_sharees
from capabilities.core.records import (
    Comparator,
    QueryArguments,
    QueryChangesArguments,
    Records,
    SetArguments,
)
from capabilities.core.wire import Json
from capabilities.mail.mailboxes import (
    TOP,
    Mailbox,
    ancestry,
    create_mailbox,
    destroy_mailbox,
    load_mailboxes,
    update_mailbox,
)
from capabilities.sharing.grants import set_share_with, set_subscribed, share_with, subscriptions
from capabilities.sharing.kinds import MAILBOX
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.feed import Delta, Position
from storage.text import fold

SHARE_URI = "urn:ietf:params:jmap:mail:share"

_COUNTS = ("totalEmails", "unreadEmails", "totalThreads", "unreadThreads")
_FIELDS = {
    "name": "name",
    "parentId": "parent_id",
    "role": "role",
    "sortOrder": "sort_order",
    "isSubscribed": "subscribed",
}
_DEFAULTS: Json = {"parentId": None, "role": None, "sortOrder": 0, "isSubscribed": True}


class _Set(SetArguments):
    on_destroy_remove_emails: bool = False


class _Query(QueryArguments):
    sort_as_tree: bool = False
    filter_as_tree: bool = False


class _QueryChanges(QueryChangesArguments, kw_only=True):
    sort_as_tree: bool = False
    filter_as_tree: bool = False


def seen_tree(tx: Tx, access: Access) -> dict[int, Mailbox]:
    """The mailboxes as this caller sees them. One whose parent is hidden is at the top."""
    tree = load_mailboxes(tx, access.account_id)
    if access.is_owner:
        return tree
    seen = {id_ for id_ in tree if access.may(id_, "l") or access.may(id_, "r")}
    subscribed = subscriptions(tx, access)
    return {
        id_: msgspec.structs.replace(
            box,
            parent_id=box.parent_id if box.parent_id in seen else TOP,
            subscribed=id_ in subscribed,
        )
        for id_, box in tree.items()
        if id_ in seen
    }


class Mailboxes(Records):
    name = "Mailbox"
    letter = "M"
    stream = "Mailbox"
    properties = ("id", *_FIELDS, *_COUNTS, "myRights", "shareWith")
    writable = (*_FIELDS, "shareWith")
    arguments = {"set": _Set, "query": _Query, "queryChanges": _QueryChanges}
    tracks_queries = True

    def default_properties(self) -> Sequence[str]:
        return self.properties if SHARE_URI in self.call.using else self.properties[:-1]

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return list(seen_tree(tx, access))

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        tree = seen_tree(tx, access)
        shared = share_with(tx, access, MAILBOX) if "shareWith" in properties else {}
        return {
            id_: self._describe(access, tree[id_]) | {"shareWith": shared.get(id_)}
            for id_ in ids
            if id_ in tree
        }

    def _describe(self, access: Access, box: Mailbox) -> Json:
        rights = MAILBOX.named(access.rights(box.id))
        if box.role == "inbox":
            rights["mayRename"] = rights["mayDelete"] = False
        counts = box.total_emails, box.unread_emails, box.total_threads, box.unread_threads
        return {
            "name": box.name,
            "parentId": None if box.parent_id == TOP else self.ids.encode(box.parent_id),
            "role": box.role,
            "sortOrder": box.sort_order,
            "isSubscribed": box.subscribed,
            "myRights": rights,
            **dict(zip(_COUNTS, counts if access.may(box.id, "r") else (0, 0, 0, 0), strict=True)),
        }

    def describe_changes(self, delta: Delta) -> None:
        self.extra["updatedProperties"] = list(_COUNTS) if delta.minor and delta.updated else None

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        if fixed := [name for name in values if name not in self.writable]:
            raise invalid(f"These cannot be set: {', '.join(fixed)}", *fixed)
        # A sharee's rights grow with each mailbox that inherits its parent's shares.
        access = access if access.is_owner else self.open(tx)
        box = create_mailbox(tx, access, **self._fields({"name": None} | values))
        access = access if access.is_owner else self.open(tx)
        if not access.is_owner:
            set_subscribed(tx, access, MAILBOX, box.id, box.subscribed)
        if "shareWith" in values:
            set_share_with(tx, access, MAILBOX, box.id, values["shareWith"])
        record = self._describe(access, box)
        return box.id, {n: v for n, v in record.items() if n not in values or values[n] != v}

    def changes_of(self, id_: int, record: Json, patch: Json) -> Json:
        return super().changes_of(id_, open_to_sharees(record, patch), patch)

    def update(self, tx: Tx, access: Access, id_: int, changes: Json) -> Json | None:
        fields = self._fields(changes)
        if not access.is_owner and "subscribed" in fields:
            set_subscribed(tx, access, MAILBOX, id_, fields.pop("subscribed"))
        box = update_mailbox(tx, access, id_, **fields)
        if "shareWith" in changes:
            set_share_with(tx, access, MAILBOX, id_, changes["shareWith"])
        return None if changes.get("name", box.name) == box.name else {"name": box.name}

    def _fields(self, values: Json) -> Json:
        given = {n: _DEFAULTS.get(n) if v is None else v for n, v in values.items() if n in _FIELDS}
        if bad := [name for name, value in given.items() if not _is_valid(name, value)]:
            raise invalid(f"These are missing, or of the wrong type: {', '.join(bad)}", *bad)
        if "parentId" in given:
            given["parentId"] = self._parent(given["parentId"])
        return {_FIELDS[name]: value for name, value in given.items()}

    def _parent(self, id_: str | None) -> int:
        """The number of a parent. That of one that is not ours is no mailbox's."""
        return TOP if id_ is None else self.ids.decode(self.resolve(id_)) or -1

    def destroy_all(
        self, tx: Tx, access: Access, ids: Sequence[int]
    ) -> Mapping[int, Refusal | None]:
        tree = seen_tree(tx, access)
        results: dict[int, Refusal | None] = {i: self.not_found() for i in ids if i not in tree}
        # Children go first, so that one call can destroy a whole branch.
        for id_ in sorted(tree.keys() & ids, key=lambda id_: -len(ancestry(tree, id_))):
            try:
                with tx.savepoint():
                    remove = self.args.on_destroy_remove_emails
                    if not destroy_mailbox(tx, access, id_, remove_emails=remove):
                        break
                results[id_] = None
            except Refusal as refusal:
                results[id_] = refusal
        return results

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        check_sort(self.args.sort, ("sortOrder", "name"))
        matches = python_filter(self.args.filter, self._condition)
        tree = seen_tree(tx, access)
        boxes = list(tree.values())
        for comparator in reversed(self.args.sort):
            boxes.sort(key=_sort_key(comparator), reverse=comparator.is_ascending is False)
        if self.args.sort_as_tree:
            boxes = _as_tree(boxes)
        found = {box.id for box in boxes if matches(box)}
        if self.args.filter_as_tree:
            found = {id_ for id_ in found if all(box.id in found for box in ancestry(tree, id_))}
        return [box.id for box in boxes if box.id in found]

    def _condition(self, name: str, value: Any) -> Callable[[Mailbox], bool]:
        match name:
            case "parentId":
                parent = self._parent(None if value is None else expect(name, value, str))
                return lambda box: box.parent_id == parent
            case "name":
                part = fold(expect(name, value, str))
                return lambda box: part in fold(box.name)
            case "role":
                role = None if value is None else expect(name, value, str)
                return lambda box: box.role == role
            case "hasAnyRole":
                expect(name, value, bool)
                return lambda box: (box.role is not None) is value
            case "isSubscribed":
                expect(name, value, bool)
                return lambda box: box.subscribed is value
        raise unsupported_filter(name)

    def unsettled(self, tx: Tx, access: Access, since: Position, delta: Delta) -> Collection[int]:
        if delta.minor:
            return ()
        if not (self.args.sort_as_tree or self.args.filter_as_tree):
            return delta.updated
        tree, updated = seen_tree(tx, access), set(delta.updated)
        return [id_ for id_ in tree if any(box.id in updated for box in ancestry(tree, id_))]


def _is_valid(name: str, value: object) -> bool:
    match name:
        case "sortOrder":
            return type(value) is int and 0 <= value < 2**31
        case "isSubscribed":
            return isinstance(value, bool)
    return isinstance(value, str) or (value is None and name != "name")


def _sort_key(comparator: Comparator) -> Callable[[Mailbox], Any]:
    if comparator.property == "sortOrder":
        return lambda box: box.sort_order
    if comparator.collation == "i;ascii-casemap":
        return lambda box: box.name.encode().upper()
    return lambda box: fold(box.name)


def _as_tree(boxes: list[Mailbox]) -> list[Mailbox]:
    """Each followed by what is in it, with siblings in the order given."""
    children = defaultdict(list)
    for box in boxes:
        children[box.parent_id].append(box)

    def under(parent_id: int) -> list[Mailbox]:
        return [each for box in children[parent_id] for each in (box, *under(box.id))]

    return under(TOP)
