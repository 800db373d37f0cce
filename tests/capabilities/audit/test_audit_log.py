import json

import pytest
from sqlalchemy import delete, update

from capabilities.core.wire import utc_date
from storage.clock import DAY
from storage.tables.directory import audit_events
from tests.harness.archive import archive, place_hold, restore
from tests.harness.directory import Refused, change, destroy, find, new_tenant, new_user
from tests.harness.jmap import error_of
from tests.harness.messages import message
from tests.harness.user import PASSWORD

EVENT = "inbuxa:AuditEvent"


def events(admin, **filter_):
    return admin.call(f"{EVENT}/get", ids=find(admin, EVENT, filter_))["list"]


def acts(found):
    return [(each["action"], each["target"]["kind"]) for each in found]


def test_an_act_is_logged_with_who_did_it_and_one_that_is_undone_is_not(
    server, alice, admin, jmapd
):
    server.clock.advance(DAY)
    since = utc_date(server.clock.now())
    change(admin, "x:Account", alice.account_id, {"locale": "de", "credentials/0/secret": "Quokka"})
    with pytest.raises(Refused):
        change(admin, "x:Account", alice.account_id, locale="fr", forwarding={"to": {"?": True}})
    [event] = events(admin, after=since)
    assert event["actor"] == {"name": admin.address, "accountId": admin.account_id}
    assert (event["via"]["kind"], event["remoteIp"]) == ("password", "127.0.0.1")
    assert event["target"]["id"] == alice.account_id
    assert event["changes"] == [
        {"field": "locale", "before": "en_US", "after": "de"},
        {"field": "credentials", "redacted": True},
    ]
    for name, value in {"actorId": admin.account_id, "remoteIp": "127.0.0.1", "text": "DE"}.items():
        assert events(admin, **{name: value})[0] == event
    assert event not in events(admin, before=since)
    assert len(events(admin, targetId=alice.account_id, outcome="success")) == 2
    assert jmapd.json("audit", "--actor", admin.address) == [event]
    [_, line] = jmapd.run("audit", "--user", alice.address, "--action", "update").splitlines()
    assert 'locale="de"' in line
    jmapd.run("cleanup")
    assert "cleanup" in jmapd.run("audit", "--kind", "x:Task")
    everything = json.dumps(events(admin))
    assert "Quokka" not in everything
    assert PASSWORD not in everything


def test_looking_into_an_archive_and_deleting_forever_are_logged(server, alice, admin):
    first, second = archive(alice, message(), message())
    assert events(admin, targetKind="x:ArchivedItem") == []
    admin.call("ArchivedItem/get", accountId=alice.account_id, ids=[first])
    restore(admin, first, accountId=alice.account_id)
    destroy(alice, "ArchivedItem", second)
    found = events(admin, targetKind="x:ArchivedItem", accountId=alice.account_id)[::-1]
    assert [(each["actor"]["name"], each["action"]) for each in (found[0], found[-1])] == [
        (admin.address, "accountAccess"),
        (alice.address, "destroy"),
    ]


def test_a_tenants_admin_sees_only_that_tenant(server, alice, admin):
    (acme, boss), (other, rival) = (new_tenant(admin, f"{n}.example") for n in ("acme", "other"))
    new_user(boss, "carol@acme.example")
    mine = events(boss)
    assert acts(mine) == [("create", f"x:{k}") for k in ("Account", "Account", "Domain", "Tenant")]
    assert mine == events(admin, tenantId=acme)
    assert events(boss, tenantId=other) == events(rival, text="carol") == []
    assert rival.call(f"{EVENT}/get", ids=[each["id"] for each in mine])["list"] == []
    assert error_of(alice, f"{EVENT}/query") == "forbidden"


def test_the_log_is_paged_and_cannot_be_changed(server, admin):
    everything = find(admin, EVENT)
    page = admin.call(f"{EVENT}/query", position=1, limit=2, calculateTotal=True)
    assert (page["ids"], page["total"]) == (everything[1:3], len(everything))
    assert admin.call(f"{EVENT}/query", limit=9999)["limit"] == 500
    assert error_of(admin, f"{EVENT}/get", ids=None) == "requestTooLarge"
    assert error_of(admin, f"{EVENT}/query", filter={"colour": "red"}) == "unsupportedFilter"
    assert error_of(admin, f"{EVENT}/set") == "unknownMethod"
    changes = {"action": "nothing"}, {"address": ""}
    for statement in delete(audit_events), *map(update(audit_events).values, changes):
        with pytest.raises(Exception, match="append-only"):
            server.write(lambda tx, s=statement: tx.execute(s).rowcount)
    assert find(admin, EVENT) == everything


def test_an_imported_item_is_logged_by_the_id_that_it_was_given(alice, admin):
    item = {"@type": "Email", "blobId": admin.upload(b"Subject: Old\r\n\r\n")}
    item |= {"archivedAt": "2024-01-01T00:00:00Z", "archivedUntil": "2999-01-01T00:00:00Z"}
    made = admin.call("x:ArchivedItem/set", accountId=alice.account_id, create={"i": item})
    id_ = made["created"]["i"]["id"]
    ids = admin.call("inbuxa:AuditEvent/query", filter={"targetId": id_})["ids"]
    [event] = admin.call("inbuxa:AuditEvent/get", ids=ids)["list"]
    assert event["target"]["id"] == event["outcome"]["createdId"] == id_


def test_a_destroyed_users_address_is_erased_but_from_acts_on_a_held_account(
    server, alice, bob, admin
):
    change(admin, "x:Account", alice.account_id, roles={"@type": "Admin"})
    for user in alice, bob:
        change(alice, "x:Account", user.account_id, description="Changed")
    place_hold(bob)

    destroy(admin, "x:Account", alice.account_id)
    server.finish_tasks()

    hers = events(admin, actorId=alice.account_id)
    assert [(each["target"]["accountId"], each["remoteIp"]) for each in hers] == [
        (bob.account_id, "127.0.0.1"),
        (alice.account_id, None),
    ]
    assert {each["remoteIp"] for each in events(admin, actorId=admin.account_id)} == {"127.0.0.1"}
    forging = update(audit_events).filter_by(actor_id=alice.number)
    for values in {"address": "192.0.2.1"}, {"address": "", "action": "nothing"}:
        with pytest.raises(Exception, match="append-only"):
            server.write(lambda tx, v=values: tx.execute(forging.values(v)).rowcount)
