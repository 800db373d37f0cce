"""Collections that clients keep in step with, RFC 6578."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Self
from urllib.parse import quote, unquote

from aiohttp import web

from capabilities.core.access import Access
from jmapd.dav.errors import DavError
from jmapd.dav.multistatus import Multistatus
from jmapd.dav.request import encode
from jmapd.dav.resource import Resource, Wanted, live, report
from jmapd.dav.xml import CALENDARSERVER, DAV, Element, tag, text_of
from storage import names
from storage.db.tx import Tx
from storage.feed import HistoryTrimmed
from storage.names import Mark

MAX_CHANGES = 50_000
"""In one response. The client is told to ask again for the rest."""

_TOKEN = re.compile(r"urn:jmapd:sync:(\w+):(\d{1,3}):(\d{1,18})(?::(\d{1,18}):(\S+))?", re.ASCII)


class SyncedCollection(Resource):
    """Its capability calls `storage.names.note` for every change to a member."""

    types: Sequence[str] = (DAV + "collection",)
    access: Access
    collection_id: int
    is_tree = False
    """Whether collections can be among its members."""
    _mark: Mark | None = None

    def members_named(self, tx: Tx, wanted: Collection[str]) -> Mapping[str, Resource]:
        """Those of the names that are members, judging the caller's right to list them."""
        raise NotImplementedError

    def member_href(self, name: str) -> str:
        return self.href + encode(name)

    @classmethod
    async def load(cls, resources: Sequence[Self], wanted: Wanted) -> None:
        def unit(tx: Tx) -> None:
            for each in resources:
                each._mark = names.latest(tx, each.access.account_id, each.collection_id)

        if DAV + "sync-token" in wanted.named or CALENDARSERVER + "getctag" in wanted.named:
            await resources[0].request.db.read(unit)

    @property
    def _scope(self) -> str:
        """A token is good for one collection, and for what the caller could see of it."""
        rights = "" if self.access.is_owner else self.access.view
        return f"{self.access.account_id}x{self.collection_id}_{rights}"

    def _token(self, mark: Mark) -> str:
        within = f":{mark.started}:{quote(mark.name, safe='')}" if mark.name else ""
        return f"urn:jmapd:sync:{self._scope}:{mark.epoch}:{mark.modseq}{within}"

    def current_token(self, tx: Tx) -> str:
        return self._token(names.latest(tx, self.access.account_id, self.collection_id))

    def _read_token(self, token: str) -> Mark:
        found = _TOKEN.fullmatch(token)
        if not found or found[1] != self._scope or "\0" in (name := unquote(found[5] or "")):
            raise HistoryTrimmed
        return Mark(int(found[2]), int(found[3]), name, int(found[4] or 0))

    @live(DAV + "sync-token")
    def _sync_token(self) -> str | None:
        return self._token(self._mark) if self._mark else None

    @live(CALENDARSERVER + "getctag")
    def _getctag(self) -> str | None:
        return self._sync_token()

    @report(DAV + "sync-collection")
    async def _sync_collection(self, body: Element) -> web.StreamResponse:
        token, wanted = text_of(body.find(DAV + "sync-token")), Wanted.read(body)
        if self.is_tree and text_of(body.find(DAV + "sync-level")) not in ("", "1"):
            raise DavError(403, "Sync one level at a time", DAV + "sync-traversal-supported")
        limit = text_of(body.find(f"{DAV}limit/{DAV}nresults")) or str(MAX_CHANGES)
        if not re.fullmatch("0{0,9}[1-9][0-9]{0,9}", limit):
            raise DavError(400, "nresults is a number above 0")

        def unit(tx: Tx) -> tuple[names.Changes, Mapping[str, Resource]]:
            since = self._read_token(token) if token else None
            place = self.access.account_id, self.collection_id
            changes = names.changed(tx, *place, since, min(int(limit), MAX_CHANGES))
            return changes, self.members_named(tx, changes.names)

        try:
            changes, members = await self.request.db.read(unit)
        except HistoryTrimmed:
            raise DavError(403, "Start again with no token", DAV + "valid-sync-token") from None
        answer = Multistatus(self.request)
        await answer.add(members.values(), wanted)
        for name in changes.names:
            if token and name not in members:
                answer.add_status(self.member_href(name), 404)
        if changes.more:
            more = DavError(507, "Ask again for more", DAV + "number-of-matches-within-limits")
            answer.add_status(self.href, 507, more)
        return await answer.finish(tag(DAV + "sync-token", self._token(changes.reached)))
