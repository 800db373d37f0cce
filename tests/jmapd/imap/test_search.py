import random
import re

import pytest

from capabilities.mail.search import threads
from storage.clock import DAY
from tests.harness.imap import connect
from tests.harness.messages import message

MAIL = [
    (
        r"(\Seen \Flagged)",
        '"01-Feb-2024 23:59:59 +0000"',
        message(
            "=?utf-8?q?Gr=C3=BC=C3=9Fe?= 100%",
            "The quick brown fox\r\n",
            from_="Zoë <zoe (work) @example.net>",
            x_note="first value\r\nX-Note: =?iso-8859-1?q?caf=E9?= au\r\n lait",
            message_id="<one.two@example.net>",
            date="Sun, 31 Dec 2023 23:30:00 -0800",
        ),
    ),
    (
        r"(\Answered \Deleted Work)",
        '"02-Feb-2024 00:00:00 +0000"',
        message(
            "Plans", "brown quick 日本語の本\r\n" + "x " * 35_000, cc="carol@example.com", x_e=""
        ),
    ),
    (
        r"(\Draft $Forwarded)",
        '"03-Feb-2024 12:00:00 +0000"',
        message("", "fox\r\n", bcc="Dave <d@example.com>", date=None, dkim_signature="s=sel1"),
    ),
]

KEYS = {
    "ALL": "123", "SEEN": "1", "UNSEEN": "23", "FLAGGED": "1", "ANSWERED": "2", "DRAFT": "3",
    "DELETED": "2", "UNDELETED": "13", "KEYWORD work": "2", "KEYWORD wor": "",
    "UNKEYWORD $forwarded": "12", "RECENT": "123", "NEW": "23", "OLD": "",
    "2:*": "23", "*": "3", "9": "", "3,1": "13", "UID 2:3": "12", "UID 99:*": "3", "$": "",
    "BEFORE 2-Feb-2024": "1", "ON 2-feb-2024": "2", "SINCE 02-Feb-2024": "23",
    "SENTON 31-Dec-2023": "1", "SENTBEFORE 31-Dec-2023": "", "SENTSINCE 1-Mar-2024": "2",
    "NOT SENTON 31-Dec-2023": "23", "SENTON 3-Feb-2024": "3", "BEFORE 1-Jan-0001": "",
    "SAVEDSINCE 1-Jan-2025": "123", "SAVEDBEFORE 1-Jan-2025": "", "SAVEDATESUPPORTED": "123",
    "OLDER 86400": "123", "YOUNGER 86400": "",
    "LARGER 1000": "2", "SMALLER 1000": "13", "LARGER 9223372036854775807": "", "SMALLER 0": "",
    f"LARGER {len(MAIL[0][2])} 1": "", f"SMALLER {len(MAIL[0][2]) + 1} 1": "1",
    "SUBJECT GRUSSE": "1", "SUBJECT lan": "2", 'SUBJECT "%"': "1", 'SUBJECT ""': "123",
    "FROM zoe@example": "1", "TO alice": "123", "CC carol": "2", "BCC dave": "3",
    "BODY fox": "13", 'BODY "quick brown"': "1", "BODY bro": "12", "BODY plans": "",
    "TEXT plans": "2", "TEXT lait": "1", "TEXT aro": "2", 'BODY ""': "123", "NOT BODY fox": "2",
    'TEXT "usse 10"': "1", "TEXT oe@exam": "1", "TEXT ol@e": "2", "TEXT la": "2", "TEXT uick": "",
    'TEXT "lan aro"': "", "NOT TEXT ave": "12",
    'HEADER X-NOTE "st val"': "1", 'HEADER x-note "afe au lai"': "1", "HEADER x-note quick": "",
    'HEADER x-e ""': "2", 'HEADER note ""': "", 'HEADER subject ""': "123", 'HEADER "" x': "",
    "HEADER Message-ID <one.two@example.net>": "1", "HEADER Message-ID <one@two.example.net>": "",
    "HEADER DKIM-Signature sel1": "3", 'HEADER "(.*" ""': "",
    "OR SEEN DRAFT": "13", "NOT (OR 1 2 BODY fox)": "23", "EMAILID nothing": "",
}  # fmt: skip


@pytest.fixture
def imap(alice):
    """Three messages, at UIDs 2 to 4."""
    imap = connect(alice)
    imap.ok(r"APPEND INBOX (\Deleted) ", message())
    for flags, received, raw in MAIL:
        imap.ok(f"APPEND INBOX {flags} {received} ", raw)
    imap.ok("SELECT INBOX")
    imap.ok("UID EXPUNGE 1")
    return imap


def found(imap, keys, *literal):
    [answer] = [each for each in imap.ok(f"SEARCH {keys}", *literal) if "SEARCH" in each]
    return "".join(answer.split()[2:])


def test_each_key_finds_its_messages(imap):
    assert {keys: found(imap, keys) for keys in KEYS} == KEYS
    assert imap.ask("UID SEARCH 2:3")[0] == "* SEARCH 3 4"


def test_keys_combine_as_sets_do_at_any_depth_and_width(imap):
    rng = random.Random(9051)

    def program(depth):
        if not depth:
            keys = rng.choice(list(KEYS))
            return f"({keys})", set(KEYS[keys])
        (left, a), (right, b) = program(depth - 1), program(0)
        either, both = (f"OR {left} {right}", a | b), (f"({left} {right})", a & b)
        return rng.choice([either, both, (f"NOT {left}", set("123") - a)])

    for depth in [*range(1, 25), 60, 98]:
        keys, expected = program(depth)
        assert set(found(imap, keys)) == expected, keys
    assert found(imap, "OR " * 1500 + "".join(f"FROM x{n} " for n in range(1500)) + "DRAFT") == "3"
    assert found(imap, "NOT DRAFT " * 1500 + "UNSEEN") == "2"
    assert found(imap, "UID " + ",".join(map(str, range(1, 40_000, 2)))) == "2"
    assert imap.ask("SEARCH" + " SEEN" * 5001) == ["NO [LIMIT] A search has at most 5000 keys"]


def test_text_is_read_in_its_charset(imap):
    for charset, field, text, expected in [
        ("UTF-8", "SUBJECT", "grüße", "1"),
        ("ISO-8859-1", "FROM", "ZOË", "1"),
        ("SHIFT_JIS", "BODY", "本語", "2"),
    ]:
        assert found(imap, f"CHARSET {charset} {field} ", text.encode(charset)) == expected
    assert imap.ask("SEARCH CHARSET X-NONE ALL")[0].startswith("NO [BADCHARSET")


def test_ids_and_mod_sequences_are_those_that_fetch_gives(imap):
    imap.ask("STORE 1 +FLAGS (New)")
    *answers, _ = imap.ask("FETCH 1:3 (EMAILID THREADID MODSEQ)")
    one, _, three = [dict(re.findall(r"([A-Z]{6,}) \((\w+)\)", a)) for a in answers[-3:]]

    assert found(imap, f"EMAILID {three['EMAILID']}") == "3"
    assert found(imap, f"THREADID {one['THREADID']}") == "1"
    newest, older = one["MODSEQ"], three["MODSEQ"]
    for command, expected in {
        f"SEARCH MODSEQ {newest}": f"* SEARCH 1 (MODSEQ {newest})",
        f"SEARCH MODSEQ {int(newest) + 1}": "* SEARCH",
        "SEARCH RETURN (MAX) MODSEQ 1": f'* ESEARCH (TAG "t") MAX 3 MODSEQ {older}',
        "SEARCH RETURN (COUNT) MODSEQ 1": f'* ESEARCH (TAG "t") COUNT 3 MODSEQ {newest}',
        "SORT (REVERSE ARRIVAL) UTF-8 MODSEQ 1": f"* SORT 3 2 1 (MODSEQ {newest})",
    }.items():
        assert imap.ask(command)[0] == expected


def test_results_come_as_asked_and_can_be_saved(imap):
    for command, expected, saved in [
        ("SEARCH RETURN () ALL", "ALL 1:3", ""),
        ("UID SEARCH RETURN (COUNT MAX MIN ALL) 1,3", "UID MIN 2 MAX 4 ALL 2,4 COUNT 2", ""),
        ("SEARCH RETURN (MIN ALL COUNT) 9", "COUNT 0", ""),
        ("SEARCH RETURN (SAVE MIN MAX) ALL", "MIN 1 MAX 3", "13"),
        ("SEARCH RETURN (SAVE MIN COUNT) UNSEEN", "MIN 2 COUNT 2", "23"),
        ("SORT RETURN (MIN MAX ALL) (REVERSE ARRIVAL) UTF-8 ALL", "MIN 3 MAX 1 ALL 3,2,1", "23"),
    ]:
        assert imap.ask(command)[:-1] == [f'* ESEARCH (TAG "t") {expected}']
        assert found(imap, "$") == saved
    assert imap.ask("SEARCH RETURN (SAVE) $ DRAFT")[:-1] == []
    assert imap.ask("FETCH $ UID")[:-1] == ["* 3 FETCH (UID 4)"]
    for failing in "CHARSET X-NONE ALL", "BODY " + "a." * 300:
        imap.ask("SEARCH RETURN (SAVE) ALL")
        assert imap.ask(f"SEARCH RETURN (SAVE) {failing}")[0].startswith("NO")
        assert found(imap, "$") == ""


def test_imap4rev2_always_answers_with_esearch(alice, imap):
    modern = connect(alice, "ENABLE IMAP4rev2", "SELECT INBOX")

    assert modern.ask("SEARCH UNSEEN")[:-1] == ['* ESEARCH (TAG "t") ALL 2:3']
    assert modern.ask("SORT (ARRIVAL) UTF-8 UNSEEN")[:-1] == ["* SORT 2 3"]


def test_numbers_hold_while_another_session_expunges(server, alice, bob, imap):
    server.deliver(bob, message(body="fox"))
    alice.imap("INBOX").expunge()

    for command in "SEARCH BODY fox", "SORT (ARRIVAL) UTF-8 ALL", "THREAD REFERENCES UTF-8 1:3":
        *answers, _ = imap.ask(command)
        assert [re.findall(r"\d", each) for each in answers] == [["1", "3"]]


def test_recently_deleted_is_searched_like_any_folder(server, alice, imap):
    imap.ask(r"STORE 1:* +FLAGS (\Deleted)")
    imap.ask("EXPUNGE")
    server.deliver(alice, message(body="a live fox"))
    imap.ask('SELECT "Recently Deleted"')

    expected = {"ALL": "1234", "BODY fox": "24", "SEEN": "2", "DELETED": "", "CC carol": "3"}
    expected |= {"HEADER x-note lait": "2", "ON 3-Feb-2024": "4", "SAVEDSINCE 1-Jan-2025": "1234"}
    assert {keys: found(imap, keys) for keys in expected} == expected
    assert imap.ask("SORT (SUBJECT) UTF-8 ALL")[0] == "* SORT 4 2 1 3"
    assert imap.ask("THREAD REFERENCES UTF-8 2:3")[0] == "* THREAD (2)(3)"
    server.clock.advance(31 * DAY)
    assert found(imap, "ALL") == ""


def test_each_sort_key_orders_as_rfc_5256_says(alice):
    imap = connect(alice)
    for day, fields in enumerate(
        [
            {
                "subject": "Re: [list] b",
                "from_": "Aaron <z@a>",
                "to": '"ü(\\"" <b@x>',
                "date": None,
            },
            {"subject": "_", "from_": "Zed <A@z>", "cc": "group: z@x;", "body": "x" * 999},
            {"subject": "É (fwd)", "from_": None, "to": "c.d@x", "cc": "h@x"},
            {"subject": "[fwd: B]", "from_": "m@m", "date": "4 Mar 2024 10:30 +0100"},
            {"subject": "ez", "from_": "a@a"},
        ]
    ):
        imap.ok(f'APPEND INBOX "0{9 - day}-Mar-2024 00:00:00 +0000" ', message(**fields))
    imap.ok("SELECT INBOX")
    expected = {
        "ARRIVAL": "5 4 3 2 1",
        "DATE": "4 2 3 5 1",
        "REVERSE DATE": "1 2 3 5 4",
        "SUBJECT": "1 4 5 3 2",
        "SUBJECT ARRIVAL SUBJECT": "4 1 5 3 2",
        "FROM": "3 2 5 4 1",
        "TO": "2 4 5 1 3",
        "CC REVERSE ARRIVAL": "1 4 5 2 3",
    }

    assert {by: imap.ask(f"SORT ({by}) UTF-8 ALL")[0][7:] for by in expected} == expected
    assert imap.ask("SORT (REVERSE SIZE) UTF-8 1:2")[0] == "* SORT 2 1"


# Each message is "id references subject", with "-" for none.
THREADS = [
    ("a - x|b a x|c ab x|d a x", "(1 (2 3)(4))"),
    ("c ab x|a - y", "(2 1)"),
    ("b a x|c a y", "((1)(2))"),
    ("b a x", "(1)"),
    ("a b x|b a y", "(2 1)"),
    ("a a x", "(1)"),
    ("a - x|a - y|b a z", "(1 3)(2)"),
    ("c ab x|a - y|b - z", "(2)(3 1)"),
    ("a - Re:x|b - x", "(2 1)"),
    ("a - x|b - X|c - x(fwd)", "((1)(2)(3))"),
    ("a - x|c b x|d b y|f e x|g e z", "((1)(2)(3)(4)(5))"),
    ("a - -|b - -|- - Re:", "(1)(2)(3)"),
]


def test_threads_follow_rfc_5256(alice):
    imap = connect(alice)
    for number, (mail, expected) in enumerate(THREADS):
        imap.ok(f"CREATE box{number}")
        for each in mail.split("|"):
            own, references, subject = (word.strip("-") for word in each.split())
            ids = {"message_id": f"<{own}@x>" if own else None}
            ids["references"] = " ".join(f'<"{letter}"@x>' for letter in references)
            imap.ok(f"APPEND box{number} ", message(subject, **ids))
        imap.ok(f"SELECT box{number}")
        assert imap.ask("THREAD REFERENCES UTF-8 ALL")[0] == f"* THREAD {expected}", mail
    imap.ok("SELECT box10")
    assert imap.ask("UID THREAD ORDEREDSUBJECT UTF-8 ALL")[0] == "* THREAD (1 (2)(4))(3)(5)"
    assert imap.ask("THREAD REFERENCES UTF-8 DRAFT")[0] == "* THREAD"


def test_a_long_ancestry_is_threaded_within_the_stated_steps(alice, monkeypatch):
    ids = [f"<{number}@x>" for number in range(3000)]
    imap = connect(alice)
    for own, references in (ids[0], []), ("<last@x>", ids), ("<top@x>", []), (ids[1], ids[-1:]):
        imap.ok("APPEND INBOX ", message("", message_id=own, references="\r\n ".join(references)))
    imap.ok("SELECT INBOX")

    # The last message claims to descend from its own descendant.
    assert imap.ok("THREAD REFERENCES UTF-8 ALL") == ["* THREAD (1)(3)(4 2)"]
    monkeypatch.setattr(threads, "MAX_STEPS", 1000)
    assert imap.fails("THREAD REFERENCES UTF-8 ALL") == "NO [LIMIT]"
