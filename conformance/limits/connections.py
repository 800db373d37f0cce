"""Crowds, and clients that are silent, slow or deaf, on every port."""

import base64
import resource
import time
from contextlib import ExitStack, suppress
from itertools import count, cycle, islice
from pathlib import Path

from conformance.limits.asking import NOISE, dial, head
from conformance.limits.page import OK, Section
from conformance.limits.server import MOMENT, PROXY
from tests.harness import files
from tests.harness.messages import message
from tests.harness.sieve import put_script

connections = Section("Connections")
CLOSED = "Closed"
_PATIENCE = 20
"""Shorter than every other time limit that could end the connection."""
_DELAYS = (
    "jmapd.imap.selecting._KEEP_ALIVE_SECONDS",
    "jmapd.imap.connection._LINGER_SECONDS",
    "jmapd.lines._CLOSING_SECONDS",
    "jmapd.smtp.session._GRACE_SECONDS",
)
"""By these, closing can come later than its limit."""
_STRANGERS = (f"127.0.1.{number}" for number in count(1))


def _login(user, port):
    plain = base64.b64encode(f"\0{user.address}\0{user.password}".encode()).decode()
    return {
        "imap": f"a AUTHENTICATE PLAIN {plain}\r\n",
        "pop3": f"AUTH PLAIN {plain}\r\n",
        "managesieve": f'AUTHENTICATE "PLAIN" "{plain}"\r\n',
        "submission": f"EHLO a\r\nAUTH PLAIN {plain}\r\n",
    }[port].encode()


@connections("Connections of one account", "refused", costly=True, at=False)
def _(user, number):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        answers = []
        for port in islice(cycle(["imap", "pop3"]), number):
            client = stack.enter_context(dial(user.server, port))
            client.sendall(_login(user, port))
            with client.makefile("rb") as said:
                answers.append(b"OK" in [said.readline(), said.readline()][1][:4])
        assert all(answers[:-2])
        return OK if answers[-1] else "refused"


def _crowd(port):
    def attempt(user, number):
        source = next(_STRANGERS)
        with ExitStack() as stack:
            for each in islice(cycle(["imap", "smtp", "pop3", "managesieve"]), number - 1):
                greeting = stack.enter_context(dial(user.server, each, source=source)).recv(4096)
                assert b"At most" not in greeting
            return stack.enter_context(dial(user.server, port, source=source)).recv(4096).decode()

    return attempt


for _port, _past in ("imap", "BYE"), ("pop3", "-ERR"), ("smtp", 421), ("http", 429):
    connections("Connections from one", _past, _crowd(_port), at=False)


@connections("Connections from one", "BYE", at=False, note="closing under TLS")
def _(user, number):
    """None of them answers the server's close_notify."""
    source, tls = next(_STRANGERS), user.server.tls()
    with ExitStack() as stack:
        for _ in range(number - 1):
            plain = dial(user.server, "pop3s", source=source)
            client = stack.enter_context(tls.wrap_socket(plain, server_hostname="localhost"))
            client.sendall(b"QUIT\r\n")
            assert _last_words(client).count("+OK") == 2
        return stack.enter_context(dial(user.server, "imap", source=source)).recv(4096).decode()


def _is_held(client, port):
    """Whether the server's end is open. A client that does not read could not tell."""
    ends = f":{port:04X} ", f":{client.getsockname()[1]:04X} 01 "
    rows = Path("/proc/net/tcp").read_text().splitlines()
    return any(all(end in row for end in ends) and row.index(ends[0]) < 25 for row in rows)


def _last_words(client, drip=b""):
    heard, deadline = b"", time.monotonic() + _PATIENCE
    client.settimeout(MOMENT / 10)
    with suppress(OSError):
        while time.monotonic() < deadline:
            try:
                if not (more := client.recv(65536)):
                    break
                heard += more
            except TimeoutError:
                client.sendall(drip)
    return heard.decode("latin-1")[-1000:]


def _outwait(user, seconds, port, first=b"", drip=b"", *, tls=False, deaf=False, source=None):
    """Send `first`, and `drip` again and again, until the server lets go. Give its last words."""
    server, began = user.server, time.monotonic()
    with ExitStack() as stack:
        for constant in _DELAYS:
            stack.enter_context(server.changed(constant, 0.05))
        client = stack.enter_context(dial(server, port, 4096 if deaf else None, source))
        # On a busy machine the time can be over before all this is said.
        with suppress(OSError):
            if tls:
                client = server.tls().wrap_socket(client.dup(), server_hostname="localhost")
                stack.enter_context(client)
            client.sendall(first)
        while deaf and _is_held(client, server.endpoints[port]):
            assert time.monotonic() < began + _PATIENCE, f"{port} keeps the connection"
            time.sleep(MOMENT)
        heard = "" if deaf else _last_words(client, drip)
        assert seconds * 0.9 < time.monotonic() - began < _PATIENCE
        return f"{CLOSED} {heard}"


def timed(row, past, constant, attempt, **options):
    connections(row, past, attempt, at=False, step=0, lowered=(constant, MOMENT), **options)


def _timed(row, past, constant, port, first=b"", drip=b"", costly=False, **manner):
    def attempt(user, seconds):
        said = first(user) if callable(first) else first
        return _outwait(user, seconds, port, said, drip, **manner)

    how = "deaf" if manner.get("deaf") else "slow" if drip else "silent"
    timed(row, past, constant, attempt, note=f"{port}, {how}", costly=costly)


def _signed_in(port, more=b""):
    return lambda user: _login(user, port) + more


_HEADER = "jmapd.accepting.HEADER_SECONDS"
_timed("Time for a PROXY", CLOSED, _HEADER, "imap", source=PROXY)
_timed("Time for a PROXY", CLOSED, _HEADER, "http", b"PROXY UNKNOWN ", source=PROXY)


@connections("A PROXY header", CLOSED)
def _(user, size):
    with dial(user.server, "imap", source=PROXY) as client, suppress(ConnectionError):
        client.sendall(b"\r\n\r\n\0\r\nQUIT\n\x20\0" + (size - 16).to_bytes(2) + bytes(size - 16))
        if client.recv(4) == b"* OK":
            return OK
    return CLOSED


_HANDSHAKE = "jmapd.front.HANDSHAKE_SECONDS"
_HELLO = b"\x16\x03\x01\x20\0"
"""The beginning of a record of 8 KiB."""
for _port in "https", "imaps", "pop3s", "submissions":
    _timed("A TLS", CLOSED, _HANDSHAKE, _port)
    _timed("A TLS", CLOSED, _HANDSHAKE, _port, _HELLO, b"\1")
for _port, _command in [
    *(("imap", b"a STARTTLS"), ("pop3", b"STLS"), ("managesieve", b"STARTTLS")),
    *(("smtp", b"STARTTLS"), ("lmtp", b"STARTTLS"), ("submission", b"STARTTLS")),
]:
    _timed("A TLS", CLOSED, _HANDSHAKE, _port, _command + b"\r\n")

_HTTP = "jmapd.http.connection"
_ENDLESS = b"GET /jmap/session HTTP/1.1\r\nA: "
_timed("HTTP: time to sign", CLOSED, f"{_HTTP}._SIGN_IN_SECONDS", "http")
_timed("HTTP: time to sign", CLOSED, f"{_HTTP}._SIGN_IN_SECONDS", "http", _ENDLESS, b"a")
_timed("HTTP: time to sign", CLOSED, f"{_HTTP}._SIGN_IN_SECONDS", "https", tls=True)


def _one_request(more):
    return lambda user: head(user, "GET", "/jmap/session") + more


_timed("HTTP: time for", CLOSED, f"{_HTTP}._IDLE_SECONDS", "http", _one_request(b""))
_timed("HTTP: time for", CLOSED, f"{_HTTP}._IDLE_SECONDS", "http", _one_request(_ENDLESS), b"a")


def _half_a_body(method, path, media_type):
    def attempt(user, seconds):
        began, fields = time.monotonic(), {"Content_Length": 9, "Content_Type": media_type}
        with dial(user.server, "http") as client:
            client.settimeout(_PATIENCE)
            client.sendall(
                head(user.server.admin, method, path.format(user.server.admin), **fields)
            )
            answer = client.recv(4096).decode()
        assert time.monotonic() > began + seconds * 0.9
        return answer

    return attempt


for _method, _path, _type in [
    ("POST", "/jmap/", "application/json"),
    ("POST", "/jmap/upload/{.account_id}/", "a/b"),
    ("POST", "/api/holds", "application/json"),
    ("PROPFIND", "/dav/", "text/xml"),
    ("PUT", "/dav/files/{.address}/a", "a/b"),
    ("POST", "/web/sign-in", "application/x-www-form-urlencoded"),
    ("POST", "/oauth/callback", "application/x-www-form-urlencoded"),
]:
    _attempt = _half_a_body(_method, _path, _type)
    timed("HTTP: silence", 400, "jmapd.http.bodies._SILENCE_SECONDS", _attempt, note=_path)


def _download(user):
    files.store(user, {"a": NOISE})
    return head(user, "GET", files.url(user, "a"))


_timed("HTTP: not reading", CLOSED, f"{_HTTP}.STALL_SECONDS", "http", _download, deaf=True)


def _upgrade(user):
    key = {"Sec_WebSocket_Key": "A" * 22 + "==", "Sec_WebSocket_Version": 13}
    wish = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Protocol": "jmap"}
    return head(user, "GET", "/jmap/ws/", **wish, **key)


_METRICS = "jmapd.monitoring.listener.SCRAPE_SECONDS"
_timed("The metrics port", CLOSED, _METRICS, "metrics")
_timed("The metrics port", CLOSED, _METRICS, "metrics", _ENDLESS, b"a")
_timed("WebSocket", CLOSED, "jmapd.http.websocket._HEARTBEAT_SECONDS", "http", _upgrade)


def _reading_a_lot(port, command):
    def first(user):
        user.add_email(message(body=(b"." * 998 + b"\r\n") * 8000))
        return _login(user, port) + command

    return first


_IMAP_SIGN_IN = "jmapd.imap.conversation.SIGN_IN_SECONDS"
_timed("IMAP: time to", "BYE", _IMAP_SIGN_IN, "imap")
_timed("IMAP: time to", CLOSED, _IMAP_SIGN_IN, "imap", drip=b"a NOOP\r\n")
_timed("IMAP: time to", CLOSED, _IMAP_SIGN_IN, "imaps", tls=True)
_IMAP_SILENCE = "jmapd.imap.connection.SILENCE_SECONDS"
for _more in b"", b"b IDLE\r\n", b"b APPEND INBOX {9+}\r\na":
    _timed("IMAP: silence", "BYE", _IMAP_SILENCE, "imap", _signed_in("imap", _more))
_FETCH = _reading_a_lot("imap", b"b SELECT INBOX\r\nc FETCH 1 BODY[]\r\n")
_timed("IMAP: silence", CLOSED, _IMAP_SILENCE, "imap", _FETCH, deaf=True)

_SIGN_IN, _IDLE = "jmapd.lines.SIGN_IN_SECONDS", "jmapd.lines.IDLE_SECONDS"
for _port, _past in ("pop3", "-ERR"), ("managesieve", "BYE"):
    _timed("POP3 and ManageSieve: time", _past, _SIGN_IN, _port)
    _timed("POP3 and ManageSieve: time", CLOSED, _SIGN_IN, _port, drip=b"a")
    _timed("POP3 and ManageSieve: silence", _past, _IDLE, _port, _signed_in(_port))
_timed("POP3 and ManageSieve: time", CLOSED, _SIGN_IN, "pop3s", tls=True)
_RETR = _reading_a_lot("pop3", b"RETR 1\r\n")
_timed("POP3 and ManageSieve: silence", CLOSED, _IDLE, "pop3", _RETR, deaf=True)


def _scripts(user):
    put_script(user, "keep;".ljust(2**20), "a")
    return _login(user, "managesieve") + b'GETSCRIPT "a"\r\n' * 8


_timed("POP3 and ManageSieve: silence", CLOSED, _IDLE, "managesieve", _scripts, deaf=True)


def _data(user):
    return f"EHLO a\r\nMAIL FROM:<>\r\nRCPT TO:<{user.address}>\r\nDATA\r\n".encode()


_SMTP = "jmapd.smtp.session.SILENCE_SECONDS"
for _port in "smtp", "lmtp", "submission":
    _timed("SMTP", 421, _SMTP, _port)
    _timed("SMTP", CLOSED, _SMTP, _port, drip=b"NOOP\r\n")
_timed("SMTP", CLOSED, _SMTP, "submissions", tls=True)
_timed("SMTP", 421, _SMTP, "submission", _signed_in("submission"))
_timed("SMTP", CLOSED, _SMTP, "smtp", _data, b"a")
_timed("SMTP", CLOSED, _SMTP, "smtp", b"EHLO a\r\n" * 5000, deaf=True)
