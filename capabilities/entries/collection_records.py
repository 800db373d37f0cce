"""What AddressBook and Calendar share over JMAP (RFC 9610 §2)."""

from collections.abc import Collection as Many
from collections.abc import Mapping, Sequence
from typing import ClassVar

from capabilities.core.access import Access
from capabilities.core.patch import open_to_sharees
from capabilities.core.records import Records, SetArguments
from capabilities.core.wire import Json
from capabilities.entries.changing import destroy_collection
from capabilities.entries.collections import (
    Collection,
    create_collection,
    load_collections,
    make_default,
    update_collection,
)
from capabilities.entries.kinds import EntryKind
from capabilities.sharing.grants import set_share_with, set_subscribed, share_with, subscriptions
from storage.db.tx import Tx
from storage.errors import Refusal, invalid

COMMON = ("id", "name", "description", "sortOrder", "isDefault", "isSubscribed")
COMMON_WRITABLE = ("name", "description", "sortOrder", "isSubscribed", "shareWith")

_FIELDS = {
    "name": "name",
    "description": "description",
    "sortOrder": "sort_order",
    "isSubscribed": "subscribed",
}
_DEFAULTS: Json = {"sortOrder": 0, "isSubscribed": True}


class CollectionSet(SetArguments):
    on_success_set_is_default: str | None = None


class Collections(Records):
    kind: ClassVar[EntryKind]
    not_empty: ClassVar[str]
    """The SetError for destroying one that has entries."""

    def removes_entries(self) -> bool:
        """Whether the call says to destroy a collection's entries with it."""
        raise NotImplementedError

    def describe(self, access: Access, collection: Collection) -> Json:
        """Override this to add a kind's own properties."""
        return {name: getattr(collection, field) for name, field in _FIELDS.items()} | {
            "isDefault": collection.is_default,
            "myRights": self.kind.sharing.named(access.rights(collection.id)),
        }

    def fields(self, access: Access, old: Collection | None, values: Json) -> Json:
        """The fields of `Collection` that these properties set. Override this to add `details`."""
        given = {n: _DEFAULTS.get(n) if v is None else v for n, v in values.items() if n in _FIELDS}
        if bad := [name for name, value in given.items() if not _is_valid(name, value)]:
            raise invalid(f"These are missing, or of the wrong type: {', '.join(bad)}", *bad)
        return {_FIELDS[name]: value for name, value in given.items()}

    def rights_to_change(self, fields: Json) -> str:
        """What a sharee needs, in order to set these fields."""
        return "x"

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return list(load_collections(tx, access, self.kind))

    def read(
        self, tx: Tx, access: Access, ids: Many[int], properties: Many[str]
    ) -> dict[int, Json]:
        found = load_collections(tx, access, self.kind)
        shared = share_with(tx, access, self.kind.sharing) if "shareWith" in properties else {}
        followed = None if access.is_owner else subscriptions(tx, access)
        return {
            id_: self.describe(access, found[id_])
            | {"shareWith": shared.get(id_)}
            | ({} if followed is None else {"isSubscribed": id_ in followed})
            for id_ in ids
            if id_ in found
        }

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        if fixed := [name for name in values if name not in self.writable]:
            raise invalid(f"These cannot be set: {', '.join(fixed)}", *fixed)
        fields = self.fields(access, None, {"name": None} | values)
        id_ = create_collection(tx, access, self.kind, **fields).id
        if "shareWith" in values:
            set_share_with(tx, access, self.kind.sharing, id_, values["shareWith"])
        record = self.read(tx, access, [id_], self.properties)[id_]
        return id_, {n: v for n, v in record.items() if n not in values or values[n] != v}

    def changes_of(self, id_: int, record: Json, patch: Json) -> Json:
        return super().changes_of(id_, open_to_sharees(record, patch), patch)

    def update(self, tx: Tx, access: Access, id_: int, changes: Json) -> Json | None:
        kind = self.kind
        fields = self.fields(access, load_collections(tx, access, kind)[id_], changes)
        if not access.is_owner and "subscribed" in fields:
            set_subscribed(tx, access, kind.sharing, id_, fields.pop("subscribed"))
        new = update_collection(tx, access, kind, id_, self.rights_to_change(fields), **fields)
        if "shareWith" in changes:
            set_share_with(tx, access, kind.sharing, id_, changes["shareWith"])
        return None if fields.get("name", new.name) == new.name else {"name": new.name}

    def destroy_all(
        self, tx: Tx, access: Access, ids: Sequence[int]
    ) -> Mapping[int, Refusal | None]:
        results: dict[int, Refusal | None] = {}
        with_entries = self.removes_entries()
        for id_ in ids:
            try:
                with tx.savepoint():
                    if not destroy_collection(
                        tx, access, self.kind, id_, with_entries=with_entries
                    ):
                        break
                results[id_] = None
            except Refusal as refusal:
                is_full = refusal.type == "hasContents"
                results[id_] = Refusal(self.not_empty, refusal.description) if is_full else refusal
        return results

    async def after_set(self, response: Json) -> None:
        chosen = self.ids.decode(self.resolve(self.args.on_success_set_is_default or ""))
        if chosen is None or any(response[f"not{v}"] for v in ("Created", "Updated", "Destroyed")):
            return

        def unit(tx: Tx) -> tuple[Mapping[int, bool], str]:
            access = self.open(tx, write=True)
            return make_default(tx, access, self.kind, chosen), self.state(tx, access)

        changed, state = await self.services.store.db.write(unit)
        self.report_later(response, {n: {"isDefault": v} for n, v in changed.items()}, state)


def _is_valid(name: str, value: object) -> bool:
    match name:
        case "sortOrder":
            return type(value) is int and 0 <= value < 2**31
        case "isSubscribed":
            return isinstance(value, bool)
    return isinstance(value, str) or (value is None and name == "description")
