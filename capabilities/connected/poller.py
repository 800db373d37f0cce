"""Checking connected accounts as they fall due, each in a task of its own."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from capabilities.connected import alerts
from capabilities.connected.checks import LEASE, Check, Superseded, claim, due_now, standing_runs
from capabilities.connected.mirror import Mirror
from capabilities.connected.remote.imap import dialling
from capabilities.connected.remote.network import Trouble
from capabilities.connected.sessions import imap_of
from capabilities.services import Services
from storage.clock import SECOND
from storage.errors import Refusal, Unavailable

log = logging.getLogger(__name__)

AT_ONCE = 500
"""Far more than one owner can have, so that slow remotes hold up nobody else."""
_POLL_SECONDS = 1
_RENEW_SECONDS = LEASE / SECOND / 4

Progress = Callable[[int, int], None]


async def _work(services: Services, check: Check, progress: Progress) -> None:
    its = check.its
    by_graph = its.provider == "microsoft"
    if its.alert and by_graph:
        await alerts.check_graph(services, check)
    if its.mirror or not by_graph:
        async with dialling(lambda: imap_of(services, its)) as dial:
            imap = await dial()
            if its.alert and not by_graph:
                await alerts.check_imap(services, check, imap)
            if its.mirror:
                await Mirror(services.store, imap, dial, check, progress).run()


async def run_check(services: Services, check: Check, progress: Progress = lambda *_: None) -> None:
    db = services.store.db
    work = asyncio.ensure_future(_work(services, check, progress))
    # If the outcome cannot be saved, the lease runs out and the check is made again.
    with suppress(Superseded, Unavailable):
        try:
            while not (await asyncio.wait([work], timeout=_RENEW_SECONDS))[0]:
                await db.write(check.renew)
        except BaseException:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            with suppress(Superseded, Unavailable):
                await db.write(check.release)
            raise
        error = work.exception()
        if not (error is None or isinstance(error, Trouble | Refusal | Unavailable | Superseded)):
            log.error("The check of connected account %s failed", check.its.id, exc_info=error)
            error = Trouble("The server's log has the cause")
        await db.write(check.conclude, error)


async def poll(services: Services) -> None:
    db, running = services.store.db, dict[asyncio.Task[None], tuple[int, int, int]]()

    async def turn() -> None:
        if running:
            standing = await db.read(standing_runs, {run[0] for run in running.values()})
            for task, run in running.items():
                if run not in standing and not task.cancelling():
                    task.cancel()
        for key in await db.read(due_now, AT_ONCE - len(running)):
            if check := await db.write(claim, key):
                task = asyncio.create_task(run_check(services, check))
                running[task] = *key, check.its.run
                task.add_done_callback(running.pop)

    try:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(Unavailable, Refusal):
                await turn()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
