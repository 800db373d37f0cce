"""Every route but the public ones needs a signed-in user."""

from contextlib import ExitStack

from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler

from capabilities.accounts.sign_in import CodeNeeded
from capabilities.accounts.standing import Origin, SignInFailed
from capabilities.accounts.throttle import Throttled
from jmapd.gate import TooManyConnections, is_loopback
from jmapd.http.answers import problem
from jmapd.http.connection import connection_of
from jmapd.http.context import ACTOR, client_of, services_of
from storage.actor import Actor

PUBLIC = {"/.well-known/jmap", "/.well-known/caldav", "/.well-known/carddav", "/healthz", "/readyz"}
SELF_GUARDED: web.AppKey[set[object]] = web.AppKey("self_guarded")
"""The handlers of the web pages, which sign in by cookie."""

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="jmapd", charset="UTF-8", Bearer realm="jmapd"'}
# Some DAV clients give up on a challenge that names a second scheme.
_DAV_CHALLENGE = {"WWW-Authenticate": 'Basic realm="jmapd", charset="UTF-8"'}


def _protocol(request: web.Request) -> str:
    is_dav = f"{request.path}/".startswith("/dav/") or request.method in ("PROPFIND", "OPTIONS")
    return "dav" if is_dav else "jmap"


@web.middleware
async def sign_in(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path.rstrip("/") in PUBLIC or request.match_info.http_exception:
        return await handler(request)
    if request.match_info.handler in request.app[SELF_GUARDED]:
        return await handler(request)
    client = client_of(request)
    if client.scheme != "https" and not is_loopback(client.address):
        return problem(403, "Passwords are taken only over HTTPS, or from this machine")
    with ExitStack() as stack:
        try:
            count_as = stack.enter_context(connection_of(request).counted(client.address))
            actor = request[ACTOR] = await _authenticate(request, client.address)
            count_as(actor.account_id or 0)
        except CodeNeeded as failure:
            return problem(401, str(failure), _CHALLENGE | {"X-OTP": "required"})
        except SignInFailed as failure:
            challenge = _DAV_CHALLENGE if _protocol(request) == "dav" else _CHALLENGE
            return problem(401, str(failure), challenge)
        except Throttled as throttled:
            return problem(429, str(throttled), {"Retry-After": str(throttled.seconds)})
        except TooManyConnections as crowd:
            return problem(429, str(crowd))
        return await handler(request)


async def _authenticate(request: web.Request, address: str) -> Actor:
    authenticator = services_of(request).authenticator
    origin = Origin(_protocol(request), address, request.headers.get("User-Agent", ""))
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await authenticator.sign_in_with_key(token, origin)
    code = request.headers.get("X-OTP")
    try:
        given = BasicAuth.decode(f"{scheme} {token.strip()}", "utf-8")
    except ValueError:
        raise SignInFailed("Sign in with your address and password, or an API key") from None
    return await authenticator.sign_in(given.login, given.password, origin, code)
