"""Undos that meet a limit, a crash, a rival, or the traces of an earlier restore."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from capabilities.mail import saving
from capabilities.mail.reversing import EmailReverser
from capabilities.recovery.undo import asking, records, running
from capabilities.recovery.undo.history import Chain
from storage.clock import DAY
from storage.ledger import lock_account
from tests.harness import contacts, files
from tests.harness.archive import archive, restore
from tests.harness.directory import change
from tests.harness.imap import connect
from tests.harness.killing import killer
from tests.harness.messages import message
from tests.harness.sieve import filed
from tests.harness.undo import activities, latest, left, pause, rewind, undo


def test_a_very_long_history_is_freed_without_overflowing_the_stack():
    chain = None
    for _ in range(500_000):
        chain = Chain(None, chain, None)
    assert sum(1 for _ in chain) == 500_000
    del chain


@pytest.mark.parametrize("into", [None, "Junk"])
def test_an_undone_restore_leaves_mail_knowing_where_it_was(server, alice, into):
    alice.add_email(message("A"), alice.add_mailbox("Work"))
    connect(alice, "DELETE Work")
    accident = latest(alice)
    [item] = alice.archived()
    restore(alice, item["id"], **({"restoreToMailboxId": alice.mailbox(into)} if into else {}))

    undone = undo(alice)

    assert [each["folders"] for each in alice.archived()] == [["Work"]]
    redone = undo(alice, undone["activityId"])
    assert filed(alice) == [("A", into or "Inbox", "")]
    undo(alice, redone["activityId"])
    assert undo(alice, accident)["left"] == [] and filed(alice) == [("A", "Work", "")]


def test_an_undone_restore_leaves_a_file_knowing_where_it_was(server, alice):
    files.store(alice, tree := {"a/": None, "a/b.txt": b"text"})
    files.delete(alice, "a/")
    accident = latest(alice)
    restore(alice, *(each["id"] for each in alice.archived() if each["name"] == "b.txt"))
    undo(alice)

    assert undo(alice, accident)["left"] == [] and files.listing(alice) == tree


def test_a_card_that_was_in_two_books_keeps_its_bytes_in_both(server, alice):
    assert alice.http("MKCOL", contacts.book_url(alice, "work")).status == 201
    card = contacts.vcard("Ada", uid="ada")
    urls = [contacts.book_url(alice, segment) for segment in ("default", "work")]
    for url in urls:
        contacts.put(alice, f"{url}a.vcf", card)
        alice.http("DELETE", f"{url}a.vcf")

    assert undo(alice)["counts"] == {"ContactCard": {"restored": 2}}

    assert [contacts.stored(alice, url) for url in urls] == [{"a.vcf": card}] * 2


def test_asking_again_goes_on_once_a_lock_is_gone(server, alice):
    files.store(alice, {"a.txt": b"first"})
    files.put(alice, "a.txt", b"second")
    accident = latest(alice)
    token = files.lock(alice, "a.txt").headers["Lock-Token"]
    assert len(undo(alice, accident)["left"]) == 1
    alice.http("UNLOCK", files.url(alice, "a.txt"), headers={"Lock-Token": token})

    report = undo(alice, accident)

    assert (report["counts"], report["left"]) == ({"FileNode": {"changed": 1}}, [])
    assert files.listing(alice) == {"a.txt": b"first"}


def test_room_that_the_undo_itself_makes_is_used(server, alice):
    files.store(alice, tree := {"a": b"a" * 1000, "b": b"b"})
    server.set_quota(alice, size=1100)
    files.delete(alice, "a")
    files.put(alice, "b", b"b" * 1000)

    report = undo(alice)

    assert (report["counts"], report["left"]) == ({"FileNode": {"restored": 1, "changed": 1}}, [])
    assert files.listing(alice) == tree


def test_a_message_that_would_be_in_too_many_folders_stops_no_other(server, alice, monkeypatch):
    monkeypatch.setattr(saving, "MAX_MAILBOXES_PER_EMAIL", 2)
    junk, trash = alice.mailbox("Junk"), alice.mailbox("Trash")
    for subject in "AB":
        server.deliver(alice, message(subject))
    connect(alice, "SELECT INBOX", "COPY 1:2 Junk")
    pause(server)
    ids = alice.call("Email/query", sort=[{"property": "subject"}])["ids"]
    for id_ in ids:
        change(alice, "Email", id_, {f"mailboxIds/{junk}": None})
    accident = latest(alice)
    change(alice, "Email", ids[0], {f"mailboxIds/{trash}": True})

    assert left(undo(alice, accident)) == {("Email", "tooManyMailboxes"): 1}
    assert [each[:2] for each in filed(alice)][2:] == [("B", "Inbox"), ("B", "Junk")]


def wiped(alice, count):
    for n in range(count):
        alice.add_email(message(f"M{n}"), alice.mailbox("Archive"))
    before = filed(alice)
    connect(alice, "DELETE Archive")
    return before, latest(alice)


def test_an_undo_that_is_killed_again_and_again_restores_each_once(server, alice, monkeypatch):
    monkeypatch.delitem(server.services.registry.tasks, "Reverse")
    before, accident = wiped(alice, 3)
    words = "activity", "undo", alice.address, accident

    with killer(server) as run:
        for after, steps in (
            ("begin_undo", 30),
            ("_revive", 20),
            ("put_back", 40),
            ("_end_round", 1),
        ):
            assert run(words, after, steps)
        assert not run(words, "_end_round", 10**9)

    assert filed(alice) == before and alice.archived() == []
    assert [each["type"] for each in activities(alice)] == ["undo", "change"]


def test_undos_and_a_restore_at_the_same_moment_restore_each_once(server, alice, monkeypatch):
    monkeypatch.setattr(EmailReverser, "at_once", 1)
    before, accident = wiped(alice, 8)
    kept = [each["id"] for each in alice.archived()]

    with ThreadPoolExecutor(4) as pool:
        patch = {accident: {"undo": True}}
        calls = [pool.submit(alice.call, "Activity/set", update=patch) for _ in range(3)]
        pool.submit(restore, alice, *kept[:4], recreateFolders=True).result()
        reports = [call.result()["reports"][accident] for call in calls]

    assert reports == [reports[0]] * 3 and reports[0]["isFinished"]
    assert filed(alice) == before and alice.archived() == []


@pytest.fixture
def chunks(server, monkeypatch):
    """Mail goes two at a time. Gives the units in which chunks of it were read."""
    units, load = [], EmailReverser.load

    def watched(self, tx, access, lineages):
        units.append(tx)
        return load(self, tx, access, lineages)

    monkeypatch.setattr(EmailReverser, "at_once", 2)
    monkeypatch.setattr(EmailReverser, "load", watched)
    return units


def test_a_dry_run_lets_others_write_between_chunks_of_mail(alice, chunks):
    _, accident = wiped(alice, 5)
    answer = alice.call("Activity/set", update={accident: {"undo": True}}, dryRun=True)

    counts = {"Mailbox": {"restored": 1}, "Email": {"restored": 5}}
    assert answer["reports"][accident]["counts"] == counts
    assert len(chunks) == len(set(chunks)) == 3


@pytest.mark.parametrize("room", [0, 0.4, 0.8, 1])
def test_a_dry_run_in_parts_shares_out_the_quota_as_the_real_one_does(server, alice, chunks, room):
    restored = archive(alice, *(message(f"R{n}") for n in range(3)))
    for n in range(5):
        alice.add_email(message(f"M{n}"), alice.mailbox("Archive"))
    contacts.store(alice, contacts.vcard("Ada"))
    files.store(alice, {"a": b"a" * 50, "b": b"b" * 900})
    size = server.write(lambda tx: lock_account(tx, alice.number).used_bytes)
    then = pause(server)
    restore(alice, *restored)
    connect(alice, "DELETE Archive")
    alice.http("DELETE", contacts.book_url(alice))
    for name in "ab":
        files.delete(alice, name)
    files.put(alice, "a", b"")
    server.set_quota(alice, size=max(int(size * room), 1))

    report = rewind(alice, then)

    assert report["counts"]["Email"]["removed"] == 3
    assert (("FileNode", "overQuota") in left(report)) == (room < 1)
    assert (("FileNode", "alreadyExists") in left(report)) or room < 0.8


def test_a_dry_run_knows_that_a_folder_will_be_empty(alice, chunks):
    _, accident = wiped(alice, 5)
    report = undo(alice, undo(alice, accident)["activityId"])
    assert report["counts"] == {"Mailbox": {"removed": 1}, "Email": {"removed": 5}}


def test_an_undo_stops_while_archiving_is_off_and_can_be_asked_for_again(
    server, alice, monkeypatch
):
    monkeypatch.setattr(EmailReverser, "at_once", 1)
    monkeypatch.setattr(records, "ANSWER_WITHIN", -1)
    before, accident = wiped(alice, 3)
    with monkeypatch.context() as idle:
        idle.setattr(running, "schedule", lambda *_: None)
        idle.setattr(asking, "ANSWER_WITHIN", 60)
        alice.call("Activity/set", update={accident: {"undo": True}})
    server.set_retention(archiveDeletedItemsFor=None)
    pause(server)
    server.finish_tasks()
    assert filed(alice) == []

    server.set_retention(archiveDeletedItemsFor=30 * DAY)
    monkeypatch.setattr(records, "ANSWER_WITHIN", 60)

    assert undo(alice, accident)["left"] == [] and filed(alice) == before


def test_a_restored_version_that_is_the_file_again_is_not_reported_as_gone(server, alice):
    files.store(alice, {"notes.txt": b"one"})
    before = pause(server)
    files.store(alice, {"notes.txt": b"two"})
    edited = pause(server)
    restore(alice, *alice.call("ArchivedItem/query", filter={"isVersion": True})["ids"])
    assert files.listing(alice) == {"notes.txt": b"two", "notes (restored).txt": b"one"}

    for moment, text in (before, b"one"), (edited, b"two"):
        pause(server)
        assert rewind(alice, moment)["left"] == []
        assert files.listing(alice) == {"notes.txt": text}
