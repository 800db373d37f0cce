import json
import mmap
import pickle

import pytest

from capabilities.mail.mime import transfer
from capabilities.mail.mime.body import classify
from capabilities.mail.mime.bodystructure import render_body
from capabilities.mail.mime.buffer import WINDOW
from capabilities.mail.mime.digest import digest
from capabilities.mail.mime.normalize import normalize
from capabilities.mail.mime.parts import Part, load_structure, split, walk
from capabilities.mail.mime.sections import section_range
from capabilities.mail.mime.text import body_value, searchable_text


def crlf(text):
    return text.replace("\n", "\r\n").encode()


def multipart(subtype, boundary, *parts):
    inside = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{subtype}; boundary={boundary}\n\n{inside}--{boundary}--\n"


def bodies(raw):
    return [raw[part.body_start : part.end] for part in walk(split(raw)) if not part.children]


def summary(raw):
    return json.loads(digest(raw).summary)


NESTED = crlf(
    multipart("mixed", "x", "\none", "Content-Type: message/rfc822\n\nSubject: inner\n\ntwo")
)


def test_a_message_with_crlf_needs_no_normalising():
    assert normalize(NESTED) is None


def test_bare_lf_becomes_crlf_except_in_binary_parts():
    text = multipart("mixed", "x", "\na\nb\r", "Content-Transfer-Encoding: binary\n\nc\nd")
    raw = b"".join(normalize(text.encode()))
    assert bodies(raw) == [b"a\r\nb", b"c\nd"]
    assert normalize(raw) is None


def test_a_crlf_across_two_windows_is_left_alone():
    start = b"a" * (WINDOW - 1) + b"\r\n"
    assert normalize(start) is None
    assert b"".join(normalize(start + b"\n")) == start + b"\r\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Content-Type: multipart/mixed; boundary=x\n\n--x\n\n1\n--x\n\n2", [b"1", b"2"]),
        ("Content-Type: multipart/mixed; boundary=x\n--x\n\n1\n--x--", [b"1"]),
        ("Content-Type: multipart/mixed\n\n--x\nContent-Type: a/b\n\n1\n--x--", [b"1"]),
        ("Content-Type: multipart/mixed; boundary=x\n\nno parts", [b"no parts"]),
        ("Subject: a\nno blank line", [b"no blank line"]),
        ("Subject: a\nbadly folded\nTo: b@c\n\n1", [b"1"]),
        ("From a@b Mon Jan  1 00:00:00 2001\nX: a\n\n1", [b"1"]),
        (multipart("mixed", "x", "\n--xy"), [b"--xy"]),
    ],
)
def test_broken_mime_still_shows_its_text(text, expected):
    assert bodies(crlf(text)) == expected


def test_a_byte_order_mark_does_not_hide_the_first_field():
    assert digest(b"\xef\xbb\xbfSubject: a\r\n\r\n").subject == "a"


def test_parts_of_a_digest_are_messages_by_default():
    root = split(crlf(multipart("digest", "x", "\nSubject: a\n\nb")))
    assert root.children[0].type == "message/rfc822"


def test_past_a_hundred_levels_the_rest_is_one_opaque_part():
    raw = b"Content-Type: message/rfc822\r\n\r\n" * 500
    parts = list(walk(load_structure(digest(raw).structure)))
    assert (len(parts), parts[-1].type) == (101, "application/octet-stream")


def test_past_ten_thousand_parts_the_rest_is_one_opaque_part():
    raw = crlf(multipart("mixed", "x", *["\na"] * 10_050))
    children = split(raw).children
    assert len(children) == 10_000
    assert (children[-1].type, children[-1].end) == ("application/octet-stream", len(raw))


@pytest.mark.parametrize(
    "parameter",
    [
        "filename*=iso-8859-1'de'Gr%FC%DFe%20a",
        "filename*1*=%BC%C3%9Fe; filename*0*=utf-8''Gr%C3; filename*2=\" a\"",
        'filename="=?utf-8?Q?Gr=C3=BC=C3=9Fe?= a"',
        "filename=Grüße a",
    ],
)
def test_file_names_are_decoded(parameter):
    assert split(crlf(f"Content-Disposition: attachment; {parameter}\n\n")).name == "Grüße a"


@pytest.mark.parametrize(
    ("path", "specifier", "expected"),
    [
        ((), "", NESTED),
        ((1,), "", b"one"),
        ((1,), "MIME", b"\r\n"),
        ((1, 1), "", b"one"),
        ((1, 1, 1), "", None),
        ((1,), "HEADER", None),
        ((2,), "HEADER", b"Subject: inner\r\n\r\n"),
        ((2,), "TEXT", b"two"),
        ((2, 1), "", b"two"),
        ((2, 2), "", None),
        ((3,), "", None),
    ],
)
def test_sections_name_byte_ranges(path, specifier, expected):
    found = section_range(split(NESTED), path, specifier)
    assert (found and NESTED[slice(*found)]) == expected


def test_body_is_rendered_from_the_stored_structure():
    assert render_body(load_structure(digest(NESTED).structure)) == (
        b'(("text" "plain" ("charset" "us-ascii") NIL NIL "7bit" 3 0)'
        b'("message" "rfc822" NIL NIL NIL "7bit" 21 (NIL "inner" NIL NIL NIL NIL NIL NIL NIL NIL) '
        b'("text" "plain" ("charset" "us-ascii") NIL NIL "7bit" 3 0) 2) "mixed")'
    )


def test_an_envelope_marks_groups_and_defaults_to_the_author():
    author = b'(("A \\"B\\"" NIL "a" "b"))'
    assert digest(b'From: "A \\"B\\"" <a@b>\r\nTo: G: c@d;\r\n\r\n').envelope == (
        b'(NIL NIL %b %b %b ((NIL NIL "G" NIL)(NIL NIL "c" "d")(NIL NIL NIL NIL)) NIL NIL NIL NIL)'
        % (author, author, author)
    )


@pytest.mark.parametrize(("charset", "shown"), [("utf-8", "Grüße"), ("latin-1", "Gr\ufffd\ufffde")])
def test_eight_bit_headers_are_literals_in_imap_and_valid_text_in_jmap(charset, shown):
    subject = "Grüße".encode(charset)
    raw = b"Subject: %b\r\n\r\n" % subject
    assert b"{%d}\r\n%b" % (len(subject), subject) in digest(raw).envelope
    assert summary(raw)["subject"] == shown


def test_a_digest_has_the_keys_for_matching_and_sorting():
    references = " ".join(f"<{number}@x>" for number in range(50))
    result = digest(
        crlf(
            "From: =?utf-8?Q?Ren=C3=A9?= <r@x>\nTo: B@x\nSubject: Re: [list] Été\n"
            f"Date: Fri, 2 Jan 1970 00:30:00 +0100\nReferences: {references}\n"
            "In-Reply-To: <49@x>\nMessage-ID: <m@x>\n\n"
        )
    )
    assert (result.sender, result.folded_from) == ("René <r@x>", "rene <r@x>")
    assert (result.sort_from, result.sort_to, result.base_subject) == ("rene", "b@x", "ete")
    assert (result.sent_at, result.sent_day, result.message_id) == (84600, 1, "m@x")
    assert result.related_ids == tuple(f"{number}@x" for number in [0, *range(20, 50)])
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_mapped_file_reads_as_its_bytes_do(tmp_path):
    attachment = "Content-Transfer-Encoding: base64\nContent-Type: a/b\n\n" + "QUJD\n" * WINDOW
    raw = crlf(multipart("mixed", "x", "\nhello", attachment))
    (tmp_path / "spool").write_bytes(raw)
    with (
        (tmp_path / "spool").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
    ):
        assert normalize(mapped) is None
        assert digest(mapped) == digest(raw)
        assert {part.part_id: part.size for part in walk(split(mapped))}["2"] == 3 * WINDOW


def test_the_body_lists_follow_the_example_of_rfc_8621():
    def leaf(letter, media_type, disposition="inline"):
        header = f"Content-Type: {media_type}\nContent-Disposition: {disposition}\n"
        return f"{header}Content-ID: <{letter}>\n"

    plain = multipart(
        "mixed", "p", leaf("B", "text/plain"), leaf("C", "image/jpeg"), leaf("D", "text/plain")
    )
    related = multipart("related", "r", leaf("E", "text/html"), leaf("F", "image/jpeg"))
    inner = multipart(
        "mixed",
        "i",
        multipart("alternative", "a", plain, related),
        leaf("G", "image/jpeg", "attachment"),
        leaf("H", "application/x-excel"),
        leaf("J", "message/rfc822"),
    )
    raw = crlf(multipart("mixed", "o", leaf("A", "text/plain"), inner, leaf("K", "text/plain")))
    lists = ["".join(part.cid for part in parts) for parts in classify(split(raw))]
    assert lists == ["ABCDK", "AEK", "CFGHJ"]


def test_the_root_of_a_related_part_need_not_come_first():
    image, html = "Content-Type: image/png\nContent-ID: <i>\n", "Content-Type: text/html\n\n<p>hi"
    text = multipart("related", "x", image, html).replace(";", '; type="text/html";', 1)
    assert (summary(crlf(text))["preview"], summary(crlf(text))["hasAttachment"]) == ("hi", False)


@pytest.mark.parametrize(
    ("encoding", "data", "expected"),
    [
        ("base64", b"QQ==\r\nQk M\r\n", b"ABC"),
        ("quoted-printable", b"a=3d=\r\nb \r\nc= \r\n==41=zz=", b"a=b\r\nc=A=zz"),
        ("x-unknown", b"=41", b"=41"),
    ],
)
def test_transfer_decoding_is_tolerant(encoding, data, expected):
    assert b"".join(transfer.decode(encoding, [data])) == expected


@pytest.mark.parametrize(
    ("media_type", "charset", "data", "limit", "expected"),
    [
        ("text/plain", "latin1", b"\xe9\r\n", 0, ("é\n", False, False)),
        ("text/plain", "utf-8", b"\xe9", 0, ("\ufffd", True, False)),
        ("text/plain", "unheard-of", b"a", 0, ("a", True, False)),
        ("text/plain", "utf-8", "€".encode() * 100, 5, ("€", False, True)),
        ("text/plain", "utf-8", b"abc", 3, ("abc", False, False)),
        ("text/html", "utf-8", b'a<a href="x">', 8, ("a", False, True)),
    ],
)
def test_body_values_report_problems_and_cut_cleanly(media_type, charset, data, limit, expected):
    value = body_value(Part(0, 0, 0, media_type, {"charset": charset}), data, limit)
    assert (value.value, value.is_encoding_problem, value.is_truncated) == expected


def test_a_preview_skips_quoted_lines():
    assert summary(crlf("\n> old\nnew\n  words"))["preview"] == "new words"


def test_search_sees_what_a_reader_sees():
    html = "Content-Type: text/html; name=n\n\n<style>x{}</style><p><b>H</b>ello</p><p>you&amp;me"
    attached = "Content-Type: message/rfc822\n\nSubject: inner\n\ntwo"
    header = "Subject: =?utf-8?Q?=C3=A9?=\nDKIM-Signature: z\nX-A: b\n"
    raw = crlf(header + multipart("mixed", "x", html, attached))
    assert searchable_text(raw, split(raw)) == (
        "Hello you&me\nSubject: inner\ntwo",
        "é\nn",
        "X-A: b\nContent-Type: multipart/mixed; boundary=x",
    )


def test_the_envelope_has_a_local_part_without_its_quoting():
    assert b'(NIL NIL "c d" "x")' in digest(b'To: "c d"@x\r\n\r\n').envelope
