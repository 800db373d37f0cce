"""The way of log records to standard error. A reader that stalls must not stall the mail."""

import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from jmapd.config import Config
from jmapd.monitoring.counters import LOGGED, Counters
from jmapd.monitoring.formats import PACKAGES, as_json, as_text

log = logging.getLogger(__name__)

MAX_BACKLOG = 10_000
"""Lines that wait for a stalled reader. Further ones are dropped, and counted."""
_GATHER_SECONDS = 0.02
_FLUSH_SECONDS = 1


class _Handler(logging.Handler):
    def __init__(self, form: Callable[[logging.LogRecord], str], counters: Counters) -> None:
        super().__init__()
        self._form = form
        self._counters = counters
        self._lines: deque[bytes] = deque()
        self._stirred = threading.Event()
        self._writer: threading.Thread | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._counters.add(LOGGED, "error" if record.levelno >= logging.ERROR else "warning")
        if len(self._lines) >= MAX_BACKLOG:
            return self._counters.add(LOGGED, "dropped")
        try:
            line = self._form(record)
        except (TypeError, ValueError):
            # Left to itself, `logging` would print the arguments that do not fit the message.
            record.args = None
            line = self._form(record)
        self._lines.append(line.encode(errors="replace") + b"\n")
        if self._writer is None:
            self._write(patience=0)
        elif not self._stirred.is_set():
            self._stirred.set()

    def start_writer(self) -> None:
        def write_on() -> None:
            while self._stirred.wait():
                self._stirred.clear()
                self._write(patience=None)
                time.sleep(_GATHER_SECONDS)

        self._writer = threading.Thread(target=write_on, name="log", daemon=True)
        self._writer.start()

    def _write(self, patience: float | None) -> None:
        """In pieces that a pipe takes whole, so that the lines of two workers do not mix."""
        while self._lines and select.select([], [2], [], patience)[1]:
            count = size = 0
            while count < len(self._lines):
                size += len(self._lines[count])
                if count and size > select.PIPE_BUF:
                    break
                count += 1
            piece = b"".join([self._lines[n] for n in range(count)])
            with suppress(OSError):
                while piece:
                    piece = piece[os.write(2, piece) :]
            for _ in range(count):
                self._lines.popleft()

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        if self._writer is None:
            return self._write(_FLUSH_SECONDS)
        while self._lines and time.monotonic() < deadline:
            time.sleep(0.005)


def start_logging(config: Config, counters: Counters, *, forks: bool = False) -> None:
    """A process that `forks` must have no thread, so it writes what it can at once."""
    handler = _Handler(as_json if config.log_format == "json" else as_text, counters)
    if not forks:
        handler.start_writer()
    logging.getLogger().handlers = [handler]
    # Libraries stay at warnings: below that they log what clients send, passwords included.
    for package in PACKAGES:
        logging.getLogger(package).setLevel(config.log_level.upper())
    # The logging HOWTO's switches for what no line shows.
    logging.logThreads = logging.logMultiprocessing = False
    logging._srcfile = None
    # Python would print these itself, with their texts.
    logging.captureWarnings(True)
    os.environ["PYTHONWARNINGS"] = "ignore"  # For the processes that this one starts.
    threading.excepthook = lambda hook: log.error("A thread failed", exc_info=hook.exc_value)
    sys.unraisablehook = lambda hook: log.warning("A finaliser failed", exc_info=hook.exc_value)


def flush_log() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()
