"""SMTP, POP3 and ManageSieve, with SASL and the PROXY header."""

import base64
import ipaddress
import re
from contextlib import suppress
from types import SimpleNamespace

from capabilities.submission.envelope import on_the_wire, release_time
from conformance.fuzz.target import in_chunks, surely, target, wait
from jmapd import proxy_header
from jmapd.lines import MAX_LINE, Hangup, Lines
from jmapd.managesieve import wire
from jmapd.pop3 import multiline
from jmapd.pop3.session import _numbers
from jmapd.sasl import MECHANISMS, Credentials, Exchange, NotSignedIn
from jmapd.smtp.data import DataDecoder, count_hops, received_field
from jmapd.smtp.session import Session, reply_to
from storage.errors import Refusal

_TRANSPORT = SimpleNamespace(pause_reading=bool, resume_reading=bool, is_closing=bool)
_GUEST = SimpleNamespace(front=None, begin=bool, end=bool)


def _having_sent(data):
    lines = Lines(_GUEST)
    lines.connection_made(_TRANSPORT)
    lines.data_received(data)
    lines.connection_lost(None)
    return lines


@target("Received: a\r\n\r\n..b\r\n\n.\n\r\n.\r\nQUIT\r\n", words=". .. Received:")
def smtp_data(data):
    decoder, message, rest, chunks = DataDecoder(), b"", None, in_chunks(data)
    while chunks and rest is None:
        more, rest = decoder.feed(chunks.pop(0))
        message += more
    text, end, after = (b"\r\n" + data).partition(b"\r\n.\r\n")
    assert (rest is not None) == bool(end)
    if end:
        lines = text.split(b"\r\n")[1:]
        assert message == b"".join(line.removeprefix(b".") + b"\r\n" for line in lines)
        assert rest + b"".join(chunks) == after
    assert count_hops(data) <= data.count(b"\n")


@target(
    '<@a,@b:"c \\"d"@é.example> SIZE=5 BODY=8BITMIME',
    "a@b.example HOLDFOR=60",
    "<a@b.example> HOLDUNTIL=1970-03-05T10:00:00Z",
    words='< > " \\ @ : xn-- [1.2.3.4]',
    refusals=(Refusal,),
    form="text",
)
def smtp_path(text):
    assert re.fullmatch(r"(550-[ -~]*\r\n)*550 [ -~]*", reply_to(Refusal("notFound", text)))
    address, parameters = Session._getaddr(None, text[:12288])
    if address:
        trace = received_field(text, "::1", "host", "ESMTP", address, 0)
        assert len(trace.decode().splitlines()) == 4
        release_time({k: v for k, _, v in (p.partition("=") for p in parameters.split())}, 0)
        assert len(on_the_wire(address).splitlines()) == 1


async def _stream(chunks):
    for chunk in chunks:
        yield chunk


async def _joined(chunks):
    return b"".join([chunk async for chunk in chunks])


@target("TOP 1 2\r\n\r\n.a\r\n.\r\nb\n.", words=". 1")
def pop3(data):
    async def read():
        lines, found = _having_sent(data), []
        with suppress(Hangup):
            while len(found) < 8:
                found.append(await lines.read_line())
        return found

    for line, sent in zip(wait(read()), data.split(b"\n"), strict=False):
        assert line == sent.removesuffix(b"\r") and len(line) < MAX_LINE
        with suppress(Refusal):
            assert min(_numbers(line.partition(b" ")[2], 2)) >= 0
    answer = wait(_joined(multiline.stuffed(b"+OK\r\n", _stream(in_chunks(data)))))
    assert answer.find(b"\n.\r\n") == len(answer) - 4
    assert answer[:-3].replace(b"\n.", b"\n")[5:] in (data, data + b"\r\n")
    beginning = wait(_joined(multiline.top(_stream(in_chunks(data)), 5, 2)))
    assert data.startswith(beginning) and beginning[5:].count(b"\n") == min(
        data[5:].count(b"\n"), 2
    )


@target(
    'PUTSCRIPT "a\\"b" {5+}\r\nkeep;\r\n',
    "havespace {1}\r\na 10\r\n",
    words='{0+} {1+} " \\ {99999999}',
    refusals=(Refusal, Hangup),
)
def managesieve(data):
    async def read(sent):
        return await wire.read_words(_having_sent(sent), signed_in=True)

    assert surely(wait, read(wire.string(data) + b"\r\n")) == [data]
    wait(read(data))


@target("\0a@b\0c", "n,a=a=2Cb,\1host=c\1auth=Bearer d\1\1", "AGEAYg==", words="= * \1 y,, a=")
def sasl(data):
    for mechanism in MECHANISMS:
        for response in data, base64.b64encode(data):
            exchange = Exchange(mechanism)
            try:
                outcome = exchange.step(response)
                outcome = exchange.step(response) if isinstance(outcome, bytes) else outcome
            except NotSignedIn as failure:
                assert re.fullmatch("[ -~]{1,60}", str(failure))
            else:
                assert isinstance(outcome, Credentials)
                f"{outcome.name}{outcome.secret}{outcome.acting_as}".encode()


_VERSION_2 = b"\r\n\r\n\0\r\nQUIT\n"


@target(
    "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\na",
    "PROXY TCP6 ::ffff:192.0.2.1 2001:db8::1 65535 0\r\n",
    _VERSION_2 + b"\x21\x11\0\x14" + bytes(range(12)) + b"\x20\0\5\1\0\0\0\0a",
    _VERSION_2 + b"\x21\x21\0\x24" + bytes(range(36)),
    words="UNKNOWN :: % .",
    refusals=(proxy_header.BadHeader,),
)
def proxy(data):
    header = proxy_header.parse_header(data)
    if header is None:
        assert len(data) < proxy_header.MAX_HEADER
        return
    assert header.size <= min(len(data), proxy_header.MAX_HEADER)
    assert header.address is None or str(ipaddress.ip_address(header.address)) == header.address
    assert surely(proxy_header.parse_header, data[: header.size]) == header
    for size in 0, header.size // 2, header.size - 1:
        assert surely(proxy_header.parse_header, data[:size]) is None
