"""Who a request is from. X-Forwarded-* headers count only from a trusted reverse proxy."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from aiohttp import web

from jmapd.gate import Networks
from jmapd.http.connection import connection_of

_UNKNOWN = "0.0.0.0"
_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([\d.]+):\d+")

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Client(NamedTuple):
    address: str
    scheme: str
    host: str


def _parse(text: str) -> _Address | None:
    bare = _WITH_PORT.fullmatch(text)
    try:
        ip = ipaddress.ip_address((bare[1] or bare[2] or "" if bare else text).partition("%")[0])
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


def _forwarded(request: web.Request, name: str) -> list[str]:
    lines = request.headers.getall(f"X-Forwarded-{name}", ())
    return [each.strip() for line in lines for each in line.split(",")]


class Proxies:
    def __init__(self, networks: Iterable[str]) -> None:
        self._trusted = Networks(networks)

    def client_of(self, request: web.Request) -> Client:
        guest = connection_of(request).guest
        address, scheme = guest.address, "https" if guest.is_secure else "http"
        if address not in self._trusted:
            return Client(address, scheme, request.host)
        # Each proxy appends its own peer. What stands before the first stranger, they wrote.
        hops = _forwarded(request, "For")
        while hops and address in self._trusted:
            address = str(_parse(hops.pop()) or _UNKNOWN)
            if address == _UNKNOWN:
                break
        [scheme, *_] = _forwarded(request, "Proto") or [scheme]
        [host, *_] = _forwarded(request, "Host") or [request.host]
        return Client(address, "https" if scheme.lower() in ("https", "wss") else "http", host)
