"""The event source, RFC 8620 §7.3."""

import asyncio
import re
from contextlib import closing, suppress

import orjson
from aiohttp import web

from capabilities.accounts.standing import SignInFailed
from capabilities.push.watch import Watch
from jmapd.http.answers import problem
from jmapd.http.connection import connection_of
from jmapd.http.context import ACTOR, services_of

routes = web.RouteTableDef()

MAX_PING_SECONDS = 3600

_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",
}


@routes.get("/jmap/eventsource", allow_head=False)
@routes.get("/jmap/eventsource/", allow_head=False)
async def event_source(request: web.Request) -> web.StreamResponse:
    names = {name.strip() for name in (request.query.get("types") or "*").split(",")}
    close_after = request.query.get("closeafter") or "no"
    if close_after not in ("state", "no"):
        return problem(400, "closeafter is state or no")
    if not re.fullmatch("[0-9]{1,16}", ping := request.query.get("ping") or "0"):
        return problem(400, "ping is a number of seconds")
    interval = min(int(ping), MAX_PING_SECONDS)
    response = web.StreamResponse(headers=_HEADERS)
    sent = asyncio.Event()

    async def send_states() -> None:
        while True:
            change, token = await watch.next()
            type_, data = change["@type"], orjson.dumps(change).decode()
            name = "state" if type_ == "StateChange" else type_[0].lower() + type_[1:]
            await response.write(f"event: {name}\ndata: {data}\nid: {token}\n\n".encode())
            sent.set()
            if close_after == name:
                return

    async def send_pings() -> None:
        while True:
            try:
                async with asyncio.timeout(interval or None):
                    await sent.wait()
            except TimeoutError:
                await response.write(b'event: ping\ndata: {"interval":%d}\n\n' % interval)
            sent.clear()

    with closing(Watch(services_of(request), request[ACTOR])) as watch:
        await watch.start(None if "*" in names else names, request.headers.get("Last-Event-ID"))
        with suppress(ConnectionError, SignInFailed):
            await response.prepare(request)
            # Some clients and proxies hold back the head until a body begins.
            await response.write(b": open\n\n")
            await connection_of(request).while_open(send_states(), send_pings())
    return response
