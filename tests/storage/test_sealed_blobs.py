"""Content is sealed wherever it is kept, and damage is reported, never served."""

import http.client
import random

import pytest
from sqlalchemy import select, update

from storage.tables.items import blobs
from tests.harness.evidence import objects
from tests.harness.messages import message

SECRET = b"the combination is 3-14-15"
FRAME = 256 * 1024


def large(size):
    return random.Random(size).randbytes(size) + SECRET


def test_no_file_holds_a_body_in_the_clear(server, alice):
    filler = "".join(f"line {number}\r\n" for number in range(100)).encode()
    for body in filler + SECRET, filler * 400 + SECRET:
        server.deliver(alice, message(body=body))
    assert (
        alice.call("Email/query", filter={"body": "combination"}, calculateTotal=True)["total"] == 2
    )
    assert len(objects(server)) == 1
    for path in server.config.data.rglob("*"):
        assert not path.is_file() or b"combination" not in path.read_bytes(), path


def test_ranges_across_frames_are_exact(alice):
    data = large(5 * FRAME)
    path = f"/jmap/download/{alice.account_id}/{alice.upload(data)}/file"
    for start, end in (
        (0, 1),
        (FRAME - 1, FRAME + 1),
        (FRAME, 5 * FRAME),
        (4 * FRAME + 9, len(data)),
    ):
        answer = alice.http("GET", path, headers={"Range": f"bytes={start}-{end - 1}"})
        assert (answer.status, answer.body) == (206, data[start:end])


@pytest.mark.parametrize("damage", ["flipped", "cut short", "missing", "swapped"])
def test_a_damaged_object_is_never_served(server, alice, damage):
    blob_id = alice.upload(large(2 * FRAME))
    [path] = objects(server)
    sealed = path.read_bytes()
    if damage == "missing":
        path.unlink()
    elif damage == "swapped":
        alice.upload(large(2 * FRAME))
        [other] = set(objects(server)) - {path}
        path.write_bytes(other.read_bytes())
    else:
        flipped = sealed[:-20] + bytes([sealed[-20] ^ 1]) + sealed[-19:]
        path.write_bytes(flipped if damage == "flipped" else sealed[:-10])
    try:
        answer = alice.http("GET", f"/jmap/download/{alice.account_id}/{blob_id}/file")
    except http.client.IncompleteRead as cut:
        assert damage in ("flipped", "cut short") and len(cut.partial) <= 2 * FRAME
    else:
        assert answer.status == 500
        assert ("missing" if damage == "missing" else "authentication") in answer.json()["detail"]


def test_a_row_copied_to_another_account_does_not_open(server, alice, bob):
    alice.upload(SECRET)
    blob_id = bob.upload(b"mine")

    def steal(tx):
        theirs = tx.execute(select(blobs).where(blobs.c.account_id == alice.number)).one()
        stolen = {"name": theirs.name, "data": theirs.data}
        tx.execute(update(blobs).where(blobs.c.account_id == bob.number).values(stolen))

    server.write(steal)
    assert bob.http("GET", f"/jmap/download/{bob.account_id}/{blob_id}/file").status == 500


def test_mail_lives_its_whole_life_in_a_bucket(server, alice, bucket):
    url, contents, _ = bucket
    server.restart(blobs=url)
    raw = message(body=large(6_000_000).hex("\n", 38).replace("\n", "\r\n"))
    server.deliver(alice, raw)
    [(name, sealed)] = contents().items()
    assert name.startswith("jmapd/raw/") and raw[-60:] not in sealed and not objects(server)

    alice.call("Email/set", destroy=[alice.emails("id")[0]["id"]])
    alice.call("ArchivedItem/set", update={alice.archived()[0]["id"]: {"status": "requestRestore"}})
    [email] = alice.emails("blobId")
    assert alice.download(email["blobId"]) == raw

    alice.call("Email/set", destroy=[email["id"]])
    alice.call("ArchivedItem/set", destroy=[alice.archived()[0]["id"]])
    server.finish_tasks()
    assert contents() == {}


def test_the_log_names_a_bucket_that_does_not_exist(server, alice, bucket, caplog):
    server.restart(blobs=bucket[0])
    blob_id = alice.upload(large(FRAME))
    server.restart(blobs=bucket[0].replace("s3://mail", "s3://other"))
    assert alice.http("GET", f"/jmap/download/{alice.account_id}/{blob_id}/file").status == 503
    assert alice.http("POST", f"/jmap/upload/{alice.account_id}/", large(FRAME)).status == 503
    assert "NoSuchBucket" in caplog.text
    server.restart(blobs=bucket[0])


def test_a_bucket_that_is_down_is_a_temporary_failure(server, alice, bucket):
    url, _, moto = bucket
    server.restart(blobs=url)
    moto.stop()
    answer = alice.http("POST", f"/jmap/upload/{alice.account_id}/", large(FRAME))
    assert answer.status == 503
    assert "S3" in answer.json()["detail"]
