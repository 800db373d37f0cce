"""What one user's heavy work does to another's reads and writes, as a Markdown table."""

import argparse
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle
from multiprocessing import Event, Pipe, Process
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.clients import Imap, Jmap, Lmtp
from benchmarks.corpus import largest_message, short_corpus
from benchmarks.jmap_workloads import inbox_page
from benchmarks.processes import PeakMemory
from benchmarks.servers import Jmapd
from benchmarks.tables import judged, print_table
from benchmarks.timing import seconds

_PAUSE_SECONDS = 0.01
_MOST_SLOWING = 5
_TWO_CHUNKS_MS = 50


def _reader(server):
    jmap = Jmap(server, "bob")
    calls = inbox_page(jmap)

    def read():
        assert len(jmap.request(*calls)[1]["list"]) == 50

    return read


def _writer(server):
    imap, signs = Imap(server, "bob"), cycle("+-")
    imap.run("SELECT INBOX")
    return lambda: imap.run(f"STORE 1 {next(signs)}FLAGS (\\Flagged)")


def _probe(connect, server, stop, pipe):
    act, times = connect(server), []
    pipe.send(act())
    while not stop.wait(_PAUSE_SECONDS) or not times:
        times.append(1000 * seconds(act))
    pipe.send(sorted(times))


@contextmanager
def _probing(connect, server):
    """Gives a list that, after the block, holds the times that another process met in it."""
    stop, (ours, theirs), times = Event(), Pipe(), []
    process = Process(target=_probe, args=(connect, server, stop, theirs), daemon=True)
    process.start()
    ours.recv()
    yield times
    stop.set()
    times += ours.recv()
    process.join()


def _beside(server, job):
    with ExitStack() as stack:
        reads, writes = (stack.enter_context(_probing(each, server)) for each in (_reader, _writer))
        took = seconds(job)
    return took, reads, writes


def _p99(times):
    return times[len(times) * 99 // 100]


def _jobs(server, count):
    imap, large, more = Imap(server), largest_message(), list(short_corpus(10_000, seed=3))

    def commands(*lines):
        return lambda: [imap.drain(line) for line in lines]

    commands("CREATE Moved", "CREATE Copies", "SELECT INBOX")()
    yield "FETCH all flags and envelopes", commands(*["FETCH 1:* (FLAGS ENVELOPE)"] * 3)
    yield "FETCH all bodies", commands("FETCH 1:* BODY.PEEK[]")
    yield "STORE on all", commands(*(f"STORE 1:* {s}FLAGS.SILENT (\\Seen)" for s in "+-+"))
    yield "MOVE all", commands("MOVE 1:* Moved", "SELECT Moved")
    yield "EXPUNGE all", commands("STORE 1:* +FLAGS.SILENT (\\Deleted)", "EXPUNGE", "SELECT INBOX")
    yield "Restore all", server.restore
    assert imap.count("Moved") == count
    yield "COPY all", commands("SELECT Moved", "COPY 1:* Copies", "SELECT INBOX")
    assert imap.count("Copies") == count
    yield "Deliver 100 MiB", lambda: [Lmtp(server).deliver("alice", large) for _ in range(3)]
    yield "FETCH 100 MiB", commands("NOOP", *["FETCH 1:3 BODY.PEEK[]"] * 3)

    def append():
        for start in range(0, len(more), 100):
            imap.append("INBOX", more[start : start + 100])
        assert imap.search("TEXT example")

    yield "APPEND and index 10,000, by hundreds", append


def _rows(server, count):
    _, reads, writes = _beside(server, lambda: time.sleep(10))
    idle_read, idle_write = _p99(reads), median(writes)
    yield "None", None, idle_read, None, _p99(writes) - idle_write, writes[-1] - idle_write
    for name, job in _jobs(server, count):
        took, reads, writes = _beside(server, job)
        slowing = _p99(reads) / idle_read
        delays = [each - idle_write for each in (_p99(writes), writes[-1])]
        marked = [judged(each, each <= _TWO_CHUNKS_MS) for each in delays]
        yield name, took, _p99(reads), judged(slowing, slowing <= _MOST_SLOWING), *marked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    count = parser.parse_args().messages
    heads = "Job", "Seconds", "Read, p99 (ms)", "÷ idle", "Write delay, p99 (ms)", "Longest (ms)"
    with (
        tempfile.TemporaryDirectory() as folder,
        Jmapd(Path(folder)) as server,
        PeakMemory(server.process.pid) as peak,
    ):
        Imap(server, "bob").append("INBOX", list(short_corpus(200)))
        workloads.fill(server, short_corpus(count), indexed=True)
        print_table(heads, _rows(server, count))
    print(f"jmapd's processes together peak at {peak.megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
