"""Request bodies under their limits: how large, and how many at once."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from aiohttp import web

from capabilities.accounts.standing import ENDED, lapsed
from capabilities.core.request import over_limit
from jmapd.http.context import ACTOR, FRONT, services_of
from storage.errors import Refusal

_SILENCE_SECONDS = 120


@contextmanager
def taking_turn(request: web.Request, limit_name: str, limit: int) -> Iterator[None]:
    held, key = request.app[FRONT].counters.held, (limit_name, request[ACTOR].account_id)
    if not held.take(key, limit):
        raise over_limit(limit_name, limit, 429)
    try:
        yield
    finally:
        held.give_back(key)


def limited_body(request: web.Request, limit_name: str, limit: int) -> AsyncIterator[bytes]:
    """A body that says it is too long is refused at once, and any other as it gets there."""
    db, too_long = services_of(request).store.db, over_limit(limit_name, limit, 413)
    if (request.content_length or 0) > limit:
        raise too_long

    async def chunks() -> AsyncIterator[bytes]:
        size, is_late = 0, not request.content.is_eof()
        while True:
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    chunk = await request.content.readany()
            except (TimeoutError, ConnectionError, web.RequestPayloadError):
                raise Refusal("invalidArguments", "The body did not arrive whole") from None
            if not chunk:
                break
            if (size := size + len(chunk)) > limit:
                raise too_long
            yield chunk
        # A client can draw a body out for days, and must not keep its rights that way.
        if is_late and (actor := request.get(ACTOR)) and await db.glance(lapsed, [actor]):
            raise Refusal("forbidden", ENDED)

    return chunks()
