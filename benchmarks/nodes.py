"""What three nodes on one PostgreSQL and one SeaweedFS cost, and what a million accounts would.

It needs PostgreSQL's server programs, and `weed` on PATH.
"""

import argparse
import os
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks import sizing
from benchmarks.accounts import populate
from benchmarks.clients import Imap, Jmap, Lines, Lmtp, basic
from benchmarks.cluster import Cluster
from benchmarks.corpus import NEEDLE, NEEDLES, make_corpus
from benchmarks.jmap_workloads import inbox_page
from benchmarks.sizing import Cost

_PAGE = Path(__file__).parents[1] / "docs" / "nodes.md"
_ACCOUNTS = 60
_DELIVERIES = 600
_CONNECTIONS = 500
_NEWEST = {"sort": [{"property": "receivedAt", "isAscending": False}], "limit": 50}
_WAL = "SELECT pg_current_wal_insert_lsn() - '0/0'"
_SIZE = "SELECT pg_database_size(current_database())"


class EventSource(Lines):
    def __init__(self, node, user):
        super().__init__(node.endpoints["http"])
        head = "GET /jmap/eventsource/?types=* HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        self.socket.sendall(f"{head}Authorization: {basic(node, user)}\r\n\r\n".encode())
        assert self.receive().startswith(b"HTTP/1.1 200")


class Meter:
    """CPU time for work, less what the servers use in as long when they are at rest."""

    def __init__(self, cluster):
        self._cluster, self.costs = cluster, {}
        self.at_rest = [0, 0, 0]
        used, took = self._spend(lambda: time.sleep(5))
        self.at_rest = [each / took for each in used]

    def _spend(self, work):
        before, start = self._cluster.cpu(), time.perf_counter()
        work()
        took, after = time.perf_counter() - start, self._cluster.cpu()
        spans = zip(before, after, self.at_rest, strict=True)
        return [max(last - first - rate * took, 0) for first, last, rate in spans], took

    def once(self, name, work, count=1):
        used, _ = self._spend(work)
        self.costs[name] = Cost(*(each / count for each in used))

    def each(self, name, work, count):
        work()
        self.once(name, lambda: [work() for _ in range(count)], count)


def wait_for_index(cluster):
    while cluster.postgres.value("SELECT count(*) FROM search_queue"):
        time.sleep(0.5)


def search(jmap):
    query = "Email/query", {"filter": {"text": NEEDLE}} | _NEWEST
    assert len(jmap.request(query)[0]["ids"]) == NEEDLES


def fill(cluster, count):
    """Give alice her mail. Yields the bytes that a message takes."""
    before, node = cluster.postgres.value(_SIZE), cluster.nodes[0]
    with (mbox := cluster.folder / "Inbox.mbox").open("wb") as file:
        size = 0
        for message in make_corpus(count):
            file.write(b"From a@example.net Tue Mar  5 08:30:00 2019\n%b\n" % message)
            size += len(message)
    node.run("import", node.login("alice"), mbox)
    search(Jmap(cluster.nodes[0]))
    yield sizing.MESSAGE, size / count
    yield sizing.IN_DATABASE, (cluster.postgres.value(_SIZE) - before) / count
    yield sizing.IN_BUCKET, sum(cluster.seaweed.sizes()) / count


def deliver(cluster, meter, users):
    """To many accounts, through all three nodes."""
    messages = list(make_corpus(_DELIVERIES, seed=2))

    def through(number):
        lmtp = Lmtp(cluster.nodes[number])
        for user, message in list(zip(cycle(users), messages))[number::3]:
            lmtp.deliver(user, message)

    def work():
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(through, range(3)))
        wait_for_index(cluster)

    meter.once(sizing.DELIVERY, work, _DELIVERIES)
    unmet = iter(users)
    meter.each(sizing.FIRST_SIGN_IN, lambda: Imap(cluster.nodes[0], next(unmet)).close(), 30)
    assert sum(Imap(cluster.nodes[0], user).count("INBOX") for user in users) == _DELIVERIES


def read(cluster, meter, count):
    """On another node than the one that took the mail."""
    node = cluster.nodes[1]
    jmap, imap = Jmap(node), Imap(node)
    calls = inbox_page(jmap)
    listed = jmap.request(*calls)[1]
    emails = cycle(each["id"] for each in listed["list"])
    sequence = enumerate(make_corpus(count), 1)
    values = cycle([True] * 50 + [None] * 50)

    def page():
        assert len(jmap.request(*calls)[1]["list"]) == 50

    def connect():
        new = Imap(node)
        assert b"* %d EXISTS" % count in new.run("SELECT INBOX")
        new.close()

    def fetch():
        number, message = next(sequence)
        assert message in imap.run(f"FETCH {number} BODY.PEEK[]")

    def flag():
        update = {next(emails): {"keywords/$flagged": next(values)}}
        assert jmap.request(("Email/set", {"update": update}))[0]["updated"].keys() == update.keys()

    def changes():
        assert len(jmap.request(("Email/changes", {"sinceState": state}))[0]["updated"]) == 10

    meter.each(sizing.PAGE, page, 100)
    meter.each(sizing.CONNECT, connect, 100)
    imap.run("SELECT INBOX")
    meter.each(sizing.FETCH, fetch, 400)
    imap.close()
    meter.each(sizing.FLAG, flag, 150)
    state = jmap.request(*calls)[1]["state"]
    for _ in range(10):
        flag()
    meter.each(sizing.CHANGES, changes, 300)
    meter.each(sizing.SEARCH, lambda: search(jmap), 60)


def change_all(cluster, meter, count):
    node = cluster.nodes[2]
    imap = Imap(node)
    imap.run("CREATE Moved")
    imap.run("SELECT INBOX")
    meter.once(f"STORE on all {count:,}", lambda: imap.run("STORE 1:* +FLAGS.SILENT (\\Seen)"))
    meter.once("MOVE all", lambda: imap.run("MOVE 1:* Moved"))
    assert b"* %d EXISTS" % count in imap.run("SELECT Moved")
    imap.run("STORE 1:* +FLAGS.SILENT (\\Deleted)")
    meter.once("EXPUNGE all, into the archive", lambda: imap.run("EXPUNGE"))
    imap.run("UNSELECT")
    assert imap.count("Moved") == 0
    meter.once("Restore all, by JMAP", node.restore)
    assert imap.count("Moved") == count


def logged(cluster):
    """The log's bytes for a delivery to the large account, when each page is logged whole."""
    lmtp, sizes = Lmtp(cluster.nodes[0]), []
    cluster.postgres.value("VACUUM ANALYZE")
    for message in islice(make_corpus(NEEDLES, seed=4), 5):
        cluster.postgres.value("CHECKPOINT")
        before = cluster.postgres.value(_WAL)
        lmtp.deliver("alice", message)
        wait_for_index(cluster)
        sizes.append(float(cluster.postgres.value(_WAL) - before))
    return median(sizes)


def idling(node, user):
    imap = Imap(node, user)
    imap.run("SELECT INBOX")
    imap.idle()
    return imap


def heard(listener):
    word = b"EXISTS" if isinstance(listener, Imap) else b"StateChange"
    while word not in listener.receive():
        pass
    return time.perf_counter()


def delays_of_push(cluster, user):
    """From the start of a delivery on the first node."""
    one, two, _ = cluster.nodes
    lmtp, messages = Lmtp(one), make_corpus(100, attachments=False, seed=3)
    for name, listen, node in (
        ("IDLE on the same node", idling, one),
        ("IDLE on another node", idling, two),
        ("An event source on another node", EventSource, two),
    ):
        listener, delays = listen(node, user), []
        with ThreadPoolExecutor(1) as pool:
            for message in islice(messages, 11):
                hearing = pool.submit(heard, listener)
                time.sleep(0.3)
                start = time.perf_counter()
                lmtp.deliver(user, message)
                delays.append(hearing.result() - start)
        listener.close()
        yield name, median(delays)


def push(cluster, meter, user):
    """To so many connections that the delivery's own cost hardly counts."""
    lmtp = Lmtp(cluster.nodes[0])

    def tell(listeners):
        for _ in range(4):
            lmtp.deliver(user, b"Subject: News\r\n\r\n")
            for listener in listeners:
                heard(listener)

    for name, listen in (sizing.TO_IDLE, idling), (sizing.TO_EVENT_SOURCE, EventSource):
        listeners = [listen(cluster.nodes[1], user) for _ in range(100)]
        tell(listeners)
        meter.once(name, partial(tell, listeners), 4 * len(listeners))
        for listener in listeners:
            listener.close()


def hold_connections(cluster, users):
    """Yields bytes of memory, on nodes that have done no other work yet."""
    _, two, three = cluster.nodes
    yield sizing.NODE, three.memory() * 1e6
    for name, listen, node in (sizing.IDLER, idling, two), (sizing.LISTENER, EventSource, three):
        held = [listen(node, user) for user in users]
        before = node.memory()
        held += (listen(node, user) for user in islice(cycle(users), _CONNECTIONS))
        yield name, (node.memory() - before) * 1e6 / _CONNECTIONS
        for each in held:
            each.close()


def measure(cluster, count):
    # One at a time, as equal passwords in one request get one hash.
    users = populate(cluster.nodes[0], Jmap(cluster.nodes[0]), _ACCOUNTS, at_once=1)
    sizes = dict(hold_connections(cluster, users[-5:]))
    meter = Meter(cluster)
    sizes |= fill(cluster, count)
    # Autovacuum would come within a minute, in the middle of one measurement or another.
    cluster.postgres.value("VACUUM ANALYZE")
    told = users.pop()
    delays = dict(delays_of_push(cluster, told))
    deliver(cluster, meter, users)
    cluster.postgres.value("VACUUM ANALYZE")
    read(cluster, meter, count)
    push(cluster, meter, told)
    change_all(cluster, meter, count)
    sizes[sizing.IN_LOG] = logged(cluster)
    return sizing.tables(meter.costs, sizes, delays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000, help="in the large account")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/nodes.md")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    start = time.monotonic()
    with Cluster() as cluster:
        cluster.start()
        tables = measure(cluster, arguments.messages)
    run = ("Seconds", time.monotonic() - start), ("Load average at its end", os.getloadavg()[0])
    tables.append(sizing.table(["The run", "Value"], run))
    print(*tables, sep="\n\n")
    if arguments.write:
        page = _PAGE.read_text()
        for table in tables:
            heading = re.escape(table.partition("\n")[0])
            page, found = re.subn(rf"^{heading}(\n\|.*)*", table, page, flags=re.MULTILINE)
            assert found == 1, table
        _PAGE.write_text(page)


if __name__ == "__main__":
    main()
