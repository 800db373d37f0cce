"""The PROXY protocol. Connections come from loopback: only their headers name other addresses."""

import socket
from contextlib import contextmanager, suppress
from ipaddress import ip_address

import pytest

from jmapd.config import PORTS
from jmapd.proxy_header import MAX_HEADER, BadHeader, parse_header
from tests.harness.monitoring import Metrics
from tests.harness.sieve import stored
from tests.harness.user import PASSWORD, basic

pytestmark = pytest.mark.settings(proxy_protocol=("127.0.0.1/32",), metrics_port=0)

CLIENT = "192.0.2.7"
SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
OVER_TLS = b"\x20\x00\x05\x01\0\0\0\0"
LOGIN = f'a LOGIN alice@example.org "{PASSWORD}"\r\n'.encode()
REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
GREETINGS = {
    "http": b"HTTP/1.1 200",
    "imap": b"* OK",
    "smtp": b"220 ",
    "lmtp": b"220 ",
    "submission": b"220 ",
    "pop3": b"+OK",
    "managesieve": b'"IMPLEMENTATION"',
}


def v1(client=CLIENT):
    return f"PROXY TCP{ip_address(client).version} {client} {client} 4711 143\r\n".encode()


def v2(client=CLIENT, fields=b"", command=0x21, family=None):
    body = ip_address(client).packed * 2 + b"\x12\x67\x00\x8f" + fields
    family = family or (0x21 if ":" in client else 0x11)
    return SIGNATURE + bytes([command, family]) + len(body).to_bytes(2) + body


def padding(size):
    return b"\x04" + (size - 3).to_bytes(2) + bytes(size - 3)


@contextmanager
def proxied(server, port, header, source="127.0.0.1"):
    """A file on a connection that began with these bytes."""
    with socket.create_connection(("127.0.0.1", server.endpoints[port]), 30, (source, 0)) as plain:
        plain.sendall(header)
        is_plain = port in GREETINGS
        wire = plain if is_plain else server.tls().wrap_socket(plain, server_hostname="localhost")
        with wire, wire.makefile("rwb", 0) as file:
            yield file


def first_line(server, port, header, **options):
    with proxied(server, port, header, **options) as file, suppress(ConnectionError):
        if port.startswith("http"):
            file.write(REQUEST)
        return file.readline()
    return b""


def sign_in(server, header, port="imap", login=LOGIN):
    with proxied(server, port, header) as file:
        file.write(login)
        return next(line for line in file if line.startswith(b"a "))


@pytest.mark.parametrize(
    ("header", "address", "is_secure"),
    [
        (v1(), CLIENT, False),
        (v1("2001:db8::7"), "2001:db8::7", False),
        (v1("::ffff:192.0.2.7"), CLIENT, False),
        (b"PROXY UNKNOWN\r\n", None, False),
        (b"PROXY UNKNOWN ".ljust(105, b"f") + b"\r\n", None, False),
        (v2(), CLIENT, False),
        (v2("2001:db8::7", padding(9) + OVER_TLS), "2001:db8::7", True),
        (v2(fields=b"\x20\x00\x05\x00\0\0\0\0"), CLIENT, False),
        (v2(fields=padding(MAX_HEADER - 28)), CLIENT, False),
        (v2(command=0x20, fields=OVER_TLS), None, False),
        (v2(family=0x31), None, False),
    ],
    ids=range(11),
)
def test_a_header_is_read_to_its_last_byte_and_no_further(header, address, is_secure):
    assert parse_header(header + b"\x16\x03\x01\r\n") == (len(header), address, is_secure)
    assert {parse_header(header[:size]) for size in range(len(header))} == {None}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (b"EHLO client\r\n", "does not begin"),
        (b"PROXY UNKNOWN ".ljust(106, b"f") + b"\r\n", "at most 107"),
        (v1().replace(b"4711", b"65536"), "two ports"),
        (v1().replace(b"4711", b"04711"), "two ports"),
        (v1().replace(b" 143", b""), "two ports"),
        (v1().replace(b"TCP4", b"TCP6"), "of its family"),
        (v1().replace(b".7", b".07"), "of its family"),
        (v2(command=0x22), "version or command"),
        (v2(command=0x31), "version or command"),
        (v2(family=0x41), "family or transport"),
        (v2(family=0x21), "too short"),
        (v2(fields=OVER_TLS[:-1]), "runs past"),
        (v2(fields=padding(MAX_HEADER - 27))[:16], "at most 4096"),
    ],
    ids=range(13),
)
def test_a_bad_header_is_refused_with_its_fault(header, cause):
    with pytest.raises(BadHeader, match=cause):
        parse_header(header)


def test_every_port_takes_both_versions_and_nothing_else(server, caplog):
    ports = [port for port in PORTS if port != "metrics"]
    for port in ports:
        greeting = GREETINGS.get(port) or GREETINGS[port[:-1]]
        assert first_line(server, port, v1()).startswith(greeting), port
        assert first_line(server, port, v2()).startswith(greeting), port
        with socket.create_connection(("127.0.0.1", server.endpoints[port]), 30) as bare:
            bare.sendall(b"hello\r\n")
            with suppress(ConnectionResetError):
                assert bare.recv(1) == b""
    assert Metrics(server)("connections_refused_total", reason="proxy_header") == len(ports)
    assert "does not begin with a PROXY header" in caplog.text


def test_the_client_that_it_names_is_judged_and_recorded(server, alice):
    assert b"PRIVACYREQUIRED" in sign_in(server, v1())
    assert sign_in(server, v2(fields=OVER_TLS)).startswith(b"a OK")
    for _ in range(10):
        sign_in(server, v1(), "imaps", LOGIN.replace(b"horse", b"house"))
    assert b"try again in" in sign_in(server, v1(), "imaps")
    assert sign_in(server, v1("192.0.2.8"), "imaps").startswith(b"a OK")

    signed = f"Host: mail\r\nAuthorization: {basic(alice.address, PASSWORD)}\r\nConnection: close"
    request = f"GET /jmap/session HTTP/1.1\r\n{signed}\r\n\r\n".encode()
    with proxied(server, "http", v2("192.0.2.8") + request) as file:
        assert b" 403 " in file.readline()
    with proxied(server, "http", v2("192.0.2.8", OVER_TLS) + request) as file:
        assert b'"apiUrl":"https://mail/' in file.read()

    mail = b"EHLO client\r\nMAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n"
    with proxied(server, "smtp", v1("2001:db8::7") + mail) as file:
        next(line for line in file if line.startswith(b"354"))
        file.write(b"Subject: Hello\r\n\r\n.\r\n")
        assert file.readline().startswith(b"250")
    server.restart(proxy_protocol=())
    assert b"from client ([IPv6:2001:db8::7])" in stored(alice)[0]


@pytest.mark.settings(max_anonymous_per_address=1)
def test_each_client_behind_a_proxy_has_a_limit_of_its_own(server):
    with proxied(server, "imap", v1()) as waiting:
        assert waiting.readline().startswith(b"* OK")
        assert first_line(server, "smtp", v2()).startswith(b"421")
        assert first_line(server, "smtp", v2("192.0.2.8")).startswith(b"220")


@pytest.mark.settings(proxy_protocol_ports=("imap",))
def test_only_the_named_proxies_and_ports_have_a_header(server):
    assert first_line(server, "pop3", b"").startswith(b"+OK")
    with proxied(server, "imap", v1(), source="127.0.0.2") as stranger:
        assert stranger.readline().startswith(b"* OK")
        assert stranger.readline().startswith(b"PROXY BAD")


def test_a_header_may_come_in_pieces_but_not_late(server, monkeypatch, caplog):
    with proxied(server, "imap", v2()[:5]) as file:
        for byte in v2()[5:]:
            file.write(bytes([byte]))
        assert file.readline().startswith(b"* OK")
    monkeypatch.setattr("jmapd.accepting.HEADER_SECONDS", 0.05)
    assert first_line(server, "imap", v1()[:-1]) == b""
    assert "No PROXY header came within" in caplog.text
