"""A page is one path: a GET that only reads, and forms that are posted back to it by name."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from aiohttp import web

from capabilities.accounts.standing import Origin, SignInFailed
from capabilities.accounts.tokens import Kind
from capabilities.core.request import RequestError
from capabilities.recovery.archive import Archive
from jmapd.gate import TooManyConnections, is_loopback
from jmapd.http.bodies import limited_body
from jmapd.http.connection import connection_of
from jmapd.http.context import ACTOR, client_of
from jmapd.web.visit import Mistake, Visit
from storage.errors import Damaged, Refusal, Unavailable

log = logging.getLogger(__name__)

Handler = Callable[[Visit], Awaitable[web.StreamResponse]]

MAX_FORM_BYTES = 64 * 1024
SIGN_IN = "/sign-in"
_STATUS = {
    "forbidden": 403,
    "notFound": 404,
    "accountNotFound": 404,
    "serverFail": 500,
    "serverUnavailable": 503,
}


def origin_of(request: web.Request) -> Origin:
    return Origin("web", client_of(request).address, request.headers.get("User-Agent", ""))


@dataclass
class Page:
    path: str
    show: Handler
    is_public: bool = False
    actions: dict[str, Handler] = field(default_factory=dict)

    def action(self, name: str) -> Callable[[Handler], Handler]:
        return lambda handler: self.actions.setdefault(name, handler)

    def routes(self) -> list[web.RouteDef]:
        path = f"/web{self.path}"
        return [web.get(path, self._answer), *[web.post(path, self._answer)] * bool(self.actions)]

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        visit, address = Visit(request), client_of(request).address
        if not visit.is_secure and not is_loopback(address):
            visit.problem = visit.gettext("These pages are served only over HTTPS."), ""
            return failure(visit, 403)
        with ExitStack() as stack:
            try:
                count_as = stack.enter_context(connection_of(request).counted(address))
                if self.is_public:
                    visit.secret = visit.cookie("guest") or secrets.token_hex(16)
                elif await _sign_in(visit):
                    count_as(visit.actor.account_id or 0)
                else:
                    wanted, ended = request.path_qs.removeprefix("/web"), request.method == "POST"
                    return visit.go(visit.link(SIGN_IN, next=wanted, ended=int(ended)))
                return await (self._act if request.method == "POST" else self.show)(visit)
            except (
                Mistake,
                Refusal,
                RequestError,
                TooManyConnections,
                Unavailable,
                Damaged,
            ) as why:
                return failure(visit, _explain(visit, why))

    async def _act(self, visit: Visit) -> web.StreamResponse:
        await read_form(visit)
        try:
            if not visit.is_signed(visit.typed("proof")) or visit.typed("do") not in self.actions:
                visit.form.clear()
                raise Mistake(visit.gettext("That form has expired. Nothing was done; try again."))
            return await self.actions[visit.typed("do")](visit)
        except (Mistake, Refusal, Unavailable) as why:
            status = _explain(visit, why)
        response = await self.show(visit)
        if response.status == 200:
            response.set_status(status)
        return response


def page(path: str, *, is_public: bool = False) -> Callable[[Handler], Page]:
    return lambda show: Page(path, show, is_public)


async def read_form(visit: Visit) -> None:
    body = limited_body(visit.request, "maxSizeRequest", MAX_FORM_BYTES)
    text = b"".join([chunk async for chunk in body]).decode(errors="replace")
    visit.form.extend(parse_qsl(text, keep_blank_values=True))


async def _sign_in(visit: Visit) -> bool:
    with suppress(SignInFailed):
        token, request = visit.cookie("session"), visit.request
        actor = await visit.services.authenticator.sign_in_with_key(token, origin_of(request))
        if actor.via == Kind.SESSION and actor.account_id:
            request[ACTOR], visit.secret = actor, token
            visit.has_archive = await Archive(visit.services, actor, actor.account_id).is_in_use()
            return True
    return False


def _explain(visit: Visit, why: Exception) -> int:
    """Note the problem for the next page that is rendered, and return its status."""
    if isinstance(why, Mistake):
        visit.problem = str(why), why.cause
        return 400
    if isinstance(why, Unavailable | Damaged):
        log.error("A page failed: %s", why)
        visit.problem = visit.gettext("The server cannot do that now. Try again later."), str(why)
        return 503
    type_ = why.type if isinstance(why, Refusal) else ""
    status = why.status if isinstance(why, RequestError) else _STATUS.get(type_, 400)
    words = {
        403: visit.gettext("That is not allowed."),
        404: visit.gettext("That is not here, or no longer."),
    }
    visit.problem = words.get(status, visit.gettext("That could not be done.")), str(why)
    return status


def failure(visit: Visit, status: int) -> web.Response:
    response = visit.render("failure")
    response.set_status(status)
    return response
