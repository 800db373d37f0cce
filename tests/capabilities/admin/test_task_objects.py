import logging

import pytest
from sqlalchemy import update

from capabilities.admin.cleanup import CHANGES_KEPT_FOR, sweep
from capabilities.core.wire import utc_date
from storage import tasks
from storage.clock import DAY, HOUR
from storage.errors import Unavailable
from storage.tables.items import ledgers
from tests.harness.archive import archive, maintain
from tests.harness.evidence import objects
from tests.harness.messages import message
from tests.harness.user import MethodError

CLEAN_UP = {"@type": "StoreMaintenance", "maintenanceType": "purgeData"}


def create(admin, task):
    answer = admin.call("x:Task/set", create={"t": task})
    return answer["created"]["t"]["id"] if answer["created"] else answer["notCreated"]["t"]["type"]


def test_tasks_are_filtered_sorted_and_run_when_due(server, admin):
    soon, late = (utc_date(server.clock.now() + days * DAY) for days in (1, 2))
    second, first = (
        create(admin, CLEAN_UP | {"status": {"@type": "Pending", "due": due}})
        for due in (late, soon)
    )
    server.write(tasks.add_task, "Errand", {"to": "private@example.net"})
    server.write(lambda tx: tasks.fail(tx, tasks.claim(tx, ["Errand"]), "Busy", retry=True))
    server.services.registry.tasks.pop("Errand", None)

    def ids(**arguments):
        return admin.call("x:Task/query", **arguments)["ids"]

    assert ids(filter={"status": "Pending"}, sort=[{"property": "due"}]) == [first, second]
    assert ids(filter={"dueIsGreaterThan": soon}) == [second]
    assert ids(filter={"status": "Failed"}) == []
    [retried] = admin.call("x:Task/get", ids=ids(filter={"status": "Retry"}))["list"]
    assert retried["status"]["attemptNumber"] == 1 and "private" not in repr(retried)
    refused = admin.call("x:Task/set", destroy=[retried["id"]])["notDestroyed"]
    assert refused[retried["id"]]["type"] == "forbidden"

    server.clock.advance(DAY + HOUR)
    server.finish_tasks()
    assert ids(filter={"@type": "StoreMaintenance"}) == [second]


def test_a_task_that_cannot_be_made_is_refused_by_name(admin):
    for_account = {"@type": "AccountMaintenance", "maintenanceType": "purge"}
    for task, error in [
        ({}, "invalidPatch"),
        ({"@type": "RestoreArchivedItem"}, "forbidden"),
        ({"@type": "StoreMaintenance"}, "validationFailed"),
        (CLEAN_UP | {"maintenanceType": ["purgeData"]}, "validationFailed"),
        (CLEAN_UP | {"colour": "red"}, "invalidPatch"),
        (CLEAN_UP | {"status": {"@type": "Failed"}}, "invalidPatch"),
        (CLEAN_UP | {"status": {"due": "soon"}}, "invalidPatch"),
        (for_account, "validationFailed"),
        (for_account | {"accountId": "a999"}, "invalidForeignKey"),
    ]:
        assert create(admin, task) == error, task


def test_a_running_task_cannot_be_changed(server, admin, monkeypatch):
    monkeypatch.delitem(server.services.registry.tasks, "StoreMaintenance")
    task = create(admin, CLEAN_UP)
    server.write(tasks.claim, ["StoreMaintenance"])
    answer = admin.call("x:Task/set", update={task: {"status": {}}}, destroy=[task])
    assert answer["notUpdated"][task]["type"] == answer["notDestroyed"][task]["type"] == "forbidden"


def test_reloading_settings_succeeds_and_is_not_stored(admin):
    actions = {"known": {"@type": "ReloadSettings"}, "unknown": {"@type": "Reboot"}}
    answer = admin.call("x:Action/set", create=actions)
    assert (list(answer["created"]), list(answer["notCreated"])) == (["known"], ["unknown"])
    with pytest.raises(MethodError, match="invalidArguments"):
        admin.call("x:Action/query")


def test_an_accounts_maintenance_recounts_it_and_purges_only_it(server, alice, bob, admin):
    for user in alice, bob:
        archive(user, message())
    server.deliver(alice, message())
    drift = update(ledgers).where(ledgers.c.account_id == alice.number).values(used_bytes=1)
    server.write(lambda tx: tx.execute(drift).rowcount)
    server.clock.advance(31 * DAY)

    for work in "recalculateQuota", "purge":
        task = {"@type": "AccountMaintenance", "accountId": alice.account_id}
        create(admin, task | {"maintenanceType": work})
    server.finish_tasks()

    server.clock.advance(-31 * DAY)
    assert (len(alice.archived()), len(bob.archived())) == (0, 1)
    assert server.inconsistencies() == []


def test_the_clean_up_drops_old_uploads_and_old_changes(server, alice, admin):
    state = alice.call("ArchivedItem/get")["state"]
    archive(alice, message())
    alice.upload(b"large" * 20_000)
    maintain(admin, "purgeBlob")
    assert len(objects(server)) == 1

    server.clock.advance(CHANGES_KEPT_FOR + DAY)
    maintain(admin, "purgeBlob")
    assert objects(server) == []
    with pytest.raises(MethodError, match="cannotCalculateChanges"):
        alice.call("ArchivedItem/changes", sinceState=state)


def test_the_clean_up_takes_up_object_deletions_that_had_failed(server, alice, admin, monkeypatch):
    async def give_up(_name):
        raise tasks.GiveUp("The bucket is away")

    with monkeypatch.context() as patch:
        patch.setattr(server.services.store.blobs.objects, "delete_object", give_up)
        alice.call("ArchivedItem/set", destroy=archive(alice, message(body="large" * 20_000)))
        server.finish_tasks()
    assert len(objects(server)) == 1
    maintain(admin)
    assert objects(server) == []


def test_one_accounts_trouble_does_not_stop_the_others(server, alice, bob, caplog):
    swept = []

    async def troubled(_services, account_id):
        assert account_id != alice.number
        swept.append(account_id)

    server.services.registry.sweeps.append(troubled)
    with pytest.raises(Unavailable, match="Some accounts"):
        server.run(sweep, server.services)
    assert bob.number in swept and caplog.records[-1].levelno == logging.ERROR
    caplog.clear()


def test_a_user_is_refused_every_method_of_the_servers_objects(server, alice):
    prefixes = ("x:Task/", "x:Action/", "x:DataRetention/")
    names = [name for name in server.services.registry.methods if name.startswith(prefixes)]
    assert len(names) == 8
    for name in names:
        with pytest.raises(MethodError, match="forbidden"):
            alice.call(name)


def test_a_task_takes_the_creation_id_of_its_account(admin):
    [domain] = admin.call("x:Domain/query")["ids"]
    group = {"@type": "Group", "name": "team", "domainId": domain}
    task = {"@type": "AccountMaintenance", "maintenanceType": "purge", "accountId": "#g"}
    calls = ("x:Account/set", {"create": {"g": group}}), ("x:Task/set", {"create": {"t": task}})
    assert admin.request(*calls)["methodResponses"][1][1]["created"]
