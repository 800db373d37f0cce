"""Backups of running servers, and what comes back from them."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select

from capabilities.evidence import backups
from storage.backups import writing
from storage.backups.tables import SAVED
from storage.clock import DAY, HOUR
from storage.errors import Unavailable
from storage.tables import metadata
from tests.harness import accounts, calendars, contacts, dav, directory
from tests.harness import files as webdav
from tests.harness.archive import archive, lift_holds, maintain, place_hold, restore
from tests.harness.evidence import all_mail, api, flip_a_bit, large_message, objects, serving
from tests.harness.killing import killer
from tests.harness.messages import message
from tests.harness.outside import database
from tests.harness.process import InProcess
from tests.harness.sending import (
    envelope,
    is_signed,
    letter,
    published,
    running_sink,
    send,
    use_relay,
)
from tests.harness.user import MethodError


@pytest.fixture
def folder(server, tmp_path):
    server.restart(backups=tmp_path / "b")
    return tmp_path / "b"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def contents(data):
    with closing(sqlite3.connect(data / "jmapd.sqlite")) as db:
        rows = [db.execute(f'SELECT * FROM "{table.name}"').fetchall() for table in SAVED]
    return (data / "master.key").read_bytes(), rows, set(files(data))


def verdicts(admin):
    findings = admin.http("GET", "/api/doctor?quick=1").json()["findings"]
    return {each["check"]: each["severity"] for each in findings}


def uid_validity(user):
    return int(user.imap("INBOX").response("UIDVALIDITY")[1][0])


def every_row(tx):
    return {t.name: tx.execute(select(t).order_by(*t.primary_key)).all() for t in SAVED}


def test_an_empty_machine_is_restored_from_a_backup_and_the_recovery_key(
    server, alice, bob, admin, jmapd, tmp_path, empty_database
):
    folder, key, new = tmp_path / "b", tmp_path / "recovery", InProcess(tmp_path / "new", ["jmapd"])
    [deleted] = archive(alice, gone := large_message(1))
    mail = [message("A rhubarb pie", "with custard\r\n"), large_message(2, 700_000)]
    for raw in mail:
        server.deliver(alice, raw)
    hold, records = place_hold(bob), published(server)
    use_relay(server, "smtp://127.0.0.1:1")
    later = envelope("carol@example.net", HOLDFOR="600")
    send(alice, sent := letter("carol@example.net"), envelope=later)
    (config := tmp_path / "elsewhere.toml").write_text(
        f'data = "{server.config.data}"\nhostname = "mail.example.org"\nrelay = "smtp://u:hush@r"\n'
    )
    kept_card = contacts.store(alice, contacts.vcard("Kept"))
    jmapd.run("backup", "create", folder, "--config", config)
    for secret in b"custard", b"rhubarb", b"alice", b"argon2", b"hush":
        assert not any(secret in data for data in files(folder).values())

    # F8: the backup is older than a rotation, a retirement and a new master key.
    needed = admin.http("GET", "/api/keys").json()["masterKey"]
    for step in "keys/rotate", "maintenance/reseal", "keys/retire", "keys/replace-master":
        api(admin, step)
    jmapd.run("keys", "export", key)
    assert jmapd.json("backup", "verify", folder)["blobs"] >= 5
    lost = alice.add_email(message("Lost with the machine"))
    state, validity = alice.call("Email/get", ids=[])["state"], uid_validity(alice)
    lost_uid = alice.imap("INBOX").uid("SEARCH", "SUBJECT", "Lost")[1][0]
    contacts.store(alice, contacts.vcard("Lost"), "lost.vcf")
    _, token = dav.sync(alice, book := contacts.book_url(alice))

    url = ["--database", empty_database] if empty_database else []
    assert needed in new.refusal("backup", "restore", folder, *url)
    other = InProcess(tmp_path / "other", ["jmapd"])
    other.run("upgrade")
    before, wrong = contents(other.data), ["--recovery-key", other.data / "master.key"]
    assert needed in other.refusal("backup", "restore", folder)
    assert needed in new.refusal("backup", "restore", folder, *url, *wrong)
    assert needed in InProcess(None, ["jmapd"]).refusal("backup", "verify", folder, *wrong)
    assert (contents(other.data), new.data.exists()) == (before, False)
    assert "store here already" in jmapd.refusal("backup", "restore", folder)

    report = new.json("backup", "restore", folder, "--recovery-key", key, *url)
    assert (report["paused"], report["pendingSends"]) == (True, 1)
    settings = (new.data / "jmapd.toml").read_text()
    assert settings == 'hostname = "mail.example.org"\nrelay = "smtp://u:hush@r"\n'
    with (
        running_sink() as sink,
        serving(server, new.data, empty_database, relay=f"smtp://127.0.0.1:{sink.port}") as again,
    ):
        alice, admin = again.user(alice.address), again.user(admin.address)
        assert all_mail(alice) == sorted([*mail, sent])
        assert len(alice.call("Email/query", filter={"body": "custard"})["ids"]) == 1
        assert [each["id"] for each in admin.call("LegalHold/get")["list"]] == [hold]

        newcomers = [alice.add_email(message(f"New {n}")) for n in range(3)]
        assert lost not in newcomers
        assert lost_uid in alice.imap("INBOX").uid("SEARCH", "SUBJECT", "New")[1][0].split()
        assert uid_validity(alice) > validity
        with pytest.raises(MethodError, match="cannotCalculateChanges"):
            alice.call("Email/changes", sinceState=state)
        assert {e["id"] for e in alice.emails("id")} > set(newcomers)
        assert alice.call("Email/get", ids=[lost])["notFound"] == [lost]
        new_card = contacts.store(alice, contacts.vcard("New"), "new.vcf")
        assert "valid-sync-token" in dav.sync_report(alice, book, token).body.decode()
        assert dav.sync(alice, book)[0].keys() == {kept_card, new_card}
        assert again.add_user("dave@example.org").number > bob.number
        assert alice.download(alice.archived()[0]["blobId"]) == gone

        again.clock.advance(HOUR)
        again.finish_tasks()
        assert sink.messages == []
        assert "backup release" in new.refusal("cleanup")
        assert api(admin, "maintenance/reconcile?collect=1")["suppressedBecause"]
        assert verdicts(admin)["restore_paused"] == "degraded"
        assert api(admin, "backups/release") == {"released": True, "pendingSends": 1}
        assert "restore_paused" not in verdicts(admin)
        again.finish_tasks()
        assert is_signed(sink.messages[0].raw, records)
        maintain(admin)
        assert restore(alice, deleted)["updated"]
    assert new.json("backup", "create", folder, "--keep", "1")["pruned"] == [report["id"]]

    # A fresh install keeps its own master key, and its own settings.
    (other.data / "jmapd.toml").write_text("")
    assert "keys export" in other.run("backup", "restore", folder, "--recovery-key", key)
    assert (other.data / "master.key").read_bytes() == before[0]
    assert (other.data / "jmapd.restored.toml").read_text() == settings
    with serving(server, other.data) as again:
        assert gone in all_mail(again.user(alice.address))


def test_a_move_to_the_other_database_keeps_every_row_and_every_cache(
    server, alice, admin, jmapd, folder, engine, tmp_path, bucket
):
    archive(alice, message())
    server.deliver(alice, raw := large_message(1))
    alice.upload(b"not yet used")
    state, validity = alice.call("Email/get", ids=[])["state"], uid_validity(alice)
    new = InProcess(tmp_path / "new", ["jmapd"])
    key = "--recovery-key", server.config.data / "master.key"
    api(admin, "backups")
    assert "running server" in new.refusal("backup", "restore", folder, "--move", *key)

    before = server.read(every_row)
    with database("postgres" if engine == "sqlite" else "sqlite") as url:
        server.stop()
        jmapd.run("backup", "create", folder)
        server.start()
        store = ["--blobs", bucket[0], *(["--database", url] if url else [])]
        assert not new.json("backup", "restore", folder, "--move", *key, *store)["paused"]
        with serving(server, new.data, url, blobs=bucket[0]) as again:
            after = again.read(every_row)
            differing = {name for name in before if before[name] != after[name]}
            assert differing <= {"audit_events", "settings", "credentials"}
            alice = again.user(alice.address)
            assert (all_mail(alice), uid_validity(alice)) == ([raw], validity)
            new_id = alice.add_email(message())
            assert alice.call("Email/changes", sinceState=state)["created"] == [new_id]
            assert new.json("backup", "create", tmp_path / "from the bucket")["missingCount"] == 0
    assert len(files(tmp_path / "from the bucket/objects")) == 1


def test_the_doctor_minds_the_age_of_the_last_backup(server, admin, folder):
    assert verdicts(admin)["backup"] == "degraded"
    api(admin, "backups")
    server.clock.advance(DAY + HOUR)
    assert verdicts(admin)["backup"] == "ok"
    server.clock.advance(DAY)
    assert verdicts(admin)["backup"] == "degraded"


def test_only_the_search_index_is_left_out():
    assert metadata.tables.keys() - {t.name for t in SAVED} == {"search_queue", "search_texts"}


def test_backups_share_what_is_unchanged_and_are_pruned(
    server, alice, admin, jmapd, folder, monkeypatch, tmp_path
):
    monkeypatch.setattr(writing, "_RUN_BYTES", 16 * 1024)
    [doomed] = archive(alice, large_message(0))
    for seed in range(1, 40):
        server.deliver(alice, large_message(seed, 20_000))
    server.deliver(alice, large_message(40))
    first = api(admin, "backups")
    alice.call("ArchivedItem/set", destroy=[doomed])
    server.deliver(alice, message())
    second = api(admin, "backups", keep=2)
    assert (second["written"] < first["written"] / 5, second["pruned"]) == (True, [])
    assert len(files(folder / "objects")) == 2
    server.clock.advance(-DAY)
    third = api(admin, "backups", keep=1)
    assert third["pruned"] == [first["id"], second["id"]]
    assert len(files(folder / "objects")) == 1
    assert (
        sum(map(len, (files(folder / "rows") | files(folder / "objects")).values()))
        == third["size"]
    )
    assert api(admin, "backups/verify")["damaged"] == []
    assert [each["id"] for each in jmapd.json("backup", "list", folder)] == [third["id"]]
    api(admin, "backups/verify", 404, id="../" + first["id"])
    api(admin, "backups", 400, keep=0)

    assert "not empty" in jmapd.refusal("backup", "create", server.config.data)
    other = InProcess(tmp_path / "other", ["jmapd"])
    other.run("upgrade")
    assert "another server" in other.refusal("backup", "create", folder, "--keep", "1")


def test_damage_is_named_and_costs_only_what_it_touches(server, alice, admin, folder, tmp_path):
    mail = [large_message(seed) for seed in range(3)]
    for raw in mail:
        server.deliver(alice, raw)
    lost = objects(server)[0]
    lost.unlink()
    taken = api(admin, "backups")
    assert (taken["missingCount"], lost.name in taken["missing"][0]) == (1, True)
    flip_a_bit(rotten := min(files(folder / "objects")))
    found = api(admin, "backups/verify")
    assert (found["damagedCount"], found["restorable"]) == (2, True)
    assert rotten.name in str(found["damaged"])

    new = InProcess(tmp_path / "new", ["jmapd"])
    words = "backup", "restore", folder, "--recovery-key", server.config.data / "master.key"
    assert "All was restored but" in new.refusal(*words)
    with serving(server, new.data) as again:
        assert len(again.user(alice.address).emails("id")) == 3
        assert api(again.user(admin.address), "maintenance/reconcile")["missingCount"] == 1
    shutil.rmtree(new.data)
    rotten.unlink()
    for path in files(folder / "rows"):
        flip_a_bit(path)
    taken = api(admin, "backups", keep=1)
    assert (taken["pruned"], "older backup" in taken["notPrunedBecause"]) == ([], True)
    assert api(admin, "backups/verify")["damagedCount"] == 1

    for path in files(folder / "rows"):
        flip_a_bit(path)
    assert "nothing was changed" in new.refusal(*words)
    manifest = folder / f"backups/{taken['id']}.json"
    manifest.write_bytes(manifest.read_bytes().replace(b'"wasServing":true', b'"wasServing":false'))
    assert "manifest" in new.refusal(*words)
    assert not new.data.exists()


def test_a_running_backup_is_one_snapshot_and_defers_deletions(
    server, alice, admin, folder, monkeypatch, tmp_path
):
    [doomed] = archive(alice, large_message(1))
    dump, copy = writing._TableWriter.dump, writing._copy_objects
    waiting = [lambda: alice.call("ArchivedItem/set", destroy=[doomed]), lambda: maintain(admin)]
    waiting += [lambda: server.deliver(alice, message())] * 3
    waiting.append(lambda: api(admin, "backups", 409))

    async def interrupted(*arguments):
        if waiting:
            await writing.asyncio.to_thread(waiting.pop(0))
        return await dump(*arguments)

    async def late(*arguments):
        await server._server.worker.drain()
        await copy(*arguments)

    monkeypatch.setattr(writing._TableWriter, "dump", interrupted)
    monkeypatch.setattr(writing, "_copy_objects", late)
    assert api(admin, "backups")["missingCount"] == 0
    server.finish_tasks()
    assert (waiting, objects(server)) == ([], [])
    found = api(admin, "backups/verify")
    assert (found["blobs"], found["damaged"]) == (1, [])


def test_a_backup_that_is_killed_leaves_the_others_whole(server, alice, admin, folder):
    api(admin, "backups")
    with killer(server) as run:
        for after, steps in ("_end_run", 2), ("_copy_objects", 8), ("prune", 6), ("prune", 10**9):
            server.deliver(alice, large_message(steps))
            was_killed = run(["backup", "create", folder, "--keep", "1"], after, steps)
            assert was_killed == (steps < 10**9)
            for each in admin.http("GET", "/api/backups").json()["backups"]:
                assert api(admin, "backups/verify", id=each["id"])["damaged"] == []
    assert (len(files(folder / "backups")), len(files(folder / "objects"))) == (2, 4)


def layout(user):
    boxes = {box["id"]: box for box in user.call("Mailbox/get")["list"]}

    def path(id_):
        return f"{path(boxes[id_]['parentId'])}/{boxes[id_]['name']}" if id_ else ""

    emails = user.emails("blobId", "mailboxIds", "keywords", "receivedAt")
    return {
        user.download(e["blobId"]): (
            set(map(path, e["mailboxIds"])),
            e["keywords"],
            e["receivedAt"],
        )
        for e in emails
    }


def test_one_account_is_merged_into_a_running_server(server, alice, bob, admin, jmapd, folder):
    archive(alice, old := message("Deleted before"))
    work = alice.add_mailbox("Work")
    bills = alice.add_mailbox("Bills", parentId=work)
    raws = [message("Bill", message_id="<b@x>"), message("Re: Bill", in_reply_to="<b@x>")]
    raws += [large_message(1), large_message(2), message("Moved")]
    purged, archived = (alice.add_email(raw, bills, keywords={"$seen": True}) for raw in raws[:2])
    large = alice.add_email(raws[2], work, alice.mailbox("Inbox"))
    moved = [alice.add_email(raw) for raw in raws[3:]][1]
    script = {"name": "mine", "blobId": alice.upload(b"keep;")}
    [script] = alice.call("SieveScript/set", create={"s": script})["created"].values()
    server.deliver(bob, message("Bob's"))
    as_it_was, bobs = layout(alice), layout(bob)
    api(admin, "backups")

    alice.call("Email/set", destroy=[purged, large])
    alice.call("SieveScript/set", destroy=[script["id"]])
    alice.call("ArchivedItem/set", destroy=alice.call("ArchivedItem/query")["ids"])
    alice.call("Email/set", destroy=[archived], update={moved: {"mailboxIds": {work: True}}})
    assert alice.call("Mailbox/set", destroy=[bills])["destroyed"]
    server.deliver(alice, message("Newer"))
    expected, state = as_it_was | layout(alice), alice.call("Email/get", ids=[])["state"]
    server.finish_tasks()
    for path in objects(server):
        path.unlink()

    merged = api(admin, "backups/restore", account="Alice@Example.org")
    assert (merged["restored"], merged["archived"], merged["present"]) == (4, 1, 2)
    assert (layout(alice), layout(bob)) == (expected, bobs)
    assert len(alice.call("Email/changes", sinceState=state)["created"]) == 3
    assert [alice.download(each["blobId"]) for each in alice.archived()] == [old]
    assert [each["name"] for each in alice.call("SieveScript/get")["list"]] == ["mine"]
    assert len({each["threadId"] for each in alice.emails("threadId")}) == 5
    again = jmapd.json("backup", "restore", folder, "--account", alice.address)
    assert (again["restored"], again["archived"], again["present"]) == (0, 0, 7)

    server.set_quota(bob, size=50_000)
    assert "quota" in jmapd.refusal(
        "backup", "restore", folder, "--account", alice.address, "--into", bob.address
    )
    server.set_quota(bob)
    api(admin, "backups/restore", account=alice.address, into=bob.address)
    assert layout(bob) == as_it_was | bobs
    assert len({each["threadId"] for each in bob.emails("threadId")}) == 5
    api(admin, "backups/restore", 404, account="nobody@example.org")


def test_contacts_are_merged_into_their_address_books(server, alice, bob, admin, folder):
    contacts.store(alice, contacts.vcard("Kept"), "kept.vcf")
    assert alice.http("MKCOL", work := contacts.book_url(alice, "work")).status == 201
    contacts.store(alice, contacts.vcard("Lost"), "lost.vcf", "work")
    api(admin, "backups")
    edited = contacts.vcard("Kept", "NOTE:newer")
    assert contacts.put(alice, contacts.book_url(alice) + "kept.vcf", edited).status == 204
    assert alice.http("DELETE", work).status == 204
    alice.call("ArchivedItem/set", destroy=alice.call("ArchivedItem/query")["ids"])

    merged = api(admin, "backups/restore", account=alice.address)
    assert (merged["restored"], merged["present"]) == (1, 1)
    assert contacts.stored(alice) == {"kept.vcf": edited}
    assert contacts.stored(alice, work) == {"lost.vcf": contacts.vcard("Lost")}
    api(admin, "backups/restore", account=alice.address, into=bob.address)
    assert contacts.stored(bob) == {"kept.vcf": contacts.vcard("Kept")}
    assert len(bob.call("ContactCard/query", filter={"name": "lost"})["ids"]) == 1


def test_files_are_merged_as_a_tree(server, alice, bob, admin, folder):
    tree = {"old.txt": b"old", "a/": None, "a/b/": None, "a/b/big": b"x" * 100_000, "a/none/": None}
    webdav.store(alice, tree)
    # It is older than its folder, so it is merged first.
    assert webdav.move(alice, "old.txt", "a/b/old.txt").status == 201
    tree = webdav.listing(alice)
    api(admin, "backups")
    assert webdav.delete(alice, "a/b").status == 204
    alice.call("ArchivedItem/set", destroy=alice.call("ArchivedItem/query")["ids"])

    for restored in 3, 0:
        assert api(admin, "backups/restore", account=alice.address)["restored"] == restored
        assert webdav.listing(alice) == tree
    api(admin, "backups/restore", account=alice.address, into=bob.address)
    assert webdav.listing(bob) == tree


def test_events_are_merged_into_their_calendars(server, alice, bob, admin, folder):
    url = calendars.store(alice, calendars.PHONE)
    as_it_was = alice.http("GET", url).body
    api(admin, "backups")
    assert alice.http("DELETE", url).status == 204
    alice.call("ArchivedItem/set", destroy=alice.call("ArchivedItem/query")["ids"])
    for restored in 1, 0:
        assert api(admin, "backups/restore", account=alice.address)["restored"] == restored
        assert alice.http("GET", url).body == as_it_was
        api(admin, "backups/restore", account=alice.address, into=bob.address)
        assert [each["title"] for each in calendars.events(bob)] == ["Chorprobe"]


def test_a_destroyed_account_is_made_again(server, alice, admin, folder):
    server.deliver(alice, message())
    as_it_was = layout(alice)
    api(admin, "backups")
    assert admin.call("x:Account/set", destroy=[alice.account_id])["destroyed"]
    server.finish_tasks()
    assert api(admin, "backups/restore", account=alice.address)["created"]
    del server._users[alice.address]
    assert layout(server.user(alice.address)) == as_it_was


def test_a_merge_opens_nothing_that_was_closed(server, alice, bob, admin, jmapd, folder):
    jmapd.run("user", "suspend", alice.address)
    api(admin, "backups")
    accounts.delete(admin, alice)
    server.finish_tasks()
    assert api(admin, "backups/restore", account=alice.address)["created"]
    assert alice.http("GET", "/api/account").status == 401

    rights = directory.merged("sysBackupRestore")
    directory.change(admin, "x:Account", bob.account_id, permissions=rights)
    api(bob, "backups/restore", account=alice.address)
    api(bob, "backups/restore", 403, account=alice.address, into=bob.address)

    jmapd.run("retention", "set", "--accounts", "30d")
    server.deliver(bob, raw := message())
    accounts.delete(admin, bob)
    api(admin, "backups")
    assert "deleted account" in jmapd.refusal("backup", "restore", folder, "--account", bob.address)
    api(admin, "backups/restore", account=bob.address, into=admin.address)
    assert all_mail(admin) == [raw]


def test_a_restore_that_fails_is_run_again_with_the_key_as_an_editor_saved_it(
    server, alice, admin, folder, tmp_path, empty_database, monkeypatch
):
    server.deliver(alice, raw := large_message(1))
    api(admin, "backups")
    text, key = admin.http("POST", "/api/keys/export").body.decode(), tmp_path / "key"
    new = InProcess(tmp_path / "new", ["jmapd"])
    words = ["backup", "restore", folder, "--recovery-key", key]
    words += ["--database", empty_database] if empty_database else []

    def fail(*_, **__):
        raise Unavailable("The disk is full")

    key.write_text(text[:-30])
    assert "not a recovery key" in new.refusal(*words)
    key.write_text(text, "utf-8-sig", newline="\r\n")
    with monkeypatch.context() as patch:
        patch.setattr(backups, "start_epoch", fail)
        assert "disk is full" in new.refusal(*words)
    key.write_text(f"\n  {text.strip()}", "utf-16")
    new.run(*words)
    # It also stands in for a master key that is lost.
    key.replace(new.data / "master.key")
    with serving(server, new.data, empty_database) as again:
        assert all_mail(again.user(alice.address)) == [raw]


def test_one_unreadable_object_leaves_the_rest_their_backup(server, alice, admin, folder):
    for seed in range(5):
        server.deliver(alice, large_message(seed))
    taken = api(admin, "backups")
    assert taken["written"] == taken["size"]
    shutil.rmtree(folder)
    (unreadable := objects(server)[0]).unlink()
    unreadable.mkdir()
    taken = api(admin, "backups")
    assert (taken["missingCount"], unreadable.name in taken["missing"][0]) == (1, True)
    [damage] = api(admin, "backups/verify")["damaged"]
    assert alice.address in damage

    (server.config.data / "blobs").rename(server.config.data / "not mounted")
    api(admin, "backups", 503)


def test_a_merge_does_not_write_over_an_object_that_it_could_not_read(
    server, alice, admin, folder, monkeypatch
):
    async def failing(*_):
        raise Unavailable("Too many open files")

    server.deliver(alice, raw := large_message(1))
    api(admin, "backups")
    with monkeypatch.context() as patch:
        patch.setattr(server.services.store.blobs.objects, "get", failing)
        patch.setattr("storage.blobs.objects._write", lambda *_, **__: os.fstat(-1))
        api(admin, "backups/restore", 503, account=alice.address)
    assert all_mail(alice) == [raw]
    assert api(admin, "backups/restore", account="ALICE@example.org")["account"] == alice.address


def test_a_restored_server_prunes_no_newer_backup_until_it_is_released(
    server, alice, admin, folder, tmp_path
):
    older = api(admin, "backups")["id"]
    server.deliver(alice, message("Only the newer backup has this"))
    api(admin, "backups")
    new, key = InProcess(tmp_path / "new", ["jmapd"]), server.config.data / "master.key"
    new.run("backup", "restore", folder, "--id", older, "--recovery-key", key)
    assert "backup release" in new.refusal("backup", "create", folder, "--keep", "1")
    assert len(new.json("backup", "list", folder)) == 3


def test_a_hold_keeps_the_backups_that_were_taken_before_it(server, alice, admin, folder):
    [doomed] = archive(alice, large_message(0))
    before = api(admin, "backups")["id"]
    alice.call("ArchivedItem/set", destroy=[doomed])
    place_hold(alice)
    server.clock.advance(DAY)
    after = api(admin, "backups")["id"]

    third = api(admin, "backups", keep=1)

    assert (third["pruned"], third["held"]) == ([after], [before])
    assert len(files(folder / "objects")) == 1
    assert api(admin, "backups/verify", id=before)["damaged"] == []
    lift_holds(server)
    assert api(admin, "backups", keep=1)["pruned"] == [before, third["id"]]
