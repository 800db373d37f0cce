"""The routes for monitors."""

import re
import socket

import pytest

from tests.harness import sending, smtp
from tests.harness.evidence import large_message
from tests.harness.messages import message
from tests.harness.monitoring import Metrics, get, readiness, until
from tests.harness.outside import postgres_admin
from tests.harness.process import CHECKOUT
from tests.harness.signing_in import EVERYWHERE, accepted_by

pytestmark = pytest.mark.settings(metrics_port=0)


@pytest.fixture(autouse=True)
def _always_check(monkeypatch):
    monkeypatch.setattr("capabilities.monitoring.readiness.FRESH_SECONDS", 0)


def series(metrics):
    return {(each.name, *sorted(each.labels.items())) for each in metrics.samples}


def test_work_is_counted_in_series_that_no_client_can_add_to(server, alice, admin):
    before, raw = Metrics(server), message()
    smtp.send(server, raw, "alice@example.org", "bob@example.org")
    smtp.send(server, raw, "alice@example.org", "bob@example.org", port="lmtp")
    assert smtp.rcpt_code(server, "nobody@example.org") == 550
    assert accepted_by(server, alice.address, "wrong") == set()
    assert alice.http("GET", "/no/such/path").status == 404
    alice.imap("INBOX")
    until(lambda: Metrics(server)("connections_open") == 1)

    after = Metrics(server)
    assert series(after) == series(before)
    assert "example" not in after.text
    assert after("connections_open", protocol="imap") == 1
    assert after("connections_total", protocol="smtp") == 2
    for protocol in "smtp", "lmtp":
        assert after("deliveries_total", protocol=protocol, outcome="accepted") == 2
        assert after("received_bytes_total", protocol=protocol) == len(raw)
        assert after("request_duration_seconds_count", protocol=protocol) == 1
    assert after("deliveries_total", outcome="refused") == 1
    for protocol in EVERYWHERE:
        assert after("sign_in_failures_total", protocol=protocol, reason="password") == 1, protocol
    for protocol in EVERYWHERE - {"submission"}:
        assert after("request_duration_seconds_sum", protocol=protocol) > 0, protocol
    assert after("http_responses_total", protocol="api", status="4xx") == 1
    assert series_of_admin(admin) == {each.name for each in after.samples}


def series_of_admin(admin):
    return set(re.findall(r"^\w+", admin.http("GET", "/metrics").body.decode(), re.M))


def test_the_manual_has_every_metric_and_no_other(server):
    served = set(re.findall(r"^# TYPE (jmapd_\w+)", Metrics(server).text, re.M))
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"^\| `(jmapd_\w+)`", manual, re.M)) == served


def test_a_task_that_waits_or_fails_shows(server, alice):
    with sending.running_sink() as sink:
        sink.replies["DATA"] = "451 Not now"
        sending.use_relay(server, f"smtp://127.0.0.1:{sink.port}")
        sending.send(alice, sending.letter("carol@example.net"))
        server.finish_tasks()
    metrics = Metrics(server)
    assert metrics("task_attempts_total", outcome="retry") == 1
    assert metrics("tasks", topic="Relay", state="later") == metrics("tasks", topic="Relay") == 1


def test_it_is_not_ready_while_the_folder_of_blobs_is_away(server, alice):
    assert readiness(server, "http") == (200, set())
    server.deliver(alice, large_message(1))
    server.run(server.services.indexer.catch_up, alice.number)
    folder = server.config.data / "blobs"
    away = folder.rename(folder.with_name("unmounted"))
    assert readiness(server) == readiness(server, "http") == (503, {"blobs"})
    assert Metrics(server).by("jmapd_store_up", "part") == {"database": 1, "blobs": 0}
    assert get(server, "/healthz", "http")[0] == 200
    away.rename(folder)
    assert readiness(server) == (200, set())


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_it_is_not_ready_while_the_bucket_is_away(server, bucket):
    url, _, moto = bucket
    server.restart(blobs=url)
    assert readiness(server) == (200, set())
    moto.stop()
    assert readiness(server) == (503, {"blobs"})


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_it_is_not_ready_while_the_database_is_away(server):
    name = server.config.database.rpartition("/")[2]
    postgres_admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres_admin(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname='{name}'")
    status, failing = readiness(server)
    assert (status, "database" in failing) == (503, True)
    assert Metrics(server)("store_up", part="database") == 0
    assert get(server, "/healthz")[0] == 200
    postgres_admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    until(lambda: readiness(server) == (200, set()))


def test_the_port_for_monitors_serves_nothing_else_and_keeps_nobody(server, monkeypatch):
    assert get(server, "/jmap/session")[0] == 404
    monkeypatch.setattr("jmapd.monitoring.listener.SCRAPE_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", server.endpoints["metrics"]), 30) as silent:
        assert silent.recv(1) == b""
