"""Nothing that was acknowledged is lost to a fault, and the check would tell if it were."""

import logging
import sqlite3
from contextlib import closing, contextmanager

import pytest

from conformance.faults import content, faults, mail_work, recovery_work
from conformance.faults.clients import ALICE
from conformance.faults.content import digest
from conformance.faults.disk import CannotRun
from conformance.faults.record import ARCHIVED, LIVE, Copy, Outcome, Record
from conformance.faults.rig import TRACEBACK, fresh_rig
from jmapd.monitoring.formats import as_text
from storage.store import DATABASE_FILE
from tests.harness.outside import missing

pytestmark = pytest.mark.timeout(600)


@contextmanager
def rigged(**options):
    try:
        with fresh_rig(1, **options) as rig:
            yield rig
    except CannotRun as error:
        missing(str(error))


def withstands(rig, fault):
    """Return what it added to the counts."""
    before = rig.record.counts.copy()
    fault(rig)
    assert rig.check() == [], fault.__name__
    return rig.record.counts - before


def test_kills_lose_nothing():
    with rigged() as rig:
        for fault in faults.kill_at_work, faults.kill_at_commit, faults.kill_twice:
            assert withstands(rig, fault)["jobs: in doubt"]
        assert withstands(rig, faults.kill_in_background)["copies read back"]


def test_a_full_disk_loses_nothing():
    with rigged(small=True) as rig:
        for fault in faults.full_disk, faults.kill_on_full_disk:
            assert withstands(rig, fault)["jobs: refused"]


def test_restarts_of_postgres_and_outages_of_s3_lose_nothing():
    with rigged(postgres=True) as rig:
        for fault in faults.postgres_immediate, faults.s3_cuts_replies, faults.s3_refuses:
            assert withstands(rig, fault)["jobs: refused"]
        assert withstands(rig, faults.kill_at_commit)["jobs: in doubt"]


def test_the_check_finds_what_is_done_behind_its_back():
    def append(job):
        [thing] = job.new("mail", ALICE)
        raw = content.mail(job.random, thing.name, content.OBJECT, ALICE)
        with alice.imap() as imap, job.changing({thing: [Copy(LIVE, digest(raw), "Work")]}):
            imap.ask("append", "Work", None, None, raw)

    def in_work(*commands):
        with alice.imap() as imap:
            imap.ask("select", "Work")
            for command in commands:
                imap.ask(*command)

    def finds(*texts):
        problems = "\n".join(rig.check())
        assert all(text in problems for text in texts), problems

    with rigged() as rig:
        alice = rig.accounts[ALICE]
        for work in append, mail_work.jmap_delete, recovery_work.restore:
            assert rig.do(work)
        assert rig.check() == []

        # Restored twice
        in_work(("copy", "1", "Work"))
        finds("lacks [], and should not have [Copy(state='live'")

        # Lost
        in_work(("store", "1:*", "+FLAGS", "(\\Deleted)"), ("expunge",))
        alice.call("ArchivedItem/set", destroy=alice.call("ArchivedItem/query")["ids"])
        finds("lacks [Copy(state='live'", "should not have []")

        # A UID given again
        rig.server.kill()
        with closing(sqlite3.connect(rig.data / DATABASE_FILE)) as database, database:
            database.execute("UPDATE mailboxes SET uid_next = 2")
        rig.server.start()
        assert rig.do(append)
        finds("'Work', 'UID', 2) was mail", "has the new UIDs [2] after UIDNEXT 4")

        # An object gone from the blob store
        assert rig.check() == []
        for path in (rig.data / "blobs").rglob("*"):
            if path.is_file():
                path.unlink()
        finds("missing")


@pytest.mark.parametrize(
    ("outcome", "allowed"),
    [
        (Outcome.ACKNOWLEDGED, {"done"}),
        (Outcome.REFUSED, {"not done"}),
        (Outcome.IN_DOUBT, {"done", "not done"}),
    ],
)
def test_each_outcome_allows_only_its_states(outcome, allowed):
    live, archived = Copy(LIVE, "bytes", "INBOX"), Copy(ARCHIVED, "bytes")
    states = {
        "done": ([archived], [archived]),
        "not done": ([live], [live]),
        "half done": ([live], [archived]),
        "lost": ([], []),
        "both": ([live, archived], [live, archived]),
        "changed": ([archived], [Copy(ARCHIVED, "other bytes")]),
    }
    for state, copies in states.items():
        record = Record()
        things = [record.add(ALICE, name) for name in ("mail0000001", "mail0000002")]
        record.note("deliver", {thing: [live] for thing in things}, Outcome.ACKNOWLEDGED)
        record.note("delete", {thing: [archived] for thing in things}, outcome)
        record.judge({thing.key: its for thing, its in zip(things, copies, strict=True)})
        assert (record.problems == []) == (state in allowed), state


def test_the_check_knows_a_traceback_as_the_server_logs_it():
    entry = logging.makeLogRecord({"name": "jmapd", "msg": "It failed"})
    assert not TRACEBACK.search(as_text(entry))
    entry.exc_info = KeyError, KeyError(), None
    assert TRACEBACK.findall(f"before\n{as_text(entry)}\nafter") == [as_text(entry)]
