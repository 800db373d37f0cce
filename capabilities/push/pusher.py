"""The job that posts to push subscriptions. Every node runs it, and one wins each push.

It is no task, so that a slow push service never holds up the worker that sends mail.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, delete, select, union, update

from capabilities.accounts.standing import Origin, actor_of
from capabilities.core.wire import Ids, Json
from capabilities.push import vapid
from capabilities.push.client import Answer, Client
from capabilities.push.states import decode_marks, encode_marks, news
from capabilities.push.subscriptions import ID_LETTER, STREAM, Stage, open_endpoint
from capabilities.push.watch import PAUSE_SECONDS, RECHECK_SECONDS, Accounts, wait_for
from capabilities.services import Services
from capabilities.sharing.notifications import ShareNotifications
from storage.clock import HOUR, SECOND
from storage.db.tx import Tx
from storage.errors import Unavailable
from storage.tables.directory import group_members, shares
from storage.tables.push import push_subscriptions as table

log = logging.getLogger(__name__)

INTERVAL = SECOND
"""The least time between two pushes to one subscription."""
FIRST_DELAY = 5 * SECOND
LONGEST_DELAY = HOUR
VERIFICATION_TRIES = 6
_ACCOUNTS_IN_A_PUSH = 5
"""So that it fits in the 4096 bytes that every push service takes (RFC 8030 §7.2)."""
_READING_AT_ONCE = 2
_GONE = 404, 410


class _Push(NamedTuple):
    row: Any
    documents: list[Json]
    seen: str


async def push_to_subscriptions(services: Services) -> None:
    client = Client(services, await vapid.load_key(services.store))
    try:
        await _Pusher(services, client).run()
    finally:
        await client.close()


class _Pusher:
    def __init__(self, services: Services, client: Client) -> None:
        self._services = services
        self._db = services.store.db
        self._client = client
        self._audience: dict[int, set[int]] = {}
        """By account, the users with a subscription who can see it."""
        self._stale = asyncio.Event()
        self._reading = asyncio.Semaphore(_READING_AT_ONCE)
        self._serving: dict[int, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        accounts = Accounts(self._db.hub, self._changed)
        try:
            with self._db.hub.watch(None, self._noticed, everywhere=True):
                while True:
                    with suppress(Unavailable):
                        await self._refresh(accounts)
                    await asyncio.sleep(PAUSE_SECONDS)
                    await wait_for(self._stale, RECHECK_SECONDS)
        finally:
            accounts.watch_only(())
            running = [task for _, task in self._serving.values()]
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _refresh(self, accounts: Accounts) -> None:
        before, self._audience = self._audience, await self._db.read(_audience)
        accounts.watch_only(self._audience)
        for account_id, users in self._audience.items():
            if users != before.get(account_id):
                self._changed(account_id, None)
        if await self._db.read(lambda tx: tx.execute(select(table.c.id).where(_over(tx))).all()):
            await self._db.write(lambda tx: tx.execute(delete(table).where(_over(tx))).rowcount)

    def _noticed(self, _account_id: int, streams: frozenset[str] | None) -> None:
        if streams and streams & {STREAM, ShareNotifications.stream}:
            self._stale.set()

    def _changed(self, account_id: int, _streams: frozenset[str] | None) -> None:
        for user_id in self._audience.get(account_id, ()):
            if user_id in self._serving:
                self._serving[user_id][0].set()
            else:
                stirred = asyncio.Event()
                self._serving[user_id] = stirred, asyncio.create_task(self._serve(user_id, stirred))

    async def _serve(self, user_id: int, stirred: asyncio.Event) -> None:
        """Push to one user's subscriptions until none has anything left to be told."""
        try:
            while await self._round(user_id, stirred) or stirred.is_set():
                await asyncio.sleep(PAUSE_SECONDS)
                stirred.clear()
        except Exception:
            log.exception("Pushing for account %s failed", user_id)
        finally:
            del self._serving[user_id]

    async def _round(self, user_id: int, stirred: asyncio.Event) -> bool:
        try:
            async with self._reading:
                pushes = await self._db.read(_pending, self._services, user_id)
            now = self._db.clock.now()
            if due := [push for push in pushes if push.row.not_before <= now]:
                await asyncio.gather(*map(self._send, due))
            elif pushes:
                await wait_for(stirred, (min(p.row.not_before for p in pushes) - now) / SECOND)
        except Unavailable:
            await asyncio.sleep(FIRST_DELAY / SECOND)
            return True
        return bool(pushes)

    async def _send(self, push: _Push) -> None:
        if await self._db.write(_claim, push):
            endpoint = open_endpoint(self._services.store, push.row)
            for document in push.documents:
                answer = await self._client.post(endpoint, document)
                if not 200 <= answer.status < 300:
                    await self._db.write(_note_failure, push, answer)
                    break


def _over(tx: Tx) -> ColumnElement[bool]:
    return table.c.expires_at <= tx.now


def _audience(tx: Tx) -> dict[int, set[int]]:
    users = select(table.c.account_id).where(~_over(tx))
    member, group = group_members.c.member_id, group_members.c.group_id
    pairs = union(
        users.add_columns(table.c.account_id.label("user_id")),
        select(shares.c.account_id, shares.c.grantee_id).where(shares.c.grantee_id.in_(users)),
        select(group, member).where(member.in_(users)),
        select(shares.c.account_id, member).where(shares.c.grantee_id == group, member.in_(users)),
    )
    audience: dict[int, set[int]] = {}
    for account_id, user_id in tx.execute(pairs):
        audience.setdefault(account_id, set()).add(user_id)
    return audience


def _pending(tx: Tx, services: Services, user_id: int) -> list[_Push]:
    pushes = []
    for row in tx.execute(select(table).where(table.c.account_id == user_id, ~_over(tx))).all():
        if row.stage == Stage.NEW:
            verification = {
                "@type": "PushVerification",
                "pushSubscriptionId": Ids(ID_LETTER, user_id).encode(row.id),
                "verificationCode": open_endpoint(services.store, row).code,
            }
            pushes.append(_Push(row, [verification], row.seen))
        elif row.stage == Stage.VERIFIED and (
            actor := actor_of(tx, row.credential_id, Origin("push", ""))
        ):
            since = decode_marks(row.seen)
            documents, marks = news(tx, services, actor, row.types, since, _ACCOUNTS_IN_A_PUSH)
            if documents:
                pushes.append(_Push(row, documents, encode_marks(marks)))
    return pushes


def _this_one(row: Any) -> ColumnElement[bool]:
    return and_(table.c.account_id == row.account_id, table.c.id == row.id)


def _claim(tx: Tx, push: _Push) -> bool:
    """Note the push as made. False if another node did, or the subscription has gone."""
    row = push.row
    as_read = (table.c[name] == getattr(row, name) for name in ("stage", "seen", "not_before"))
    claim = update(table).where(_this_one(row), *as_read)
    if row.stage == Stage.NEW:
        claim = claim.values(stage=Stage.ASKED.value)
    else:
        claim = claim.values(seen=push.seen, not_before=tx.now + INTERVAL, failures=0)
    return tx.execute(claim).rowcount == 1


def _note_failure(tx: Tx, push: _Push, answer: Answer) -> None:
    """What was not taken is part of the next push, which waits twice as long each time."""
    row = push.row
    delay = min(max(FIRST_DELAY << min(row.failures, 16), answer.retry_after), LONGEST_DELAY)
    again = update(table).values(not_before=tx.now + delay, failures=row.failures + 1)
    if answer.status in _GONE:
        tx.execute(delete(table).where(_this_one(row)))
    elif row.stage == Stage.VERIFIED:
        tx.execute(again.where(_this_one(row)).values(seen=row.seen))
    elif answer.is_unsent and row.failures + 1 < VERIFICATION_TRIES:
        # RFC 8620 §7.2.2: a URL that is not verified gets one request, and no more.
        tx.execute(again.where(_this_one(row)).values(stage=Stage.NEW.value))
