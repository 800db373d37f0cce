"""Clients that do as little as they can, so that the time measured is the server's."""

import base64
import http.client
import imaplib
import json
import re
import socket
from itertools import zip_longest
from urllib.parse import urlsplit

from lxml import etree

_TIMEOUT = 1800
_LITERAL = re.compile(rb"\{(\d+)\}\r\n")


class Lines:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), _TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def receive(self):
        # Without this, some of Cyrus's replies wait 40 ms for a delayed acknowledgement.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if not (data := self.socket.recv(1 << 18)):
            raise ConnectionError("The server hung up")
        return data

    def until(self, start):
        """Everything up to a last line that has this start, and that line."""
        chunks, tail = [], b"\n"
        while True:
            chunks.append(self.receive())
            tail = (tail + chunks[-1][-4096:])[-4096:]
            last = tail[tail.rfind(b"\n", 0, -1) + 1 :]
            if last.startswith(start) and last.endswith(b"\n"):
                return b"".join(chunks), last

    def close(self):
        self.socket.close()


class Imap(Lines):
    def __init__(self, server, user="alice"):
        super().__init__(server.endpoints["imap"])
        self.until(b"* OK")
        self.run(f"LOGIN {server.login(user)} {server.password}")

    def run(self, command):
        command = command if isinstance(command, bytes) else command.encode()
        self.socket.sendall(b"~tag~ " + command + b"\r\n")
        return self.finish()

    def finish(self):
        data, last = self.until(b"~tag~ ")
        if not last.startswith(b"~tag~ OK"):
            raise RuntimeError(last)
        return data

    def drain(self, command):
        """Run a command, and keep nothing of its answer but the length."""
        self.socket.sendall(b"~tag~ %b\r\n" % command.encode())
        length, tail = 0, b"\n"
        while not (tail.endswith(b"\n") and b"\n~tag~ OK" in tail):
            length += len(data := self.receive())
            tail = (tail + data[-256:])[-256:]
            if b"~tag~ NO" in tail or b"~tag~ BAD" in tail:
                raise RuntimeError(tail)
        return length - len(tail) + tail.rindex(b"~tag~ OK")

    def append(self, mailbox, messages, instants=()):
        dates = [b" " + imaplib.Time2Internaldate(each).encode() for each in instants]
        pairs = zip_longest(dates, messages, fillvalue=b"")
        literals = b"".join(b"%b {%d+}\r\n%b" % (date, len(each), each) for date, each in pairs)
        self.run(b"APPEND " + mailbox.encode() + literals)

    def search(self, keys):
        found = self.run(f"UID SEARCH {keys}").split(b"* SEARCH")[1].split(b"\r")[0]
        return sorted(map(int, found.split()))

    def bodies(self, numbers):
        data, at = self.run(f"FETCH {numbers} BODY.PEEK[]"), 0
        while found := _LITERAL.search(data, at):
            at = found.end() + int(found[1])
            yield data[found.end() : at]

    def idle(self):
        self.socket.sendall(b"~tag~ IDLE\r\n")
        self.until(b"+")

    def count(self, mailbox, item="MESSAGES"):
        status = self.run(f"STATUS {mailbox} ({item})")
        return int(re.search(rb"%b (\d+)" % item.encode(), status)[1])


class Lmtp(Lines):
    def __init__(self, server):
        super().__init__(server.endpoints["lmtp"])
        self._server = server
        self.until(b"220 ")
        self.socket.sendall(b"LHLO client.example.test\r\n")
        self.until(b"250 ")

    def deliver(self, user, message):
        recipient = self._server.login(user).encode()
        self.socket.sendall(b"MAIL FROM:<a@example.net>\r\nRCPT TO:<%s>\r\nDATA\r\n" % recipient)
        self.until((b"354", b"5", b"4"))
        self.socket.sendall(message + b".\r\n")
        if not (last := self.until(b"")[1]).startswith(b"250"):
            raise RuntimeError(last)


def basic(server, user):
    return "Basic " + base64.b64encode(f"{server.login(user)}:{server.password}".encode()).decode()


class Jmap:
    MAIL = "urn:ietf:params:jmap:mail"

    def __init__(self, server, user="alice"):
        url = urlsplit(server.endpoints["jmap"])
        self._connection = http.client.HTTPConnection(url.hostname, url.port, timeout=_TIMEOUT)
        self._headers = {"Authorization": basic(server, user), "Content-Type": "application/json"}
        self.session = self._fetch("GET", url.path)
        self._api = urlsplit(self.session["apiUrl"]).path
        self._account = self.session["primaryAccounts"][self.MAIL]

    def _fetch(self, method, path, body=None):
        self._connection.request(method, path, body, self._headers)
        self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return json.load(self._connection.getresponse())

    def request(self, *calls, using=()):
        """The responses to (name, arguments) calls, whose ids are their places from "0"."""
        request = {
            "using": ["urn:ietf:params:jmap:core", self.MAIL, *using],
            "methodCalls": [
                [name, {"accountId": self._account, **arguments}, str(place)]
                for place, (name, arguments) in enumerate(calls)
            ],
        }
        responses = self._fetch("POST", self._api, json.dumps(request).encode())["methodResponses"]
        if errors := [arguments for name, arguments, _ in responses if name == "error"]:
            raise RuntimeError(errors[0])
        return [arguments for _, arguments, _ in responses]


class Dav:
    _TYPES = {".vcf": "text/vcard", ".ics": "text/calendar"}

    def __init__(self, server, user="alice"):
        port = server.endpoints["http"]
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT)
        self._headers = {"Authorization": basic(server, user)}

    def request(self, method, url, body, headers):
        self._connection.request(method, url, body, self._headers | headers)
        self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        response = self._connection.getresponse()
        data = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {url}: {response.status} {data[:200]}")
        return data

    def put(self, url, data):
        self.request("PUT", url, data, {"Content-Type": self._TYPES[url[-4:]]})

    def report(self, url, body, depth=0, method="REPORT"):
        """The root of the answer."""
        headers = {"Content-Type": "application/xml", "Depth": str(depth)}
        return etree.fromstring(self.request(method, url, body.encode(), headers))

    def sync_token(self, url):
        body = '<propfind xmlns="DAV:"><prop><sync-token/></prop></propfind>'
        return self.report(url, body, method="PROPFIND").findtext(".//{DAV:}sync-token")
