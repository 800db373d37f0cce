"""IMAP: what clients send to us, and what other servers send to our clients."""

import asyncio
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import patch

from capabilities.connected.remote import managesieve, pop3
from capabilities.connected.remote.channel import Channel
from capabilities.connected.remote.imap import Imap
from capabilities.connected.remote.network import Trouble
from capabilities.imap.utf7 import decode_utf7, encode_utf7
from conformance.fuzz.target import crlf, in_chunks, surely, target, wait
from jmapd.imap.grammar import encode
from jmapd.imap.grammar.cursor import Cursor
from jmapd.imap.grammar.errors import ProtocolError
from jmapd.imap.grammar.framer import Chunk, Frame, Framer, Literal
from jmapd.imap.grammar.parser import parse_append_target, parse_command
from jmapd.imap.grammar.patterns import Matcher

COMMANDS = """\
a LOGIN {1+}\r\nb "c\\"d"
a AUTHENTICATE PLAIN AGEAYg==
a ID ("name" "b" "os" NIL)
a ENABLE QRESYNC UTF8=ACCEPT
a SELECT "&AOk-/b" (QRESYNC (1 2 1:9 (1,2 3,4)) CONDSTORE)
a CREATE b (USE (\\Drafts))
a RENAME INBOX/b c
a LIST (SUBSCRIBED RECURSIVEMATCH) "" ("%" b*) RETURN (CHILDREN STATUS (MESSAGES SIZE))
a APPEND b (\\Seen $x) " 5-Mar-2024 10:00:00 +0100" ~{2+}\r\nab UTF8 (~{1+}\r\nc)
a APPEND b CATENATE (URL "/b%20c;UIDVALIDITY=1/;UID=2/;SECTION=1.MIME/;PARTIAL=0.5" TEXT {1+}\r\nc)
a UID FETCH 1:*,5 (FLAGS BODY.PEEK[1.HEADER.FIELDS.NOT (a "b")]<0.9> BINARY.SIZE[2])
a FETCH 1 (ENVELOPE BODYSTRUCTURE BINARY[1]<1.2> PREVIEW) (CHANGEDSINCE 1)
a STORE $ (UNCHANGEDSINCE 0) +FLAGS.SILENT (\\Deleted b)
a SEARCH RETURN (MIN SAVE) CHARSET UTF-8 OR (NOT SEEN 2:4) HEADER b c SINCE 5-Mar-2024 LARGER 9
a SEARCH MODSEQ "/flags/b" all 5 OLDER 9 KEYWORD b UID 1 EMAILID b TEXT "c"
a UID SORT (REVERSE DATE SUBJECT) UTF-8 ALL
a THREAD REFERENCES US-ASCII ALL
a UID MOVE 1 b
a GETMETADATA (MAXSIZE 9 DEPTH infinity) "" (/shared/b)
a SETMETADATA b (/private/b "c" /shared/d NIL)
a SETACL b c +lrs
a SETQUOTA "" (STORAGE 9)
a STATUS b (UIDNEXT HIGHESTMODSEQ)""".replace("\na ", "\r\n\0a ").split("\0")
COMMANDS[-1] += "\r\n"
_WORDS = """{0} {1} {0+} ~{ ( ) [ ] < > * % NIL APPEND URL UID COPY EXPUNGE REPLACE IDLE LSUB
    COMPRESS DEFLATE VANISHED PREVIEW LAZY PARTIAL 31-Dec-9999 1-Jan-0001 +2359 ;UID= %ff &- &"""
_REFUSED = 7
"""The size of the literals that are not taken."""


def _events(chunks, limit):
    """What a session sees, with each message's bytes joined."""
    framer, events, message = Framer(limit), [], b""
    for chunk in chunks:
        framer.feed(chunk)
        while True:
            try:
                event = framer.next_event()
            except ProtocolError as error:
                events.append(str(error))
                if error.fatal:
                    return events
                continue
            if event is None:
                break
            if isinstance(event, Chunk):
                message += event.data
                continue
            events += [message, event]
            message = b""
            if isinstance(event, Literal):
                if event.size == _REFUSED:
                    framer.refuse()
                else:
                    framer.accept(event.append and "sink")
    return events


@target("".join(COMMANDS[:10]), "a APPEND b {7+}\r\nc NOOP\n\r\n", words=_WORDS)
def imap_framer(data):
    events = _events([data], 200)
    assert _events(in_chunks(data), 200) == events
    assert all(len(each.data) <= 201 for each in events if isinstance(each, Frame))


@target(*COMMANDS, words=_WORDS, refusals=(ProtocolError,))
def imap_command(data):
    for event in _events([data.removesuffix(b"\r\n") + b"\r\n"], 1024 * 1024)[:8]:
        try:
            if isinstance(event, Literal) and event.append:
                parse_append_target(event.append)
            elif isinstance(event, Frame):
                parse_command(event, utf8=event.data.startswith(b"u"))
        except ProtocolError as error:
            answer = encode.error_response(error)
            assert answer.count(b"\n") == answer.count(b"\r") == 1 and answer.isascii()
            raise


@target("&AOk-t&AOk- &- &2D3eAA-/b", words="& - &- , + &AAA- &2D0- % *", refusals=(ValueError,))
def imap_names(data):
    text = data.decode(errors="replace")
    assert surely(decode_utf7, encode_utf7(text)) == text
    string = data.replace(b"\0", b"")
    [*_, frame] = _events([b"a " + encode.astring(string) + b"\r\n"], 1 << 20)
    if len(string) != _REFUSED:
        (cursor := Cursor(frame)).expect(b"A ")
        assert surely(cursor.astring) == string
    pattern, _, name = text[:16384].partition("/")
    Matcher("", [pattern]).matches(name[:8192])
    assert encode_utf7(decode_utf7(data)) == data


_HOST = SimpleNamespace(host="remote.example", security="tls")


def _channel(said):
    reader = asyncio.StreamReader()
    reader.feed_data(said)
    reader.feed_eof()
    return Channel(None, _HOST, reader, SimpleNamespace(is_closing=bool, write=len))


@target(
    crlf("""\
* OK ready
* CAPABILITY IMAP4rev1 NAMESPACE CONDSTORE X-GM-EXT-1
j1 OK
* NAMESPACE (("INBOX." ".")) (("user." ".")) NIL
j2 OK
* LSUB () "." INBOX
j3 OK
* LIST (\\Sent) "." {11}
INBOX.&AOk-
* LIST (\\Noselect) NIL "a\\"b"
j4 OK
* 1 EXISTS
* OK [UIDVALIDITY 5] a
* OK [HIGHESTMODSEQ 7] a
j5 OK
* 1 FETCH (UID 1 FLAGS (\\Seen $a) RFC822.SIZE 3 X-GM-MSGID 9)
j6 OK
* 1 FETCH (UID 1 INTERNALDATE "05-Mar-2024 10:00:00 +0100" BODY[] {3}
abc)
j7 OK
"""),
    words="NIL ( ) () {0} + BYE NO [LIMIT] FETCH EXISTS",
    refusals=(Trouble,),
    form="lines",
)
def remote_imap(said):
    async def talk():
        client = Imap(_channel(said))
        await client.greet(start_tls=False)
        await client._learn_offers()
        folders = await client.folders()
        assert all(isinstance(each.name, bytes) and each.path for each in folders)
        entries = await client.entries(await client.examine(b"INBOX"))
        assert all(0 <= each.uid < 2**32 for each in entries)
        assert (await client.fetch([1], None)).keys() <= {1}

    wait(talk())


@target(
    crlf('"SASL" "PLAIN"\nOK\nOK\n"a" ACTIVE\n{1}\nb\nOK\n{5}\nkeep;\nOK\n"stop;"\nOK\n'),
    crlf("+OK\n+ \n+OK\n+OK\n1 a\n2 b\n.\n+OK\nA: b\n..\n.\n+OK\n.\n"),
    words='NIL ( ) "" {0} NO -ERR',
    form="lines",
)
def remote_pop3_sieve(said):
    def connect(*_):
        return nullcontext(_channel(said))

    login = "a", "b", ""
    with patch.object(managesieve, "open_channel", connect), suppress(Trouble):
        scripts = wait(managesieve.read_scripts(None, _HOST, login))
        assert all(isinstance(each.text, bytes) for each in scripts.values())
    with patch.object(pop3, "open_channel", connect), suppress(Trouble):
        assert all(
            name.isprintable()
            for name, _ in wait(pop3.named_headers(None, _HOST, login, (), bytes))
        )
