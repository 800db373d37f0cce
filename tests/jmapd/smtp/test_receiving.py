import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capabilities.mail import delivery
from jmapd.smtp.data import DataDecoder
from storage import spool
from tests.harness.messages import message
from tests.harness.sieve import stored
from tests.harness.smtp import connect, send, stuffed, transact, without_trace

ALICE, BOB = "alice@example.org", "bob@example.org"


def codes(replies):
    return [code for code, _ in replies]


def converse(server, text, port="smtp"):
    """Send everything at once, end the input, and return the code of each reply."""
    with socket.create_connection(("127.0.0.1", server.endpoints[port]), timeout=30) as client:
        client.sendall(text)
        client.shutdown(socket.SHUT_WR)
        return [int(line[:3]) for line in client.makefile("rb") if line[3:4] == b" "]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([b".", b"\r", b"\n", b"\r\n", b"a"])), st.integers(1, 9))
def test_data_is_decoded_alike_wherever_it_is_cut(pieces, step):
    raw = b"".join([*pieces, b"\r\n"]) if pieces else b""
    wire, decoder, decoded = stuffed(raw) + b"QUIT\r\n", DataDecoder(), b""
    for start in range(0, len(wire), step):
        data, rest = decoder.feed(wire[start : start + step])
        decoded += data
        if rest is not None:
            break
    assert (decoded, rest + wire[start + step :]) == (raw, b"QUIT\r\n")


def test_mail_is_stored_as_sent_behind_its_trace_fields(server, alice):
    small = message(body=".dot\r\n.\r\n" + "long" * 1000 + "\r\nGrüße\r\n")
    large = message(body=b".0123456789\r\n" * 200_000)
    send(server, small)
    send(server, large, sender="", port="lmtp")
    first, second = sorted(stored(alice), key=len)
    assert first.startswith(
        b"Return-Path: <sender@example.net>\r\nReceived: from client.example.net ([127.0.0.1])\r\n"
        b"\tby localhost (jmapd) with ESMTP\r\n\tfor <alice@example.org>;\r\n"
    )
    assert second.startswith(b"Return-Path: <>\r\n")
    assert [without_trace(first), without_trace(second)] == [small, large]
    # The indexer spools too.
    server.run(server.services.indexer.catch_up, alice.number)
    assert not list(server.services.store.spool_folder.iterdir())


def test_only_local_addresses_are_accepted(server, alice, admin):
    with connect(server) as client:
        assert not client.has_extn("auth")
        client.command_encoding = "utf-8"
        client.docmd("MAIL FROM:<zoë@example.net> SMTPUTF8 BODY=8BITMIME")
        for path, code in {
            "<ALICE@Example.ORG>": 250,
            " alice+news@example.org": 250,
            '<@relay.example.net:"alice"@example.org>': 250,
            "<Postmaster>": 250,
            "<postmaster@example.org>": 250,
            "<nobody@example.org>": 550,
            "<alice@example.net>": 550,
            "<alice%example.net@example.org>": 550,
            "<>": 550,
            "<alice@example.org": 553,
            "<ali\x00ce@example.org>": 553,
        }.items():
            assert client.docmd(f"RCPT TO:{path}")[0] == code, path
        assert client.data(message())[0] == 250
    [copy] = stored(alice)
    assert stored(admin) == [copy]
    assert copy.startswith("Return-Path: <zoë@example.net>\r\n".encode())
    assert b"with UTF8SMTP;" in copy


def test_only_crlf_dot_crlf_ends_a_message(server, alice, bob):
    hidden = b"MAIL FROM:<x@example.net>\r\nRCPT TO:<bob@example.org>\r\nDATA\r\nhi\r\n"
    body = b"".join(b"a" + end + hidden for end in (b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r"))
    envelope = b"EHLO a(b\rX: y\r\nMAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n"
    text = envelope + message(body=body) + b".\r\nQUIT\r\n"
    assert converse(server, text) == [220, 250, 250, 250, 354, 250, 221]
    [copy] = stored(alice)
    assert copy.count(hidden) == 4
    assert b"Received: from a_b_X:_y (" in copy
    assert stored(bob) == []


def test_a_message_that_is_cut_short_is_not_stored(server, alice):
    text = b"LHLO a\r\nMAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\nSubject: x\r\n"
    assert converse(server, text, "lmtp") == [220, 250, 250, 250, 354, 421]
    assert stored(alice) == []


def test_starttls_forgets_what_came_in_the_clear(server, alice):
    with connect(server) as client:
        client.send(b"STARTTLS\r\nEHLO smuggled\r\n")
        assert client.getreply()[0] == 220
        client.sock = server.tls().wrap_socket(client.sock, server_hostname="localhost")
        client.file = None
        assert client.docmd("MAIL FROM:<>")[0] == 503
        client.ehlo()
        assert not client.has_extn("starttls")
        assert codes(transact(client, message(body=b"line\r\n" * 300_000), ALICE)) == [250]
    assert b"with ESMTPS" in stored(alice)[0][:200]


@pytest.mark.settings(max_anonymous_per_address=1)
def test_a_failed_handshake_gives_its_place_back(server):
    with socket.create_connection(("127.0.0.1", server.endpoints["smtp"]), timeout=30) as first:
        replies = first.makefile("rb")
        assert replies.readline().startswith(b"220")
        assert converse(server, b"") == [421]
        first.sendall(b"STARTTLS\r\n")
        assert replies.readline().startswith(b"220")
        first.sendall(b"this is not TLS\r\n")
        replies.read()
    assert any(converse(server, b"")[0] == 220 for _ in range(100))


def test_lmtp_answers_for_each_recipient(server, alice, bob):
    server.set_quota(bob, size=100)
    with connect(server, "lmtp") as client:
        assert client.docmd("EHLO a")[0] == 500
        replies = transact(client, message(), ALICE, BOB, "alice+again@example.org")
    assert codes(replies) == [250, 452, 250]
    assert (len(stored(alice)), stored(bob)) == (1, [])


def test_smtp_neither_loses_nor_repeats_mail_when_one_recipient_is_full(server, alice, bob):
    server.set_quota(bob, size=100)
    with connect(server) as client:
        assert codes(transact(client, message(), BOB)) == [452]
        assert client.sendmail("a@example.net", [ALICE, BOB], message())[BOB][0] == 452
        assert stored(bob) == []
        assert codes(transact(client, message(), ALICE, BOB)) == [250]
        client.mail("a@example.net")
        assert client.rcpt(BOB)[0] == 452
    assert (len(stored(alice)), len(stored(bob))) == (2, 1)


def test_each_limit_is_refused_by_name_and_the_session_goes_on(server, alice, monkeypatch):
    monkeypatch.setattr("jmapd.smtp.session.MAX_MESSAGE_SIZE", 10_000)
    monkeypatch.setattr("jmapd.smtp.session.MAX_RECIPIENTS", 2)
    with connect(server, "lmtp") as client:
        assert client.docmd("MAIL FROM:<> SIZE=10001")[0] == 552
        assert client.docmd("MAIL FROM:<> SIZE=" + "9" * 5000)[0] == 501
        assert client.docmd("NOOP " + "x" * 600_000)[0] == 500
        too_large = (552, b"5.3.4 A message has at most 10000 bytes")
        assert transact(client, message(body="x" * 10_000), ALICE, BOB) == [too_large] * 2
        assert codes(transact(client, b"Received: by a\r\n" * 101 + message(), ALICE)) == [554]
        assert codes(transact(client, message(body="Received: by a\r\n" * 200), ALICE)) == [250]
        client.mail("a@example.net")
        assert [client.rcpt(ALICE)[0] for _ in range(3)] == [250, 250, 452]
    assert len(stored(alice)) == 1


def test_a_client_that_guesses_addresses_is_sent_away(server, monkeypatch):
    monkeypatch.setattr("jmapd.smtp.inbound.MAX_REFUSALS", 2)
    guesses = b"HELO a\r\nMAIL FROM:<>\r\n" + b"RCPT TO:<x@example.org>\r\n" * 5
    assert converse(server, guesses) == [220, 250, 250, 550, 550, 421]


def test_a_full_disk_is_a_temporary_failure(server, alice, monkeypatch):
    def full(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(spool.tempfile, "mkstemp", full)
    with connect(server) as client:
        [(code, text)] = transact(client, message(body=b"line\r\n" * 300_000), ALICE)
        assert (code, b"No space left" in text) == (451, True)
        assert codes(transact(client, message(), ALICE)) == [250]


def test_a_stopping_server_says_so(server):
    client = connect(server)
    server.restart()
    assert client.getreply()[0] == 421
    client.close()


def test_every_reply_after_the_greetings_has_an_enhanced_code(server, alice):
    # RFC 2033 §5, RFC 2034 §4.
    with connect(server, "lmtp") as client:
        assert client.has_extn("enhancedstatuscodes")
        for command, start in [
            ("NOOP", "250 2.0.0 OK"),
            ("RCPT TO:<a@example.org>", "503 5.5.1 Error"),
            ("MAIL", "501 5.5.4 Syntax"),
            ("MAIL FROM:<> SIZE=999999999", "552 5.3.4 A message has at most 104857600 bytes"),
            ("MAIL FROM:<> RET=FULL", "555 5.5.4 MAIL"),
            ("MAIL FROM:<>", "250 2.1.0 OK"),
            ("NOPE", "500 5.5.2 Error"),
            ("RSET", "250 2.0.0 OK"),
        ]:
            code, text = client.docmd(command)
            assert f"{code} {text.decode()}".startswith(start)
    with connect(server) as client:
        assert client.helo("a") == (250, server.config.hostname.encode())


def test_open_connections_take_an_account_past_its_quota_by_one_message(server, alice, bob):
    server.set_quota(bob, size=100)
    with connect(server) as slow:
        slow.mail("a@example.net")
        assert codes([slow.rcpt(ALICE), slow.rcpt(BOB)]) == [250, 250]
        send(server, message(), ALICE, BOB)
        assert slow.data(message())[0] == 452
    assert len(stored(bob)) == 1


def test_a_fault_with_one_lmtp_recipient_does_not_fail_the_others(
    server, alice, bob, monkeypatch, caplog
):
    inbox_of = delivery.inbox_of
    monkeypatch.setattr(
        delivery, "inbox_of", lambda tx, id_: None if id_ == bob.number else inbox_of(tx, id_)
    )
    with connect(server, "lmtp") as client:
        assert codes(transact(client, message(), ALICE, BOB)) == [250, 451]
    assert (len(stored(alice)), stored(bob)) == (1, [])
    assert [record.levelname for record in caplog.records].count("ERROR") == 1
    caplog.clear()
