"""`jmapd import` of an mbox beside LMTP delivery of the same mail, each until it is searchable."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.clients import Jmap, Lmtp
from benchmarks.corpus import NEEDLE, NEEDLES, make_corpus
from benchmarks.servers import Jmapd
from benchmarks.timing import seconds
from capabilities.core.sizes import show_size
from jmapd.values import parse_size

_AVERAGE_SIZE = 19_200
_SEPARATOR = b"From sender@example.net Tue Mar  5 08:30:00 2019\n"


def search(server, user):
    [found] = Jmap(server, user).request(("Email/query", {"filter": {"body": NEEDLE}}))
    assert len(found["ids"]) == NEEDLES


def memory(pid):
    """Of a process and its children, in megabytes. A page that they share counts once."""
    total = 0
    with suppress(OSError, TypeError):  # it has just ended
        total += int(re.search(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(memory, (task / "children").read_text().split())) * 1e6 / 1024
    return total * 1024 / 1e6


def by_import(server, mbox):
    command = sys.executable, "-m", "jmapd", "import", server.login("alice"), mbox
    peak, start = 0, time.perf_counter()
    with subprocess.Popen([*command, "--data", server.folder], stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            peak = max(peak, memory(job.pid))
            time.sleep(0.1)
    assert job.returncode == 0
    search(server, "alice")
    return time.perf_counter() - start, peak


def by_lmtp(server, count):
    """The time that it takes to make the messages up is not counted."""
    with tempfile.TemporaryFile(dir=server.folder.parent) as file:
        sizes = [file.write(each) for each in make_corpus(count)]
        file.seek(0)

        def work():
            lmtp = Lmtp(server)
            for size in sizes:
                lmtp.deliver("alice", file.read(size))
            search(server, "alice")

        return seconds(work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=parse_size, default="2GB")
    count = parser.parse_args().size // _AVERAGE_SIZE
    with tempfile.TemporaryDirectory() as folder, Jmapd(Path(folder, "data")) as started:
        with (mbox := Path(folder, "Inbox")).open("wb") as file:
            for message in make_corpus(count):
                file.write(_SEPARATOR + message.replace(b"\r\n", b"\n") + b"\n")
        size = mbox.stat().st_size
        imported, peak = by_import(started, mbox)
        again, _ = by_import(started, mbox)
    with tempfile.TemporaryDirectory() as folder, Jmapd(Path(folder, "data")) as started:
        delivered = by_lmtp(started, count)
    print(f"| {count:,} messages, {show_size(size)}, until searchable | |\n|---|---:|")
    print(f"| LMTP | {delivered:.1f} s |\n| Import | {imported:.1f} s |")
    print(f"| Times as fast | {delivered / imported:.2f} |\n| Import again | {again:.1f} s |")
    print(f"| Peak memory of the import, with its parsing processes | {peak:.0f} MB |")
