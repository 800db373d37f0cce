"""Resealing and backups beside a running server, as a Markdown table.

Each command is timed whole, its start included, while a client lists the inbox 20 times a second.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

from benchmarks import workloads
from benchmarks.clients import Jmap
from benchmarks.corpus import make_corpus
from benchmarks.jmap_workloads import inbox_page
from benchmarks.servers import Jmapd
from benchmarks.timing import seconds

_MESSAGE_BYTES = 6000
_PAUSE = 0.05


def corpus(count, seed):
    """Each message is filled up with the text of the one before, or cut short."""
    text = b""
    for message in make_corpus(count, attachments=False, seed=seed):
        text = (message.partition(b"\r\n\r\n")[2] + text)[:_MESSAGE_BYTES]
        yield (message + text)[: _MESSAGE_BYTES - 2].rstrip() + b"\r\n"


def cpu_of_commands():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def watch(server, page, *words):
    """A command's report, its seconds, its peak megabytes, and the page's times meanwhile."""
    command = sys.executable, "-m", "jmapd", *words, "--json", "--data", server.folder
    start, times, peak = time.perf_counter(), [], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            # Without the pages of SQLite's file that it maps, which are the system's cache.
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            times.append(seconds(page))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_PAUSE)
        took = time.perf_counter() - start
        assert process.returncode == 0
        return json.load(process.stdout), took, peak * 1024 / 1e6, times


def measure(server, folder, count):
    jmap = Jmap(server)
    calls = inbox_page(jmap)

    def page():
        assert len(jmap.request(*calls)[1]["list"]) == 50

    # A search waits for the index, so that indexing does not slow what is timed.
    jmap.request(("Email/query", {"filter": {"text": "unindexed"}}))
    watch(server, page, "keys", "rotate")
    idle = median(time.sleep(_PAUSE) or seconds(page) for _ in range(60))
    for work, words, counted in (
        ("Reseal", ("keys", "reseal"), "resealed"),
        ("First backup", ("backup", "create", folder), "written"),
        ("Next backup", ("backup", "create", folder), "size"),
        ("Verify", ("backup", "verify", folder), "blobs"),
    ):
        before = cpu_of_commands()
        report, took, peak, times = watch(server, page, *words)
        rates = count / took, count / (cpu_of_commands() - before)
        assert report[counted] >= count
        slowed = median(times) / idle, quantiles(times, n=20)[-1] / idle
        print(
            f"| {work} | {count:,} | {rates[0]:,.0f} | {rates[1]:,.0f} | {peak:.0f} "
            f"| {idle * 1000:.1f} | {slowed[0]:.2f} | {slowed[1]:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, nargs="+", default=[25_000, 100_000])
    parser.add_argument("--database", help="an empty PostgreSQL database")
    arguments = parser.parse_args()
    options = ["--database", arguments.database] if arguments.database else []
    print(
        "| Work | Messages | A second | A second of CPU | Peak MB | Idle page (ms) "
        "| Page, median over idle | 95th percentile |\n|---|---:|---:|---:|---:|---:|---:|---:|"
    )
    with tempfile.TemporaryDirectory() as folder, Jmapd(Path(folder, "data"), *options) as server:
        stored = 0
        for count in sorted(arguments.messages):
            workloads.fill(server, corpus(count - stored, seed=count), indexed=False)
            measure(server, Path(folder, str(count)), stored := count)


if __name__ == "__main__":
    main()
