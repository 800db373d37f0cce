"""`jmapd serve`."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import typer
import uvloop

from capabilities.accounts.addresses import parse_address
from capabilities.accounts.users import add_first_admin
from capabilities.admin.retention import read_retention, seed_retention
from capabilities.services import Services
from capabilities.submission.relay import parse_relay
from jmapd.cli.command import configured, current_operator
from jmapd.cli.location import master_key_file, open_located
from jmapd.cli.output import say, suggestion, warn
from jmapd.cli.presence import Announce, presence
from jmapd.cli.retention import in_force
from jmapd.cli.settings import misspelled_variables
from jmapd.config import SETTINGS, Config
from jmapd.monitoring.counters import Counters
from jmapd.monitoring.events import event
from jmapd.monitoring.logs import flush_log, start_logging
from jmapd.ports import Endpoints, Sockets, bound_ports, endpoints_of, host_of, published
from jmapd.process import exit_within, longest_stop, notify, prepare_process, stop_signal
from jmapd.server import Server, serving, serving_on
from jmapd.supervisor import Report, Supervisor
from jmapd.tls import SELF_SIGNED
from storage.errors import Damaged, Refusal, SetupError, Unavailable
from storage.settings import item_retention

log = logging.getLogger(__name__)

app = typer.Typer()


@app.command("serve")
@configured(SETTINGS)
def serve(config: Config) -> None:
    """Run the server until SIGTERM or SIGINT. SIGHUP reloads the certificate.

    Each option is also a variable (JMAPD_IMAP_PORT) and a key in a TOML file (imap_port).
    """
    if config.relay:
        parse_relay(config.relay)
    try:
        parse_address(config.admin)
    except Refusal as refusal:
        raise SetupError(f"Invalid setting admin: {refusal}") from None
    if config.proxy_protocol_ports and not config.proxy_protocol:
        raise SetupError("proxy_protocol_ports is set, but proxy_protocol names no proxy")
    for variable, near in misspelled_variables():
        warn(f"{variable} is no setting, and is ignored. Did you mean {near}?")
    prepare_process()
    counters = Counters(config.workers)
    start_logging(config, counters, forks=config.workers > 1)
    with presence(config.data) as announce:
        if config.workers == 1:
            uvloop.run(_serve_alone(config, counters, announce))
        elif not _supervise(config, counters, announce):
            event("stop_failed", "A worker did not stop in good order", logging.ERROR)
            raise typer.Exit(1)
    event("stopped", "Stopped")


async def _serve_alone(config: Config, counters: Counters, announce: Announce) -> None:
    stopping = stop_signal()
    async with _opened(config, is_first=True) as services:  # noqa: SIM117
        async with serving(services, config, counters) as server:
            _reload_on_signal(server)
            _started(config, announce, server.endpoints, await _welcome(server))
            await _until(stopping, config)
            _stopping()


def _supervise(config: Config, counters: Counters, announce: Announce) -> bool:
    """Say whether the workers stopped in good order."""
    with ExitStack() as stack:
        sockets = stack.enter_context(bound_ports(config))
        work = partial(_work, config, counters, sockets)
        supervisor = stack.enter_context(Supervisor(config.workers, counters, work))
        # Or a worker's first collection would copy every page that it shares with the others.
        gc.freeze()
        try:
            if welcome := supervisor.start():
                with published(config.data, endpoints := endpoints_of(sockets)):
                    _started(config, announce, endpoints, welcome)
                    supervisor.watch()
            _stopping()
        finally:
            # A port refuses connections only once every process has closed it.
            for each in sockets.values():
                each.close()
            is_clean = supervisor.stop(longest_stop(config) + 2)
        return is_clean


def _work(
    config: Config,
    counters: Counters,
    sockets: Sockets,
    is_first: bool,
    report: Report,
) -> int:
    is_up = False

    async def serve_as_one_of_many() -> None:
        nonlocal is_up
        stopping = stop_signal()
        async with (
            _opened(config, is_first=is_first) as services,
            serving_on(services, config, sockets, counters) as server,
        ):
            _reload_on_signal(server)
            report(await _welcome(server))
            is_up = True
            await _until(stopping, config)

    start_logging(config, counters)
    try:
        uvloop.run(serve_as_one_of_many())
    except Exception as error:
        if not is_up and isinstance(error, SetupError | Refusal | Unavailable | Damaged | OSError):
            report(SetupError(str(error)))
        else:
            log.exception("A worker failed")
        return 1
    finally:
        flush_log()
    return 0


@asynccontextmanager
async def _opened(config: Config, *, is_first: bool) -> AsyncIterator[Services]:
    """Only the first process of a server sets up or migrates."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
    async with open_located(config, migrate=is_first, set_up=is_first) as services:
        if is_first:
            if config.keep_deleted is not None:
                db = services.store.db
                await db.write(seed_retention, current_operator(), config.keep_deleted)
            # Shown before anything else can fail, since it is shown only once.
            await _first_admin(services, config.admin)
        yield services


async def _first_admin(services: Services, address: str) -> None:
    try:
        if password := await add_first_admin(services, address):
            say(f"Made the admin {address}. The password is shown only this once:", "")
            say(f"  password: {password}", "")
    except Refusal as refusal:
        warn(f"There is no admin yet. {refusal}: make one with `jmapd user add --admin`.")


def _reload_on_signal(server: Server) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, server.front.certificate.reload)


async def _until(stopping: asyncio.Event, config: Config) -> None:
    gc.freeze()
    await stopping.wait()
    exit_within(longest_stop(config))


def _started(config: Config, announce: Announce, endpoints: Endpoints, welcome: list[str]) -> None:
    announce(endpoints)
    event("started", "Started", workers=config.workers)
    flush_log()
    say(*welcome, "jmapd is ready.")
    notify("READY=1")


def _stopping() -> None:
    event("stopping", "Stopping")
    notify("STOPPING=1")


async def _welcome(server: Server) -> list[str]:
    data, db = server.front.config.data, server.front.services.store.db
    lines = [
        *listeners(server),
        f"Nothing can be read without the master key: {master_key_file(data)}",
        "  Keep a copy:  " + suggestion("keys export FILE", data),
        *in_force(await db.read(read_retention)),
    ]
    if await db.read(item_retention) is None:
        lines.append("  Keep deleted mail:  " + suggestion("retention set --items 30d", data))
    return [
        *lines,
        "Sign in over JMAP or IMAP with an address and its password.",
        *([f"  Web pages:   {server.pages}"] if server.pages else []),
        "  Add a user:  " + suggestion("user add alice@example.org", data),
        "  Locked out?  " + suggestion("user passwd ADDRESS", data),
    ]


def listeners(server: Server) -> list[str]:
    config = server.front.config
    lines = ["Listening:"]
    for name, port in server.endpoints.items():
        host = host_of(config, name)
        where = port if name == "jmap" else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        lines.append(f"  {name:12} {where}")
    if config.tls_certificate is None:
        lines.append(f"TLS uses a self-signed certificate: {config.data / SELF_SIGNED}")
    return lines
