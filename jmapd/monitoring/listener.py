"""The routes for monitors, and the port "metrics", which serves them to whoever connects."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import cast

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from capabilities.accounts.permissions import require_server_level
from jmapd.front import Front
from jmapd.http.answers import json_answer
from jmapd.http.context import ACTOR, FRONT
from jmapd.monitoring.metrics import scrape

routes = web.RouteTableDef()
"""For the HTTP ports."""

SCRAPE_SECONDS = 15.0
"""How long a connection to the port "metrics" may last. It serves one request."""


@routes.get("/healthz")
async def liveness(request: web.Request) -> web.Response:
    return json_answer({"alive": True})


@routes.get("/readyz")
async def readiness(request: web.Request) -> web.Response:
    front = request.app[FRONT]
    checks = await front.readiness.check() | {"accepting": not front.stopping.is_set()}
    is_ready = all(checks.values())
    return json_answer({"ready": is_ready, **checks}, 200 if is_ready else 503)


@routes.get("/metrics")
async def metrics_for_admins(request: web.Request) -> web.Response:
    require_server_level(request[ACTOR], "sysDoctorGet")
    return await metrics(request)


async def metrics(request: web.Request) -> web.Response:
    headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4, "Cache-Control": "no-store"}
    return web.Response(body=await scrape(request.app[FRONT]), headers=headers)


class _Scrape(web.RequestHandler):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._loop.call_later(SCRAPE_SECONDS, cast(asyncio.Transport, transport).abort)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        resp.force_close()
        return await super().finish_response(request, resp, start_time)


@asynccontextmanager
async def listen(front: Front, bound: socket.socket) -> AsyncIterator[None]:
    """It stands apart from the other ports, so that it answers for as long as a stop takes."""
    app = web.Application()
    app[FRONT] = front
    for path, handler in {"/healthz": liveness, "/readyz": readiness, "/metrics": metrics}.items():
        app.router.add_get(path, handler)
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    loop, server = asyncio.get_running_loop(), cast(web.Server, runner.server)
    try:
        with closing(await loop.create_server(lambda: _Scrape(server, loop=loop), sock=bound)):
            yield
    finally:
        await runner.cleanup()
