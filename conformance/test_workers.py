"""`jmapd serve --workers 2`, as processes."""

import json
import os
import signal
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from jmapd.config import Config
from jmapd.tls import server_context
from tests.harness import imap, sending, smtp
from tests.harness.evidence import large_message
from tests.harness.messages import message
from tests.harness.monitoring import Metrics, until
from tests.harness.process import Client, InProcess, Jmapd
from tests.harness.push import EventSource

ALICE = "alice@example.org"
TWO = "--workers", "2", "--metrics-port", "0", "--log-format", "json"

pytestmark = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="It reads /proc")


@pytest.fixture
def jmapd(tmp_path):
    return Jmapd(tmp_path / "data")


def family(server):
    """The parent of each living process in the server's session, by its pid."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(session) == server.popen.pid and state != "Z":
                found[int(stat.parent.name)] = int(parent)
    return found


def workers(server):
    return sorted(pid for pid, parent in family(server).items() if parent == server.popen.pid)


def on_each(server, connect):
    """What `connect` gives from each worker, the other being held still meanwhile."""
    results = []
    for other in workers(server)[::-1]:
        os.kill(other, signal.SIGSTOP)
        try:
            results.append(connect())
        finally:
            os.kill(other, signal.SIGCONT)
    return results


def events(server, name):
    lines = [json.loads(line) for line in server.output.splitlines() if line.startswith("{")]
    return [line for line in lines if line.get("event") == name]


def test_two_workers_are_one_server(jmapd, empty_database):
    options = ["--database", empty_database] if empty_database else []
    options += ["--max-connections-per-account", "6"]
    with ExitStack() as stack:
        sink = stack.enter_context(sending.running_sink())
        options += ["--relay", f"smtp://127.0.0.1:{sink.port}"]
        server = stack.enter_context(jmapd.serving(*TWO, *options))
        assert server.output.count("password: ") == 1
        InProcess(jmapd.data, ["jmapd"]).add_user(ALICE)
        alice = stack.enter_context(closing(Client(server, ALICE)))

        # Each protocol has a connection to each worker, and all hear of what either stores.
        wires = on_each(server, lambda: imap.Wire(server))
        alice._connections += wires
        senders = on_each(server, lambda: stack.enter_context(closing(smtp.connect(server))))
        for wire in wires:
            wire.ok(f'LOGIN {ALICE} "{alice.password}"')
            wire.ok("SELECT INBOX")
            wire.send("t IDLE\r\n")
            assert wire.line().startswith("+")
        assert Metrics(server).by("jmapd_worker_connections", "worker") == {"0": 2, "1": 2}
        with EventSource(alice, "types=EmailDelivery&closeafter=no&ping=0") as pushes:
            for count, sender in enumerate(senders, 1):
                smtp.transact(sender, message(body=f"Kumquat{count}\r\n"), ALICE)
                for wire in wires:
                    until(lambda wire=wire, count=count: wire.line() == f"* {count} EXISTS")
                assert "EmailDelivery" in pushes.changed()[alice.account_id]
        for wire in wires:
            wire.send("DONE\r\n")
            wire.answer()
        # With no wait: what has been acknowledged by one is seen by the other.
        for count, (sender, wire) in enumerate(zip(senders, wires[::-1], strict=True), 3):
            smtp.transact(sender, message(), ALICE)
            assert f"* {count} EXISTS" in wire.ok("NOOP")
            assert wire.ok("SEARCH BODY kumquat2") == ["* SEARCH 2"]
        for metrics in on_each(server, lambda: Metrics(server)):
            assert metrics("deliveries_total", outcome="accepted") == 4

        for n in range(4):
            sending.send(alice, sending.letter("carol@example.net", subject=f"Number {n}"))
        until(lambda: Metrics(server)("tasks", topic="Relay") == 0)
        assert len(sink.messages) == len({each.raw for each in sink.messages}) == 4

        until(lambda: Metrics(server)("connections_open", protocol="http") == 0)
        more = [wire for _ in range(3) for wire in on_each(server, lambda: imap.Wire(server))]
        alice._connections += more
        answers = [wire.fails(f'LOGIN {ALICE} "{alice.password}"')[:2] for wire in more]
        assert answers == ["OK"] * 4 + ["NO"] * 2

        guessers = [wire for _ in range(6) for wire in on_each(server, lambda: imap.Wire(server))]
        alice._connections += guessers
        answers = [wire.ask("LOGIN admin@example.org guess")[-1] for wire in guessers]
        assert ["try again in" in each for each in answers] == [False] * 10 + [True] * 2

        assert server.stop() == 0
        assert [wire.line()[:5] for wire in wires] == ["* BYE"] * 2
        assert not (jmapd.data / "endpoints.json").exists()
        assert '"error"' not in server.output


def test_a_dead_worker_is_replaced_and_a_dead_supervisor_leaves_nothing(jmapd):
    options = "--max-anonymous-per-address", "2"
    with jmapd.serving(*TWO, *options) as server, ExitStack() as stack:
        InProcess(jmapd.data, ["jmapd"]).add_user(ALICE)
        smtp.send(server, message())
        until(lambda: Metrics(server)("connections_open") == 0)
        doomed, spared = on_each(server, lambda: imap.Wire(server))
        stack.callback(doomed.shutdown), stack.callback(spared.shutdown)
        with pytest.raises(OSError, match="At most 2 connections"):
            smtp.connect(server)

        os.kill(workers(server)[0], signal.SIGKILL)
        assert doomed.line() == ""
        server.wait_for("worker_started")
        [ended] = events(server, "worker_ended")
        assert (ended["worker"], ended["status"]) == (0, -signal.SIGKILL)
        spared.ok("NOOP")
        # It is parsed in a process of the worker's, which must not be left behind either.
        smtp.send(server, large_message(1, 600_000))
        metrics = Metrics(server)
        assert (metrics("worker_restarts_total"), metrics("deliveries_total")) == (1, 2)
        assert metrics("connections_open", protocol="imap") == 1
        assert json.loads((jmapd.data / "endpoints.json").read_text()) == server.endpoints

        assert len(family(server)) > 3
        server.stop(signal.SIGKILL)
        until(lambda: not family(server))
        assert all(map(json.loads, server.output.partition("jmapd is ready.\n")[2].splitlines()))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.endpoints["imap"]))


def test_every_worker_takes_up_a_renewed_certificate(jmapd, tmp_path):
    def issue(name):
        server_context(Config(data=tmp_path / name))
        (tmp_path / "link").symlink_to(name)
        (tmp_path / "link").replace(tmp_path / "live")
        return ssl.create_default_context(cafile=tmp_path / name / "self-signed.crt")

    def start_tls(trust):
        with smtp.connect(server) as client:
            client._host = "localhost"
            return client.starttls(context=trust)[0]

    def renewed(trust):
        server.wait_for("certificate_reloaded"), server.wait_for("certificate_reloaded")
        return on_each(server, lambda: start_tls(trust)) == [220, 220]

    issue("first")
    live = tmp_path / "live/self-signed"
    options = "--tls-certificate", f"{live}.crt", "--tls-key", f"{live}.key"
    with jmapd.serving(*TWO, *options) as server:
        assert renewed(issue("unannounced"))
        server.popen.send_signal(signal.SIGHUP)
        server.wait_for("certificate_reloaded"), server.wait_for("certificate_reloaded")
        assert len(workers(server)) == 2


def test_a_store_that_cannot_be_opened_is_refused_once_and_by_name(jmapd):
    InProcess(jmapd.data, ["jmapd"]).add_user(ALICE)
    (jmapd.data / "master.key").unlink()
    assert "master.key is missing" in jmapd.refusal("serve", "--any-ports", *TWO)


def test_the_server_ends_when_no_worker_can_be_started(jmapd):
    with jmapd.serving(*TWO) as server:
        (jmapd.data / "self-signed.crt").write_text("junk")
        for pid in workers(server):
            os.kill(pid, signal.SIGKILL)
        server.wait_for("No worker can be started. Cannot use the certificate")
        assert server.popen.wait() == 1
