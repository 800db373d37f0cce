"""Counts and times requests, by the part of the server that they are for."""

import time

from aiohttp import web
from aiohttp.typedefs import Handler

from jmapd.http.connection import connection_of
from jmapd.monitoring.counters import RESPONSES

_PARTS = {"jmap": "jmap", "dav": "dav", "web": "web"}


@web.middleware
async def measure(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = connection_of(request)
    connection.is_stream = False
    began, status = time.monotonic(), 500
    try:
        response = await handler(request)
        status = response.status
        return response
    except web.HTTPException as answer:
        status = answer.status
        raise
    except ConnectionError:
        status = 400
        raise
    finally:
        counters = connection.guest.front.counters
        part = _PARTS.get(request.path[1:].partition("/")[0], "api")
        counters.add(RESPONSES, part, f"{status // 100}xx")
        if not connection.is_stream:
            counters.observe(part, time.monotonic() - began)
