"""Commands on a whole folder work a piece at a time, and no client can tell."""

import pytest

from tests.harness.imap import connect
from tests.harness.messages import message

CHUNKED = [
    *(f"jmapd.imap.{name}" for name in ("adding", "marking", "search", "updates")),
    *(f"capabilities.imap.{name}" for name in ("adding", "tree", "watching")),
]


@pytest.fixture
def wire(alice, monkeypatch):
    for module in CHUNKED:
        monkeypatch.setattr(f"{module}.CHUNK", 4)
    monkeypatch.setattr("jmapd.imap.view._SLICE", 3)
    monkeypatch.setattr("storage.db.tx._PARSED_AT_ONCE", 5)
    wire = connect(alice, "ENABLE QRESYNC", "CREATE Other", "SELECT INBOX")
    wire.ok("APPEND INBOX", *[piece for _ in range(10) for piece in (" ", message())])
    return wire


def test_bulk_commands_cross_their_chunks(wire):
    assert len(wire.ok("STORE 2:* +FLAGS \\Deleted")) == 9
    assert wire.ok("SEARCH DELETED") == ["* SEARCH 2 3 4 5 6 7 8 9 10"]
    assert wire.ok("UID EXPUNGE 1:5,7:*") == ["* VANISHED 2:5,7:10"]
    assert wire.ok("EXPUNGE") == ["* VANISHED 6"]


def test_a_move_names_every_copy_once_before_the_expunges(wire):
    wire.ok("STORE 3,7 +FLAGS \\Flagged")

    copied, vanished = wire.ok("UID MOVE 1,3:10 Other")[:2]

    assert copied.endswith(" 1,3:10 1:9] Moved")
    assert vanished == "* VANISHED 1,3:10"
    wire.ok("SELECT Other")
    assert wire.ok("UID SEARCH FLAGGED") == ["* SEARCH 2 6"]


def test_a_copy_that_fails_in_its_last_chunk_copies_nothing(server, alice, wire):
    # RFC 9051 §6.4.7.
    server.set_quota(alice, messages=19)

    assert wire.fails("COPY 1:* INBOX") == "NO [OVERQUOTA]"
    assert wire.ok("UID SEARCH 1:*") == ["* SEARCH 1 2 3 4 5 6 7 8 9 10"]
    assert " 1:4,6:10 11:19]" in wire.ask("COPY 1:4,6:* INBOX")[-1]


def test_renaming_inbox_moves_all_of_it(wire):
    wire.ok("RENAME INBOX Before")

    assert wire.ok("STATUS Before (MESSAGES)")[0].endswith("(MESSAGES 10)")
    assert wire.ok("UID SEARCH ALL") == ["* SEARCH"]


@pytest.mark.parametrize("most_folded", [2, 1000])
def test_another_session_hears_of_every_change_once(alice, wire, monkeypatch, most_folded):
    monkeypatch.setattr("capabilities.imap.watching._MOST_FOLDED", most_folded)
    watcher = connect(alice, "SELECT INBOX")
    wire.ok("STORE 2:* +FLAGS.SILENT \\Flagged")

    assert watcher.ok("NOOP") == [f"* {n} FETCH (FLAGS (\\Flagged))" for n in range(2, 11)]

    wire.ok("UID MOVE 4,6:7 Other")
    watcher.ok("FETCH 1 FLAGS")
    wire.ok("UID MOVE 2,5,9:10 Other")

    assert watcher.ok("NOOP") == [f"* {n} EXPUNGE" for n in (10, 9, 7, 6, 5, 4, 2)]
    assert watcher.ok("UID SEARCH ALL") == ["* SEARCH 1 3 8"]
