import random

import pytest
from sqlalchemy import select

from capabilities.connected import copying
from capabilities.connected.remote import channel
from storage.clock import MINUTE
from storage.tables.connected import copied_messages
from tests.harness.connected import TYPE, check_now, connect, filed, refused, row_of
from tests.harness.directory import change, destroy
from tests.harness.messages import message

pytestmark = pytest.mark.settings(connect_anywhere=True)

A, B, C = (message(subject) for subject in "ABC")


def test_every_folder_is_copied_with_flags_and_dates_by_commands_that_only_read(alice, remote):
    large = message("Large", random.Random(1).randbytes(900_000).hex("\n", 38) + "\n")
    remote.add(A, flags=r"\SEEN \Recent \Deleted Work bad]word")
    remote.add(B, "Gr&APwA3w-e/2019")
    remote.add(large, "Trash")
    remote.add(b"", "Trash")
    remote.attributes["Trash"] = r"\Trash"

    its = check_now(alice, connect(alice, remote, mirror=True))

    top = remote.address
    assert filed(alice) == [
        ("A", f"{top}/INBOX"),
        ("B", f"{top}/Grüße/2019"),
        ("Large", f"{top}/Trash"),
    ]
    assert (its["status"], its["progress"]) == ("ok", {"total": 4, "done": 4, "skipped": 1})
    emails = {e["subject"]: e for e in alice.emails("subject", "keywords", "receivedAt", "blobId")}
    assert emails["A"]["keywords"] == {"$seen": True, "work": True}
    assert emails["A"]["receivedAt"] == "2019-03-05T08:30:00Z"
    assert alice.download(emails["B"]["blobId"]) == B
    verbs = {command.removeprefix("UID ").split()[0] for command in remote.commands}
    assert verbs <= {"CAPABILITY", "AUTHENTICATE", "LSUB", "LIST", "EXAMINE", "FETCH", "LOGOUT"}


def test_f9_a_new_uidvalidity_adds_only_what_is_new(alice, remote):
    remote.folders["INBOX"] = [(A, ""), (B, ""), (B, "")]
    check_now(alice, id_ := connect(alice, remote, mirror=True, folder=None))
    remote.folders["INBOX"], remote.uid_validity = [(C, ""), (B, ""), (A, ""), (B, "")], 8

    check_now(alice, id_)

    assert filed(alice) == [(subject, "Inbox") for subject in "ABBC"]


def test_a_source_that_is_put_back_in_time_under_its_old_uidvalidity_hides_nothing(alice, remote):
    remote.folders["INBOX"] = [(A, ""), (B, "")]
    check_now(alice, id_ := connect(alice, remote, mirror=True, folder=None))
    remote.folders["INBOX"] = [(C, "")]

    check_now(alice, id_)

    assert filed(alice) == [(subject, "Inbox") for subject in "ABC"]


def test_deletions_cross_in_neither_direction_even_after_connecting_again(alice, remote):
    remote.folders["INBOX"] = [(A, ""), (B, "")]
    check_now(alice, id_ := connect(alice, remote, mirror=True, folder=None))
    assert refused(connect, alice, remote, mirror=True) == "alreadyExists"
    [doomed] = [each["id"] for each in alice.emails("subject") if each["subject"] == "B"]
    destroy(alice, "Email", doomed)
    remote.folders["INBOX"][0] = None
    remote.add(B, "Elsewhere")
    check_now(alice, id_)
    destroy(alice, TYPE, id_)
    remote.uid_validity += 1

    check_now(alice, connect(alice, remote, mirror=True, folder=None))

    assert filed(alice) == [("A", "Inbox")]


def test_flags_and_folders_follow_and_the_users_own_changes_stand(alice, remote):
    remote.add(A, "Work", flags=r"\Flagged")
    check_now(alice, id_ := connect(alice, remote, mirror=True, folder=None))
    [email] = alice.emails("id")
    change(alice, "Email", email["id"], {"keywords/mine": True})
    change(alice, "Mailbox", alice.mailbox("Work"), name="Job")
    remote.folders["Work"] = [(A, r"\Seen"), (B, "")]
    remote.add(A, "Sent Items", flags=r"\Seen")
    remote.attributes["Sent Items"] = r"\Sent"

    check_now(alice, id_)

    assert filed(alice) == [("A", "Job", "Sent"), ("B", "Job")]
    assert alice.emails("keywords")[0]["keywords"] == {"$seen": True, "mine": True}


def test_it_goes_on_after_a_failure_or_a_full_account_with_no_duplicates(
    server, alice, remote, monkeypatch
):
    monkeypatch.setattr(copying, "BATCH_MESSAGES", 2)
    for number in range(9):
        remote.add(message(str(number)))
    remote.hooks["UID FETCH 9 "] = lambda _: "OK and nothing sent"
    remote.hooks["UID FETCH 3"] = lambda _: "NO That one is broken"
    id_ = connect(alice, remote, mirror=True, folder=None)
    server.set_quota(alice, messages=2)
    its = check_now(alice, id_)
    assert (its["status"], its["progress"]["done"]) == ("failing", 2)
    assert "quota" in its["problem"]

    server.set_quota(alice)
    assert check_now(alice, id_)["progress"]["done"] == 7
    remote.hooks.clear()
    its = check_now(alice, id_)

    assert (its["status"], its["progress"]["done"]) == ("ok", 9)
    assert filed(alice) == [(str(number), "Inbox") for number in range(9)]


@pytest.mark.parametrize(
    "junk",
    [
        "* 1 FETCH (UID x)",
        "* 1 FETCH (UID)",
        "* 1 FETCH {999999999999}",
        "+ more",
        "* " + "x" * 2**21,
    ],
    ids=range(5),
)
def test_an_answer_that_is_not_imap_is_a_failure_to_retry(alice, remote, junk):
    remote.add(A)
    id_ = connect(alice, remote, mirror=True)
    remote.interjection = junk

    assert check_now(alice, id_)["status"] == "failing"
    remote.interjection = None
    assert check_now(alice, id_)["progress"]["done"] == 1


def test_another_mailbox_with_the_same_numbers_is_not_taken_for_the_first(alice, remote):
    remote.folders["INBOX"] = [(A, ""), (B, "")]
    check_now(alice, id_ := connect(alice, remote, mirror=True, folder=None))
    remote.folders["INBOX"], remote.address = [(C, ""), (A, "")], "moved"
    change(alice, TYPE, id_, username="moved", password=remote.password)

    check_now(alice, id_)

    assert filed(alice) == [(subject, "Inbox") for subject in "ABC"]


def test_a_move_there_takes_out_of_trash_only_what_the_source_put_in(alice, remote):
    remote.folders = {"INBOX": [(A, "")], "Bin": [(B, "")]}
    remote.attributes["Bin"] = r"\Trash"
    check_now(alice, id_ := connect(alice, remote, mirror=True, folder=None))
    [doomed] = [each["id"] for each in alice.emails("subject") if each["subject"] == "A"]
    change(alice, "Email", doomed, mailboxIds={alice.mailbox("Trash"): True})
    remote.folders = {"INBOX": [], "Bin": [], "Work": [(A, ""), (B, "")]}

    check_now(alice, id_)

    assert filed(alice) == [("A", "Trash"), ("B", "Trash", "Work")]


def test_what_cannot_be_read_is_named_and_slows_nothing_else(server, alice, remote):
    remote.folders = {"INBOX": [(A, ""), (B, "")]}
    remote.hooks["UID FETCH 1,"] = remote.hooks["UID FETCH 1 "] = lambda _: "NO Broken"
    id_ = connect(alice, remote, mirror=True, folder=None)
    assert check_now(alice, id_)["problem"] == "INBOX: the message with the UID 1 cannot be read"
    remote.hooks.clear()
    remote.add(C, random.Random(1).randbytes(3000).hex())

    for _ in range(3):
        assert "name has over 1,000 bytes" in check_now(alice, id_)["problem"]

    assert filed(alice) == [("A", "Inbox"), ("B", "Inbox")]
    assert row_of(alice, id_).due <= server.clock.now() + 2 * MINUTE


def test_notes_of_what_was_skipped_do_not_pile_up(server, alice, remote):
    remote.add(b"")
    check_now(alice, id_ := connect(alice, remote, mirror=True))
    remote.uid_validity += 1

    assert check_now(alice, id_)["progress"]["skipped"] == 1
    assert len(server.read(lambda tx: tx.execute(select(copied_messages)).all())) == 1


def test_what_a_remote_can_make_us_hold_is_limited(alice, remote, monkeypatch):
    monkeypatch.setattr(channel, "MAX_WORDS", 100)
    monkeypatch.setattr(copying, "MAX_LISTING", 2000)
    remote.folders = {name: [(b"", "")] * 20 for name in ("INBOX", "Work")}
    id_ = connect(alice, remote, mirror=True)
    assert "too many messages" in check_now(alice, id_)["problem"]
    del remote.folders["Work"]
    assert check_now(alice, id_)["status"] == "ok"

    remote.interjection = "* " + ("(" * 40 + "{0}\r\n") * 3
    assert "more than was asked for" in check_now(alice, id_)["problem"]


def test_a_quote_that_never_closes_is_read_once(alice, remote):
    remote.add(A)
    remote.interjection = '* OK "' + r"\"" * 500_000

    assert check_now(alice, connect(alice, remote, mirror=True))["status"] == "ok"


def test_a_message_that_makes_the_source_hang_up_keeps_back_no_other(alice, remote, monkeypatch):
    def hang_up(command):
        if "2" in command.split()[2].split(",") and "BODY" in command:
            raise ConnectionAbortedError

    remote.folders = {"INBOX": [(A, ""), (B, ""), (C, "")], "Work": [(message("D"), "")]}
    remote.hooks["UID FETCH"] = hang_up
    id_ = connect(alice, remote, mirror=True, folder=None)
    with monkeypatch.context() as patch:
        patch.setattr(copying, "MAX_REDIALS", 0)
        assert "it ended early" in check_now(alice, id_)["problem"]

    assert check_now(alice, id_)["problem"] == "INBOX: the message with the UID 2 cannot be read"
    assert filed(alice) == [("A", "Inbox"), ("C", "Inbox"), ("D", "Work")]
    remote.hooks.clear()
    assert check_now(alice, id_)["progress"]["done"] == 4
