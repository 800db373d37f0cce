import base64
import random
import re

import pytest

from storage.feed import trim
from tests.harness.imap import connect
from tests.harness.messages import message


@pytest.fixture
def wire(server, alice):
    for subject in "One", "Two", "Three":
        server.deliver(alice, message(subject))
    connect(alice, "SELECT INBOX")
    return connect(alice, "SELECT INBOX")


def body(line):
    return re.fullmatch(r".*?\{\d+\}\r\n(.*)\)", line, re.DOTALL)[1].encode("latin-1")


def number(name, lines):
    return int(re.search(rf"{name} \(?(\d+)", " ".join(lines))[1])


@pytest.mark.parametrize("size", [300, 1_500_000])
def test_sections_are_the_stored_bytes_small_or_streamed(alice, size):
    data = b"\0" + random.Random(1).randbytes(size)
    encoded = base64.encodebytes(data).replace(b"\n", b"\r\n")
    parts = b"--x\r\n\r\nText\r\n--x\r\nContent-Transfer-Encoding: base64\r\n\r\n%b\r\n--x--\r\n"
    raw = message("Parts", parts % encoded, content_type="multipart/mixed; boundary=x")
    wire = connect(alice, "SELECT INBOX")
    wire.ok("APPEND INBOX ", raw)
    wanted = {
        "BODY[]": raw,
        "BODY[]<10.20>": raw[10:30],
        "BODY[]<99999999.5>": b"",
        "RFC822.TEXT": parts % encoded,
        "BODY[HEADER.FIELDS (subject)]<9.5>": b"Parts",
        "BODY[1]": b"Text",
        "BODY[2]": encoded,
        "BODY[3]": b"",
        "BINARY[2]": data,
        f"BINARY[2]<{size - 9}.100>": data[-10:],
    }

    for attribute, expected in wanted.items():
        assert body(wire.ok(f"FETCH 1 {attribute}")[0]) == expected, attribute
    assert wire.ok("FETCH 1 BINARY.SIZE[2]") == [f"* 1 FETCH (BINARY.SIZE[2] {len(data)})"]


def test_8_bit_headers_are_kept_and_never_quoted(server, alice):
    raws = [message("Grüße"), message("X").replace(b"Subject: X", b"Subject: Gr\xfc\xdfe")]
    for raw in raws:
        server.deliver(alice, raw)
    wire = connect(alice, "SELECT INBOX")

    assert [body(line) for line in wire.ok("FETCH 1:* BODY.PEEK[]")] == raws
    for line in wire.ok("FETCH 1:* ENVELOPE"):
        assert re.search(r"\{[57]\}\r\nGr", line)
        assert all(quoted.isascii() for quoted in line.split('"')[1::2])
    assert alice.emails("subject")[0]["subject"] == "Grüße"


def test_flags_are_jmaps_keywords_in_their_first_spelling(alice, wire):
    wire.ok("STORE 1 FLAGS.SILENT (\\Flagged Work)")
    assert wire.ok("STORE 2 +FLAGS (WORK)") == ["* 2 FETCH (FLAGS (Work))"]
    emails = {email["subject"]: email for email in alice.emails("subject", "keywords")}
    assert emails["One"]["keywords"] == {"$flagged": True, "work": True}

    alice.call("Email/set", update={emails["Three"]["id"]: {"keywords/$forwarded": True}})

    announced, _, changed = wire.ok("NOOP")
    assert announced.endswith("Work $Forwarded)")
    assert changed == "* 3 FETCH (FLAGS ($Forwarded))"


def test_only_a_read_in_a_writable_folder_sets_seen(alice, wire):
    examiner = connect(alice, "EXAMINE INBOX")
    examiner.ok("FETCH 1 BODY[]")
    wire.ok("FETCH 2 (BODY.PEEK[] RFC822.HEADER)")
    assert "FLAGS (\\Seen)" in wire.ok("FETCH 3 BODY[TEXT]")[0]

    assert examiner.ok("NOOP") == ["* 3 FETCH (FLAGS (\\Seen))"]
    for command in "STORE 1 FLAGS ()", "EXPUNGE", "MOVE 1 Trash":
        assert examiner.fails(command) == "NO [NOPERM]"


def test_numbers_hold_while_another_session_expunges(alice, wire):
    connect(alice, "SELECT INBOX", "STORE 1 +FLAGS \\Deleted", "EXPUNGE")

    assert wire.ok("FETCH 1:2 FLAGS") == ["* 2 FETCH (FLAGS ())"]
    assert "[EXPUNGEISSUED]" in wire.done
    assert wire.ok("STORE 3 +FLAGS \\Draft") == ["* 3 FETCH (FLAGS (\\Draft))"]
    assert wire.ask("COPY 1:2 Archive")[0] == "* 1 EXPUNGE"
    assert number("MESSAGES", wire.ok("STATUS Archive (MESSAGES)")) == 0
    assert wire.ok("FETCH 2 UID") == ["* 2 FETCH (UID 3)"]
    assert wire.fails("FETCH 3 UID") == "BAD"


def test_a_star_does_not_delete_mail_that_the_client_has_not_heard_of(server, alice, wire):
    server.deliver(alice, message("New"))

    wire.ok("UID STORE 1:* +FLAGS.SILENT \\Deleted")
    wire.ok("CLOSE")

    assert [email["subject"] for email in alice.emails("subject")] == ["New"]


def test_idle_hears_of_new_mail_and_of_jmaps_changes(server, alice, wire):
    wire.send("t IDLE\r\n")
    assert wire.line().startswith("+")

    server.deliver(alice, message("Four"))
    assert [wire.line(), wire.line()] == ["* 4 EXISTS", "* 1 RECENT"]
    [two] = [email["id"] for email in alice.emails("subject") if email["subject"] == "Two"]
    alice.call("Email/set", destroy=[two])
    assert wire.line() == "* 2 EXPUNGE"

    wire.send("done\r\n")
    assert wire.answer() == ["OK Done"]


def test_only_the_loss_of_the_last_copy_is_archived(alice, wire):
    wire.ok("COPY 1 Archive")
    assert re.match(r"OK \[COPYUID \d+ 1 1\]", wire.done)
    moved, expunged = wire.ok("UID MOVE 3 Archive")
    assert re.match(r"\* OK \[COPYUID \d+ 3 2\]", moved)
    assert expunged == "* 3 EXPUNGE"
    wire.ok("STORE 1:* +FLAGS.SILENT \\Deleted")

    assert wire.ok("UID EXPUNGE 1") == ["* 1 EXPUNGE"]
    assert alice.archived() == []
    wire.ok("CLOSE")
    assert [item["subject"] for item in alice.archived()] == ["Two"]
    wire.ok("DELETE Archive")
    assert len(alice.archived()) == 3


def test_many_messages_are_appended_together_or_not_at_all(server, alice):
    wire, first = connect(alice, "SELECT INBOX"), message("First")
    server.set_quota(alice, messages=3)
    date = '"05-Mar-2020 01:02:03 +0100"'

    wire.ok(f"APPEND INBOX (\\Seen) {date} ", first, " ", message())
    assert re.match(r"OK \[APPENDUID \d+ 1:2\]", wire.done)
    assert wire.fails("APPEND INBOX ", message(), " ", message()) == "NO [OVERQUOTA]"
    assert wire.fails('APPEND INBOX CATENATE (URL "/INBOX/;UID=9")').startswith("NO [BADURL")
    wire.ok('APPEND INBOX CATENATE (URL "/INBOX/;UID=1/;SECTION=HEADER" TEXT ', b"Joined", ")")

    assert '"05-Mar-2020 00:02:03 +0000"' in wire.ok("FETCH 1 INTERNALDATE")[0]
    assert body(wire.ok("FETCH 3 BODY[]")[0]) == first.replace(b"Hello there.\r\n", b"Joined")
    assert wire.ok("GETQUOTAROOT INBOX") == ['* QUOTAROOT INBOX ""', '* QUOTA "" (MESSAGE 3 3)']
    assert wire.fails('SETQUOTA "" ()') == "NO [NOPERM]"


def test_a_conditional_store_spares_what_changed_since(alice, wire):
    known = number("HIGHESTMODSEQ", wire.ok("STATUS INBOX (HIGHESTMODSEQ)"))
    connect(alice, "SELECT INBOX", "STORE 2 +FLAGS \\Seen")

    lines = wire.ok(f"STORE 1:2 (UNCHANGEDSINCE {known}) +FLAGS.SILENT \\Draft")

    assert wire.done.startswith("OK [MODIFIED 2]")
    assert lines[0] == f"* 1 FETCH (UID 1 MODSEQ ({known + 2}))"
    changed = wire.ok(f"FETCH 1:* FLAGS (CHANGEDSINCE {known + 1})")
    assert changed == [f"* 1 FETCH (FLAGS (\\Draft) MODSEQ ({known + 2}))"]


@pytest.mark.parametrize("trimmed", [False, True])
def test_qresync_tells_all_that_happened_meanwhile(server, alice, wire, trimmed):
    watcher = connect(alice, "ENABLE QRESYNC")
    selected = watcher.ok("EXAMINE INBOX")
    validity, modseq = number("UIDVALIDITY", selected), number("HIGHESTMODSEQ", selected)
    server.deliver(alice, message("Four"))
    for command in "NOOP", "STORE 1,4 +FLAGS \\Deleted", "EXPUNGE", "UID STORE 3 +FLAGS \\Seen":
        wire.ok(command)
    if trimmed:
        server.write(trim, alice.number, 2**62, 1000)

    lines = connect(alice, "ENABLE QRESYNC").ok(f"SELECT INBOX (QRESYNC ({validity} {modseq}))")

    changed = f"FETCH (UID 3 FLAGS (\\Seen) MODSEQ ({number('HIGHESTMODSEQ', lines)}))"
    assert lines[-2:] == ["* VANISHED (EARLIER) 1,4", f"* 2 {changed}"]
    assert f"[HIGHESTMODSEQ {modseq}]" in watcher.ask("FETCH 3 MODSEQ")[-1]
    assert watcher.ok("NOOP") == ["* VANISHED 1"]


def test_object_ids_are_jmaps(alice, wire):
    [email] = [e for e in alice.emails("subject", "threadId") if e["subject"] == "One"]
    [ids] = wire.ok("FETCH 1 (EMAILID THREADID PREVIEW)")
    wire.ok("MOVE 1 Trash")

    assert f"[MAILBOXID ({alice.mailbox('Trash')})]" in " ".join(wire.ok("SELECT Trash"))
    assert wire.ok("FETCH 1 (EMAILID THREADID PREVIEW)") == [ids]
    assert ids.endswith(f'THREADID ({email["threadId"]}) PREVIEW "Hello there.")')


def test_selecting_again_shows_what_came_and_went_meanwhile(alice, monkeypatch):
    monkeypatch.setattr("capabilities.imap.uid_lists._WORTH_KEEPING", 1)
    monkeypatch.setattr("capabilities.imap.watching._FEW_UNSEEN", 2)
    wire, other = connect(alice), connect(alice, "SELECT INBOX")

    def append(count):
        other.ok("APPEND INBOX", *[piece for _ in range(count) for piece in (" ", message())])

    def selected():
        [unseen] = [line for line in wire.ok("SELECT INBOX") if "[UNSEEN" in line]
        return wire.ok("UID SEARCH ALL")[0], unseen.split("]")[0].split()[-1]

    append(6)
    assert selected() == ("* SEARCH 1 2 3 4 5 6", "1")
    append(1)
    other.ok("STORE 1:5 +FLAGS \\Seen")
    assert selected() == ("* SEARCH 1 2 3 4 5 6 7", "6")
    other.ok("UID MOVE 6 Trash")
    append(1)
    other.ok("UID STORE 1 -FLAGS \\Seen")
    other.ok("UID STORE 7 +FLAGS \\Seen")
    assert selected() == ("* SEARCH 1 2 3 4 5 7 8", "1")
    other.ok("UID MOVE 1 Trash")
    assert selected() == ("* SEARCH 2 3 4 5 7 8", "6")


def test_a_session_hears_of_more_changes_than_are_folded(alice, monkeypatch):
    monkeypatch.setattr("capabilities.imap.watching._MOST_FOLDED", 2)
    monkeypatch.setattr("jmapd.imap.view._SLICE", 2)
    other = connect(alice, "SELECT INBOX")
    other.ok("APPEND INBOX", *[piece for _ in range(7) for piece in (" ", message())])
    wire = connect(alice, "ENABLE QRESYNC", "SELECT INBOX")

    other.ok("UID MOVE 1,3:4,7 Trash")
    other.ok("UID STORE 5 +FLAGS \\Flagged")
    other.ok("APPEND INBOX ", message())

    flagged, *news = wire.ok("NOOP")
    assert flagged.startswith("* 5 FETCH (UID 5 FLAGS (\\Flagged)")
    assert news[:2] == ["* VANISHED 1,3:4,7", "* 4 EXISTS"]
