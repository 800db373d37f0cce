"""A graceful stop: what is in flight is finished, and each client is told in its own protocol."""

import http.client
import json
import poplib
import socket
from contextlib import closing

import pytest

from tests.harness import imap, sending, smtp
from tests.harness.evidence import all_mail, large_message
from tests.harness.messages import message
from tests.harness.monitoring import Metrics, get, readiness, until
from tests.harness.push import EventSource, WebSocket
from tests.harness.sieve import ManageSieve
from tests.harness.user import basic

pytestmark = pytest.mark.settings(stop_timeout=100_000, metrics_port=0)


def begun(server):
    """Connect as a sender that has a message half sent."""
    client = smtp.connect(server)
    client.mail(smtp.SENDER)
    client.rcpt("alice@example.org")
    assert client.docmd("DATA")[0] == 354
    client.send(b"Subject: In flight\r\n\r\n")
    return closing(client)


def request(user, method, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", user.server.endpoints["http"], timeout=30)
    signed = {"Authorization": basic(user.address, user.password)}
    connection.request(method, path, headers=signed | headers)
    return closing(connection)


def test_clients_with_nothing_in_flight_are_told_at_once(server, alice):
    server.deliver(alice, message())
    selected, idling = imap.connect(alice, "SELECT INBOX"), imap.connect(alice, "SELECT INBOX")
    secure = imap.Wire(server, "imaps")
    idling.send("t IDLE\r\n")
    assert idling.line().startswith("+")
    senders = [smtp.connect(server), smtp.connect(server, "lmtp"), sending.submission_client(alice)]
    pop = poplib.POP3("127.0.0.1", server.endpoints["pop3"], 30)
    pop.user(alice.address), pop.pass_(alice.password), pop.dele(1)
    with (
        ManageSieve(server) as sieve,
        EventSource(alice) as events,
        WebSocket(alice) as web,
        request(alice, "GET", "/jmap/session") as kept_alive,
    ):
        web.echo()
        kept_alive.getresponse().read()
        server.begin_stop()
        for each in selected, idling, secure:
            assert (each.line()[:5], each.line()) == ("* BYE", "")
        assert [each.getreply()[0] for each in senders] == [421] * 3
        assert pop.file.read().startswith(b"-ERR")
        assert sieve.read().startswith("BYE")
        until(lambda: events.next() is None)
        assert web.next() == 1001
        assert kept_alive.sock.recv(1) == b""
    for each in *senders, pop, secure.file, secure.socket:
        each.close()
    server.restart()
    assert len(alice.emails("id")) == 1


def test_what_has_begun_is_finished_while_the_ports_are_closed(server, alice):
    raw, script = message("Appended"), b"keep;\r\n"
    appending = imap.connect(alice)
    appending.send(f"t APPEND INBOX {{{len(raw)}}}\r\n")
    assert appending.line().startswith("+")
    more = {"Content-Length": "4", "Expect": "100-continue"}
    with (
        begun(server) as sender,
        ManageSieve(server) as sieve,
        request(alice, "POST", f"/jmap/upload/{alice.account_id}/", **more) as upload,
    ):
        sieve.sign_in(alice)
        sieve.socket.sendall(b'PUTSCRIPT "late" {%d+}\r\n' % len(script))
        assert upload.sock.recv(100).startswith(b"HTTP/1.1 100")
        assert readiness(server) == (200, set())
        server.begin_stop()

        assert readiness(server) == (503, {"accepting"})
        assert (get(server, "/healthz")[0], Metrics(server)("stopping")) == (200, 1)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.endpoints["imap"]))
        appending.send(raw + b"\r\nu NOOP\r\n")
        assert appending.answer()[-1].startswith("OK [APPENDUID")
        assert (appending.line()[:5], appending.line()) == ("* BYE", "")
        sieve.socket.sendall(script + b"\r\n")
        assert (sieve.read()[:2], sieve.read()[:3]) == ("OK", "BYE")
        upload.send(b"data")
        answer = upload.getresponse()
        assert (answer.status, answer.headers["Connection"]) == (201, "close")
        blob_id = json.load(answer)["blobId"]
        sender.send(b"The rest.\r\n.\r\n")
        assert [sender.getreply()[0], sender.getreply()[0]] == [250, 421]
    server.restart()
    assert {email["subject"] for email in alice.emails("subject")} == {"Appended", "In flight"}
    assert alice.download(blob_id) == b"data"
    assert [each["name"] for each in alice.call("SieveScript/get")["list"]] == ["late"]


def test_a_reader_gets_the_whole_of_a_large_answer(server, alice):
    server.deliver(alice, raw := large_message(1, 12_000_000))
    [email] = alice.emails("blobId")
    fetching = imap.connect(alice, "EXAMINE INBOX")
    fetching.send("t FETCH 1 BODY[]\r\n")
    fetching.file.peek(1)
    path = f"/jmap/download/{alice.account_id}/{email['blobId']}/mail"
    with request(alice, "GET", path) as download:
        answer = download.getresponse()
        server.begin_stop()
        assert answer.read() == raw
    fetched, done = fetching.answer()
    assert (raw.decode() in fetched, done[:2], fetching.line()[:5]) == (True, "OK", "* BYE")
    server.restart()


def test_mail_on_its_way_to_the_relay_is_not_sent_twice(server, alice):
    with sending.running_sink() as sink:
        sink.delay = 0.3
        sending.use_relay(server, f"smtp://127.0.0.1:{sink.port}")
        id_ = sending.send(alice, sending.letter("carol@example.net"))
        assert sink.arrived.acquire(timeout=30)
        server.restart()
    assert sending.submission(alice, id_)["deliveryStatus"]["carol@example.net"]["smtpReply"] == (
        "250 2.0.0 Queued as 1"
    )


@pytest.mark.settings(stop_timeout=100)
def test_a_client_that_stalls_is_cut_off_with_nothing_stored(server, alice, caplog):
    appending = imap.connect(alice)
    appending.send("t APPEND INBOX {100}\r\n")
    assert appending.line().startswith("+")
    with begun(server) as sender:
        server.begin_stop()
        assert (sender.getreply()[0], appending.line()[:5]) == (421, "* BYE")
    server.restart()
    assert all_mail(alice) == []
    assert "could wait no longer" in caplog.text
