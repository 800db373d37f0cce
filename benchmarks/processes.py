"""What a process and those that it started use."""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path


def _family(pid):
    yield pid
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield from _family(int(child))


def _read_all(pid, name):
    for each in _family(pid):
        with suppress(OSError):
            yield Path(f"/proc/{each}/{name}").read_text()


def cpu_seconds(pid):
    fields = [stat.rpartition(")")[2].split() for stat in _read_all(pid, "stat")]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


class PeakMemory:
    """The largest sum, in the block, of each living process's own peak of resident memory."""

    def __init__(self, pid):
        self._pid, self._done = pid, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.megabytes = 0

    def _sample(self):
        peaks = re.findall(r"VmHWM:\s*(\d+)", "".join(_read_all(self._pid, "status")))
        self.megabytes = max(self.megabytes, sum(map(int, peaks)) * 1024 / 1e6)

    def _watch(self):
        while not self._done.wait(1):
            self._sample()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._sample()
