"""Work on the archive and the store: restore, undo, delete forever, clean-up and keys."""

from contextlib import suppress

from conformance.faults.clients import ALICE, Conflict
from conformance.faults.job import expect, only, revived
from conformance.faults.record import ARCHIVED, LIVE

_RESTORE = {"status": "requestRestore"}


def _archived_id(account, thing):
    filter_ = {"text": thing.name, "isVersion": False}
    return only(account.call("ArchivedItem/query", filter=filter_)["ids"])


def restore(job):
    account, *things = job.take(lambda thing: thing.having(ARCHIVED), 2)
    for thing in things:
        thing.restored_from = _archived_id(account, thing)
    update = {thing.restored_from: _RESTORE for thing in things}
    with job.changing({thing: revived(thing.copies) for thing in things}, whole=False):
        restored = account.call("ArchivedItem/set", update=update)["restored"]
    expect("what was restored", restored.keys(), update.keys())


def restore_again(job):
    """As a client does that never heard the answer. It must change nothing."""
    account, thing = job.take(lambda thing: thing.restored_from and thing.having(LIVE))
    id_, thing.restored_from = thing.restored_from, None
    account.calls(("ArchivedItem/set", {"update": {id_: _RESTORE}}))


def delete_forever(job):
    account, *things = job.take(lambda thing: thing.having(ARCHIVED), 4)
    ids = [_archived_id(account, thing) for thing in things]
    with job.changing(dict.fromkeys(things, ()), whole=False):
        account.call("ArchivedItem/set", destroy=ids)


def undo(job):
    account, thing = job.take(lambda thing: thing.undo)
    client, copies = thing.undo
    id_ = only(account.call("Activity/query", filter={"client": client})["ids"])
    with job.changing({thing: copies}, stepwise=True):
        report = account.call("Activity/set", update={id_: {"undo": True}})["reports"][id_]
    if not report["isFinished"]:
        job.record.leave_alone([thing])


def clean_up(job):
    task = {"@type": "StoreMaintenance", "maintenanceType": "purgeData"}
    job.accounts[ALICE].call("x:Task/set", create={"new": task})


def rotate_key(job):
    job.accounts[ALICE].http("POST", "/api/keys/rotate")


def reseal(job):
    job.accounts[ALICE].http("POST", "/api/maintenance/reseal", "{}")


def retire_keys(job):
    """It is refused while a generation is in use, and else nothing may depend on that."""
    with suppress(Conflict):
        for _ in job.accounts[ALICE].json("POST", "/api/keys/retire", "{}")["retired"]:
            job.record.count("key generations retired")


def replace_master_key(job):
    """It is refused while another client does the same."""
    with suppress(Conflict):
        job.accounts[ALICE].http("POST", "/api/keys/replace-master")


WEIGHTS = {
    restore: 4,
    restore_again: 2,
    delete_forever: 8,
    undo: 5,
    clean_up: 1,
    rotate_key: 0.5,
    reseal: 0.7,
    retire_keys: 0.7,
    replace_master_key: 0.3,
}
