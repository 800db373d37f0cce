"""What a large file adds to jmapd's memory, and how a large folder fares, as a Markdown table."""

import argparse
import hashlib
import random
import re
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.clients import Dav, Jmap
from benchmarks.servers import Jmapd
from benchmarks.timing import seconds

_MIB = 2**20
_USING = "urn:ietf:params:jmap:filenode", "urn:jmapd:recovery"


class Files(Dav):
    def __init__(self, server):
        super().__init__(server)
        self.home = f"/dav/files/{server.login('alice')}/"

    def send(self, method, path, body=None, **headers):
        """Return the hash of the answer, which is never held whole."""
        self._connection.request(method, self.home + path, body, self._headers | headers)
        response = self._connection.getresponse()
        assert response.status < 300, response.read()
        return hashlib.file_digest(response, "sha256").digest()


def watch_children(server, peaks, done):
    """Indexing runs in processes of its own, which end when idle."""
    while not done.wait(0.1):
        with suppress(OSError, TypeError):  # one has just ended
            for task in Path(f"/proc/{server.process.pid}/task").iterdir():
                for pid in (task / "children").read_text().split():
                    status = Path(f"/proc/{pid}/status").read_text()
                    peaks[pid] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def large_file(server, client, mebibytes):
    block, sent = random.Random(1).randbytes(_MIB), hashlib.sha256()

    def body():
        for number in range(mebibytes):
            sent.update(chunk := b"%08d" % number + block[8:])
            yield chunk

    def download(path):
        assert client.send("GET", path) == sent.digest()

    client.send("PUT", "small", b"The first sign-in takes memory of its own.")
    time.sleep(2)
    # The peak so far is forgotten, since that sign-in would hide what comes next.
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before, peaks, done = server.memory(), {}, threading.Event()
    threading.Thread(target=watch_children, args=(server, peaks, done), daemon=True).start()
    for what, work in {
        "Upload": lambda: client.send("PUT", "large", body()),
        "Download": lambda: download("large"),
        "Copy": lambda: client.send("COPY", "large", Destination=f"{client.home}copy"),
    }.items():
        yield f"{what} {mebibytes:,} MiB", f"{mebibytes / seconds(work):.0f} MiB/s"
    yield "Memory added at the peak of those", f"{server.memory('VmHWM') - before:.0f} MB"
    done.set()
    yield "Peak memory of the largest indexing process", f"{max(peaks.values(), default=0):.0f} MB"


def large_folder(server, client, doublings):
    """A folder of 1,000 files is doubled, by putting a copy of it inside it."""
    client.send("MKCOL", "many")
    took = seconds(lambda: [client.send("PUT", f"many/{n}.txt", b"%d" % n) for n in range(1000)])
    yield "Upload of a small file", f"{took:.2f} ms"
    for step in range(doublings):
        client.send("COPY", "many", Destination=f"{client.home}next")
        client.send("MOVE", "next", Destination=f"{client.home}many/{step}")
    count = 1001 * 2**doublings
    jmap = Jmap(server)

    def call(name, **arguments):
        return jmap.request((name, arguments), using=_USING)[0]

    def restore():
        ids = call("ArchivedItem/query")["ids"]
        for at in range(0, len(ids), 2048):
            wanted = {id_: {"status": "requestRestore"} for id_ in ids[at : at + 2048]}
            assert len(call("ArchivedItem/set", update=wanted)["restored"]) == len(wanted)

    for what, work in {
        "List 1,000 files": lambda: client.send("PROPFIND", "many", Depth="1"),
        f"Copy {count:,} nodes": lambda: client.send("COPY", "many", Destination=f"{client.home}x"),
        f"Delete {count:,} nodes": lambda: client.send("DELETE", "x"),
        f"Restore {count:,} nodes": restore,
        f"Sort {2 * count:,} nodes as a tree": lambda: call(
            "FileNode/query", sort=[{"property": "tree"}]
        ),
    }.items():
        yield what, f"{seconds(work) * 1000:.0f} ms"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024)
    size = parser.parse_args().mebibytes
    print("| Files | |\n|---|---:|")
    with tempfile.TemporaryDirectory() as folder, Jmapd(Path(folder)) as started:
        files = Files(started)
        for rows in large_file(started, files, size), large_folder(started, files, 3):
            for row in rows:
                print("| {} | {} |".format(*row), flush=True)
