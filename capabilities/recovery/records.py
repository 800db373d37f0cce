"""ArchivedItem over JMAP, under the management name and under our own, which adds to it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, ClassVar

from sqlalchemy import ColumnElement, func, select, true

from capabilities.admin.objects import needed_permissions
from capabilities.blobs.reading import Allowance, find_blob, spooled
from capabilities.blobs.uploads import mark_used
from capabilities.core import filters
from capabilities.core.access import Access
from capabilities.core.records import Records, SetArguments
from capabilities.core.wire import Ids, Json
from capabilities.mail.mailboxes import load_mailboxes
from capabilities.recovery import listing
from capabilities.recovery.access import (
    begin_reading,
    find_kept_copy,
    open_archive,
    open_for_import,
    shows_held,
)
from capabilities.recovery.importing import Arrival, add_import, arriving, read_foreign
from capabilities.recovery.placing import DEFAULTS, Wishes
from capabilities.recovery.restoring import Outcome, destroy_items, restore_items
from storage.db.tx import Tx
from storage.errors import Refusal, invalid
from storage.feed import Delta, Position
from storage.lifecycle.items import awaits_destruction
from storage.lifecycle.kinds import ARCHIVE, IS_LISTED, Kind
from storage.lifecycle.purge import expired_items
from storage.tables.items import items

_RESTORE = {"status": "requestRestore"}
_SORTS = {
    "archivedUntil": items.c.archived_until,
    "receivedAt": items.c.created_at,
    "createdAt": items.c.created_at,
    "size": items.c.size,
}


class ManagedItems(Records):
    name = "x:ArchivedItem"
    letter = listing.LETTER
    stream = ARCHIVE
    account_optional = True
    properties: ClassVar[Sequence[str]] = (
        *("id", "@type", "accountId", "archivedAt", "archivedUntil", "blobId", "status"),
        *("from", "subject", "receivedAt", "size"),
        *("name", "createdAt", "title", "startTime", "content"),
    )
    writable = ("status",)
    tracks_queries = True

    def open(self, tx: Tx, *, write: bool = False) -> Access:
        needed = needed_permissions(self)
        return open_archive(tx, self.call.actor, self.account_id, *needed, write=write)

    async def prepare(self, stack: AsyncExitStack) -> None:
        if self.verb != "set":
            needed = needed_permissions(self)
            await begin_reading(self.services, self.call.actor, self.account_id, *needed)
            return
        self._arrivals: dict[str, tuple[int, Arrival] | Refusal] = {}
        self._allowance = Allowance("rateLimit")
        for creation_id, values in self.args.create.items():
            try:
                self._arrivals[creation_id] = await self._receive(stack, creation_id, values)
            except Refusal as refusal:
                self._arrivals[creation_id] = refusal

    async def _receive(
        self, stack: AsyncExitStack, creation_id: str, values: Json
    ) -> tuple[int, Arrival]:
        """An item from another server's archive, and the number of the upload that it is from."""
        store, who = self.services.store, (self.call.actor, self.account_id)
        await store.db.read(open_for_import, *who)
        if unknown := sorted(values.keys() - {*ManagedItems.properties[1:], "sourceId"}):
            raise invalid(f"These cannot be set: {', '.join(unknown)}", *unknown)
        item = read_foreign(values, values.get("sourceId"))
        # An administrator uploads to their own account, since another's is closed to them.
        own = self.call.actor.account_id or 0
        id_ = self.resolve(item.blob_id)
        if (found := await store.db.read(find_blob, self.services, who[0], own, id_)) is None:
            raise Refusal("blobNotFound", "There is no such blob", notFound=[item.blob_id])
        self._allowance.spend(found, 0, found.size)
        async with spooled(store, found) as source:
            sealing = arriving(
                self.services, self.account_id, item, source, lambda: creation_id in self.created
            )
            return found.number, await stack.enter_async_context(sealing)

    def create(self, tx: Tx, access: Access, creation_id: str, values: Json) -> tuple[int, Json]:
        if isinstance(received := self._arrivals[creation_id], Refusal):
            raise received
        upload, arrival = received
        id_ = add_import(tx, open_for_import(tx, access.actor, self.account_id), arrival)
        mark_used(tx, access.actor.account_id or 0, [upload])
        return id_, {"blobId": self.read(tx, access, [id_], ())[id_]["blobId"]}

    def all_ids(self, tx: Tx, access: Access, limit: int) -> Sequence[int]:
        return listing.find(
            tx, self.account_id, *self.unasked(()), limit=limit, held=shows_held(access)
        )

    def unasked(self, asked: Collection[str]) -> list[ColumnElement[bool]]:
        """Conditions that leave out what is listed only if the filter speaks of it."""
        return [] if "isVersion" in asked else [IS_LISTED]

    def wishes(self, tx: Tx) -> Wishes:
        return DEFAULTS

    def read(
        self, tx: Tx, access: Access, ids: Collection[int], properties: Collection[str]
    ) -> dict[int, Json]:
        return listing.describe(tx, self.services, self.account_id, ids, held=shows_held(access))

    async def complete(self, records: dict[int, Json], properties: Collection[str]) -> None:
        if "content" not in properties:
            return
        store = self.services.store
        who = self.services, self.call.actor, self.account_id
        for id_, record in list(records.items()):
            if record["@type"] != Kind.SCRIPT:
                continue
            if kept := await store.db.read(find_kept_copy, *who, record["blobId"]):
                record["content"] = (await store.blobs.read(kept.blob)).decode(errors="replace")
            else:
                del records[id_]

    def update_all(
        self, tx: Tx, access: Access, patches: Mapping[int, Json]
    ) -> Mapping[int, Json | Refusal | None]:
        wanted = [id_ for id_, patch in patches.items() if patch == _RESTORE]
        results: dict[int, Json | Refusal | None] = {}
        others = patches.keys() - wanted
        for id_, record in self.read(tx, access, others, ()).items() if others else ():
            try:
                changes = self.changes_of(id_, record, patches[id_])
                if changes == _RESTORE:
                    wanted.append(id_)
                elif changes:
                    raise invalid("status is archived or requestRestore", "status")
                results[id_] = None
            except Refusal as refusal:
                results[id_] = refusal
        outcome = restore_items(tx, self.services.registry, access, wanted, self.wishes(tx))
        return results | self.report(outcome)

    def report(self, outcome: Outcome) -> dict[int, Json | None]:
        """Asking succeeds, even where the restore is then refused: its task says why."""
        return dict.fromkeys([*outcome.done, *outcome.refused])

    def destroy_all(
        self, tx: Tx, access: Access, ids: Sequence[int]
    ) -> Mapping[int, Refusal | None]:
        outcome = destroy_items(tx, access, ids)
        missing = self.not_found()
        return {i: None if i in outcome.done else outcome.refused.get(i, missing) for i in ids}

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        sorts: dict[str, list[ColumnElement[Any]]] = {name: [by] for name, by in _SORTS.items()}
        held = shows_held(access)
        sorts["archivedAt"] = listing.deletion_order(tx, self.account_id, held=held)
        sorts["id"] = sorts["archivedAt"] if held else [items.c.archive_number]
        filters.check_sort(self.args.sort, sorts)
        order = [
            filters.ordered(by, each) for each in self.args.sort for by in sorts[each.property]
        ]
        chosen = filters.sql_filter(self.args.filter, lambda *pair: self.condition(tx, *pair))
        shown = self.unasked(filters.filter_properties(self.args.filter))
        return listing.find(
            tx, self.account_id, chosen, *shown, order=order, limit=limit, held=held
        )

    def condition(self, tx: Tx, name: str, value: Any) -> ColumnElement[bool]:
        if name == "accountId":
            # The call's own argument chooses the account.
            return true()
        if name == "text":
            return listing.summary_has(filters.expect(name, value, str))
        if name != "@type":
            return filters.date_comparison(name, value, "archivedAt", items.c.archived_at)
        if filters.expect(name, value, str) not in list(Kind):
            raise Refusal("invalidArguments", f"@type is one of {', '.join(Kind)}")
        return listing.is_of_kind(Kind(value))

    def unsettled(self, tx: Tx, access: Access, since: Position, delta: Delta) -> Collection[int]:
        """An item leaves the results when it expires, which is before that is in the feed."""
        if "isVersion" in filters.filter_properties(self.args.filter):
            raise Refusal(
                "cannotCalculateChanges", "Earlier versions have no history; query afresh"
            )
        return [*expired_items(tx, self.account_id, listed=True), *self.refiled(delta)]

    def refiled(self, delta: Delta) -> Collection[int]:
        return ()


class RestoreArguments(SetArguments):
    restore_to_mailbox_id: str | None = None
    restore_to_before_trash: bool = False
    recreate_folders: bool = False
    skip_duplicates: bool = False


class ArchivedItems(ManagedItems):
    name = "ArchivedItem"
    properties = (*ManagedItems.properties, *listing.ADDED)
    arguments: ClassVar = {"set": RestoreArguments}

    def unasked(self, asked: Collection[str]) -> list[ColumnElement[bool]]:
        unfolded = "isSuperseded" in asked or "supersededBy" in asked
        return super().unasked(asked) + ([] if unfolded else [~listing.IS_SUPERSEDED])

    def refiled(self, delta: Delta) -> Collection[int]:
        """A draft leaves the results when it is superseded."""
        return delta.updated

    def wishes(self, tx: Tx) -> Wishes:
        args: RestoreArguments = self.args
        number = None
        if (id_ := args.restore_to_mailbox_id) is not None:
            number = Ids("M", self.account_id).decode(self.resolve(id_))
            if number not in load_mailboxes(tx, self.account_id):
                raise Refusal("invalidArguments", "restoreToMailboxId is no mailbox of the account")
            if args.restore_to_before_trash:
                raise Refusal("invalidArguments", "Choose a mailbox or restoreToBeforeTrash")
        return Wishes(
            number, args.restore_to_before_trash, args.recreate_folders, args.skip_duplicates
        )

    async def prepare(self, stack: AsyncExitStack) -> None:
        await super().prepare(stack)
        if self.verb.startswith("query") and "text" in filters.filter_properties(self.args.filter):
            await self.services.indexer.catch_up(self.account_id)

    def report(self, outcome: Outcome) -> dict[int, Json | None]:
        self.extra["restored"] = {self.ids.encode(i): new for i, new in outcome.done.items()}
        if self.args.skip_duplicates:
            self.extra["skipped"] = self.ids.encode_all(outcome.skipped)
        skipped: dict[int, Json | None] = {id_: {"status": "archived"} for id_ in outcome.skipped}
        return (
            super().report(outcome)
            | skipped
            | {
                id_: {"status": "archived", "restoreError": refusal.description}
                for id_, refusal in outcome.refused.items()
            }
        )

    def condition(self, tx: Tx, name: str, value: Any) -> ColumnElement[bool]:
        if name == "text":
            text = filters.expect(name, value, str)
            return listing.anything_has(tx, self.services, self.account_id, text)
        if name == "activityId":
            ids = Ids(listing.ACTIVITY_LETTER, self.account_id)
            number = ids.decode(filters.expect(name, value, str))
            return func.coalesce(items.c.activity_id, -1) == (number or 0)
        if name == "supersededBy":
            last = select(items.c.lineage_id).filter_by(
                account_id=self.account_id, id=self.ids.decode(filters.expect(name, value, str))
            )
            return func.coalesce(items.c.superseded_by, -1) == (tx.execute(last).scalar() or 0)
        flags = {
            "isHeldOnly": items.c.archived_until <= tx.now,
            "isDestroyed": awaits_destruction(tx.now),
            "isVersion": listing.IS_VERSION,
            "isSuperseded": listing.IS_SUPERSEDED,
        }
        if name in flags:
            return flags[name] if filters.expect(name, value, bool) else ~flags[name]
        return super().condition(tx, name, value)
