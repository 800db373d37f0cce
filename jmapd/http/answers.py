"""JSON answers, and failures as problem details (RFC 7807)."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from capabilities.core.request import RequestError
from capabilities.holds.blocking import Held
from storage.errors import Damaged, Refusal, Unavailable

log = logging.getLogger(__name__)

_STATUS = {
    "forbidden": 403,
    "accountNotFound": 404,
    "notFound": 404,
    "alreadyExists": 409,
    "conflict": 409,
    "overQuota": 413,
}


def json_answer(
    document: Any,
    status: int = 200,
    content_type: str = "application/json",
    headers: Mapping[str, str] | None = None,
) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(document),
        status=status,
        content_type=content_type,
        headers={"Cache-Control": "no-store", **(headers or {})},
    )


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **more: Any
) -> web.Response:
    document = more | {"type": "about:blank", "status": status, "detail": detail}
    return json_answer(document, status, "application/problem+json", headers)


@web.middleware
async def explain_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RequestError as error:
        return json_answer(error.problem, error.status, "application/problem+json")
    except Refusal as refusal:
        status = 409 if isinstance(refusal, Held) else _STATUS.get(refusal.type, 400)
        return problem(status, refusal.description, None, error=refusal.type, **refusal.details)
    except (Unavailable, Damaged) as error:
        # The route, since a path can hold the name of a user's file.
        route = request.match_info.route.resource
        log.error("%s: %s", route and route.canonical, error)
        if request.writer.output_size:
            # The client must not take what it has had for the whole.
            request.protocol.force_close()
        return problem(503 if isinstance(error, Unavailable) else 500, str(error))
