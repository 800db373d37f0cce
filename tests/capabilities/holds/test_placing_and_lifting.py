"""One administrator places a hold. Lifting it takes three."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update

from capabilities.accounts.permissions import ADMIN
from capabilities.holds.lifting import approve_lift, deny_lift, request_lift
from capabilities.holds.listing import LIFT_IDS
from storage.actor import Actor
from storage.errors import Refusal
from storage.tables.directory import accounts, audit_events
from tests.harness.archive import archive, place_hold
from tests.harness.messages import message
from tests.harness.process import Jmapd
from tests.harness.races import on_postgres, race
from tests.harness.user import PASSWORD


def post(user, path, expected=200, **body):
    answer = user.http("POST", f"/api/{path}", json.dumps(body))
    assert answer.status == expected, answer.body
    return answer.json()["hold"] if expected == 200 else answer.json()


def audited(server):
    query = select(audit_events.c.action, accounts.c.name).order_by(audit_events.c.id)
    query = query.filter_by(target_kind="LegalHold").where(audit_events.c.actor_id == accounts.c.id)
    return [tuple(row) for row in server.read(lambda tx: tx.execute(query).all())]


def admins(server, *names):
    return [server.add_user(f"{name}@example.org", admin=True) for name in names]


def test_a_hold_from_its_placing_to_its_lift(server, alice, admin):
    [item] = archive(alice, message())
    inbox = alice.mailbox("Inbox")
    hold = post(admin, "holds", mailboxId=inbox, matterId=" Roe ", toDate="2999-08-31")
    assert (hold["accountId"], hold["matterId"]) == (alice.account_id, "Roe")
    assert (hold["fromDate"], hold["toDate"]) == (None, "2999-08-31T23:59:59.999Z")
    refusal = alice.call("ArchivedItem/set", destroy=[item])["notDestroyed"][item]
    assert (refusal["type"], refusal["holdId"]) == ("forbidden", hold["id"])
    assert hold["id"] in refusal["description"]

    lift = f"holds/{hold['id']}/lift"
    [carol] = admins(server, "carol")
    assert post(admin, lift, 409, reason="Settled")["shortfall"] == 1
    [dave] = admins(server, "dave")
    assert "reason" in post(admin, lift, 400, reason=" ")["detail"]
    first = post(admin, lift, reason="Too soon")["lifts"][0]["id"]
    assert post(carol, lift, 409, reason="Me too")["liftId"] == first
    post(carol, f"lifts/{first}/approve")
    assert post(dave, f"lifts/{first}/deny")["lifts"][0]["state"] == "denied"
    post(dave, f"lifts/{first}/approve", 409)

    second = post(admin, lift, reason="Settled")["lifts"][1]["id"]
    post(admin, f"lifts/{second}/approve", 403)
    assert post(dave, f"lifts/{second}/approve")["liftedAt"] is None
    post(dave, f"lifts/{second}/approve", 409)
    assert alice.call("ArchivedItem/set", destroy=[item])["destroyed"] is None
    lifted = post(carol, f"lifts/{second}/approve")
    assert (lifted["liftedReason"], lifted["liftId"]) == ("Settled", second)
    post(admin, lift, 409, reason="Again")

    assert alice.call("ArchivedItem/set", destroy=[item])["destroyed"] == [item]
    assert admin.http("GET", "/api/holds").json()["list"] == []
    assert admin.http("GET", "/api/holds?all=1").json()["list"] == [lifted]
    assert audited(server) == [
        ("hold.placed", "admin"),
        ("hold.blocked", "alice"),
        ("approval.requested", "admin"),
        ("approval.granted", "carol"),
        ("approval.denied", "dave"),
        ("approval.requested", "admin"),
        ("approval.granted", "dave"),
        ("hold.blocked", "alice"),
        ("approval.granted", "carol"),
        ("hold.lifted", "carol"),
    ]


def test_a_hold_that_cannot_be_meant_is_refused_by_name(server, alice, bob, admin):
    hers = {"accountId": alice.account_id}
    for status, cause, body in [
        (400, "accountId", {}),
        (404, "account", {"accountId": "a999"}),
        (404, "mailbox", {"mailboxId": f"M{alice.number}x999"}),
        (400, "another account", hers | {"mailboxId": bob.mailbox("Inbox")}),
        (400, "todate", hers | {"todate": "2026-01-01"}),
        (400, "toDate", hers | {"toDate": "2026-02-30"}),
        (400, "fromDate", hers | {"fromDate": "01/02/2026"}),
        (400, "before it begins", hers | {"fromDate": "2026-02-02", "toDate": "2026-02-01"}),
        (400, "matterId", hers | {"matterId": "x" * 2001}),
    ]:
        assert cause in post(admin, "holds", status, **body)["detail"]
    for raw in b"{", b"\xff", b"[" * 100_000:
        assert admin.http("POST", "/api/holds", raw).status == 400
    assert audited(server) == []


def test_a_bare_day_is_covered_from_its_first_second_to_its_last(server, alice, admin):
    times = "08-30T23:59:59", "08-31T00:00:00", "08-31T23:59:59", "09-01T00:00:00"
    ids = [alice.add_email(message(time), receivedAt=f"2020-{time}Z") for time in times]
    post(admin, "holds", accountId=alice.account_id, fromDate="2020-08-31", toDate="2020-08-31")
    alice.call("Email/set", destroy=ids)
    alice.call("ArchivedItem/set", destroy=[item["id"] for item in alice.archived()])
    assert sorted(item["subject"] for item in alice.archived()) == list(times[1:3])


def test_over_jmap_a_hold_is_lifted_but_never_narrowed_or_deleted(server, alice, bob, admin):
    carol, dave, erin = admins(server, "carol", "dave", "erin")
    wanted = {"a": {"accountId": alice.account_id}, "b": {"accountId": bob.account_id}, "c": {}}
    made = admin.call("LegalHold/set", create=wanted)
    assert made["notCreated"]["c"]["properties"] == ["accountId"]
    assert made["newState"] != made["oldState"]
    hold, other = (made["created"][key]["id"] for key in "ab")

    def change(user, id_=hold, **patch):
        answer = user.call("LegalHold/set", update={id_: patch})
        return (answer["updated"] or answer["notUpdated"])[id_]

    for patch in {"toDate": "2020-01-01"}, {"accountId": "a1"}, {"liftedAt": "2020-01-01"}:
        assert change(admin, **patch)["type"] == "invalidProperties"
    assert admin.call("LegalHold/set", destroy=[hold])["notDestroyed"][hold]["type"] == "forbidden"

    lift = change(admin, requestLift="Settled")["lifts"][0]["id"]
    assert change(carol, other, approveLift=lift)["type"] == "invalidProperties"
    assert len(change(carol, approveLift=lift)["lifts"][0]["approvals"]) == 1
    demote = update(accounts).where(accounts.c.id == carol.number).values(role="user")
    server.write(lambda tx: tx.execute(demote).rowcount)
    assert change(dave, approveLift=lift)["liftedAt"] is None
    assert change(erin, approveLift=lift)["liftedReason"] == "Settled"

    assert admin.call("LegalHold/query", filter={"isLifted": False})["ids"] == [other]
    assert admin.call("LegalHold/query", filter={"accountId": alice.account_id})["ids"] == [hold]
    assert "inbuxa:LegalHold/set" not in server.services.registry.methods


@on_postgres
def test_concurrent_requests_cannot_make_one_person_two(server, alice, admin):
    carol, dave, erin = admins(server, "carol", "dave", "erin")

    def by(user, act, *arguments):
        actor = Actor(account_id=user.number, name=user.address, protocol="", permissions=ADMIN)
        return lambda tx: act(tx, actor, *arguments)

    def refused_second(first, second):
        with pytest.raises(Refusal) as refusal:
            race(server, first, second)
        assert refusal.value.type == "conflict"
        return admin.call("LegalHold/get", ids=[name])["list"][0]

    name = place_hold(alice)
    ask = request_lift, int(name[1:]), "Settled"
    [lift] = refused_second(by(admin, *ask), by(erin, *ask))["lifts"]
    approve = approve_lift, LIFT_IDS.decode(lift["id"])
    hold = refused_second(by(carol, *approve), by(carol, *approve))
    assert (hold["liftedAt"], len(hold["lifts"][0]["approvals"])) == (None, 1)
    hold = refused_second(by(erin, deny_lift, approve[1]), by(dave, *approve))
    assert hold["liftedAt"] is None

    # Neither of two approvals may miss the other, and a crowd lifts the hold once.
    lift = post(admin, f"holds/{name}/lift", reason="Settled")["lifts"][-1]
    approve = approve_lift, LIFT_IDS.decode(lift["id"])
    race(server, by(carol, *approve), by(dave, *approve))
    assert admin.call("LegalHold/get", ids=[name])["list"][0]["liftedAt"]

    [lift] = post(admin, f"holds/{place_hold(alice)}/lift", reason="Settled")["lifts"]
    crowd = [admin, carol, dave, erin] * 3
    together = threading.Barrier(len(crowd))

    def approve_at_once(user):
        together.wait()
        return user.http("POST", f"/api/lifts/{lift['id']}/approve").status

    with ThreadPoolExecutor(len(crowd)) as pool:
        statuses = pool.map(approve_at_once, crowd)
    approved = [user for user, status in zip(crowd, statuses, strict=True) if status == 200]
    assert len(approved) == len(set(approved) - {admin}) == 2
    assert [action for action, _ in audited(server)].count("hold.lifted") == 2


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_on_the_command_line_each_of_the_three_gives_a_password(server, alice, jmapd):
    admins(server, "carol", "dave")
    server.set_retention(archiveDeletedItemsFor=None)
    place = "hold", "place", "Alice@Example.org", "--matter", "Roe", "--to", "31 Aug 2999"
    hold = Jmapd(server.config.data).json(*place, TZ="UTC")["hold"]
    assert hold["toDate"] == "2999-08-31T23:59:59.999Z"
    archive(alice, message("Kept"))
    assert "Kept" in jmapd.run("archive", "list", alice.address, "--held")
    assert jmapd.json("archive", "restore", alice.address, "--all")["count"] == 0

    def signed(name):
        return "--as", f"{name}@example.org", "--password-stdin"

    right = {"stdin": f"{PASSWORD}\r\n".encode()}
    asked = jmapd.run("hold", "lift", "H1", "--reason", "Settled", *signed("admin"), **right)
    assert "jmapd hold approve l1" in asked
    assert "wrong" in jmapd.refusal("hold", "approve", "l1", *signed("carol"), stdin=b"guess")
    jmapd.run("hold", "approve", "l1", *signed("carol"), **right)
    assert "Lifted" in jmapd.run("hold", "approve", "l1", *signed("dave"), **right)
