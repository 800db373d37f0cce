"""No content and no secret reaches the log or the metrics, whatever goes wrong.

A real server logs at its most talkative. Everything that a client writes holds a marker.
"""

import asyncio
import base64
import json
import re
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import asyncpg

from tests.harness import calendars, contacts, files, imap, sending, sieve, smtp
from tests.harness.evidence import large_message
from tests.harness.messages import message
from tests.harness.monitoring import Metrics, until
from tests.harness.pages import Browser
from tests.harness.process import Client, InProcess, Jmapd
from tests.harness.push import WebSocket
from tests.harness.signing_in import accepted_by, bearer
from tests.harness.user import MethodError, http_request

MARK = "canary"
ADDRESS, PASSWORD = f"{MARK}@{MARK}.example", f"{MARK} {MARK} {MARK}"
STRANGER = f"{MARK}@{MARK}.example.net"
FORMS = MARK, MARK.encode().hex(), *(
    base64.b64encode(b"xx"[:shift] + MARK.encode()).decode()[shift + bool(shift) :][:6].lower()
    for shift in range(3)
)  # fmt: skip
HEADER = {"from_": ADDRESS, "to": STRANGER, "subject": MARK, "message_id": f"<{MARK}@{MARK}>"}
MAIL = message(body=MARK, content_type=f"text/html; charset={MARK}; name={MARK}", **HEADER)
LARGE = large_message(1, 600_000, **HEADER)
NONSENSE = f"{MARK} {MARK}\r\n".encode()


def say(server, port, data):
    with socket.create_connection(("127.0.0.1", server.endpoints[port]), 30) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError), connection.makefile("rb") as said:
            return said.read()


def misbehave(server):
    for port in server.endpoints.keys() - {"jmap"}:
        say(server, port, NONSENSE)
    for port, verb in ("imap", b"t STARTTLS"), ("pop3", b"STLS"), ("smtp", b"EHLO x\r\nSTARTTLS"):
        say(server, port, verb + b"\r\n" + NONSENSE)
    say(server, "smtp", f"EHLO {MARK}\r\nMAIL FROM:<{MARK}\r\nVRFY {ADDRESS}\r\n".encode())
    for port in "http", "metrics":
        say(server, port, f"GET /{MARK} HTTP/1.1\r\n{MARK}\0: {MARK}\r\n\r\n".encode())
    assert smtp.rcpt_code(server, f"not-{ADDRESS}") == 550
    assert accepted_by(server, PASSWORD, f"not {PASSWORD}") == set()
    assert http_request(server, "GET", f"/jmap/session?{MARK}", None, bearer(MARK)).status == 401
    assert Browser(server).sign_in(Client(server, ADDRESS, PASSWORD), password=MARK).said


def work(user, name):
    """Each step, which alone would succeed on a store that is well."""
    server, plain = user.server, base64.b64encode(f"\0{ADDRESS}\0{PASSWORD}".encode()).decode()
    event = calendars.ics(f"SUMMARY:{name}", "DTSTART:20300101T000000Z", f"X-{name}:1", uid=name)
    card = contacts.vcard(name, f"NOTE:{name}")
    script = f'require "fileinto"; fileinto "no {name}"; redirect "{STRANGER}";'

    def over_imap():
        wire = imap.connect(user)
        wire.ask(f'ID ("name" "{name}")')
        for command in ["CREATE " + name], [f"APPEND INBOX ({name}) ", MAIL], ["SELECT INBOX"]:
            wire.ask(*command)
        for command in (
            f"SEARCH TEXT {name}",
            f"COPY 1 {name}",
            f"FETCH 1 {name}",
            "FETCH 1:* BODY[]",
        ):
            wire.ask(command)

    def over_managesieve():
        with sieve.ManageSieve(server) as client:
            client.sign_in(user, PASSWORD)
            client.ask(f'PUTSCRIPT "bad {name}"', name)
            client.ask(f'PUTSCRIPT "{name}"', script)
            client.ask(f'SETACTIVE "{name}"')

    def over_submission():
        with smtp.connect(server, "submission") as client:
            client.login(ADDRESS, PASSWORD)
            smtp.transact(client, MAIL, STRANGER, sender=ADDRESS)

    def over_websocket():
        with WebSocket(user) as web:
            web.send(NONSENSE)
            web.next()

    def on_the_pages():
        browser = Browser(server, user_agent=name).sign_in(user)
        browser.open(f"/deleted?q={name}"), browser.open(f"/{name}")

    yield from (over_imap, over_managesieve, over_submission, over_websocket, on_the_pages)
    for port, raw in ("smtp", MAIL), ("lmtp", MAIL), ("smtp", LARGE):
        yield partial(smtp.send, server, raw, ADDRESS, sender=STRANGER, port=port)
    yield partial(
        say, server, "pop3", f"AUTH PLAIN {plain}\r\nRETR 4\r\nDELE 1\r\nQUIT\r\n".encode()
    )
    yield partial(user.add_email, MAIL, keywords={name: True})
    yield partial(user.emails, "bodyValues", "blobId")
    yield partial(user.call, "Email/query", filter={"text": name})
    yield partial(user.request, (name, {name: name}))
    yield partial(files.store, user, {name: LARGE})
    yield partial(user.http, "GET", files.url(user, MARK))
    yield partial(user.http, "PROPFIND", files.url(user, name), f"<{name}")
    yield partial(calendars.store, user, event, f"{name}.ics")
    yield partial(
        calendars.put, user, f"{calendars.calendar_url(user)}x.ics", event[:-20] + NONSENSE
    )
    yield partial(contacts.store, user, card, f"{name}.vcf")
    yield partial(contacts.put, user, f"{contacts.book_url(user)}x.vcf", card[:-11] + NONSENSE)


def try_to_work(user, name):
    for step in work(user, name):
        with suppress(AssertionError, MethodError, OSError):
            step()


def test_nothing_that_a_client_wrote_is_logged(tmp_path, empty_database):
    jmapd = Jmapd(tmp_path / "data")
    options = ["--database", empty_database] if empty_database else ["--workers", "2"]
    options += ["--log-format", "json", "--log-level", "debug", "--metrics-port", "0"]
    with sending.running_sink() as sink, ThreadPoolExecutor() as threads:
        sink.replies["DATA"] = f"451 We do not like {MARK}"
        options += ["--relay", f"smtp://{MARK}:{MARK}@127.0.0.1:{sink.port}"]
        with jmapd.serving(*options) as server:
            reading = threads.submit(server.popen.stdout.read)
            command = "user", "add", ADDRESS, "--password-stdin"
            InProcess(jmapd.data, ["jmapd"]).run(*command, stdin=PASSWORD.encode())
            with closing(Client(server, ADDRESS, PASSWORD)) as user:
                misbehave(server)
                for step in work(user, MARK):
                    step()
                until(lambda: Metrics(server)("task_attempts_total", outcome="retry"))

                # Objects that are damaged, and then a database that fails with errors that quote.
                for path in (jmapd.data / "blobs").glob("*/*/*"):
                    path.write_bytes(NONSENSE)
                threads.submit(asyncio.run, refuse_new_rows(jmapd.data, empty_database)).result()
                try_to_work(user, f"{MARK}2")
                metrics = Metrics(server).text
            server.popen.terminate()
            log = reading.result()
            assert server.popen.wait() == 0, log[-2000:]

    assert [line for line in log.splitlines() if any(f in line.lower() for f in FORMS)] == []
    assert MARK not in metrics
    lines = [json.loads(line) for line in log.splitlines()]
    assert {line.get("event") for line in lines} >= {"delivery", "sign_in_failed", "task_failed"}
    frames = "".join(frame for line in lines for frame in line.get("traceback", ()))
    assert "IntegrityError" in frames or "CheckViolationError" in frames
    assert set(re.findall(r" jmapd\.(\w+)", frames)) >= {"imap", "managesieve", "dav", "smtp"}


async def refuse_new_rows(data, url):
    """PostgreSQL quotes the failing row by itself."""
    for table in "blobs", "mailboxes":
        if url:
            connection = await asyncpg.connect(url)
            await connection.execute(f"ALTER TABLE {table} ADD CHECK (false) NOT VALID")
            await connection.close()
        else:
            refusal = f"BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, '{MARK}'); END"
            with closing(sqlite3.connect(data / "jmapd.sqlite", 60)) as database:
                database.execute(f"CREATE TRIGGER no_{table} {refusal}")


def test_a_reader_that_stalls_holds_up_no_mail(tmp_path):
    options = "--log-level", "debug", "--workers", "2"
    with Jmapd(tmp_path / "data").serving(*options) as server:
        # Nobody reads the pipe, which holds 64 KiB.
        with smtp.connect(server) as client:
            client.mail(smtp.SENDER)
            assert {client.rcpt("nobody@example.org")[0] for _ in range(600)} == {550}
        smtp.send(server, message(), "admin@example.org")
        assert server.stop() == 0
        assert server.output.count("event=delivery") == 601
