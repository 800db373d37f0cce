"""A full disk or a store that is down: every protocol says "later", and nothing is lost."""

import imaplib
import poplib
import random
import shutil
import smtplib
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from storage.clock import HOUR
from storage.db.sqlite import SqliteDatabase
from storage.errors import Unavailable
from tests.harness import smtp
from tests.harness.archive import archive, maintain, restore
from tests.harness.jmap import error_of
from tests.harness.messages import message
from tests.harness.outside import postgres_admin
from tests.harness.sending import delivered, draft, envelope, letter, send, submission_client
from tests.harness.sieve import ManageSieve, stored

MB = 1024**2


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex("\n", 38).replace("\n", "\r\n") + "\r\n"


def pop3(user):
    client = poplib.POP3("127.0.0.1", user.server.endpoints["pop3"], timeout=60)
    client.user(user.address)
    return closing(client)


def smtp_answer(client, raw, sender=smtp.SENDER):
    """The first refusal of a transaction, or its last reply."""
    client.mail(sender)
    if (answer := client.rcpt("alice@example.org"))[0] != 250:
        return answer
    return client.data(raw)


@contextmanager
def reserve_reached(server, _monkeypatch):
    space = server.services.store.space
    before, space.reserve, space._room = space.reserve, 2**60, 0
    yield
    space.reserve = before


@contextmanager
def database_full(server, monkeypatch):
    async def refuse(_unit):
        raise Unavailable("The database cannot be used just now: database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(server.services.store.db, "_write", refuse)
        yield


@contextmanager
def blobs_down(server, _monkeypatch):
    folder = server.config.data / "blobs"
    away = folder.rename(folder.with_name("away"))
    folder.touch()
    yield
    folder.unlink()
    away.rename(folder)


@contextmanager
def database_down(server, monkeypatch):
    def refuse(*_):
        raise Unavailable("The database cannot be used just now: disk I/O error")

    if server.config.database is None:
        with monkeypatch.context() as patch, database_full(server, patch):
            patch.setattr(SqliteDatabase, "read_blocking", refuse)
            yield
        return
    name = server.config.database.rpartition("/")[2]
    postgres_admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres_admin(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    try:
        yield
    finally:
        postgres_admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@pytest.mark.parametrize("trouble", [reserve_reached, database_full, blobs_down])
def test_new_content_is_put_off_while_signing_in_and_reading_work(
    server, alice, monkeypatch, trouble
):
    small, large = message("Small"), letter(body=noise(100_000))
    server.deliver(alice, small)
    to_send = draft(alice, large)
    to_import = {"blobId": alice.upload(large), "mailboxIds": {alice.mailbox("Inbox"): True}}
    script = "".join(f"# {line}\r\n" for line in noise(80_000).split()) + "keep;"
    code = (452, b"4.3.1") if trouble is reserve_reached else (451, b"4.3.0")

    with trouble(server, monkeypatch):
        for port in "smtp", "lmtp":
            with smtp.connect(server, port) as client:
                status, text = smtp_answer(client, large)
                assert (status, text[:5]) == code
        with submission_client(alice) as client:
            status, text = smtp_answer(client, large, alice.address)
            assert (status, text[:5]) == code
        imap = alice.imap("INBOX")
        status, [text] = imap.append("INBOX", None, None, large)
        assert status == "NO" and text.startswith(b"[UNAVAILABLE]")
        with ManageSieve(server) as client:
            client.sign_in(alice)
            assert client.ask('PUTSCRIPT "big"', script).startswith("NO (TRYLATER)")
        assert alice.http("POST", f"/jmap/upload/{alice.account_id}/", large).status == 503
        assert error_of(alice, "Email/import", emails={"m": to_import}) == "serverUnavailable"
        assert error_of(alice, "EmailSubmission/set", create={"s": to_send}) == "serverUnavailable"

        assert imap.fetch("1", "(BODY[])")[1][0][1] == small
        with pop3(alice) as client:
            client.pass_(alice.password)
            assert b"Subject: Small" in client.retr(1)[1]
        [found] = alice.call("Email/query", filter={"subject": "small"})["ids"]
        [email] = alice.call("Email/get", ids=[found])["list"]
        assert alice.download(email["blobId"]) == small

    smtp.send(server, large)
    assert len(stored(alice)) == 3 and alice.call("EmailSubmission/get")["list"] == []


def test_with_the_database_down_no_password_or_address_is_called_wrong(server, alice, monkeypatch):
    server.deliver(alice, raw := message())
    imap, lmtp = alice.imap("INBOX"), smtp.connect(server, "lmtp")
    lmtp.mail(smtp.SENDER)
    lmtp.rcpt(alice.address)

    with lmtp, pop3(alice) as pop:
        pop.pass_(alice.password)
        pop.dele(1)
        with database_down(server, monkeypatch):
            assert lmtp.data(raw)[0] == smtp_answer(lmtp, raw)[0] == 451
            assert imap.append("INBOX", None, None, raw)[1][0].startswith(b"[UNAVAILABLE]")
            with pytest.raises(poplib.error_proto, match="SYS/TEMP"):
                pop.quit()

            with pytest.raises(imaplib.IMAP4.error, match="UNAVAILABLE"):
                alice.imap()
            with pop3(alice) as client, pytest.raises(poplib.error_proto, match="SYS/TEMP"):
                client.pass_(alice.password)
            refused = pytest.raises(smtplib.SMTPAuthenticationError, match="454")
            with smtp.connect(server, "submission") as client, refused:
                client.login(alice.address, alice.password)
            with ManageSieve(server) as client:
                assert client.sign_in(alice).startswith("NO (TRYLATER)")
            for method, path in ("GET", "/jmap/session"), ("PROPFIND", "/dav/"):
                assert alice.http(method, path).status == 503

    assert imap.append("INBOX", None, None, raw)[0] == "OK"
    assert stored(alice) == [raw, raw]


def test_a_clean_up_waits_for_the_blob_store_and_logs_no_crash(
    server, admin, alice, monkeypatch, caplog
):
    async def refuse(*_, **__):
        raise Unavailable("The S3 bucket cannot be read just now")

    server.deliver(alice, message())
    task = {"@type": "StoreMaintenance", "maintenanceType": "purgeData"}
    with monkeypatch.context() as patch:
        patch.setattr(server.services.indexer, "catch_up", refuse)
        admin.call("x:Task/set", create={"t": task})
        server.finish_tasks()
    assert "waits: The S3 bucket cannot be read" in caplog.text
    assert not any(record.exc_info for record in caplog.records)
    assert [each["status"]["@type"] for each in admin.call("x:Task/get")["list"]] == ["Retry"]

    server.clock.advance(HOUR)
    server.finish_tasks()
    assert admin.call("x:Task/get")["list"] == []


def test_queued_mail_waits_for_a_volume_that_is_not_mounted(server, alice, bob):
    later = envelope(bob.address, HOLDFOR="60")
    id_ = send(alice, letter(body=noise(100_000)), envelope=later)
    [email] = alice.emails("blobId")
    folder = server.config.data / "blobs"
    away = folder.rename(folder.with_name("away"))
    folder.mkdir()

    server.clock.advance(HOUR)
    server.finish_tasks()
    assert delivered(alice, id_) == {bob.address: "queued"}
    path = f"/jmap/download/{alice.account_id}/{email['blobId']}/file"
    assert alice.http("GET", path).status == 503

    away.replace(folder)
    server.clock.advance(HOUR)
    server.finish_tasks()
    assert delivered(alice, id_) == {bob.address: "yes"}


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
@pytest.mark.parametrize("size", [60_000, 300_000])
@pytest.mark.settings(disk_reserve=10 * MB)
def test_purging_below_the_reserve_makes_room_again(server, admin, alice, monkeypatch, size):
    def used():
        files = (path for path in server.config.data.rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files)

    def is_taken():
        with smtp.connect(server) as client:
            return smtp_answer(client, message())[0] == 250

    first, *others = archive(alice, *(message(body=noise(size, n)) for n in range(2 * MB // size)))
    maintain(admin)
    capacity = used() + 10 * MB - 100_000
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=capacity - used()))
    server.restart()
    assert not is_taken()

    assert restore(alice, first)["updated"]
    [email] = alice.emails("id")
    assert alice.call("Email/set", destroy=[email["id"]])["destroyed"]
    assert alice.call("ArchivedItem/set", destroy=others)["destroyed"] == others

    deadline = time.monotonic() + 30
    while not is_taken():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.settings(disk_reserve=10 * MB)
def test_an_upload_of_unknown_length_stops_at_the_reserve(server, alice, monkeypatch):
    def objects():
        return [path for path in (server.config.data / "blobs").rglob("*") if path.is_file()]

    def usage(_):
        return SimpleNamespace(free=11 * MB - sum(path.stat().st_size for path in objects()))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    server.restart()
    chunks = (random.Random(number).randbytes(MB // 4) for number in range(8))
    answer = alice.http("POST", f"/jmap/upload/{alice.account_id}/", chunks)
    assert answer.status == 503 and "nearly full" in answer.json()["detail"]
    assert objects() == [] and alice.upload(b"small")
