"""A client for each protocol. A call returns once acknowledged, or raises Later or one of CUT."""

import http.client
import imaplib
import json
import poplib
import re
import smtplib
from base64 import b64encode
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

from tests.harness.sieve import ManageSieve
from tests.harness.user import basic

HOST = "127.0.0.1"
PATIENCE = 90
ALICE, BOB, OUTSIDE = "alice@example.org", "bob@example.org", "carol@example.net"
CUT = OSError, EOFError, http.client.HTTPException, imaplib.IMAP4.abort
"""The connection ended without an answer."""
_USING = [
    *(f"urn:ietf:params:jmap:{name}" for name in ("core", "mail", "submission", "sieve")),
    *("urn:ietf:params:jmap:filenode", "urn:jmapd:recovery"),
]


class Later(Exception):
    """A temporary refusal."""


class Wrong(Exception):
    """An answer that no fault excuses, such as a permanent refusal or an internal error."""


class Conflict(Wrong):
    """HTTP's 409."""


def _refusal(text, temporary):
    return (Later if temporary in str(text) else Wrong)(text)


def smtp_reply(code, text):
    if code < 0:
        raise EOFError
    if code >= 400:
        raise (Later if code < 500 else Wrong)(code, text)


class _Imap(imaplib.IMAP4):
    def ask(self, command, *arguments):
        """The data of one of imaplib's commands."""
        try:
            status, data = getattr(self, command)(*arguments)
        except self.abort as error:
            if "[UNAVAILABLE]" in str(error):
                raise Later(error) from None
            raise
        except self.error as error:
            raise _refusal(error, "[UNAVAILABLE]") from None
        if status != "OK":
            raise _refusal(data, "[UNAVAILABLE]")
        return data

    def body(self, uid):
        """News of what other clients did can come before it."""
        data = self.ask("uid", "FETCH", str(uid), "(BODY.PEEK[])")
        if len(bodies := [each[1] for each in data if isinstance(each, tuple)]) != 1:
            raise Wrong(f"FETCH of UID {uid} gave {len(bodies)} bodies: {str(data)[:200]}")
        return bodies[0]

    def number(self, code):
        return int(self.response(code)[1][-1])


class Account:
    """It signs in with an app password, which costs the server no Argon2 hash."""

    def __init__(self, server, address, password):
        self.server, self.address, self._password = server, address, password
        self.id = None
        self.mailboxes = {}

    def http(self, method, path, body=None, headers=None):
        signed = {"Authorization": basic(self.address, self._password)} | (headers or {})
        port = self.server.endpoints["http"]
        with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
            # An upload can be refused before it has been read.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, path, body, signed)
            if connection.sock is None:
                raise EOFError
            answer = connection.getresponse()
            data = answer.read()
        if answer.status >= 300:
            kind = {409: Conflict, 503: Later}.get(answer.status, Wrong)
            raise kind(method, path, answer.status, data)
        return SimpleNamespace(status=answer.status, body=data)

    def json(self, method, path, body=None, headers=None):
        return json.loads(self.http(method, path, body, headers).body)

    def calls(self, *calls, client="faults"):
        numbered = [[n, {"accountId": self.id} | its, str(i)] for i, (n, its) in enumerate(calls)]
        body = json.dumps({"using": _USING, "methodCalls": numbered})
        headers = {"Content-Type": "application/json", "User-Agent": client}
        responses = self.json("POST", "/jmap/", body, headers)["methodResponses"]
        for name, response, _ in responses:
            if name == "error":
                raise _refusal(response, "serverUnavailable")
        return [response for _, response, _ in responses]

    def call(self, name, /, client="faults", **arguments):
        """One method, in which nothing may be refused."""
        response = self.calls((name, arguments), client=client)[0]
        for refused in map(response.get, ("notCreated", "notUpdated", "notDestroyed")):
            if refused:
                raise _refusal(refused, "serverUnavailable")
        return response

    def upload(self, data):
        return self.json("POST", f"/jmap/upload/{self.id}/", data)["blobId"]

    def download(self, blob_id):
        return self.http("GET", f"/jmap/download/{self.id}/{blob_id}/file").body

    @contextmanager
    def imap(self):
        connection = _Imap(HOST, self.server.endpoints["imap"], timeout=PATIENCE)
        try:
            connection.ask("login", self.address, self._password)
            yield connection
        finally:
            with suppress(OSError):
                connection.shutdown()

    @contextmanager
    def pop3(self):
        """Yields ask(command, *arguments)."""

        def ask(command, *arguments):
            try:
                return command(*arguments)
            except poplib.error_proto as error:
                if str(error) == "-ERR EOF":
                    raise EOFError from None
                raise _refusal(error, "[SYS/TEMP]") from None

        connection = ask(poplib.POP3, HOST, self.server.endpoints["pop3"], PATIENCE)
        try:
            ask(connection.user, self.address)
            ask(connection.pass_, self._password)
            yield lambda name, *arguments: ask(getattr(connection, name), *arguments)
        finally:
            with suppress(OSError):
                connection.close()

    @contextmanager
    def smtp(self, port):
        kind = smtplib.LMTP if port == "lmtp" else smtplib.SMTP
        try:
            to = HOST, self.server.endpoints[port], "client.example.net"
            with closing(kind(*to, timeout=PATIENCE)) as connection:
                smtp_reply(*connection.ehlo())
                if port == "submission":
                    smtp_reply(*connection.docmd("AUTH PLAIN", self._plain()))
                yield connection
        except smtplib.SMTPResponseException as error:
            smtp_reply(error.smtp_code, error.smtp_error)
            raise

    @contextmanager
    def managesieve(self):
        """Yields ask(line, literal=None)."""

        def ask(line, literal=None):
            answer = connection.ask(line, literal)
            last = re.search(r"^(OK|NO|BYE)\b", answer, re.MULTILINE)
            if not last:
                raise EOFError
            if last[1] != "OK":
                raise _refusal(answer, "(TRYLATER)")

        with ManageSieve(self.server) as connection:
            connection.socket.settimeout(PATIENCE)
            ask(f'AUTHENTICATE "PLAIN" "{self._plain()}"')
            yield ask

    def _plain(self):
        return b64encode(f"\0{self.address}\0{self._password}".encode()).decode()
