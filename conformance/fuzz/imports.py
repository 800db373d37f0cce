"""Files that an operator imports: mbox, Maildir, cards and events, users and aliases."""

import gzip
import io
from contextlib import suppress
from itertools import islice

from capabilities.imports import maildir
from capabilities.imports.documents import cards_in, events_in
from capabilities.imports.found import Document
from capabilities.imports.marks import Header, read_entry
from capabilities.imports.mbox import Mbox, is_mbox
from capabilities.imports.sources import File
from capabilities.mail.keywords import is_keyword
from capabilities.user_import import formats
from conformance.fuzz.calendars import EVENT, TASK
from conformance.fuzz.cards import CARD, OLDEST
from conformance.fuzz.target import check_storable, in_chunks, target
from storage.errors import Refusal


def _check_marks(marks):
    check_storable(marks.folders)
    assert all(map(is_keyword, marks.keywords))
    assert abs(marks.received_at or 0) < 253402300800 * 1000


@target(
    "From a@b Tue Mar  5 10:00:00 2024\nStatus: RO\nX-Status: AF\nX-Keywords: a b\n"
    "Content-Length: 7\n\nFrom a\n\n"
    "From - Tue Mar 05 10:00:00 +0100 2024\nX-Mozilla-Status: 1003\nX-Mozilla-Status2: 00200000\n"
    'X-Mozilla-Keys: $label1\nX-Gmail-Labels: Inbox,"a, b/c",=?UTF-8?Q?=C3=A9?=\n'
    "Received: by a; 5 Mar 2024 10:00:00 +0100\nDate: 5 Mar 2024 10:00 GMT\n\n>From b\n",
    words="From >From X-IMAP: X-IMAPbase: X-UID: =00 0001",
    form="lines",
)
def mbox(data):
    def split(chunks):
        return [(line, b"".join(pieces)) for line, pieces in Mbox(iter(chunks))]

    if is_mbox(data):
        entries = split([data])
        assert entries and sum(len(line + text) for line, text in entries) < len(data)
        start = data.index(b"From ") + 1024
        assert split([data[:start], *in_chunks(data[start:])]) == entries
        for line, text in entries[:8]:
            if not isinstance(entry := read_entry(line, text, ("Inbox",)), str):
                _check_marks(entry[0])
                assert len(entry[1]) <= len(text)


@target(
    b"1709632800.M1P2.host,S=5:2,FSTa\n0 $a\n1 b\n",
    b".a.&AOk-\n" + gzip.compress(b"Date: 5 Mar 2024 10:00 GMT\n\na", mtime=0),
    words=":2, !2, . & BZh91AY&SY CRYPTED",
    refusals=(Refusal,),
)
def maildir_file(data):
    line, _, content = data.partition(b"\n")
    name = line[:255].decode(errors="replace")
    file = File(name, len(content), 1_800_000_000_000, lambda: io.BytesIO(content))
    assert all(maildir.subfolder(name))
    maildir.is_message(name)
    letters = maildir.read_letters({"dovecot-keywords": file})
    header = Header(next(maildir.unpacked(file), b""))
    _check_marks(maildir.read_name(name, file, header, letters, ("Inbox",)))


@target(CARD + OLDEST, EVENT + TASK, words="BEGIN: END: VCARD VCALENDAR VTIMEZONE", form="lines")
def imported_documents(data):
    for split in cards_in, events_in:
        for found in islice(split("file", data, None), 8):
            if isinstance(found, Document):
                assert found.content.uid


@target(
    "a@b.example:{PLAIN}secret:1:1:A:/a::userdb_quota_rule=*:storage=1G:messages=5 "
    "allow_nets=10.0.0.0/8 nologin",
    '# a\nb@c.example d@e.example,\n  f\ng: "h", \\i',
    words="{CRYPT} $6$ ! : = |a :include: @ bytes= % M k",
)
def user_lists(data):
    text = data.decode(errors="replace")
    with suppress(Refusal):
        formats.check_kinds(text, text)
    for _, line in islice(formats.numbered_lines(text, continued=True), 8):
        with suppress(Refusal):
            login = formats.parse_login(line, "CRYPT")
            assert 0 <= (login.quota_bytes or 0) + (login.quota_messages or 0) < 2**63
        with suppress(Refusal):
            for each in formats.parse_mapping(line).targets:
                formats.check_target(each)
