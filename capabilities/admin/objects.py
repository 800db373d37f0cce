"""What the `x:` management objects have in common on the wire."""

from collections.abc import Sequence
from typing import Any

from capabilities.accounts.authority import as_of_now, lock_directory
from capabilities.accounts.permissions import require, require_server_level
from capabilities.core import reading
from capabilities.core.access import Access
from capabilities.core.filters import walk_filter
from capabilities.core.methods import method, standard_methods
from capabilities.core.records import Records, Verb
from capabilities.core.registry import Method
from capabilities.core.wire import Json
from storage.actor import Actor
from storage.db.tx import Tx
from storage.errors import Refusal

URIS = ("urn:stalwart:jmap", "urn:inbuxa:jmap:registry")


def needed_permissions(records: Records) -> list[str]:
    """Those that a call needs, such as `sysTaskGet`. Lacking one fails the whole call."""
    verbs: Sequence[str] = ["Query" if records.verb.startswith("query") else "Get"]
    if records.verb == "set":
        asked = [v for v in ("Create", "Update", "Destroy") if getattr(records.args, v.lower())]
        verbs = asked or ["Update"]
    return [f"sys{records.name.removeprefix('x:')}{verb}" for verb in verbs]


class ManagedObject(Records):
    """An object that administrators manage. A tenant's administrator sees only `in_reach`."""

    stream = None
    server_wide = True
    account_optional = True

    def open(self, tx: Tx, *, write: bool = False) -> Access:
        # Whoever is refused never takes the lock; whoever takes it may have been demoted meanwhile.
        self.authorize(self.call.actor)
        if write:
            lock_directory(tx)
        actor = as_of_now(tx, self.call.actor)
        self.authorize(actor)
        return Access(actor, self.account_id)

    def authorize(self, actor: Actor) -> None:
        for permission in needed_permissions(self):
            require(actor, permission)


class ServerObject(ManagedObject):
    """An object of the whole server, which only a server-level administrator reaches."""

    def authorize(self, actor: Actor) -> None:
        for permission in needed_permissions(self):
            require_server_level(actor, permission)


def wrong_type(description: str, name: str) -> Refusal:
    return Refusal("invalidPatch", description, properties=[name])


def validation_failed(description: str, problem: str, name: str, **more: Any) -> Refusal:
    errors = [{"type": problem, "property": name, **more}]
    return Refusal("validationFailed", description, validationErrors=errors)


def variant_of(values: Json) -> str:
    if not isinstance(variant := values.get("@type"), str):
        raise wrong_type("@type is missing", "@type")
    return variant


def whole_number(name: str, value: object, highest: int) -> int:
    if value is None:
        raise validation_failed(f"{name} is missing", "Required", name)
    if type(value) is not int:
        raise wrong_type(f"{name} is a whole number", name)
    if not 0 <= value <= highest:
        problem, bound = ("MinValue", 0) if value < 0 else ("MaxValue", highest)
        raise validation_failed(f"{name} is from 0 to {highest}", problem, name, required=bound)
    return value


def _only_and(operator: str, _parts: list[None]) -> None:
    if operator != "AND":
        raise Refusal("unsupportedFilter", f"A management filter has no {operator}")


async def management_query(records: Records) -> Json:
    walk_filter(records.args.filter, lambda *_: None, _only_and)
    response = await reading.query(records)
    # Management clients ask for the next page only if this one states its limit.
    is_full = len(response["ids"]) == records.args.limit != 0
    return response | ({"limit": records.args.limit} if is_full else {})


def management_methods(type_: type[Records], *verbs: Verb) -> list[Method]:
    """Clients differ over the URI, so these need none in `using`."""
    methods = standard_methods(type_, None, *(verb for verb in verbs if verb != "query"))
    return methods + ([method(type_, None, "query", management_query)] if "query" in verbs else [])
