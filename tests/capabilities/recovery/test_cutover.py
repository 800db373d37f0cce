"""Importing another server's archive: by command, and over JMAP."""

import json
import random

import pytest

from capabilities.recovery.source import session_url
from storage.clock import DAY
from storage.errors import SetupError
from tests.harness.archive import archive, maintain, restore
from tests.harness.evidence import objects
from tests.harness.messages import message
from tests.harness.upstream import KEY, LOGIN, SECRET, Upstream, days_from_now

LARGE = random.Random(1).randbytes(100_000).hex()


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


def cut_over(jmapd, upstream, *options):
    """The exit status, the report by address, and the warnings."""
    given = "--from", upstream.url, "--login", LOGIN, "--password-stdin", "--json", *options
    status, out, err = jmapd.attempt("archive", "import", *given, stdin=f"{SECRET}\r\n".encode())
    return status, out and {each["address"]: each for each in json.loads(out)["accounts"]}, err


def test_an_import_resumes_and_never_takes_an_item_twice(server, jmapd, upstream, alice, admin):
    [newest] = archive(alice, message("Deleted here"))
    for age in 5, 2, 8, 3, 9, 4, 7, 6, 10:
        upstream.keep("Alice@Example.org", message(body=LARGE), age=age, subject=f"{age:02}")
    assert cut_over(jmapd, upstream, "--dry-run")[1]["Alice@Example.org"]["imported"] == 9
    assert len(alice.archived()) == 1 and upstream.downloads == []

    upstream.downloads_left = 5
    status, _, err = cut_over(jmapd, upstream)
    assert status == 1 and "connection" in err
    done = len(alice.archived()) - 1
    assert 0 < done < 9

    upstream.downloads, upstream.downloads_left = [], 100
    assert cut_over(jmapd, upstream)[0] == 0
    assert len(upstream.downloads) == 9 - done and len(objects(server)) == 9
    items = alice.archived()
    assert [item["subject"] for item in items[1:]] == [f"{age:02}" for age in range(2, 11)]
    oldest_first = alice.call("ArchivedItem/query", sort=[{"property": "archivedAt"}])["ids"]
    assert oldest_first[::-1] == [newest, *(item["id"] for item in items[1:])]
    assert alice.imap('"Recently Deleted"').search(None, "ALL")[1][0].count(b" ") == 9

    restore(alice, items[1]["id"])
    alice.call("ArchivedItem/set", destroy=[items[2]["id"]])
    maintain(admin, "purgeAccounts")
    assert cut_over(jmapd, upstream)[1]["Alice@Example.org"]["alreadyImported"] == 9
    assert len(alice.archived()) == 8

    server.clock.advance(10 * DAY)
    assert [item["id"] for item in alice.archived()] == [newest]


def test_what_cannot_be_imported_is_named_and_the_rest_is_taken(
    server, jmapd, upstream, alice, bob
):
    server.set_retention(archiveDeletedItemsFor=None)
    server.set_quota(alice, size=10)
    upstream.keep(alice.address, message(body="Quokka\r\n"), subject="a\0b", **{"from": None})
    upstream.keep(alice.address, message(), left=-1)
    held = upstream.keep(alice.address, message(), archivedUntil="9999-12-31T23:59:59Z")
    lost = upstream.keep(alice.address, message())
    del upstream.blobs[lost["blobId"]]
    undated = upstream.keep(alice.address, message(), archivedAt=17)
    strange = upstream.keep(alice.address, b"?", **{"@type": "Hologram"})
    script = {"@type": "SieveScript", "name": "old", "createdAt": "2019-01-01T00:00:00Z"}
    upstream.keep(bob.address, b'require "vnd.stalwart.expressions";\r\n', **script)
    upstream.keep("gone@example.org", message())

    assert list(cut_over(jmapd, upstream, "--user", bob.address)[1]) == [bob.address]
    status, report, err = cut_over(jmapd, upstream)

    hers = report[alice.address]
    assert (status, hers["imported"], hers["expired"], hers["held"]) == (1, 2, 1, [held["id"]])
    assert set(hers["failed"]) == {lost["id"], undated["id"], strange["id"]}
    for said in "404", "archivedAt is a date", "legal hold", "gone@example.org was passed over":
        assert said in err
    assert len(alice.call("ArchivedItem/query", filter={"text": "quokka"})["ids"]) == 1
    assert "9999-12-31" in jmapd.run("archive", "list", alice.address)
    [kept] = bob.archived()
    assert script.items() <= kept.items() and "stalwart" in kept["content"]
    restore(bob, kept["id"])
    assert [(s["name"], s["isActive"]) for s in bob.call("SieveScript/get")["list"]] == [
        ("old", False)
    ]


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_the_source_is_named_in_any_usual_way_and_a_mistake_is_explained(jmapd, upstream, alice):
    upstream.keep(alice.address, message())

    def attempt(url, secret=KEY):
        given = "--from", url, "--password-stdin", "--dry-run"
        return "".join(jmapd.attempt("archive", "import", *given, stdin=secret.encode())[1:])

    for path in "", "/", "/jmap/", "/jmap/session", "/.well-known/jmap":
        assert "Would import 1 item" in attempt(upstream.url + path)
    assert "does not accept" in attempt(upstream.url, "wrong")
    assert "no JMAP session" in attempt(f"{upstream.url}/webmail")
    with_password = attempt(upstream.url.replace("//", "//root:hunter2@"))
    assert "no password in it" in with_password and "hunter2" not in with_password
    with pytest.raises(SetupError, match="only over https"):
        session_url("http://mail.example.org")


def test_only_an_admin_creates_an_archived_item(server, alice, admin):
    raw = message(body=LARGE)
    dates = {"archivedAt": days_from_now(-1), "archivedUntil": days_from_now(1)}
    item = {"@type": "Email", "subject": "Old", "sourceId": "k1"} | dates

    def create(user, **values):
        new = {"n": item | {"blobId": blob[user]} | values}
        made = user.call("x:ArchivedItem/set", accountId=alice.account_id, create=new)
        return (made["created"] or made["notCreated"])["n"]

    blob = {user: user.upload(raw) for user in (alice, admin)}
    assert create(alice)["type"] == "forbidden"
    assert create(admin, blobId=blob[alice])["type"] == "blobNotFound"
    assert create(admin, archivedUntil=days_from_now(-1))["properties"] == ["archivedUntil"]
    assert create(admin, colour="red")["properties"] == ["colour"]
    made = create(admin)
    assert create(admin)["type"] == "alreadyExists"

    [kept] = alice.archived()
    assert (made | dates | {"subject": "Old"}).items() <= kept.items()
    assert alice.download(kept["blobId"]) == raw and len(objects(server)) == 3
