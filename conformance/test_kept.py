"""This release opens, whole, what each release before it wrote. See `tests/harness/kept.py`."""

import json
import tarfile
from contextlib import contextmanager

import pytest

from jmapd.config import Config
from storage.schema import REVISIONS
from tests.harness import files, sending, sieve, smtp
from tests.harness.archive import restore
from tests.harness.evidence import all_mail, api
from tests.harness.kept import KEPT, digests, live, names
from tests.harness.messages import message
from tests.harness.process import InProcess
from tests.harness.server import MovableClock, TestServer
from tests.harness.signing_in import bearer, signs_in
from tests.harness.user import PASSWORD, http_request


@pytest.fixture(params=sorted(KEPT.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def kept(request, tmp_path):
    with tarfile.open(request.param) as packed:
        packed.extractall(tmp_path)
    return tmp_path


@contextmanager
def opened(kept, data, database=None):
    """A server on the day that the store was written, so that nothing has expired."""
    facts, clock = json.loads((kept / "facts.json").read_text()), MovableClock()
    clock.advance(facts["written_at"] + 60_000 - clock.now())
    config = Config(data=data, database=database, any_ports=True, schedules=False)
    server = TestServer(config, clock).start()
    try:
        yield server, facts
        assert server.inconsistencies() == []
    finally:
        server.stop()


def found(user, words):
    """The subjects of the live mail that has these words, and the number of archived items."""
    ids = user.call("Email/query", filter={"body": words})["ids"]
    subjects = {each["subject"] for each in user.call("Email/get", ids=ids)["list"]}
    return subjects, len(user.call("ArchivedItem/query", filter={"text": words})["ids"])


def check_everything(server, facts):
    admin, alice, bob = (server.user(f"{name}@example.org") for name in ("admin", "alice", "bob"))
    assert live(alice) == facts["live"]
    assert names(alice) == facts["names"]
    assert sending.published(server) == facts["dns"]
    assert signs_in(server, alice.address, facts["app_password"])
    assert (
        http_request(server, "GET", "/jmap/session", None, bearer(facts["api_key"])).status == 200
    )
    assert "Notes/draft.txt" in files.by_path(bob, alice)
    findings = admin.http("GET", "/api/doctor").json()["findings"]
    troubles = {each["check"] for each in findings if each["severity"] not in ("ok", "report")}
    assert troubles - {"backup", "recovery_key"} == {"key_generation", "legal_hold_unliftable"}

    assert found(alice, "ripe") == ({"Before the rotation", "Grüße"}, 1)
    assert (
        found(alice, "persim") == found(alice, '"ripe persimmons"') == ({"Before the rotation"}, 0)
    )
    assert found(alice, "東京") == ({"Grüße"}, 0)
    assert (found(alice, "loquats"), found(alice, "durians")) == ((set(), 1), (set(), 0))
    assert (
        len(alice.call("CalendarEvent/query", filter={"after": "2030-03-19T00:00:00"})["ids"]) == 1
    )
    assert len(alice.call("ContactCard/query", filter={"text": "lovelace"})["ids"]) == 1

    [held] = bob.archived()
    assert digests([bob.download(held["blobId"])]) == facts["held"]
    refusal = admin.call("ArchivedItem/set", accountId=bob.account_id, destroy=[held["id"]])
    assert refusal["notDestroyed"][held["id"]]["holdId"] == "h1"

    # Both generations of keys are needed for this, and afterwards only the second.
    assert api(admin, "maintenance/reseal")
    api(admin, "keys/retire")

    versions = alice.call("ArchivedItem/query", filter={"isVersion": True})["ids"]
    assert not restore(alice, *facts["names"]["archived"], *versions)["notUpdated"]
    everything = {
        kind: sorted(each + facts["archived"][kind]) for kind, each in facts["live"].items()
    }
    everything["FileNode"] = sorted(everything["FileNode"] + facts["version"])
    assert live(alice) == everything
    assert found(alice, "loquats") == ({"Deleted"}, 0)

    [left] = admin.call("DeletedAccount/get")["list"]
    assert admin.call(
        "DeletedAccount/set", update={left["id"]: {"restore": True, "password": PASSWORD}}
    )["updated"]
    assert digests(all_mail(server.user("carol@example.org"))) == facts["of_the_deleted_account"]

    smtp.send(server, message("New", "Ripe figs.\r\n"))
    assert ("New", "Inbox", "new") in sieve.filed(alice)
    assert len(alice.call("Email/changes", sinceState=facts["names"]["state"])["created"]) == 3


def test_the_schema_of_this_release_has_a_kept_store():
    assert (KEPT / f"{REVISIONS[-1]}.tar.xz").exists(), "Run python -m tests.harness.kept"


def test_a_kept_data_folder_opens_whole(kept):
    with opened(kept, kept / "data") as (server, facts):
        check_everything(server, facts)


def test_a_kept_backup_restores_whole(kept, empty_database):
    options = ["--database", empty_database] if empty_database else []
    options += ["--move", "--recovery-key", kept / "recovery.key"]
    InProcess(kept / "new", ["jmapd"]).run("backup", "restore", kept / "backup", *options)
    with opened(kept, kept / "new", empty_database) as (server, facts):
        check_everything(server, facts)
