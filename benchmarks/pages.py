"""How the first page of Recently deleted grows from 1,000 items to 100,000, as a Markdown table.

Both servers run at once and are measured in turns, so that other load falls on them alike.
"""

import http.client
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.clients import Imap, basic
from benchmarks.corpus import make_corpus
from benchmarks.servers import Jmapd
from benchmarks.timing import seconds

_SIZES = 1_000, 100_000
_PAGES = {"Mail": ("/web/deleted", 50), "An empty tab": ("/web/deleted?kind=contacts", 0)}


def reader(server, count):
    """Archive this many messages, and return a function that fetches a page."""
    workloads.fill(server, make_corpus(count, attachments=False), indexed=True)
    imap = Imap(server)
    for command in "SELECT INBOX", "STORE 1:* +FLAGS.SILENT (\\Deleted)", "CLOSE":
        imap.run(command)
    connection = http.client.HTTPConnection("127.0.0.1", server.endpoints["http"])
    connection.request("POST", "/api/token", headers={"Authorization": basic(server, "alice")})
    cookie = {"Cookie": f"jmapd-session={json.load(connection.getresponse())['token']}"}

    def fetch(path, rows):
        connection.request("GET", path, headers=cookie)
        assert connection.getresponse().read().count(b'name="id"') == rows

    return fetch


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        readers = [reader(stack.enter_context(Jmapd(folder / str(n))), n) for n in _SIZES]
        print(f"| Page (ms) | {_SIZES[0]:,} | {_SIZES[1]:,} | Growth |\n|---|---:|---:|---:|")
        for name, page in _PAGES.items():
            turns = [[seconds(lambda f=f, p=page: f(*p)) for f in readers] for _ in range(50)]
            few, many = map(median, zip(*turns, strict=True))
            print(f"| {name} | {few * 1000:.1f} | {many * 1000:.1f} | {many / few:.2f} |")


if __name__ == "__main__":
    main()
