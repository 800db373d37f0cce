"""`jmapd demo`."""

import asyncio
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from capabilities.accounts.passwords import random_password
from capabilities.accounts.users import add_user
from capabilities.admin.retention import seed_retention
from capabilities.core.sizes import show_size
from jmapd.cli.accidents import cause_accidents
from jmapd.cli.command import current_operator
from jmapd.cli.output import print_table, say, suggestion
from jmapd.cli.serve import listeners
from jmapd.cli.tour import Tour
from jmapd.config import Config
from jmapd.monitoring.counters import Counters
from jmapd.monitoring.logs import start_logging
from jmapd.opening import open_services
from jmapd.process import prepare_process, stop_signal
from jmapd.server import serving
from jmapd.values import counted
from storage.clock import DAY
from storage.errors import Damaged, SetupError

app = typer.Typer()

_USER = "alice@example.org"


@app.command("demo")
def demo(
    stay: Annotated[bool, typer.Option("--stay/--exit", help="Stay up afterwards.")] = True,
    data: Annotated[
        Path | None, typer.Option("--data", metavar="DIR", help="An empty folder, which is kept.")
    ] = None,
) -> None:
    """Lose made-up mail on a throwaway server, and get it back.

    The demo reads no settings, so it cannot reach a real store.
    """
    if data and data.exists() and any(data.iterdir()):
        raise SetupError(f"The demo needs an empty folder, and {data} is not one")
    with ExitStack() as stack:
        folder = data or stack.enter_context(tempfile.TemporaryDirectory(prefix="jmapd-demo-"))
        config = Config(data=Path(folder).absolute(), any_ports=True, log_level="warning")
        prepare_process()
        start_logging(config, Counters())
        uvloop.run(_demo(config, stay))


async def _demo(config: Config, stay: bool) -> None:
    stopping = stop_signal()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stopping.set)
    password = random_password()
    async with open_services(config) as services:
        await services.store.db.write(seed_retention, current_operator(), 30 * DAY)
        await add_user(services, current_operator(), _USER, password, admin=True)
        async with serving(services, config) as server:
            tour = Tour(server.endpoints, _USER, password)
            await asyncio.to_thread(_tell, tour)
            await asyncio.to_thread(cause_accidents, tour)
            say("", "5. Left some accidents: to mail, contacts, an event, files and a filter.")
            if stay:
                say(
                    "",
                    *listeners(server),
                    f"Sign in as {_USER} with the password {password}",
                    f"  Undo them in the pages:  {server.pages}",
                    "  Or list them here:       "
                    + suggestion(f"activity list {_USER}", config.data),
                    "The demo stays up until Ctrl-C.",
                )
                await stopping.wait()


def _tell(tour: Tour) -> None:
    say(f"1. Delivered {counted(tour.deliver(), 'message')} to {_USER} over SMTP.")
    tour.flag_first()
    before = tour.inbox()
    tour.expunge()
    say(f"2. Expunged them over IMAP. The Inbox holds {counted(len(tour.inbox()), 'message')}.")
    items = tour.archived()
    say("3. The archive has them, as JMAP's ArchivedItem/query shows:", "")
    rows = [(i["archivedUntil"], show_size(i["size"]), i["from"], i["subject"]) for i in items]
    print_table(("KEPT UNTIL", "SIZE", "FROM", "SUBJECT"), rows)
    tour.restore([item["id"] for item in items])
    after = tour.inbox()
    say("", f"4. Restored them. The Inbox holds {counted(len(after), 'message')}:", "")
    print_table(
        ("SHA-256 BEFORE", "SHA-256 AFTER", "SUBJECT"),
        [
            (copy.sha256[:16], after[subject].sha256[:16] if subject in after else "", subject)
            for subject, copy in before.items()
        ],
    )
    if after != before:
        raise Damaged("The restored mail differs from what was expunged")
    say("", "The hashes match: every message is back byte for byte, with its flags.")
