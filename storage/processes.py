"""Parsing in bulk runs in other processes, since threads would stall the loop on the GIL."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TypeVar, TypeVarTuple

from storage.errors import Unavailable

T = TypeVar("T")
Args = TypeVarTuple("Args")

_WORKERS = 2
_IDLE_SECONDS = 5


def _start_worker() -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    # Standard error is the server's log, and a parser's complaints quote what it was given.
    logging.disable()
    threading.Thread(target=follow_parent, daemon=True).start()


class Processes:
    """A small pool that starts on first use, and stops when idle to give its memory back."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._busy = 0
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """Call a module-level function. Keep its module's imports light."""
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(_WORKERS, context, _start_worker)
        pool = self._pool
        self._busy += 1
        try:
            return await loop.run_in_executor(pool, function, *args)
        except BrokenExecutor:
            if self._pool is pool:
                self.close()
            raise Unavailable("A parsing process stopped unexpectedly") from None
        finally:
            self._busy -= 1
            if not self._busy:
                self._timer = loop.call_later(_IDLE_SECONDS, self.close)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
            self._pool = None
