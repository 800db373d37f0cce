"""Deleting an account, what it is like while it is kept, and bringing it back."""

import pytest
from sqlalchemy import select

from capabilities.accounts.permissions import SERVER
from capabilities.recovery.destroying import condemn
from storage.clock import DAY, HOUR
from storage.tables.directory import audit_events
from tests.harness import smtp
from tests.harness.accounts import add, delete, kept, make, refusal_of_restore, revive, tenant
from tests.harness.archive import archive, lift_holds, maintain, place_hold, restore
from tests.harness.directory import change
from tests.harness.jmap import error_of, share
from tests.harness.messages import message
from tests.harness.sending import delivered, envelope, letter, send, submission
from tests.harness.user import PASSWORD, http_request


@pytest.fixture(autouse=True)
def _keep_accounts(server):
    server.set_retention(archiveDeletedAccountsFor=7 * DAY)


def reach(user):
    return set(user.session()["accounts"]) - {user.account_id}


def shared_with(user, name="Inbox"):
    [box] = user.call("Mailbox/get", ids=[user.mailbox(name)], properties=["shareWith"])["list"]
    return box["shareWith"]


def test_shares_go_and_come_back_in_any_order(server, admin, alice, bob):
    carol = server.add_user("carol@example.org")
    share(alice, alice.mailbox("Inbox"), bob, "maySetSeen")
    share(bob, bob.mailbox("Inbox"), alice)
    share(carol, carol.mailbox("Inbox"), alice)
    before = [shared_with(user) for user in (alice, bob, carol)]

    for first, second in (alice, bob), (bob, alice):
        state = carol.call("Mailbox/get", ids=[])["state"]
        delete(admin, alice)
        assert reach(bob) == set() and shared_with(bob) is shared_with(carol) is None
        assert carol.call("Mailbox/changes", sinceState=state)["updated"]
        assert error_of(bob, "Email/query", accountId=alice.account_id) == "accountNotFound"
        assert bob.call("Principal/query", filter={"text": "alice"})["ids"] == []
        again = {carol.mailbox("Sent"): {f"shareWith/P{alice.number}": {"mayReadItems": True}}}
        assert carol.call("Mailbox/set", update=again)["notUpdated"]
        delete(admin, bob)
        revive(admin, first)
        assert second.account_id not in reach(first) and shared_with(first) is None
        revive(admin, second)
        assert [shared_with(user) for user in (alice, bob, carol)] == before

    server.finish_tasks()
    assert None in [each["newRights"] for each in bob.call("ShareNotification/get")["list"]]

    share(carol, folder := carol.add_mailbox("Brief"), alice)
    delete(admin, alice)
    carol.call("Mailbox/set", destroy=[folder])
    delete(admin, bob)
    assert admin.call("DeletedAccount/set", destroy=[bob.account_id])["destroyed"]
    revive(admin, alice)
    assert reach(alice) == {carol.account_id} and shared_with(alice) is None
    assert len(alice.call("Mailbox/get", accountId=carol.account_id)["list"]) == 1


def test_groups_keys_and_the_archive_are_as_they_were(server, admin, alice):
    team = make(admin, "Account", **{"@type": "Group"}, name="team", domainId=domain_of(admin))
    admin.call("x:Account/set", update={alice.account_id: {f"memberGroupIds/{team}": True}})
    key = alice.call("x:ApiKey/set", create={"k": {"description": "phone"}})["created"]["k"]
    bearer = {"Authorization": f"Bearer {key['secret']}"}
    server.set_retention(archiveDeletedItemsFor=2 * DAY, expungeTrashAfter=DAY)
    archive(alice, message("Brief"))
    server.set_retention(archiveDeletedItemsFor=30 * DAY)
    archive(alice, message("Lasting"))
    alice.add_email(message("In Trash"), alice.mailbox("Trash"))
    lasting = alice.archived()[0]

    admin.call("x:Account/set", destroy=[team])
    assert reach(alice) == set()
    delete(admin, alice)
    assert http_request(server, "GET", "/jmap/session", None, bearer).status == 401
    assert error_of(admin, "ArchivedItem/get", accountId=alice.account_id) == "accountNotFound"
    server.clock.advance(3 * DAY)
    maintain(admin, "purgeAccounts")
    maintain(admin)

    assert refusal_of_restore(admin, team)["properties"] == ["password"]
    assert admin.call("DeletedAccount/set", update={team: {"restore": True}})["updated"]
    revive(admin, alice)
    assert reach(alice) == {team} and alice.archived() == [lasting]
    assert [email["subject"] for email in alice.emails("subject")] == ["In Trash"]
    assert http_request(server, "GET", "/jmap/session", None, bearer).status == 200


def domain_of(admin):
    return admin.call("x:Domain/query", filter={"name": "example.org"})["ids"][0]


def test_its_addresses_domain_and_tenant_stay_reserved(server, admin, jmapd):
    acme, domain, _ = tenant(admin, "acme.example", with_admin=False)
    aliases = {"0": {"name": "sales", "domainId": domain}}
    erin = add(admin, "erin", domain, memberTenantId=acme, aliases=aliases)
    delete(admin, erin)
    patch = {"name": "acme.test", "catchAllAddress": "bob@example.org"}
    assert admin.call("x:Domain/set", update={domain: patch})["updated"]

    assert kept(admin)[0]["addresses"] == ["erin@acme.test", "sales@acme.test"]
    for name in "Erin", "sales":
        same = {"name": name, "domainId": domain, "memberTenantId": acme}
        for type_, more in ("Account", {"@type": "Group"}), ("MailingList", {}):
            made = admin.call(f"x:{type_}/set", create={"n": same | more})
            assert made["notCreated"]["n"]["type"] == "primaryKeyViolation"
        jmapd.refusal("user", "add", f"{name}@acme.test", "--random-password")
        with smtp.connect(server) as client:
            client.mail(smtp.SENDER)
            assert client.rcpt(f"{name}@acme.test")[0] == 550, "not even to the catch-all"
    for type_, id_ in ("Domain", domain), ("Tenant", acme):
        refused = admin.call(f"x:{type_}/set", destroy=[id_])["notDestroyed"]
        assert refused[id_]["type"] == "objectIsLinked"

    calls = [("DeletedAccount", erin.account_id), ("x:Domain", domain), ("x:Tenant", acme)]
    at_once = admin.request(*((f"{type_}/set", {"destroy": [id_]}) for type_, id_ in calls))
    assert all(answer["destroyed"] for _, answer, _ in at_once["methodResponses"])


def test_a_restore_needs_its_rights_and_room_in_the_tenant(server, admin, alice):
    acme, domain, boss = tenant(admin, "acme.example")
    erin = add(admin, "erin", domain, memberTenantId=acme)
    fewer = {"@type": "Merge", "disabledPermissions": {"sysRoleCreate": True}}
    clerk = add(
        admin, "clerk", domain, memberTenantId=acme, roles={"@type": "Admin"}, permissions=fewer
    )
    [item] = archive(erin, message(body="x" * 3000))
    server.deliver(erin, message(body="x" * 3000))

    def limit(**quotas):
        assert admin.call("x:Tenant/set", update={acme: {"quotas": quotas}})["updated"]

    limit(maxDiskQuota=5000)
    refused = restore(boss, item, accountId=erin.account_id)["updated"][item]
    assert "tenant" in refused["restoreError"]

    for user in erin, boss, alice:
        delete(admin, user)
    assert {each["id"] for each in kept(clerk)} == {erin.account_id, boss.account_id}
    assert refusal_of_restore(clerk, alice.account_id)["type"] == "notFound"
    assert refusal_of_restore(clerk, boss.account_id)["type"] == "forbidden"
    for patch in {"password": "x"}, {"password": None}, {"restore": False}, {"name": "e"}:
        assert refusal_of_restore(clerk, erin.account_id, **patch)["properties"] == list(patch)
    for quotas in {"maxAccounts": 1}, {"maxDiskQuota": 100}:
        limit(**quotas)
        assert refusal_of_restore(clerk, erin.account_id)["type"] == "overQuota"
    limit(maxDiskQuota=5000)
    revive(clerk, erin)
    assert admin.call("x:Tenant/get", ids=[acme])["list"][0]["usedDiskQuota"] > 3000
    assert admin.call("x:Account/set", destroy=[admin.account_id])["notDestroyed"]


def test_mail_that_falls_due_meanwhile_is_not_sent_or_delivered(server, admin, alice, bob):
    soon, later = (
        send(alice, letter(), envelope=envelope(bob.address, HOLDFOR=str(hours * 3600)))
        for hours in (1, 3)
    )
    raw = message(from_=bob.address)
    to_her = send(bob, raw, envelope=envelope(alice.address, sender=bob.address, HOLDFOR="3600"))
    delete(admin, alice)
    server.clock.advance(2 * HOUR)
    server.finish_tasks()
    assert delivered(bob, to_her) == {alice.address: "no"}

    revive(admin, alice)
    server.clock.advance(2 * HOUR)
    server.finish_tasks()
    assert submission(alice, soon)["undoStatus"] == "canceled"
    assert delivered(alice, later) == {bob.address: "yes"}


def test_query_changes_and_the_deadline(server, admin, alice, bob):
    def changes():
        nonlocal state
        found = admin.call("DeletedAccount/changes", sinceState=state)
        state = found["newState"]
        return {name: found[name] for name in ("created", "updated", "destroyed") if found[name]}

    def query(**arguments):
        return admin.call("DeletedAccount/query", **arguments)["ids"]

    state = admin.call("DeletedAccount/get")["state"]
    delete(admin, alice)
    server.clock.advance(DAY)
    server.set_retention(archiveDeletedAccountsFor=DAY)
    delete(admin, bob)
    hers, his = alice.account_id, bob.account_id
    assert changes() == {"created": [hers, his]} and changes() == {}
    assert query() == query(sort=[{"property": "keptUntil"}]) == [his, hers]
    assert query(filter={"text": "ALI"}) == query(filter={"before": kept(admin)[0]["deletedAt"]})
    [task, _] = admin.call("x:Task/get")["list"]
    assert (task["@type"], task["accountName"], task["due"]) == (
        *("DestroyAccount", "bob", kept(admin)[0]["keptUntil"]),
    )
    assert admin.call("x:Task/set", destroy=[task["id"]])["notDestroyed"]
    admin.call("x:Task/set", update={task["id"]: {"status": {"@type": "Pending"}}})
    server.finish_tasks()
    assert admin.call("x:Task/get", ids=[task["id"]])["list"][0]["due"] == task["due"]

    server.clock.advance(DAY)
    assert refusal_of_restore(admin, his)["type"] == "notFound"
    assert changes()["destroyed"] == [his]
    server.finish_tasks()
    assert server.add_user(bob.address)
    revive(admin, alice)
    assert hers in changes()["destroyed"] and admin.call("x:Task/get")["list"] == []
    assert error_of(admin, "DeletedAccount/changes", sinceState="s0") == "cannotCalculateChanges"


def test_a_hold_keeps_an_account_with_retention_off(server, admin, alice, jmapd):
    server.set_retention(archiveDeletedAccountsFor=None)
    alice.add_email(message())
    place_hold(alice)
    assert "hold" in jmapd.refusal("user", "delete", alice.address, "--forever")
    delete(admin, alice)
    server.clock.advance(400 * DAY)
    maintain(admin)

    assert kept(admin)[0]["keptUntil"] == "9999-12-31T23:59:59Z"
    error = admin.call("DeletedAccount/set", destroy=[alice.account_id])["notDestroyed"]
    assert error[alice.account_id]["holdId"] in error[alice.account_id]["description"]
    blocked = select(audit_events).filter_by(action="hold.blocked")
    assert len(server.read(lambda tx: tx.execute(blocked).all())) == 2
    revive(admin, alice)
    assert len(alice.emails("id")) == 1

    delete(admin, alice)
    server.finish_tasks()
    lift_holds(server)
    server.clock.advance(HOUR)
    server.finish_tasks()
    assert kept(admin) == admin.call("x:Task/get")["list"] == []
    assert server.add_user(alice.address)


def test_the_commands_and_the_storage_report(server, admin, alice, bob, jmapd):
    raws = [message(body="x" * 1000) for _ in range(4)]
    archive(bob, *raws[:2])
    archive(alice, raws[2])
    server.deliver(alice, raws[3])
    sizes = [len(raw) for raw in raws]
    server.set_retention(archiveDeletedAccountsFor=None)
    assert "--forever" in jmapd.refusal("user", "delete", alice.address)
    jmapd.run("retention", "set", "--accounts", "7d")
    assert "user deleted restore" in jmapd.run("user", "delete", "Alice@example.org")
    assert alice.address in jmapd.run("user", "deleted", "list")
    assert alice.address not in jmapd.run("user", "list")

    [report] = admin.call("StorageReport/get")["list"]
    total = {"accounts": 2, "usedSize": 0, "archivedItems": 2, "archivedSize": sum(sizes[:2])}
    total |= {"deletedAccounts": 1, "deletedAccountsSize": sum(sizes[2:])}
    assert (
        report == total | {"id": "singleton"} and jmapd.json("archive", "usage")["total"] == total
    )
    ids = admin.call("AccountUsage/query", limit=2)["ids"]
    usages = admin.call("AccountUsage/get", ids=ids)["list"]
    assert [(u["emailAddress"], u["isDeleted"], u["archivedItems"]) for u in usages] == [
        (bob.address, False, 2),
        (alice.address, True, 1),
    ]
    assert f"{alice.address} (deleted)" in jmapd.run("archive", "usage")

    back = "user", "deleted", "restore", alice.address, "--password-stdin"
    jmapd.run(*back, stdin=PASSWORD.encode())
    assert len(alice.emails("id")) == 1
    assert "No deleted account" in jmapd.refusal(*back)
    jmapd.run("user", "delete", alice.address)
    jmapd.run("user", "deleted", "destroy", alice.address)
    jmapd.run("user", "delete", bob.address, "--forever")
    assert jmapd.json("user", "deleted", "list") == admin.call("x:Task/get")["list"] == []
    assert "administrator" in jmapd.refusal("user", "delete", admin.address)


@pytest.mark.parametrize("is_kept", [True, False])
def test_what_tied_it_to_others_does_not_keep_them_in_its_tenant(
    server, admin, alice, bob, is_kept
):
    acme = make(admin, "Tenant", name="Acme")
    team = make(admin, "Account", **{"@type": "Group"}, name="team", domainId=domain_of(admin))
    change(admin, "x:Account", alice.account_id, memberGroupIds={team: True})
    share(alice, alice.mailbox("Inbox"), bob)
    share(bob, bob.mailbox("Inbox"), alice)
    delete(admin, alice)
    if not is_kept:
        # Its task has not run yet.
        server.write(condemn, SERVER, alice.number)
    for id_ in team, bob.account_id:
        change(admin, "x:Account", id_, memberTenantId=acme)
    if is_kept:
        revive(admin, alice)
        assert reach(alice) == reach(bob) == set()


def test_a_restore_is_held_only_to_the_limits_that_it_counts_for(server, admin):
    acme, domain, boss = tenant(admin, "acme.example")
    make(admin, "Account", **{"@type": "Group"}, name="team", domainId=domain)
    boss.add_email(message())
    delete(admin, erin := add(admin, "erin", domain))
    change(admin, "x:Tenant", acme, quotas={"maxGroups": 0, "maxDiskQuota": 1})
    revive(admin, erin)


def test_its_trash_is_not_emptied_by_a_task_that_names_it(server, admin, alice):
    server.set_retention(archiveDeletedItemsFor=None, expungeTrashAfter=DAY)
    alice.add_email(message("In Trash"), alice.mailbox("Trash"))
    delete(admin, alice)
    server.clock.advance(2 * DAY)
    purge = {"@type": "AccountMaintenance", "maintenanceType": "purge"}
    make(admin, "Task", **purge, accountId=alice.account_id)
    server.finish_tasks()
    revive(admin, alice)
    assert len(alice.emails()) == 1


def test_the_audit_log_does_not_take_down_its_address_from_a_list(server, admin, alice):
    recipients = {alice.address: True, "alice+news@example.org": True}
    id_ = make(admin, "MailingList", name="all", domainId=domain_of(admin), recipients=recipients)
    delete(admin, alice)
    change(admin, "x:MailingList", id_, recipients={})
    logged = server.read(lambda tx: tx.execute(select(audit_events.c.details)).all())
    assert "alice" not in str(logged)


def test_a_bare_name_finds_it_in_the_default_domain(admin, alice, jmapd):
    jmapd.run("domain", "default", "example.org")
    delete(admin, alice)
    jmapd.run("user", "deleted", "restore", "alice", "--random-password")
    assert kept(admin) == []


def test_changes_follow_a_kept_account_whose_domain_moves_to_another_tenant(admin):
    (old, _, loser), (new, _, gainer) = (tenant(admin, f"{n}.example") for n in ("old", "new"))
    domain = make(admin, "Domain", name="moving.example", memberTenantId=old)
    delete(admin, carol := add(admin, "carol", domain))
    states = {user: user.call("DeletedAccount/get")["state"] for user in (loser, gainer, admin)}

    change(admin, "x:Domain", domain, memberTenantId=new)

    for (user, state), how in zip(states.items(), ("destroyed", "created", "updated"), strict=True):
        found = user.call("DeletedAccount/changes", sinceState=state)
        assert found["created"] + found["updated"] + found["destroyed"] == [carol.account_id]
        assert found[how]
