"""Rotation, resealing, retirement and the master key, while servers run."""

import http.client
import os
import random
import shutil

import msgspec
import pytest
from sqlalchemy import LargeBinary, func, select, update

from capabilities.accounts.credentials import password_of, replace_password
from capabilities.accounts.totp import new_totp, open_totp, seal_totp
from storage.blobs.columns import SEALED_COLUMNS
from storage.blobs.store import Purpose, insert_blob, load_blobs
from storage.errors import Unavailable
from storage.ledger import lock_account
from storage.tables import metadata
from storage.tables.items import blobs
from tests.harness.archive import archive, restore
from tests.harness.connected import OAUTH, callback, check_now, connect_to, state_of
from tests.harness.evidence import all_mail, api, flip_a_bit, large_message, objects
from tests.harness.killing import killer
from tests.harness.messages import message
from tests.harness.push import PushService
from tests.harness.sending import is_signed, letter, published, running_sink, send, use_relay
from tests.harness.server import TestServer
from tests.harness.user import basic


def reseal_all(admin, limit=1000):
    batches = [api(admin, "maintenance/reseal", limit=limit)]
    while not batches[-1]["finished"]:
        batches.append(api(admin, "maintenance/reseal", limit=limit))
    return batches


def found(user, word):
    return len(user.call("Email/query", filter={"body": word})["ids"])


def columns_with_sealed_values(tx):
    return {
        f"{table.name}.{column.name}"
        for table in metadata.tables.values()
        for column in table.c
        if isinstance(column.type, LargeBinary)
        and tx.execute(select(1).where(func.substr(column, 1, 3) == b"JMB")).first()
    }


@pytest.mark.settings(push_anywhere=True)
@pytest.mark.settings(**OAUTH)
def test_everything_sealed_outlives_the_retirement_of_its_key(server, alice, bob, admin):
    connection = connect_to(admin, alice)
    link = admin.call("ConnectedAccount/authorize", provider="google")["url"]
    [deleted] = archive(alice, gone := large_message(1))
    mail = [message(body="a rhubarb pie\r\n"), large_message(2, 700_000)]
    for raw in mail:
        server.deliver(alice, raw)
    upload = alice.upload(b"not yet used")
    records, session = published(server), alice.session()
    totp, store = new_totp(), server.services.store
    server.write(
        lambda tx: replace_password(tx, bob.number, otp=seal_totp(tx, store, bob.number, totp))
    )
    with PushService() as service:
        alice.call(
            "PushSubscription/set", create={"p": {"deviceClientId": "d", "url": service.url}}
        )
        code = service.next().json()
    assert found(alice, "rhubarb") == 1
    # A sealed column that is not declared would be lost; one that this test lacks, untested.
    assert server.read(columns_with_sealed_values) == {each.name for each in SEALED_COLUMNS}

    assert api(admin, "keys/rotate") == {"generation": 2}
    before = admin.http("GET", "/api/keys").json()
    assert "Reseal first" in api(admin, "keys/retire", 409)["detail"]
    assert "current" in api(admin, "keys/retire", 409, generation=2)["detail"]
    api(admin, "keys/retire", 404, generation=0)
    batches = reseal_all(admin, limit=3)
    assert sum(batch["resealed"] for batch in batches) == before["behind"]
    assert batches[0]["remaining"] == before["behind"] - 3
    assert (batches[-1]["remaining"], batches[-1]["targetGeneration"]) == (0, 2)
    assert api(admin, "keys/retire") == {"retired": [1]}
    server.finish_tasks()
    assert len(objects(server)) == 2

    assert check_now(admin, connection)["status"] == "ok"
    assert admin.address in callback(server, "GET", state=state_of(link), code="x").body.decode()

    server.restart()
    assert [g["generation"] for g in admin.http("GET", "/api/keys").json()["generations"]] == [2]
    assert restore(alice, deleted)["updated"]
    assert all_mail(alice) == sorted([gone, *mail])
    assert (found(alice, "rhubarb pie"), alice.download(upload)) == (1, b"not yet used")
    vapid = "urn:ietf:params:jmap:webpush-vapid"
    assert alice.session()["capabilities"][vapid] == session["capabilities"][vapid]
    verify = {code["pushSubscriptionId"]: {"verificationCode": code["verificationCode"]}}
    assert alice.call("PushSubscription/set", update=verify)["updated"]
    otp = server.read(password_of, bob.number).otp
    assert open_totp(server.services.store, bob.number, otp) == totp
    with running_sink() as sink:
        use_relay(server, f"smtp://127.0.0.1:{sink.port}")
        send(alice, letter("carol@example.net"))
        server.finish_tasks()
        assert is_signed(sink.messages[0].raw, records)


def test_what_fails_is_reported_and_untouched_and_stalls_nothing(server, alice, admin):
    bad_object = alice.upload(large_message(1))
    flip_a_bit(path := objects(server)[0])
    damaged = path.read_bytes()
    wrong_hash = [alice.upload(b"small"), alice.upload(large := large_message(2))]
    rehash = update(blobs).where(
        blobs.c.size.in_([5, len(large)]), blobs.c.name != f"drafts/{path.parent.name}/{path.name}"
    )
    server.write(lambda tx: tx.execute(rehash.values(sha256=bytes(32))).rowcount)
    good = [alice.upload(b"%d fine" % n) for n in range(4)]
    api(admin, "keys/rotate")

    for _ in range(2):
        batches = reseal_all(admin, limit=2)
        failed = [each for batch in batches for each in batch["failed"]]
        assert sorted(each["blobId"] for each in failed) == sorted([bad_object, *wrong_hash])
        assert sum("SHA-256" in each["reason"] for each in failed) == 2
        assert batches[-1]["remaining"] == 3
    server.finish_tasks()
    assert (len(objects(server)), path.read_bytes()) == (2, damaged)
    assert [alice.download(each) for each in (*wrong_hash, good[3])] == [b"small", large, b"3 fine"]
    assert "seals 3 values" in api(admin, "keys/retire", 409)["detail"]


def test_an_objects_header_outranks_its_row(server, alice, admin):
    def claim(generation):
        server.write(lambda tx: tx.execute(update(blobs).values(generation=generation)).rowcount)

    blob_id = alice.upload(data := large_message(1))
    api(admin, "keys/rotate")
    claim(2)
    reseal_all(admin)
    api(admin, "keys/retire", 409)
    assert api(admin, "maintenance/reseal")["resealed"] == 1
    claim(1)
    batch = api(admin, "maintenance/reseal")
    assert (batch["resealed"], batch["alreadyCurrent"], batch["remaining"]) == (0, 1, 0)
    assert alice.download(blob_id) == data


def test_reads_and_writes_in_flight_survive(server, alice, admin):
    store = server.services.store
    alice.upload(old := large_message(1, 3_000_000))
    [blob_id] = server.read(lambda tx: tx.execute(select(blobs.c.id)).scalars().all())
    reading = store.blobs.stream(server.read(load_blobs, alice.number, [blob_id])[blob_id])
    first = server.run(anext, reading)
    stalled = server.run(store.blobs.seal, alice.number, b"late", Purpose.UPLOAD)
    slow = http.client.HTTPConnection("127.0.0.1", server.endpoints["http"])
    data = large_message(2, 600_000)
    headers = {"Authorization": basic(alice.address, alice.password), "Content-Length": len(data)}
    slow.request("POST", f"/jmap/upload/{alice.account_id}/", data[:-10], headers)
    while not store.blobs.in_flight:
        alice.session()

    api(admin, "keys/rotate")
    reseal_all(admin)
    server.finish_tasks()
    assert "in flight" in api(admin, "keys/retire", 409)["detail"]

    async def rest():
        return b"".join([chunk async for chunk in reading])

    assert first + server.run(rest) == old
    slow.send(data[-10:])
    uploaded = msgspec.json.decode(slow.getresponse().read())["blobId"]
    slow.close()
    assert reseal_all(admin)[-1]["resealed"] == 1
    while admin.http("POST", "/api/keys/retire").status == 409:
        pass
    assert alice.download(uploaded) == data
    # A process that was stalled throughout, and so could not speak up, is turned away.
    with pytest.raises(Unavailable, match="retired"):
        server.write(lambda tx: insert_blob(tx, lock_account(tx, alice.number), stalled))


def test_another_node_follows_rotation_and_a_new_master_key(
    server, alice, admin, tmp_path, monkeypatch
):
    key, copy = server.config.data / "master.key", tmp_path / "copy.key"
    shutil.copy(key, copy)

    # It does not get round to looking, so it meets each new key unprepared.
    async def never(*_):
        pass

    monkeypatch.setattr("storage.store.follow_keys", never)
    node = TestServer(server.config).start(master_key=copy)
    try:
        far_alice = node.user(alice.address)
        api(admin, "keys/rotate")
        assert far_alice.download(alice.upload(b"second")) == b"second"
        far_alice.upload(b"from afar")
        assert admin.http("GET", "/api/keys").json()["generations"][1]["sealed"] == 2

        exported = admin.http("POST", "/api/keys/export").body
        assert key.read_bytes().strip() in exported
        assert admin.http("GET", "/api/keys").json()["recoveryKeyExportedAt"]
        api(admin, "keys/replace-master")
        assert admin.http("GET", "/api/keys").json()["recoveryKeyExportedAt"] is None
        assert key.read_bytes() != copy.read_bytes()
        api(admin, "keys/rotate")
        third = alice.upload(b"third")
        api(node.user(admin.address), "keys/rotate", 503)
        path = f"/jmap/download/{alice.account_id}/{third}/file"
        assert far_alice.http("GET", path).status == 503
        shutil.copy(key, copy)
        assert api(node.user(admin.address), "maintenance/reseal")["targetGeneration"] == 3
        assert far_alice.download(third) == b"third"
    finally:
        node.stop()


def test_reseal_and_master_replacement_killed_at_random_points(server, alice, admin):
    mail = sorted([*(message(body=f"{n}\r\n") for n in range(6)), *map(large_message, range(8))])
    for raw in mail:
        server.deliver(alice, raw)
    api(admin, "keys/rotate")
    chance = random.Random(7)
    with killer(server) as run:
        for steps in sorted(chance.sample(range(100, 900), 5)):
            assert run(["keys", "reseal"], "reseal_batch", steps) or steps > 400
            assert all_mail(alice) == mail
        assert not run(["keys", "reseal"], "reseal_batch", 10**9)
        assert api(admin, "keys/retire") == {"retired": [1]}
        # Before the new key is written, before the commit, and before the new key has its name.
        for after in "replace_master", "add_key", "promote_successor":
            assert run(["keys", "replace-master"], after, 1)
            server.restart()
            assert all_mail(alice) == mail
    assert not (server.config.data / "master.key.next").exists()
    assert api(admin, "maintenance/reconcile")["missingCount"] == 0


def test_a_run_of_unreadable_objects_ends_no_reseal_but_a_store_that_is_down_does(
    server, alice, admin, jmapd, monkeypatch
):
    monkeypatch.setattr("storage.blobs.resealing._OBJECTS_AT_ONCE", 2)
    for seed in range(2):
        server.deliver(alice, large_message(seed))
    unreadable = objects(server)
    server.deliver(alice, large_message(2))
    jmapd.run("keys", "rotate")
    with monkeypatch.context() as patch:
        patch.setattr("storage.blobs.objects._write", lambda *_, **__: os.fstat(-1))
        api(admin, "maintenance/reseal", 503)
    for path in unreadable:
        path.unlink()
        path.mkdir()

    batches = reseal_all(admin)

    assert (sum(len(each["failed"]) for each in batches), batches[-1]["remaining"]) == (2, 2)
    (server.config.data / "blobs").rename(server.config.data / "not mounted")
    api(admin, "maintenance/reseal", 503)
