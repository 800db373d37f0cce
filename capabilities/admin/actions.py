"""`x:Action`. Creating one runs it, and nothing is stored."""

from collections.abc import Collection, Sequence

from capabilities.accounts.audit import audit
from capabilities.accounts.permissions import require
from capabilities.admin.objects import (
    ServerObject,
    variant_of,
    wrong_type,
)
from capabilities.core.access import Access
from capabilities.core.wire import Json
from storage.db.tx import Tx
from storage.errors import Refusal


class Actions(ServerObject):
    name = "x:Action"
    letter = "n"
    properties = ("id", "@type")

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return []

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return {}

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        raise Refusal("invalidArguments", "Actions are not stored, so they cannot be listed")

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        if variant_of(values) != "ReloadSettings":
            raise wrong_type("The only action is ReloadSettings", "@type")
        # Every unit of work reads the settings it needs, so none is ever stale.
        require(access.actor, "actionReloadSettings")
        audit(tx, access.actor, "create", self.name, name="ReloadSettings")
        return len(self.created) + 1, {}
