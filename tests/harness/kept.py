"""A store that is kept as one release wrote it, for every later one to open.

`python -m tests.harness.kept` writes `conformance/kept/<schema revision>.tar.xz`, which holds a
data folder, a backup, their keys, and `facts.json`: what went in, and what clients were told.
Once its revision is released, a file is never written again. Its keys protect nothing.
"""

import hashlib
import json
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from jmapd.config import Config
from storage.clock import DAY
from tests.harness import calendars, contacts, files, imap, sending, sieve
from tests.harness.archive import archive, place_hold
from tests.harness.directory import destroy
from tests.harness.evidence import all_mail, api, large_message
from tests.harness.messages import message
from tests.harness.process import CHECKOUT, InProcess
from tests.harness.server import TestServer

KEPT = CHECKOUT / "conformance/kept"
_OVERWRITTEN = b"The first draft, about quinces.\n"


def digests(contents):
    return sorted(hashlib.sha256(each).hexdigest() for each in contents)


def live(user):
    """The digests of everything that the user has, by kind."""
    scripts = user.call("SieveScript/get")["list"]
    return {
        "Email": digests(all_mail(user)),
        "FileNode": digests(filter(None, files.listing(user).values())),
        "CalendarEvent": digests(contacts.stored(user, calendars.calendar_url(user)).values()),
        "ContactCard": digests(contacts.stored(user).values()),
        "SieveScript": digests(user.download(each["blobId"]) for each in scripts),
    }


def names(user):
    """What a client remembers, and would fetch everything again if it changed."""
    wire = imap.connect(user, "EXAMINE INBOX")
    return {
        "emails": user.emails("threadId", "mailboxIds", "keywords", "subject", "receivedAt"),
        "archived": [each["id"] for each in user.archived()],
        "status": wire.ok("STATUS INBOX (UIDVALIDITY UIDNEXT MESSAGES)"),
        "uids": wire.ok("UID SEARCH ALL"),
        "state": user.call("Email/get", ids=[])["state"],
    }


def _fill(server):
    server.set_retention(archiveDeletedItemsFor=30 * DAY, archiveDeletedAccountsFor=30 * DAY)
    admin = server.add_user("admin@example.org", admin=True)
    alice, bob, carol = (server.add_user(f"{n}@example.org") for n in ("alice", "bob", "carol"))
    stays = {
        "Email": [
            message("Before the rotation", "Ripe persimmons.\r\n"),
            large_message(1, 70_000, subject="Large"),
            message("Grüße", "Ripe medlars, 東京.\r\n", content_type="text/plain; charset=utf-8"),
        ],
        "FileNode": [b"The second draft.\n", hashlib.shake_128().digest(70_000)],
        "CalendarEvent": [calendars.moved_from_the_second_on()],
        "ContactCard": [contacts.vcard("Ada Lovelace")],
        "SieveScript": [b'require "imap4flags"; if header :is "subject" "New" { addflag "new"; }'],
    }
    goes = {
        "Email": [message("Deleted", "Ripe loquats.\r\n"), large_message(2, 70_000)],
        "FileNode": [b"A deleted note.\n"],
        "CalendarEvent": [calendars.ics("SUMMARY:Deleted", "DTSTART:20300101T090000Z", uid="two")],
        "ContactCard": [contacts.vcard("Charles Babbage")],
        "SieveScript": [b"keep;"],
    }

    [destroyed] = archive(alice, message("Destroyed", "Ripe durians.\r\n"))
    destroy(alice, "ArchivedItem", destroyed)
    archive(alice, *goes["Email"])
    for raw in stays["Email"][:2]:
        server.deliver(alice, raw)
    files.store(alice, {"Notes/": None, "Notes/draft.txt": _OVERWRITTEN})
    api(admin, "keys/rotate")

    folder = alice.add_mailbox("Fruit")
    alice.add_email(stays["Email"][2], folder, alice.mailbox("Inbox"), keywords={"$flagged": True})
    paths = "Notes/draft.txt", "large.bin", "deleted.txt"
    files.store(alice, dict(zip(paths, stays["FileNode"] + goes["FileNode"], strict=True)))
    files.share(alice, "Notes", bob, "mayRead")
    assert files.delete(alice, "deleted.txt").status == 204
    for kind, over_dav in ("CalendarEvent", calendars), ("ContactCard", contacts):
        over_dav.store(alice, *stays[kind])
        assert alice.http("DELETE", over_dav.store(alice, *goes[kind], "deleted")).status == 204
    sieve.put_script(alice, stays["SieveScript"][0].decode())
    destroy(alice, "SieveScript", sieve.put_script(alice, "keep;", "deleted", active=False))

    place_hold(bob)
    archive(bob, held := message("Held"))
    server.deliver(carol, of_carol := message("For someone who left"))
    destroy(admin, "x:Account", carol.account_id)
    server.finish_tasks()
    for user in alice, bob:
        server.run(server.services.indexer.catch_up, user.number, purged=True)

    facts = {
        "live": {kind: digests(each) for kind, each in stays.items()},
        "archived": {kind: digests(each) for kind, each in goes.items()},
        "version": digests([_OVERWRITTEN]),
        "held": digests([held]),
        "of_the_deleted_account": digests([of_carol]),
        "app_password": create_secret(alice, "x:AppPassword"),
        "api_key": create_secret(alice, "x:ApiKey"),
        "dns": sending.published(server),
        "names": names(alice),
        "written_at": server.clock.now(),
    }
    assert live(alice) == facts["live"]
    return facts


def create_secret(user, type_):
    made = user.call(f"{type_}/set", create={"new": {"description": "Kept"}})
    return made["created"]["new"]["secret"]


def write(root):
    config = Config(data=root / "data", any_ports=True, schedules=False)
    server = TestServer(config).start()
    try:
        (root / "facts.json").write_text(json.dumps(_fill(server), indent=2))
    finally:
        server.stop()
    jmapd = InProcess(config.data, ["jmapd"])
    jmapd.run("keys", "export", root / "recovery.key")
    jmapd.run("backup", "create", root / "backup")
    for certificate in config.data.glob("self-signed.*"):
        certificate.unlink()
    with closing(sqlite3.connect(config.data / "jmapd.sqlite")) as database:
        [(revision,)] = database.execute("SELECT version_num FROM alembic_version")
    with tarfile.open(path := KEPT / f"{revision}.tar.xz", "w:xz") as packed:
        for each in sorted(root.iterdir()):
            packed.add(each, each.name, filter=_unowned)
    return path


def _unowned(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(write(Path(scratch)))
