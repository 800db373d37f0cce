"""Inbox pages a second, from one worker and from one for each core, as a Markdown table."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import workloads
from benchmarks.clients import Jmap
from benchmarks.corpus import short_corpus
from benchmarks.jmap_workloads import inbox_page
from benchmarks.processes import PeakMemory, cpu_seconds
from benchmarks.servers import USERS, Jmapd
from benchmarks.tables import print_table

_CLIENTS = 4
"""For each user, as many requests as may run at once."""
_SECONDS = 10


def _list_until(jmap, deadline):
    calls, count = inbox_page(jmap), 0
    while time.monotonic() < deadline:
        assert len(jmap.request(*calls)[1]["list"]) == 50
        count += 1
    return count


def _measure(workers):
    with tempfile.TemporaryDirectory() as folder, Jmapd(Path(folder), workers=workers) as server:
        for user in USERS:
            workloads.fill(server, short_corpus(2000), indexed=True, user=user)
        time.sleep(_SECONDS)
        pid, clients = server.process.pid, [Jmap(server, user) for user in USERS * _CLIENTS]
        before, deadline = cpu_seconds(pid), time.monotonic() + _SECONDS
        with ThreadPoolExecutor(len(clients)) as pool, PeakMemory(pid) as peak:
            pages = sum(pool.map(lambda jmap: _list_until(jmap, deadline), clients))
        return pages / _SECONDS, (cpu_seconds(pid) - before) / _SECONDS, peak.megabytes


if __name__ == "__main__":
    results = {workers: _measure(workers) for workers in (1, os.cpu_count())}
    rows = [[str(n), pages, pages / results[1][0], *rest] for n, (pages, *rest) in results.items()]
    print_table(["Workers", "Pages a second", "÷ one worker", "Cores used", "Peak MB"], rows)
