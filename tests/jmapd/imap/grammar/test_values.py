import re
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capabilities.imap.utf7 import decode_utf7, encode_utf7
from jmapd.imap.grammar import encode
from jmapd.imap.grammar.cursor import Cursor
from jmapd.imap.grammar.framer import Frame
from jmapd.imap.grammar.patterns import Matcher
from jmapd.imap.grammar.sequence import format_numbers, format_rising, read_sequence_set

seeded = settings(derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("text", "largest", "ranges"),
    [
        (b"9,4:2,5,3", 7, [(2, 5), (9, 9)]),
        (b"100:*", 7, [(7, 100)]),
        (b"*", 7, [(7, 7)]),
        (b"1:*", 0, []),
        (b"1:4294967295", 7, [(1, 4294967295)]),
    ],
)
def test_a_sequence_set_resolves_to_disjoint_ranges(text, largest, ranges):
    assert read_sequence_set(Cursor(Frame(text))).resolve(largest) == ranges


def test_numbers_print_as_runs_in_their_own_order():
    assert format_numbers([1, 2, 3, 7, 6, 9, 10]) == b"1:3,7,6,9:10"


@seeded
@given(st.sets(st.integers(1, 40)).map(sorted))
def test_rising_numbers_print_as_any_others_do(numbers):
    assert format_rising(numbers) == format_numbers(numbers)


def test_modified_utf7_matches_the_example_of_rfc_3501():
    assert encode_utf7("~peter/mail/台北/日本語") == b"~peter/mail/&U,BTFw-/&ZeVnLIqe-"


@seeded
@given(st.text())
def test_any_name_survives_modified_utf7(name):
    assert decode_utf7(encode_utf7(name)) == name


@pytest.mark.parametrize("data", [b"&Jjo!", b"&U,BTFw-&ZeVnLIqe-", b"&AGE-", b"&2AA-", b"\xc3\xa4"])
def test_a_name_has_only_one_spelling(data):
    with pytest.raises(ValueError):
        decode_utf7(data)


@seeded
@given(st.lists(st.text("ab/*%", max_size=5), max_size=3), st.text("ab/", max_size=5))
def test_only_the_star_wildcard_crosses_levels(patterns, name):
    expected = any(re.fullmatch(p.replace("*", ".*").replace("%", "[^/]*"), name) for p in patterns)
    assert Matcher("", patterns).matches(name) == expected


def test_only_inbox_matches_in_any_case():
    assert Matcher("inb", ["ox/%"]).matches("INBOX/a")
    assert not Matcher("", ["inbox/A"]).matches("INBOX/a")
    assert not Matcher("", ["inbox*"]).matches("INBOXES")


def test_many_wildcards_cause_no_backtracking():
    assert not Matcher("", ["*a" * 500 + "b"]).matches("a" * 1000)


@seeded
@given(st.binary() | st.text('a"\\\r\n ä{}()').map(str.encode), st.booleans())
def test_no_value_breaks_out_of_its_string(value, utf8):
    wire = encode.astring(value, utf8=utf8)
    cursor = Cursor(Frame(wire.replace(b"}\r\n", b"}\n", 1)))
    assert cursor.astring() == encode.without_nul(value)
    cursor.end()


def test_strings_take_the_simplest_form_that_is_safe():
    assert [encode.astring(v) for v in ("a", "", "nil", "ä")] == [
        b"a",
        b'""',
        b'"nil"',
        "{2}\r\nä".encode(),
    ]
    assert encode.nstring(None) == b"NIL"
    assert encode.mailbox("ä") == b"&AOQ-"
    assert encode.mailbox("ä", utf8=True) == '"ä"'.encode()


def test_a_flag_with_no_spelling_is_left_out():
    assert encode.flag_list(["\\Seen", "a)\r\n", "$x", "\\*"]) == b"(\\Seen $x \\*)"


def test_text_cannot_add_a_line_or_a_response_code():
    assert encode.status_line("a", "NO", "[ALERT] x\r\n* BYE") == b"a NO ?ALERT] x??* BYE\r\n"
    assert encode.status_line(None, "OK", "x", "A]B") == b"* OK [A?B] x\r\n"


def test_a_date_time_keeps_its_zone():
    moment = datetime(2024, 2, 1, 3, 4, 5, tzinfo=timezone(-timedelta(minutes=90)))
    assert encode.date_time(moment) == b'"01-Feb-2024 03:04:05 -0130"'
