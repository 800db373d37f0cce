"""What is timed over IMAP and LMTP. Each workload yields (work, seconds), and checks answers."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from statistics import median

from benchmarks.clients import Imap, Lmtp
from benchmarks.corpus import NEEDLE, NEEDLES, message_id, sent_at
from benchmarks.targets import Work
from benchmarks.timing import repeated, seconds, typical


def _inbox(server):
    imap = Imap(server)
    imap.run("SELECT INBOX")
    return imap


def _until_found(imap, keys, count, pause=0.01):
    while len(found := imap.search(keys)) < count:
        time.sleep(pause)
        imap.run("NOOP")
    return found


def fill(server, messages, *, indexed, user="alice"):
    imap, messages, count = Imap(server, user), iter(messages), 0
    while batch := list(islice(messages, 100)):
        imap.append("INBOX", batch, map(sent_at, range(count, count := count + len(batch))))
    imap.run("SELECT INBOX")
    if indexed:
        # An indexer works in order, so it is done when it has reached the last message.
        _until_found(imap, f"* BODY {_a_word_of_the_last(imap)}", 1, pause=0.5)
        _until_found(imap, f"TEXT {NEEDLE}", NEEDLES)
    imap.close()


def _a_word_of_the_last(imap):
    [message] = imap.bodies("*")
    return re.search(rb"\r\n\r\n([a-z]+)", message)[1].decode()


def reading(server, corpus):
    imap, count = Imap(server), len(corpus)
    exists = b"* %d EXISTS" % count
    yield Work.SELECT, typical(lambda: imap.run("SELECT INBOX"), 101, lambda said: exists in said)

    def has_all_flags(said):
        uids = list(map(int, re.findall(rb"UID (\d+)", said)))
        return uids == list(range(1, count + 1)) and said.count(b"FLAGS ()") == count

    yield Work.FLAGS, typical(lambda: imap.run("FETCH 1:* (UID FLAGS)"), 11, has_all_flags)

    ids = [message_id(each).encode() for each in corpus[-500:]]
    files = sum(b"report.pdf" in each for each in corpus[-500:])

    def has_newest(said):
        return re.findall(rb'"<([^>]+)>"\)', said) == ids and said.count(b'"report.pdf"') == files

    newest = f"FETCH {count - 499}:* (ENVELOPE BODYSTRUCTURE)"
    yield Work.ENVELOPES, typical(lambda: imap.run(newest), 21, has_newest)

    assert all(got == sent for got, sent in zip(imap.bodies("1:*"), corpus, strict=True))
    least = sum(map(len, corpus))
    bodies = "FETCH 1:* BODY.PEEK[]"
    yield Work.BODIES, typical(lambda: imap.drain(bodies), 5, lambda n: 0 < n - least < 50 * count)

    hits = [uid for uid, each in enumerate(corpus, 1) if NEEDLE.encode() in each]
    yield Work.SEARCH, typical(lambda: imap.search(f"TEXT {NEEDLE}"), 21, hits.__eq__)
    imap.close()


def _marked(messages, word):
    """Each with a word of their own at the start of its text."""
    start = b"charset=utf-8\r\n\r\n"
    return [each.replace(start, b"%b%b " % (start, word.encode()), 1) for each in messages]


def _deliver(server, messages, connections, word):
    """The time for each, until a search of the new mail finds them all."""
    messages, imap = _marked(messages, word), _inbox(server)
    first = imap.count("INBOX", "UIDNEXT")
    clients = [Lmtp(server) for _ in range(connections)]

    def send(share):
        for message in messages[share::connections]:
            clients[share].deliver("alice", message)

    def work():
        with ThreadPoolExecutor(connections) as pool:
            list(pool.map(send, range(connections)))
        imap.run("NOOP")
        assert len(_until_found(imap, f"UID {first}:* BODY {word}", len(messages))) == len(messages)

    took = seconds(work)
    sent = {message_id(each): each for each in messages}
    for stored in imap.bodies(f"{imap.count('INBOX') - len(messages) + 1}:*"):
        assert stored.endswith(sent.pop(message_id(stored)))
    for client in imap, *clients:
        client.close()
    return took / len(messages)


def arriving(server, messages):
    """New mail for the full inbox."""
    part = len(messages) // 5
    yield Work.DELIVERY, _deliver(server, messages[: 2 * part], 1, "quixotism")
    yield Work.DELIVERY_BY_8, _deliver(server, messages[2 * part : 4 * part], 8, "juxtaposer")

    imap, some = Imap(server), messages[4 * part :]
    took = seconds(lambda: [imap.append("INBOX", [each]) for each in some])
    count = imap.count("INBOX")
    imap.run("SELECT INBOX")
    assert list(imap.bodies(f"{count - len(some) + 1}:*")) == some
    yield Work.APPEND, took / len(some)

    imap.idle()
    lmtp, delays = Lmtp(server), []

    def hear(exists):
        while exists not in imap.receive():
            pass
        return time.perf_counter()

    with ThreadPoolExecutor(1) as pool:
        for number, message in enumerate(_marked(some[:11], "idly"), count + 1):
            heard = pool.submit(hear, b"* %d EXISTS" % number)
            time.sleep(0.6)
            start = time.perf_counter()
            lmtp.deliver("alice", message)
            delays.append(heard.result() - start)
    imap.close()
    yield Work.IDLE, median(delays)


def changing(server, corpus):
    """Work on the first messages of the inbox, which are the corpus."""
    imap, count = _inbox(server), len(corpus)
    imap.run("CREATE Moved")
    signs = iter("+-+-+")

    def store():
        sign = next(signs)
        took = seconds(lambda: imap.run(f"STORE 1:{count} {sign}FLAGS.SILENT (\\Seen)"))
        assert len(imap.search("SEEN")) == (count if sign == "+" else 0)
        return took

    yield Work.STORE, median(repeated(store, 5))
    yield Work.MOVE, seconds(lambda: imap.run(f"MOVE 1:{count} Moved"))
    assert not imap.search(f"UID 1:{count}")
    sizes = sorted(map(len, corpus))

    def select_whole():
        imap.run("SELECT Moved")
        found = re.findall(rb"SIZE (\d+)", imap.run("FETCH 1:* RFC822.SIZE"))
        assert sorted(map(int, found)) == sizes

    def expunge():
        select_whole()
        imap.run("STORE 1:* +FLAGS.SILENT (\\Deleted)")
        took = seconds(lambda: imap.run("EXPUNGE"))
        imap.run("UNSELECT")
        assert imap.count("Moved") == 0
        return took

    def move_back():
        for command in f"SELECT {server.archive}", "MOVE 1:* Moved", "UNSELECT":
            imap.run(command)

    expunged, restored = zip(*repeated(lambda: (expunge(), server.restore()), 3), strict=True)
    yield Work.EXPUNGE, median(expunged)
    yield Work.RESTORE, median(restored)
    if server.archive:
        rounds = repeated(lambda: (expunge(), seconds(move_back)), 3)
        yield Work.RESTORE_BY_IMAP, median(took for _, took in rounds)
    select_whole()
    imap.close()
