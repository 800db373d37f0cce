"""A real `jmapd serve`, under an operator's commands and signals."""

import base64
import hashlib
import json
import os
import re
import signal
import smtplib
import socket
import sqlite3
import ssl
from contextlib import closing

import pytest

from jmapd.config import Config
from jmapd.tls import server_context
from tests.harness.messages import message
from tests.harness.process import Client, InProcess, Jmapd

ALICE = "alice@example.org"


@pytest.fixture
def jmapd(tmp_path):
    return Jmapd(tmp_path / "data")


def add_alice(jmapd):
    InProcess(jmapd.data, ["jmapd"]).add_user(ALICE)


def test_the_first_start_shows_a_password_once_and_a_signal_stops_it_cleanly(jmapd):
    with jmapd.serving("--keep-deleted", "30 days", "--pop3-port", "off") as server:
        password = re.search(r"password: (\S+)", server.output)[1]
        Client(server, "admin@example.org", password).imap("INBOX")
        assert "30 days" in server.output
        assert "pop3" not in server.endpoints
        assert server.stop(signal.SIGTERM) == 0
        assert "Traceback" not in server.output
    assert not (jmapd.data / "endpoints.json").exists()
    assert [path for path in jmapd.data.rglob("*") if path.stat().st_mode & 0o077] == []

    with jmapd.serving("--keep-deleted", "1d") as server:
        assert "password: " not in server.output
        assert "30 days" in server.output
        assert server.stop(signal.SIGINT) == 0


def test_a_second_server_on_a_folder_says_so_and_leaves_the_first_its_endpoints(jmapd):
    with jmapd.serving() as first:
        assert "Another server" not in first.output
        assert "retention set --items 30d" in first.output
        assert str(jmapd.data / "master.key") in first.output
        with jmapd.serving() as second:
            assert "Another server is already running" in second.output
            assert second.endpoints != first.endpoints
            assert second.stop() == 0
        assert json.loads((jmapd.data / "endpoints.json").read_text()) == first.endpoints
        assert first.stop() == 0
    assert [*jmapd.data.glob("endpoints*"), *jmapd.data.glob("serving*")] == []


def test_a_kill_just_after_the_250_loses_nothing(jmapd, empty_database):
    large = base64.encodebytes(hashlib.shake_128().digest(300_000)).replace(b"\n", b"\r\n")
    sent = [message(f"Number {n}", large if n % 2 else "Short.\r\n") for n in range(6)]
    with jmapd.serving(*(["--database", empty_database] if empty_database else [])) as server:
        add_alice(jmapd)
        with closing(smtplib.SMTP("127.0.0.1", server.endpoints["smtp"], "client.example")) as smtp:
            for raw in sent:
                smtp.sendmail("sender@example.net", ALICE, raw)
            server.stop(signal.SIGKILL)

    with jmapd.serving() as server:
        fetched = Client(server, ALICE).imap("INBOX").fetch("1:*", "(BODY.PEEK[])")[1][::2]
        assert [kept[-len(raw) :] for (_, kept), raw in zip(fetched, sent, strict=True)] == sent
    assert (jmapd.data / "jmapd.sqlite").exists() == (empty_database is None)


def test_sighup_brings_a_renewed_certificate_and_a_broken_one_changes_nothing(jmapd, tmp_path):
    def issue(name):
        server_context(Config(data=tmp_path / name))
        for part in ("crt", "key"):
            (tmp_path / part).write_bytes((tmp_path / name / f"self-signed.{part}").read_bytes())
        return ssl.create_default_context(cafile=tmp_path / name / "self-signed.crt")

    def greeting(trust):
        with socket.create_connection(("127.0.0.1", server.endpoints["imaps"]), 30) as plain:
            return trust.wrap_socket(plain, server_hostname="localhost").recv(4)

    old = issue("old")
    options = "--tls-certificate", tmp_path / "crt", "--tls-key", tmp_path / "key"
    with jmapd.serving(*options) as server:
        assert greeting(old) == b"* OK"
        (tmp_path / "key").write_text("half written")
        server.popen.send_signal(signal.SIGHUP)
        server.wait_for("The old certificate stays")
        assert greeting(old) == b"* OK"

        new = issue("new")
        server.popen.send_signal(signal.SIGHUP)
        server.wait_for("Reloaded")
        assert greeting(new) == b"* OK"


def test_data_that_cannot_be_opened_is_refused_by_name_and_left_alone(jmapd):
    add_alice(jmapd)
    key = jmapd.data / "master.key"
    right = key.read_bytes()

    key.unlink()
    assert f"master key {key} is missing" in jmapd.refusal("serve", "--any-ports")
    assert not key.exists()
    key.write_bytes(base64.b64encode(os.urandom(32)))
    assert "master key is not the one" in jmapd.refusal("serve", "--any-ports")
    key.write_bytes(right)
    assert [user["address"] for user in jmapd.json("user", "list")] == [ALICE]

    with closing(sqlite3.connect(jmapd.data / "jmapd.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "9999, from a newer release" in jmapd.refusal("upgrade")

    (jmapd.data / "jmapd.sqlite").write_bytes(b"Something else." * 100)
    assert "not a database" in jmapd.refusal("user", "list")
    (jmapd.data / "jmapd.sqlite").unlink()
    assert "no database at" in jmapd.refusal("serve", "--any-ports")


def test_a_database_that_is_down_is_named_without_its_password(jmapd):
    with socket.socket() as unanswering:
        unanswering.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{unanswering.getsockname()[1]}/mail"
        error = jmapd.refusal("serve", "--any-ports", "--database", url)
        assert "database" in error
        assert "hunter2" not in error

        add_alice(jmapd)
        assert "holds a SQLite store" in jmapd.refusal("user", "list", "--database", url)
