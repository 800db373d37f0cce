"""Runs the tasks that are due, each under a lease that it renews while the handler works."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from capabilities.services import Services
from capabilities.submission.outbox import RELAY, SEND_CONNECTED
from jmapd.monitoring.counters import ATTEMPTS, Counters
from jmapd.monitoring.events import event
from storage import tasks
from storage.clock import SECOND
from storage.errors import Refusal, Unavailable

log = logging.getLogger(__name__)

_AT_ONCE = 4
"""Of each topic, so that a relay that hangs holds up nothing but mail for the relay."""
_WIDER = {SEND_CONNECTED: 64}
"""Each of these waits on a server of its user's choosing."""
_POLL_SECONDS = 1
_RENEW_SECONDS = tasks.LEASE / SECOND / 3


class Worker:
    def __init__(self, services: Services, counters: Counters) -> None:
        self._counters = counters
        self._is_stopping = False
        self._services = services
        self._db = services.store.db
        self._handlers = services.registry.tasks
        self._running: dict[asyncio.Task[None], str] = {}
        self._claiming = asyncio.Lock()

    async def run(self) -> None:
        """Work until cancelled. Tasks that other processes add are found by polling."""
        added = self._db.hub.tasks_added
        try:
            while True:
                added.clear()
                with suppress(Unavailable):
                    await self._start_due()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await added.wait()
        finally:
            for running in self._running:
                running.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    async def drain(self) -> None:
        """Return once no task is due or running here."""
        await self._start_due()
        while self._running:
            await asyncio.wait(self._running)
            await self._start_due()

    async def finish_sends(self, seconds: float) -> None:
        """Take no more tasks, and wait for the mail that is on its way out.

        A send that is cut short may be made twice. Any other task goes on where it was.
        """
        self._is_stopping = True
        if sends := [each for each, its in self._running.items() if its in (RELAY, SEND_CONNECTED)]:
            await asyncio.wait(sends, timeout=seconds)

    async def _start_due(self) -> None:
        async with self._claiming:
            while not self._is_stopping and (topics := self._topics_with_room()):
                due = await self._db.read(tasks.next_due, topics)
                if due is None or due > self._db.clock.now():
                    return
                if (task := await self._db.write(tasks.claim, topics)) is None:
                    return
                running = asyncio.create_task(self._attempt(task))
                self._running[running] = task.topic
                running.add_done_callback(self._done)

    def _topics_with_room(self) -> list[str]:
        busy = Counter(self._running.values())
        return [topic for topic in self._handlers if busy[topic] < _WIDER.get(topic, _AT_ONCE)]

    def _done(self, running: asyncio.Task[None]) -> None:
        del self._running[running]
        self._db.hub.tasks_added.set()

    async def _attempt(self, task: tasks.Task) -> None:
        # If the outcome cannot be saved, the lease runs out and the task is tried again.
        with suppress(Unavailable):
            work = asyncio.ensure_future(self._handlers[task.topic](self._services, task))
            try:
                while not (await asyncio.wait([work], timeout=_RENEW_SECONDS))[0]:
                    if not await self._db.write(tasks.renew, task):
                        return
            except asyncio.CancelledError:
                work.cancel()
                await asyncio.wait([work])
                if work.cancelled():
                    await self._db.write(tasks.release, task)
                    raise
            finally:
                work.cancel()
            await self._conclude(task, work.exception())

    async def _conclude(self, task: tasks.Task, error: BaseException | None) -> None:
        if error is None:
            await self._db.write(tasks.finish, task)
            return self._counters.add(ATTEMPTS, "done")
        retry = not isinstance(error, tasks.GiveUp | Refusal)
        is_over = not retry or task.attempts + 1 >= tasks.MAX_ATTEMPTS
        self._counters.add(ATTEMPTS, outcome := "failed" if is_over else "retry")
        if isinstance(error, tasks.GiveUp | Refusal | Unavailable):
            # It stays with the task, and out of the log: another server's reply can quote mail.
            reason, fields = str(error), {"task": task.id, "topic": task.topic, "outcome": outcome}
            event("task_failed", "An attempt at a task failed", logging.WARNING, **fields)
        else:
            reason = "The server's log has the cause"
            log.error("Task %s (%s) failed", task.id, task.topic, exc_info=error)
        await self._db.write(tasks.fail, task, reason, retry=retry)
