"""What an undo takes beside the act, and what keeping history adds, as Markdown tables."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.clients import Imap, Jmap
from benchmarks.corpus import make_corpus
from benchmarks.servers import Jmapd
from benchmarks.timing import seconds

_USING = ["urn:jmapd:recovery"]
_ACTS = {
    "Move": ["MOVE 1:* Archive"],
    "Flag": ["STORE 1:* +FLAGS.SILENT (\\Seen)"],
    "Delete": ["STORE 1:* +FLAGS.SILENT (\\Deleted)", "EXPUNGE"],
}
_SINGLES = 1000


def undo_last(jmap):
    [id_] = jmap.request(("Activity/query", {"limit": 1}), using=_USING)[0]["ids"]
    call = "Activity/set", {"update": {id_: {"undo": True}}}
    while not (report := jmap.request(call, using=_USING)[0]["reports"][id_])["isFinished"]:
        pass
    return sum(report["counts"]["Email"].values())


def bulk(server, count):
    workloads.fill(server, make_corpus(count, attachments=False), indexed=True)
    jmap, undone = Jmap(server), []
    print(f"| {count:,} messages (ms) | Act | Undo | Undo ÷ act |\n|---|---:|---:|---:|")
    for name, commands in _ACTS.items():
        rounds = []
        for _ in range(3):
            imap = Imap(server)
            imap.run("SELECT INBOX")
            act = sum(seconds(lambda c=command, i=imap: i.run(c)) for command in commands)
            imap.close()
            rounds.append((act, seconds(lambda: undone.append(undo_last(jmap)))))
            assert undone[-1] == count
        act, undo = map(median, zip(*rounds, strict=True))
        print(f"| {name} | {act * 1000:,.0f} | {undo * 1000:,.0f} | {undo / act:.2f} |")


def singles(keeping, forgetting):
    """The two servers are measured in turns, so that other load falls on them alike."""
    clients = []
    for server in keeping, forgetting:
        workloads.fill(server, make_corpus(2 * _SINGLES, attachments=False), indexed=True)
        clients.append(Imap(server))
        clients[-1].run("SELECT INBOX")
    print("| One message (ms) | History | None | Cost |\n|---|---:|---:|---:|")
    signs = cycle("++--")
    for name, command in [
        ("Flag", lambda: f"STORE 1 {next(signs)}FLAGS.SILENT (\\Seen)"),
        ("Move", lambda: "MOVE 1 Archive"),
    ]:
        turns = [
            [seconds(lambda c=c, f=command: c.run(f())) for c in clients] for _ in range(_SINGLES)
        ]
        kept, bare = map(median, zip(*turns, strict=True))
        print(f"| {name} | {kept * 1000:.2f} | {bare * 1000:.2f} | {kept / bare - 1:+.0%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    count = parser.parse_args().messages
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = [stack.enter_context(Jmapd(folder / name)) for name in ("keeping", "forgetting")]
        off = "retention", "set", "--items", "off", "--data", servers[1].folder
        subprocess.run([sys.executable, "-m", "jmapd", *off], check=True, capture_output=True)
        singles(*servers)
        print()
        bulk(stack.enter_context(Jmapd(folder / "bulk")), count)


if __name__ == "__main__":
    main()
