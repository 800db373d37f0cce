"""The running server: its listeners and its background work, started and stopped together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from capabilities.monitoring.readiness import Readiness
from capabilities.services import Services
from jmapd.accepting import Acceptor
from jmapd.config import Config
from jmapd.front import Front
from jmapd.gate import Gate
from jmapd.http import listener as http
from jmapd.imap import listener as imap
from jmapd.managesieve import listener as managesieve
from jmapd.monitoring import listener as monitoring
from jmapd.monitoring.counters import Counters
from jmapd.monitoring.events import WatchedAuthenticator, event
from jmapd.pop3 import listener as pop3
from jmapd.ports import Endpoints, Sockets, bound_ports, endpoints_of, pages_url, published
from jmapd.smtp import listener as smtp
from jmapd.submission import listener as submission
from jmapd.tls import Certificate
from jmapd.worker import Worker
from storage.clock import SECOND
from storage.errors import Unavailable

log = logging.getLogger(__name__)

_PROTOCOLS = [
    http.PROTOCOL,
    imap.PROTOCOL,
    smtp.SMTP,
    smtp.LMTP,
    submission.PROTOCOL,
    pop3.PROTOCOL,
    managesieve.PROTOCOL,
]
_RESTART_SECONDS = 5

_Job = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Server:
    front: Front
    worker: Worker
    endpoints: Endpoints

    @property
    def pages(self) -> str | None:
        return pages_url(self.front.config, self.endpoints)


@asynccontextmanager
async def serving(
    services: Services, config: Config, counters: Counters | None = None
) -> AsyncIterator[Server]:
    """A server that is one process."""
    with bound_ports(config) as sockets:
        async with serving_on(services, config, sockets, counters or Counters()) as server:
            with published(config.data, server.endpoints):
                yield server


@asynccontextmanager
async def serving_on(
    services: Services,
    config: Config,
    sockets: Sockets,
    counters: Counters,
) -> AsyncIterator[Server]:
    """Serve on sockets that other processes may share. Leaving it is a graceful stop."""
    gate = Gate(counters.held, config.max_connections_per_account, config.max_anonymous_per_address)
    ports = {name: each.getsockname()[1] for name, each in sockets.items()}
    readiness = Readiness(services.store)
    front = Front(services, config, Certificate(config), gate, ports, counters, readiness)
    server = Server(front, Worker(services, counters), endpoints_of(sockets))
    services.pages_url = server.pages
    services.authenticator = WatchedAuthenticator(services.store, counters)
    jobs: list[_Job] = [services.store.db.follow, server.worker.run, front.certificate.follow]
    jobs += [partial(job, services) for job in services.registry.jobs]
    jobs.append(services.indexer.run)
    async with AsyncExitStack() as stack:
        if "metrics" in sockets:
            await stack.enter_async_context(monitoring.listen(front, sockets["metrics"]))
        for job in jobs:
            stack.push_async_callback(_cancel, asyncio.create_task(_keep_running(job)))
        serves = {each: await stack.enter_async_context(each.open(front)) for each in _PROTOCOLS}
        acceptor = Acceptor(front)
        stack.push_async_callback(_finish, server, acceptor)
        for protocol, serve in serves.items():
            for port in sockets.keys() & protocol.ports:
                acceptor.listen(protocol, port, sockets[port], serve)
        counters.set_accepting(True)
        yield server


async def _finish(server: Server, acceptor: Acceptor) -> None:
    front = server.front
    front.stopping.set()
    front.counters.set_accepting(False)
    seconds = front.config.stop_timeout / SECOND
    late, _ = await asyncio.gather(acceptor.stop(seconds), server.worker.finish_sends(seconds))
    if late:
        event("cut_off", "The stop could wait no longer", logging.WARNING, connections=late)


async def _keep_running(job: _Job) -> None:
    while True:
        try:
            return await job()
        except Unavailable as error:
            log.warning("Background work has to wait: %s", error)
        except Exception:
            log.exception("Background work failed, and starts again")
        await asyncio.sleep(_RESTART_SECONDS)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
