"""The resident memory of jmapd's main process, as a Markdown table."""

import resource
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.clients import Imap, Lmtp
from benchmarks.corpus import largest_message, make_corpus
from benchmarks.servers import Jmapd

_CONNECTIONS = 2000


def measure(server):
    time.sleep(2)
    yield "Idle, after starting", server.memory()

    before = server.memory("VmHWM")
    Lmtp(server).deliver("bob", message := largest_message())
    bob = Imap(server, "bob")
    bob.run("SELECT INBOX")
    assert len(bob.run("FETCH 1 BODY[]")) > len(message)
    yield "Added at the peak of delivering and fetching 99 MiB", server.memory("VmHWM") - before

    workloads.fill(server, make_corpus(10_000), indexed=True)
    time.sleep(10)
    yield "Idle, after taking and indexing 10,000 messages", (before := server.memory())
    idlers = [Imap(server) for _ in range(_CONNECTIONS)]
    for imap in idlers:
        imap.run("SELECT INBOX")
        imap.idle()
    yield f"Added by {_CONNECTIONS:,} connections in IDLE on those", server.memory() - before


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Memory | MB |\n|---|---:|")
    with tempfile.TemporaryDirectory() as folder, Jmapd(Path(folder)) as started:
        for what, megabytes in measure(started):
            print(f"| {what} | {megabytes:.0f} |")
