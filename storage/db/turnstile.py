"""Fair turns among the processes that write to one SQLite file.

SQLite has no queue: a process that finds the lock taken sleeps and tries again, and one that
writes chunk after chunk takes it back in between. So a writer holds this while it waits.
"""

import fcntl
import os
import time
from pathlib import Path

_PATIENCE_SECONDS = 1
"""It is only a courtesy, so a process that was suspended while it held this stops nobody."""
_POLL_SECONDS = 0.0005


class Turnstile:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)

    def __enter__(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_POLL_SECONDS)

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._descriptor)
