"""Messages: their structure, headers, transfer encodings and HTML, and drafts."""

import re
from datetime import UTC, datetime

import orjson

from capabilities.mail.mime import transfer
from capabilities.mail.mime.addresses import mailboxes_of, parse_addresses
from capabilities.mail.mime.body import classify
from capabilities.mail.mime.bodystructure import render_body
from capabilities.mail.mime.compose import InvalidEmail, emit, plan
from capabilities.mail.mime.dates import parse_date
from capabilities.mail.mime.digest import digest
from capabilities.mail.mime.fields import filter_fields, parse_fields, unfold
from capabilities.mail.mime.headers import parse_form
from capabilities.mail.mime.markup import html_text
from capabilities.mail.mime.normalize import normalize
from capabilities.mail.mime.parameters import parse_parameters
from capabilities.mail.mime.parts import load_structure, split, walk
from capabilities.mail.mime.sections import section_range
from capabilities.mail.mime.subject import base_subject
from capabilities.mail.mime.text import body_value, searchable_text
from capabilities.mail.mime.writing import write_field
from capabilities.submission.header import Header
from conformance.fuzz.target import check_storable, crlf, in_chunks, target
from storage.errors import Refusal

MESSAGE = crlf("""\
From: =?utf-8?Q?Ren=C3=A9e?= <renee@example.net>
To: Team: a@example.org, "B, b" <b+x@example.org>;
Bcc: c@example.org
Subject: Re: [list] =?iso-8859-1?B?R3L832U=?= (fwd)
Date: Tue, 5 Mar 2024 10:00:00 +0100
Message-ID: <1@example.net>
References: <0@example.net>
Content-Type: multipart/mixed; boundary=x

--x
Content-Type: multipart/alternative; boundary="y"

--y
Content-Type: text/plain; charset=utf-8; format=flowed
Content-Transfer-Encoding: quoted-printable

Gr=C3=BC=
=C3=9Fe
--y
Content-Type: text/html; charset=utf-16
Content-Transfer-Encoding: base64

//48AHAAPgBhAA==
--y--
--x
Content-Type: message/rfc822
Content-Disposition: attachment; filename*0*=utf-8''a%20; filename*1=b.eml
Content-Language: en, de
Content-ID: <c@d>

Subject: Inner

Text
--x--
""")
_CHARSETS = "utf-7 utf-16 utf-32 iso-2022-jp gb18030 hz-gb-2312 idna unicode_escape x-user-defined"
_FORMS = "Raw", "Text", "Addresses", "GroupedAddresses", "MessageIds", "Date", "URLs"


@target(
    MESSAGE,
    "Subject: a\nContent-Type: text/html\n\n<p>b &amp; c</p>\n",
    words=f"""{_CHARSETS} multipart/digest multipart/related message/global message/delivery-status
    binary --x --x-- boundary= charset= name*= inline Content-Location: Content-MD5: Sender:""",
    form="lines",
)
def mime_message(raw):
    raw = b"".join(normalize(raw) or [raw])
    result = digest(raw)
    root = load_structure(result.structure)
    assert root.end == len(raw)
    orjson.loads(result.summary)
    check_storable([result.subject, result.sender, result.message_id, result.base_subject])
    check_storable([result.folded_from, result.folded_to, result.sort_from, result.sort_to])
    check_storable(searchable_text(raw, root))
    assert b"\0" not in result.envelope + result.bodystructure + render_body(root, rev2=True)
    classify(root)
    for part in walk(root):
        assert 0 <= part.header_start <= part.body_start <= part.end <= len(raw)
        body = raw[part.body_start : part.end]
        assert part.lines == body.count(b"\n")
        if not part.is_multipart:
            assert part.size == sum(map(len, transfer.decode(part.encoding, [body])))
            assert len(body_value(part, body, 10).value.encode()) <= 10
    for path in (1,), (1, 2), (2, 1):
        start, end = section_range(root, path, "TEXT") or section_range(root, path) or (0, 0)
        assert start <= end <= len(raw)


@target(
    " Re: =?utf-8?B?w6k=?=\r\n =?iso-8859-1*de?Q?=FC_?= [a] (fwd)",
    " <a@b> (c) <https://example.org/d>",
    ' text/plain; a*0*=utf-8\'en\'%C3; a*1*=%A9; b="c\\"d" (e); charset=latin1',
    words=f"{_CHARSETS} =? ?= ?Q? ?B? *0*= *= '' %00 =00 Fwd: [fwd: ( ) < >",
)
def mime_header(value):
    for form in _FORMS:
        check_storable(parse_form(value, form))
    parameters = parse_parameters(unfold(value))
    check_storable({name: text for name, text in parameters.items() if name != "boundary"})
    base_subject(parse_form(value, "Text"))
    header = b"A:" + value + b"\r\n\r\n"
    assert parse_fields(header)[0].name == "A"
    assert len(filter_fields(header, [b"a"])) <= len(header)


@target(
    'A (b) <c@d>, G: "e, \\"f" <@r,@s:"g h"@[1.2.3.4]>, i.j@k;, =?utf-8?Q?l?= <m@n>',
    words='< > @ , : ; " \\ ( ) [ ] =?utf-8?Q? ?=',
)
def mime_addresses(value):
    found = mailboxes_of(parse_addresses(unfold(value)))
    check_storable([(each.name, each.email) for each in found])
    try:
        written = write_field("To", "Addresses", parse_form(value, "Addresses"))
    except ValueError:
        return
    assert [field.name for field in parse_fields(written)] == ["To"]


@target(
    "Tue, 5 Mar 2024 10:00:60 +0100 (CET)",
    "5 Mar 99 10:00 EST",
    words="Jan Feb Dec 29 31 0001 0000 23:59:59 -2359 +9999 GMT PM 2024-03-05T10:00:00Z",
)
def mime_date(value):
    if (date := parse_date(unfold(value))) and date.rfc3339:
        assert datetime.fromisoformat(date.rfc3339).timestamp() == date.seconds


@target("QUJD\r\nRA==\r\n", "a=41=\r\nb \t\r\n=C3=a9", words="= == =3D =0D")
def mime_transfer(data):
    for encoding in "base64", "quoted-printable":
        whole = b"".join(transfer.decode(encoding, [data]))
        assert b"".join(transfer.decode(encoding, in_chunks(data))) == whole
        assert transfer.decoded_size(encoding, in_chunks(data)) == len(whole)
    encoder = transfer.Base64Encoder()
    encoded = [*map(encoder.feed, in_chunks(data)), encoder.finish()]
    assert b"".join(transfer.decode("base64", encoded)) == data


@target(
    "<html><head><style>p{}</style></head><p>a &amp; &#x41;<br><!-- b --><img alt='c'></p>",
    words="<script> </script> <!-- --> <![CDATA[ &# &#xD800; <table> <b> <svg> <title> </",
)
def mime_html(data):
    "".join(html_text(data.decode(errors="replace"))).encode()


@target(
    {
        "from": [{"name": "Renée", "email": "r@example.org"}],
        "subject": "Grüße",
        "sentAt": "2024-03-05T10:00:00+01:00",
        "references": ["a@b"],
        "header:List-Post:asURLs": ["mailto:a@b"],
        "header:X-A:all": [" b"],
        "header:Cc:asGroupedAddresses": [{"name": "G", "addresses": [{"email": "a@b"}]}],
        "textBody": [{"partId": "1", "type": "text/plain"}],
        "htmlBody": [{"partId": "1", "type": "text/html"}],
        "attachments": [{"blobId": "B", "name": "é.png", "cid": "c@d", "disposition": "inline"}],
        "bodyValues": {"1": {"value": "a\nb"}},
    },
    {
        "bodyStructure": {
            "type": "multipart/mixed",
            "subParts": [
                {"partId": "1", "language": ["en"], "location": "https://a.example/b"},
                {"blobId": "B", "type": "text/csv", "charset": "latin1", "header:X-B:asText": "c"},
            ],
        },
        "bodyValues": {"1": {"value": "é", "isTruncated": False}},
    },
    words="header:Content-Type header:To:asRaw :asDate :all message/rfc822 =? 0001-01-01T00:00:00Z",
    refusals=(InvalidEmail,),
    form="json",
)
def mime_draft(email):
    if not isinstance(email, dict):
        return
    pieces = emit(plan(email, domain="example.org", now=datetime(2024, 3, 5, tzinfo=UTC)))
    raw = b"".join(each if isinstance(each, bytes) else b"QQ==" for each in pieces)
    header = raw[: split(raw).body_start]
    assert header.endswith(b"\r\n\r\n")
    assert not re.search(rb"\0|\r(?!\n)|(?<!\r)\n|(?m:^[^\r]{999})", header)
    names = [field.name.lower() for field in parse_fields(header)]
    assert "message-id" in names and names.count("content-type") == 1


@target(MESSAGE, words="Resent-Bcc: Sender: From: < > @", refusals=(Refusal,), form="lines")
def submitted_header(raw):
    header = Header(raw)
    assert "bcc" not in {field.name.lower() for field in parse_fields(header.public())}
    header.addresses("to", "cc", "bcc")
    header.missing_fields("example.org", 0)
    header.authors()
