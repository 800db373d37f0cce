"""What is left of a destroyed account: its id in the audit log."""

import random
from itertools import count

import pytest
from sqlalchemy import select, text

from capabilities.recovery import destroying
from storage.clock import DAY, HOUR
from storage.errors import Unavailable
from storage.tables import metadata
from tests.harness import smtp
from tests.harness.accounts import add, delete, kept, make
from tests.harness.archive import archive, lift_holds, maintain, place_hold, restore
from tests.harness.jmap import share
from tests.harness.messages import message
from tests.harness.sending import envelope, send
from tests.harness.sieve import put_script
from tests.harness.user import basic, http_request

MARK = "quokka"
LARGE = random.Random(1).randbytes(100_000).hex()
_NOT_ACCOUNTS = {"audit_events", "holds"}


def every_row(tx):
    return {name: tx.execute(select(table)).all() for name, table in metadata.tables.items()}


def indexed(tx):
    """The keys in the search index, which is outside the metadata."""
    if tx.postgres:
        waiting = "SELECT account_id, content_id FROM search_index"
        inverted = "SELECT account_id, segment FROM search_index_segments"
        return set(tx.execute(text(f"{waiting} UNION {inverted}")))
    terms = "CREATE VIRTUAL TABLE IF NOT EXISTS temp.terms USING fts5vocab"
    tx.execute(text(f"{terms}(main, search_index, instance)"))
    return set(tx.execute(text("SELECT doc FROM temp.terms")).scalars())


def objects(server):
    return {path for path in (server.config.data / "blobs").rglob("*") if path.is_file()}


def settle(server, *users):
    server.finish_tasks()
    for user in users:
        server.run(server.services.indexer.catch_up, user.number, purged=True)


def live_a_little(server, admin, bob):
    """Make a user who has one of everything, and who has been in Bob's account."""
    [domain] = admin.call("x:Domain/query")["ids"]
    team = make(admin, "Account", **{"@type": "Group"}, name="team", domainId=domain)
    more = {"aliases": {"0": {"name": f"{MARK}2", "domainId": domain}}, "description": MARK}
    user = add(admin, MARK, domain, memberGroupIds={team: True}, **more)
    put_script(user, f'require "duplicate"; # {MARK}\r\nif duplicate {{ keep; }}')
    [refused, *_] = archive(user, *(message(MARK, body) for body in (LARGE, MARK, MARK)))
    for body in LARGE, MARK, MARK:
        smtp.send(server, message(MARK, body), user.address)
    user.call("Mailbox/set", destroy=[user.add_mailbox(MARK)])
    user.call("VacationResponse/set", update={"singleton": {"isEnabled": True, "subject": MARK}})
    user.call("x:AppPassword/set", create={"p": {"description": MARK}})
    letter = message(MARK, LARGE, from_=user.address, to=user.address)
    for waiting in {}, {"HOLDFOR": "2000000"}:
        send(user, letter, envelope=envelope(user.address, sender=user.address, **waiting))
    user.imap("INBOX").store("1", "+FLAGS", MARK.title())
    server.set_quota(user, size=1)
    restore(user, refused)
    http_request(server, "GET", "/jmap/session", None, {"Authorization": basic(user.address, "no")})

    share(user, user.mailbox("Inbox"), bob)
    share(bob, bob.mailbox("Inbox"), user, "mayRemoveItems")
    [his] = bob.emails("id")
    assert user.call("Email/set", accountId=bob.account_id, destroy=[his["id"]])["destroyed"]
    assert user.http("POST", f"/jmap/upload/{bob.account_id}/", LARGE).status == 201
    note = f'"Other Users/{bob.address}/INBOX" (/private/comment "{MARK}")'
    assert user.imap().xatom("SETMETADATA", note)[0] == "OK"
    return user


@pytest.mark.parametrize("how", ["destroyed", "expired", "never kept"])
def test_a_destroyed_account_leaves_only_its_id_in_the_audit_log(server, admin, bob, how):
    server.set_retention(archiveDeletedAccountsFor=None if how == "never kept" else DAY)
    server.deliver(bob, message(body=LARGE))
    settle(server, bob)
    his, his_words = objects(server), server.write(indexed)
    user = live_a_little(server, admin, bob)
    settle(server, user)
    assert len(objects(server) - his) > 5 and server.write(indexed) > his_words

    delete(admin, user)
    settle(server)
    if how == "destroyed":
        admin.call("inbuxa:DeletedAccount/set", destroy=[user.account_id])
    elif how == "expired":
        server.clock.advance(DAY)
    settle(server)

    rows = server.read(every_row)
    assert server.write(indexed) == his_words and objects(server) == his
    assert any(event.target_id == user.number for event in rows["audit_events"])
    words = "account", "actor", "archived_by", "grantee", "member", "uploader", "user"
    for name, table in metadata.tables.items():
        assert MARK not in repr(rows[name]).lower(), name
        for column in table.c if name not in _NOT_ACCOUNTS else ():
            if column.name.startswith(words) or (name, column.name) == ("accounts", "id"):
                values = {str(row._mapping[column]) for row in rows[name]}
                assert values.isdisjoint({str(user.number), user.account_id}), column
    assert len(bob.archived()) == 1

    maintain(admin)
    files = [path for path in server.config.data.rglob("*") if path.is_file()]
    assert not [path for path in files if MARK.encode() in path.read_bytes().lower()]


def test_destruction_resumes_after_any_step_and_stops_for_a_hold(server, admin, alice, monkeypatch):
    for number in range(7):
        server.deliver(alice, message(body=LARGE[: number * 20_000]))
    steps, purge_account = count(1), destroying.purge_account

    def failing(tx, account_id, _limit):
        if next(steps) % 3 == 0:
            raise Unavailable("The disk is away")
        return purge_account(tx, account_id, 5)

    monkeypatch.setattr(destroying, "purge_account", failing)
    delete(admin, alice)
    server.finish_tasks()
    assert kept(admin) == [] and server.add_user(alice.address)

    place_hold(alice)
    before = server.read(every_row)["mailboxes"]
    server.clock.advance(DAY)
    server.finish_tasks()
    assert server.read(every_row)["mailboxes"] == before and next(steps) == 4
    lift_holds(server)

    while admin.call("x:Task/query")["ids"]:
        server.clock.advance(4 * HOUR)
        server.finish_tasks()
    assert next(steps) > 12 and objects(server) == set()
    assert alice.number not in [row.id for row in server.read(every_row)["accounts"]]
