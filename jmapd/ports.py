"""Binding the ports that are on, and saying where they are."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import orjson

from jmapd.config import PORTS, Config
from storage.errors import SetupError

ENDPOINTS_FILE = "endpoints.json"
_BACKLOG = 1024

Sockets = Mapping[str, socket.socket]
"""By the name of the port."""
Endpoints = dict[str, str | int]
"""What `endpoints.json` holds: the session URL under "jmap", and each port by its name."""


def host_of(config: Config, port: str) -> str:
    # These two trust whoever connects, so each has an address of its own.
    return {"lmtp": config.lmtp_listen, "metrics": config.metrics_listen}.get(port, config.listen)


@contextmanager
def bound_ports(config: Config) -> Iterator[Sockets]:
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(_bind(config, name, port))
            for name in PORTS
            if (port := getattr(config, f"{name}_port")) is not None
        }


def _bind(config: Config, name: str, port: int) -> socket.socket:
    host = host_of(config, name)
    try:
        return socket.create_server(
            (host, 0 if config.any_ports else port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=_BACKLOG,
            dualstack_ipv6=host == "::",
        )
    except OSError as error:
        raise SetupError(
            f"Cannot listen for {name} on {host} port {port}: {error.strerror}. "
            f"Choose another with --{name}-port, or use --any-ports."
        ) from None


def endpoints_of(sockets: Sockets) -> Endpoints:
    endpoints: Endpoints = {}
    if scheme := next((name for name in ("http", "https") if name in sockets), None):
        host, port = sockets[scheme].getsockname()[:2]
        host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        endpoints["jmap"] = f"{scheme}://{host}:{port}/jmap/session"
    return endpoints | {name: each.getsockname()[1] for name, each in sockets.items()}


def pages_url(config: Config, endpoints: Endpoints) -> str | None:
    """The address of the web pages, unless HTTP is off."""
    local = str(endpoints.get("jmap", "")).removesuffix("/jmap/session")
    return f"{config.public_url or local}/web/" if local else None


@contextmanager
def published(data: Path, endpoints: Endpoints) -> Iterator[None]:
    path = data / ENDPOINTS_FILE
    path.with_suffix(".new").write_bytes(orjson.dumps(endpoints, option=orjson.OPT_INDENT_2))
    path.with_suffix(".new").replace(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
