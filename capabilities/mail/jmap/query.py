"""Email/query and Email/queryChanges, RFC 8621 §4.4 and §4.5."""

from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack

from capabilities.core import limits
from capabilities.core.access import Access
from capabilities.core.records import QueryArguments, QueryChangesArguments
from capabilities.mail.jmap.email import Emails
from capabilities.mail.jmap.search import KEYWORDS, THREAD_KEYWORDS, Search
from capabilities.mail.jmap.shown import thread_members, threads_of
from capabilities.mail.jmap.terms import TEXT_FILTERS
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.feed import Delta, Position, read_changes


class _Query(QueryArguments):
    collapse_threads: bool = False


class _QueryChanges(QueryChangesArguments, kw_only=True):
    collapse_threads: bool = False


class EmailQueries(Emails):
    arguments = {"query": _Query, "queryChanges": _QueryChanges}
    tracks_queries = True

    async def prepare(self, stack: AsyncExitStack) -> None:
        args: _Query | _QueryChanges = self.args
        self._search = Search(
            self.account_id, args.filter, args.sort, args.collapse_threads, self.resolve
        )
        self._searched_state = None
        if self._search.reads & TEXT_FILTERS:
            db = self.services.store.db
            state = super().state
            self._searched_state = await db.glance(lambda tx: state(tx, self.open(tx)))
            await self._search.prepare(self.services)

    def state(self, tx: Tx, access: Access) -> str:
        state = super().state(tx, access)
        # Mail that came after the texts were looked up may be missing: nothing can build on that.
        return state if self._searched_state in (None, state) else f"{state}-unsure"

    def search(self, tx: Tx, access: Access, limit: int | None) -> Sequence[int]:
        return self._search.ids(tx, access, limit)

    def search_covering(self, tx: Tx, access: Access, ids: Collection[int]) -> Sequence[int]:
        return self._search.covering(tx, access, ids)

    def count(self, tx: Tx, access: Access) -> int:
        return self._search.total(tx, access)

    def unsettled(self, tx: Tx, access: Access, since: Position, delta: Delta) -> Collection[int]:
        reads = self._search.reads
        if self._searched_state not in (None, super().state(tx, access)):
            raise Refusal("cannotCalculateChanges", "Mail changed during the search; query afresh")
        if delta.minor and not reads & KEYWORDS:
            return ()
        if not self._search.collapse and not reads & THREAD_KEYWORDS:
            return () if access.is_owner and self.is_immutable_query() else delta.updated
        # Any member can change which Email stands for its thread. Of an Email that was purged,
        # only the Thread stream still knows the thread.
        regrouped = read_changes(tx, self.account_id, "Thread", since, limits.MAX_CHANGES)
        if regrouped.more:
            raise Refusal("cannotCalculateChanges", "Too much has changed; query afresh")
        threads = threads_of(tx, access, [*delta.created, *delta.updated, *delta.destroyed])
        members = thread_members(tx, access, threads.union(regrouped.updated))
        return [id_ for emails in members.values() for id_ in emails]

    def is_immutable_query(self) -> bool:
        return self._search.reads.isdisjoint({*KEYWORDS, "inMailbox", "inMailboxOtherThan"})
