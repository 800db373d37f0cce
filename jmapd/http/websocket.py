"""JMAP over WebSocket, RFC 8887. A connection's requests are answered in their order."""

import asyncio
import time
from contextlib import closing, suppress
from typing import Any

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from capabilities.accounts.standing import SignInFailed, require_current
from capabilities.core import limits
from capabilities.core.request import RequestError, over_limit, parse_json
from capabilities.core.wire import Json
from capabilities.push.watch import Watch
from jmapd.http.answers import problem
from jmapd.http.bodies import taking_turn
from jmapd.http.connection import connection_of
from jmapd.http.context import ACTOR, FRONT, services_of
from jmapd.http.jmap import respond
from storage.errors import Unavailable

routes = web.RouteTableDef()

_HEARTBEAT_SECONDS = 50
_CLOSE_SECONDS = 1


class _PushEnable(msgspec.Struct, rename="camel"):
    data_types: frozenset[str] | None = None
    push_state: str | None = None


@routes.get("/jmap/ws", allow_head=False)
@routes.get("/jmap/ws/", allow_head=False)
async def websocket(request: web.Request) -> web.StreamResponse:
    socket = web.WebSocketResponse(
        protocols=["jmap"],
        heartbeat=_HEARTBEAT_SECONDS,
        timeout=_CLOSE_SECONDS,
        compress=False,
        # Up to here a request that is too long is refused by name; past it the socket is closed.
        max_msg_size=2 * limits.MAX_SIZE_REQUEST,
    )
    if socket.can_prepare(request).protocol != "jmap":
        return problem(400, "This takes a WebSocket handshake for the subprotocol jmap")
    with closing(Watch(services_of(request), request[ACTOR])) as watch, suppress(ConnectionError):
        # With push off it follows no type, but still notices when the credential goes.
        await watch.start(())
        await socket.prepare(request)
        session = _Session(request, socket, watch)
        try:
            await connection_of(request).while_open(session.answer_all(), session.push_all())
        except SignInFailed as failure:
            await socket.close(code=WSCloseCode.POLICY_VIOLATION, message=str(failure).encode())
        else:
            await socket.close(code=session.close_code)
    return socket


class _Session:
    def __init__(self, request: web.Request, socket: web.WebSocketResponse, watch: Watch) -> None:
        self._request = request
        self._socket = socket
        self._watch = watch
        self.close_code = WSCloseCode.GOING_AWAY

    async def _send(self, document: Json) -> None:
        await self._socket.send_frame(msgspec.json.encode(document), WSMsgType.TEXT)

    async def push_all(self) -> None:
        while True:
            change, token = await self._watch.next()
            await self._send(change | {"pushState": token})

    async def answer_all(self) -> None:
        async for message in self._socket:
            if message.type is not WSMsgType.TEXT:
                self.close_code = WSCloseCode.UNSUPPORTED_DATA
                return
            # As over HTTP, a request that has begun runs to its end, even if the client goes.
            began = time.monotonic()
            work = asyncio.ensure_future(self._answer(message.data.encode()))
            try:
                await asyncio.wait([work])
            finally:
                if answer := await work:
                    await self._send(answer)
            self._request.app[FRONT].counters.observe("jmap", time.monotonic() - began)

    async def _answer(self, text: bytes) -> Json | None:
        request_id = None
        try:
            if len(text) > limits.MAX_SIZE_REQUEST:
                raise over_limit("maxSizeRequest", limits.MAX_SIZE_REQUEST)
            document = parse_json(text)
            if isinstance(document, dict) and isinstance(document.get("id"), str):
                request_id = document["id"]
            answer = await self._act_on(document)
        except RequestError as error:
            return {"@type": "RequestError", "requestId": request_id} | error.problem
        except Unavailable as error:
            failure = {"type": "about:blank", "status": 503, "detail": str(error)}
            return {"@type": "RequestError", "requestId": request_id} | failure
        return answer if request_id is None else answer and answer | {"requestId": request_id}

    async def _act_on(self, document: Any) -> Json | None:
        request = self._request
        match document:
            case {"@type": "Request"}:
                with taking_turn(request, "maxConcurrentRequests", limits.MAX_CONCURRENT_REQUESTS):
                    db = services_of(request).store.db
                    request[ACTOR] = await db.read(require_current, request[ACTOR])
                    return {"@type": "Response"} | await respond(request, document)
            case {"@type": "WebSocketPushEnable"}:
                try:
                    wanted = msgspec.convert(document, _PushEnable)
                except msgspec.ValidationError as error:
                    raise RequestError("notRequest", str(error)) from None
                await self._watch.start(wanted.data_types, wanted.push_state)
            case {"@type": "WebSocketPushDisable"}:
                await self._watch.start(())
            case _:
                raise RequestError(
                    "notRequest", "@type is Request, WebSocketPushEnable or WebSocketPushDisable"
                )
        return None
