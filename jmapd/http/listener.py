"""The HTTP application and its listeners."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from jmapd.dav import routes as dav
from jmapd.front import Front, Protocol, Serve
from jmapd.http import (
    account,
    backups,
    blobs,
    doctor,
    event_source,
    evidence,
    exports,
    files,
    holds,
    jmap,
    sends,
    tokens,
    websocket,
)
from jmapd.http.answers import explain_failures
from jmapd.http.connection import Connection
from jmapd.http.context import FRONT, PROXIES
from jmapd.http.cors import add_cors_headers, check_origin
from jmapd.http.measuring import measure
from jmapd.http.proxies import Proxies
from jmapd.http.signing_in import SELF_GUARDED, sign_in
from jmapd.monitoring import listener as monitoring
from jmapd.web import routes as pages

ROUTES = [
    *account.routes,
    *backups.routes,
    *blobs.routes,
    *doctor.routes,
    *event_source.routes,
    *evidence.routes,
    *exports.routes,
    *files.routes,
    *holds.routes,
    *jmap.routes,
    *monitoring.routes,
    *sends.routes,
    *tokens.routes,
    *websocket.routes,
]


@asynccontextmanager
async def _open(front: Front) -> AsyncIterator[Serve]:
    app = web.Application(middlewares=[measure, explain_failures, check_origin, sign_in])
    app.on_response_prepare.append(add_cors_headers)
    app[PROXIES] = Proxies(front.config.trusted_proxies)
    app[FRONT] = front
    app.add_routes([*ROUTES, *dav.ROUTES, *pages.ROUTES])
    app[SELF_GUARDED] = {route.handler for route in pages.ROUTES}
    runner = web.AppRunner(app)
    await runner.setup()
    server = runner.server
    assert server is not None
    try:
        yield lambda guest: Connection(server, guest).serve()
    finally:
        await runner.cleanup()


def _crowded(why: str) -> bytes:
    head = "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Type: text/plain"
    return f"{head}\r\n\r\n{why}\n".encode()


PROTOCOL = Protocol("http", "https", _open, _crowded)
