"""A slip in a command that safeguards data must not pass for success."""

import base64

import pytest

from tests.harness.archive import place_hold
from tests.harness.outside import postgres_admin
from tests.harness.process import InProcess

on_sqlite = pytest.mark.parametrize("engine", ["sqlite"], indirect=True)


@pytest.mark.parametrize(
    "words",
    [
        "backup create backups",
        "backup release",
        "keys export recovery.key",
        "keys rotate",
        "keys reseal",
        "reconcile",
        "hold list",
        "export alice@example.org alice.zip",
        "recount",
    ],
)
def test_a_mistyped_data_folder_is_refused_and_nothing_is_made(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert "no store in" in InProcess(tmp_path / "mistyped", ["jmapd"]).refusal(*words.split())
    assert list(tmp_path.iterdir()) == []


def test_a_database_that_was_emptied_or_ruined_is_not_taken_for_a_store(tmp_path):
    jmapd = InProcess(tmp_path / "data", ["jmapd"])
    jmapd.run("upgrade")
    database = jmapd.data / "jmapd.sqlite"
    database.write_bytes(b"")
    for _ in range(2):
        assert "it is empty" in jmapd.refusal("backup", "create", tmp_path / "backups")
    assert jmapd.attempt("doctor")[0] == 3
    database.write_bytes(b"rubbish " * 1000)
    assert f"{database} is damaged" in jmapd.refusal("keys", "list")


@on_sqlite
def test_a_key_or_a_backup_that_would_land_beside_the_data_is_noticed(jmapd, tmp_path):
    disk = tmp_path / "unmounted"
    assert "mounted" in jmapd.refusal("keys", "export", disk / "recovery.key")
    assert "mounted" in jmapd.refusal("backup", "create", disk / "backups")
    assert "is a folder" in jmapd.refusal("keys", "export", tmp_path)
    assert not disk.exists() and jmapd.json("keys", "list")["recoveryKeyExportedAt"] is None

    status, _, warning = jmapd.attempt("backup", "create", jmapd.data / "backups")
    assert status == 0 and "inside the data folder" in warning


def test_a_restore_says_when_its_database_or_its_store_is_the_wrong_one(
    server, alice, jmapd, tmp_path
):
    jmapd.run("backup", "create", folder := tmp_path / "backups")
    restore = "backup", "restore", folder, "--recovery-key", jmapd.data / "master.key"
    other = InProcess(tmp_path / "other", ["jmapd"])
    assert "no store in" in other.refusal(*restore, "--account", alice.address)
    in_use = server.config.database or f"sqlite:///{jmapd.data / 'jmapd.sqlite'}"
    assert "holds a store already" in other.refusal(*restore, "--database", in_use)
    assert not (other.data / "master.key").exists()


def test_a_held_account_is_deleted_and_kept_with_retention_off(server, admin, alice, jmapd):
    server.set_retention(archiveDeletedAccountsFor=None)
    place_hold(alice)
    assert "hold" in jmapd.run("user", "delete", alice.address)
    server.finish_tasks()
    [kept] = jmapd.json("user", "deleted", "list")
    assert (kept["addresses"], kept["keptUntil"]) == ([alice.address], "9999-12-31T23:59:59Z")


def test_an_emptied_database_is_not_set_up_anew_but_is_restored_into(tmp_path, empty_database):
    def node(name):
        return InProcess(tmp_path / name, ["jmapd"])

    url = empty_database or f"sqlite:///{tmp_path}/mail.sqlite"
    first, key = node("first"), ("--master-key", tmp_path / "given.key")
    key[1].write_bytes(base64.b64encode(bytes(range(32))))
    first.run("upgrade", "--database", url, *key)
    first.add_user("alice@example.org")
    assert node("second").json("user", "list", "--database", url, *key)
    first.run("backup", "create", tmp_path / "b")

    def empty():
        if empty_database:
            postgres_admin(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
            postgres_admin(f"CREATE DATABASE {url.rpartition('/')[2]}")
        else:
            (tmp_path / "mail.sqlite").write_bytes(b"")

    empty()
    # `upgrade` opens the store as `serve` does.
    for name, *words in ("first", "upgrade"), ("first", "user", "list"), ("second", "upgrade"):
        assert "has had one" in node(name).refusal(*words)
    first.run("backup", "restore", tmp_path / "b")
    assert [each["address"] for each in first.json("user", "list")] == ["alice@example.org"]

    empty()
    (first.data / "store.made").unlink()
    assert first.json("user", "list") == []


@pytest.mark.parametrize("url", ["s3:/bucket", "s3:bucket", "S3://bucket", "file:/large"])
def test_a_mistyped_blob_store_is_not_taken_for_a_folder(tmp_path, url):
    refusal = InProcess(tmp_path / "data", ["jmapd"]).refusal("upgrade", "--blobs", url)
    assert "s3://bucket/prefix" in refusal
