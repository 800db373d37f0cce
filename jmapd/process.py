"""What a serving process asks of the system, and what it tells a service manager."""

import asyncio
import logging
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

from jmapd.config import Config
from jmapd.monitoring.events import event
from jmapd.monitoring.logs import flush_log
from storage.clock import SECOND

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 15
"""After `stop_timeout`: for a message that is being stored, a send, and closing the store."""


def prepare_process() -> None:
    # A database thread waits this long for the GIL after every statement.
    sys.setswitchinterval(0.001)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, max(soft, 10240)):  # macOS refuses its own hard limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            break


def stop_signal() -> asyncio.Event:
    """Set by the first SIGTERM or SIGINT."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


def longest_stop(config: Config) -> float:
    return config.stop_timeout / SECOND + _CLOSING_SECONDS


def exit_within(seconds: float) -> None:
    """End the process by then, whatever hangs. As with a kill, nothing acknowledged is lost."""

    def give_up() -> None:
        event("stop_failed", "The stop did not finish in time", logging.ERROR)
        flush_log()
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


def notify(state: str) -> None:
    """sd_notify(3), if systemd has started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.settimeout(1)
            try:
                manager.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
            except OSError as error:
                log.warning("The service manager cannot be told %s: %s", state, error)
