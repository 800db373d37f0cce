"""What a data type supplies to the standard methods. One instance serves one call."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from capabilities.core.access import Access, open_account
from capabilities.core.call import Arguments, Call, account_number, read_arguments
from capabilities.core.patch import apply_patch, patched_properties
from capabilities.core.wire import SINGLETON, Ids, Json, SingletonIds, encode_state
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.feed import Delta, Position, head, read_changes

Verb = Literal["get", "changes", "set", "query", "queryChanges"]
Int = Annotated[int, msgspec.Meta(gt=-(2**53), lt=2**53)]
Unsigned = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class GetArguments(Arguments):
    ids: list[str] | None = None
    properties: list[str] | None = None


class ChangesArguments(Arguments, kw_only=True):
    since_state: str
    max_changes: Annotated[int, msgspec.Meta(gt=0, lt=2**53)] | None = None


class SetArguments(Arguments):
    if_in_state: str | None = None
    create: dict[str, Json] = {}
    update: dict[str, Json] = {}
    destroy: list[str] = []


class Comparator(msgspec.Struct, frozen=True, rename="camel"):
    property: str
    is_ascending: bool | None = None
    collation: str | None = None
    keyword: str | None = None


class SearchArguments(Arguments):
    filter: Json | None = None
    sort: list[Comparator] = []
    calculate_total: bool = False


class QueryArguments(SearchArguments):
    position: Int = 0
    anchor: str | None = None
    anchor_offset: Int = 0
    limit: Unsigned | None = None


class QueryChangesArguments(SearchArguments, kw_only=True):
    since_query_state: str
    max_changes: Unsigned | None = None
    up_to_id: str | None = None


_STANDARD: Mapping[str, type[Arguments]] = {
    "get": GetArguments,
    "changes": ChangesArguments,
    "set": SetArguments,
    "query": QueryArguments,
    "queryChanges": QueryChangesArguments,
}


def stream_state(tx: Tx, account_id: int, stream: str, view: str) -> str:
    now = head(tx, account_id)
    return encode_state(now.epoch, Position(now.states.get(stream, 0)), view)


class Records:
    """A type overrides the hooks of the methods that it offers.

    Hooks that take a `Tx` run inside a unit of work, which may be run again.
    """

    name: ClassVar[str]
    letter: ClassVar[str]
    stream: ClassVar[str | None]
    """Where its changes are recorded. A type without one has a state that never changes."""
    properties: ClassVar[Sequence[str]]
    writable: ClassVar[Collection[str]] = ()
    arguments: ClassVar[Mapping[str, type[Arguments]]] = {}
    """By verb, the shapes that add arguments of the type's own."""
    server_wide: ClassVar[bool] = False
    """Its ids belong to no account."""
    account_optional: ClassVar[bool] = False
    tracks_queries: ClassVar[bool] = False

    def __init__(self, call: Call, verb: str, arguments: Json) -> None:
        self.call = call
        self.verb = verb
        self.services = call.services
        self.args: Any = read_arguments(arguments, self.arguments.get(verb) or _STANDARD[verb])
        if self.account_optional and self.args.account_id is None:
            self.account_id = call.actor.account_id or 0
        else:
            self.account_id = account_number(self.args.account_id)
        owner = None if self.server_wide else self.account_id
        self.ids = SingletonIds() if self.letter == SINGLETON else Ids(self.letter, owner)
        self.created: dict[str, str] = {}
        """The ids that this call has made so far, by creation id."""
        self.extra: Json = {}
        """Response arguments of the type's own."""

    def resolve(self, id_: str) -> str:
        known = self.created.get(id_[1:]) if id_.startswith("#") else None
        return known or self.call.resolve(id_)

    def open(self, tx: Tx, *, write: bool = False) -> Access:
        """Authorize the call. To write, also take its locks."""
        return open_account(tx, self.call.actor, self.account_id, write=write)

    async def prepare(self, stack: AsyncExitStack) -> None:
        """Do what cannot be done in a unit, before it. `stack` closes after the unit."""

    def state(self, tx: Tx, access: Access) -> str:
        if self.stream is None:
            return "s0-0"
        return stream_state(tx, self.account_id, self.stream, access.view)

    # /get

    def default_properties(self) -> Sequence[str]:
        return self.properties

    def has_property(self, name: str) -> bool:
        return name in self.properties

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        raise NotImplementedError

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        """The records that exist and can be seen, with at least those properties, `id` aside."""
        raise NotImplementedError

    async def complete(self, records: dict[int, Json], properties: Collection[str]) -> None:
        """Add the properties that cannot be read in a unit, such as those in blobs."""

    def shown(self, record: Json, properties: Sequence[str]) -> Json:
        return {name: record[name] for name in properties if name in record}

    # /changes

    def read_changes(self, tx: Tx, access: Access, since: Position, limit: int) -> Delta:
        assert self.stream is not None
        return read_changes(tx, self.account_id, self.stream, since, limit)

    def visible(self, tx: Tx, access: Access, ids: Collection[int]) -> Collection[int]:
        """Those of the ids that a sharee can see now."""
        return self.read(tx, access, ids, ()).keys()

    def describe_changes(self, delta: Delta) -> None:
        """Add to `extra`."""

    # /set

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        """Make a record. Return its id, and the properties that the server chose."""
        raise Refusal("forbidden", f"A {self.name} cannot be created")

    def update(self, tx: Tx, access: Access, id_: int, changes: Json) -> Json | None:
        """Apply the writable properties that differ, whole. Return what else that changed."""
        raise NotImplementedError

    def destroy(self, tx: Tx, access: Access, id_: int) -> None:
        raise Refusal("forbidden", f"A {self.name} cannot be destroyed")

    def update_all(
        self, tx: Tx, access: Access, patches: Mapping[int, Json]
    ) -> Mapping[int, Json | Refusal | None]:
        """Override this to update set-based. An id that is left out was not found."""
        results: dict[int, Json | Refusal | None] = {}
        for id_, patch in patches.items():
            wanted = [name for name in patched_properties(patch) if self.has_property(name)]
            if (record := self.read(tx, access, [id_], wanted).get(id_)) is not None:
                try:
                    changes = self.changes_of(id_, record, patch)
                    with tx.savepoint():
                        results[id_] = self.update(tx, access, id_, changes) if changes else None
                except Refusal as refusal:
                    results[id_] = refusal
        return results

    def changes_of(self, id_: int, record: Json, patch: Json) -> Json:
        """The properties that a patch gives a new value. Others may be sent back unchanged."""
        changes = apply_patch(record | {"id": self.ids.encode(id_)}, patch)
        if fixed := [name for name in changes if name not in self.writable]:
            raise invalid(f"These cannot be changed: {', '.join(fixed)}", *fixed)
        return changes

    def destroy_all(
        self, tx: Tx, access: Access, ids: Sequence[int]
    ) -> Mapping[int, Refusal | None]:
        """Override this to destroy set-based. An id that is left out is asked for again, in a
        new unit, so that long work can be done in chunks."""
        found = self.read(tx, access, ids, ())
        results: dict[int, Refusal | None] = {}
        for id_ in ids:
            try:
                if id_ not in found:
                    raise self.not_found()
                with tx.savepoint():
                    self.destroy(tx, access, id_)
                results[id_] = None
            except Refusal as refusal:
                results[id_] = refusal
        return results

    async def after_set(self, response: Json) -> None:
        """Follow up on what was committed, for example with an implicit call."""

    def report_later(self, response: Json, changed: Mapping[int, Json], state: str) -> None:
        """Add to the response what `after_set` went on to change."""
        created = {made["id"]: made for made in (response["created"] or {}).values()}
        for number, values in changed.items():
            response["newState"] = state
            if (id_ := self.ids.encode(number)) in created:
                created[id_] |= values
            else:
                updated = response["updated"] = response["updated"] or {}
                updated[id_] = (updated.get(id_) or {}) | values

    def not_found(self) -> Refusal:
        return Refusal("notFound", f"There is no such {self.name}")

    # /query and /queryChanges

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        """The results of `args.filter` and `args.sort`: all, or at least the first `limit`."""
        raise NotImplementedError

    def search_covering(self, tx: Tx, access: Access, ids: Collection[int]) -> Sequence[int]:
        """The results, at least as far as the last of these ids that is among them."""
        return self.search(tx, access, None)

    def seek(self, tx: Tx, access: Access, limit: int) -> tuple[int, Sequence[int]] | None:
        """The position and ids of the page asked for, if it can be had without those before it."""
        return None

    def count(self, tx: Tx, access: Access) -> int:
        return len(self.search(tx, access, None))

    def unsettled(self, tx: Tx, access: Access, since: Position, delta: Delta) -> Collection[int]:
        """The records that may have entered, left or moved in the results, new ones aside."""
        return delta.updated

    def is_immutable_query(self) -> bool:
        """Whether the filter and sort read only properties that never change."""
        return False
