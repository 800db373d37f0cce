"""The faults. Each does some work, strikes, and leaves a server running for the check."""

import time

from conformance.faults import bucket, recovery_work
from conformance.faults.disk import filled

_BEFORE = 30
"""The most jobs that end before a fault strikes."""
_DURING = 20
_OUTAGE_SECONDS = 2


def _at_some_moment(rig, crowd):
    crowd.wait(rig.random.randint(1, _BEFORE))
    time.sleep(rig.random.uniform(0, 0.02))


def _kill(rig):
    if (status := rig.server.kill()) != -9:
        rig.record.problems.append(f"The server had ended by itself, with status {status}")


def _kill_at_work(rig):
    with rig.working() as crowd:
        _at_some_moment(rig, crowd)
        crowd.stopping.set()
        _kill(rig)


def kill_at_work(rig):
    _kill_at_work(rig)
    rig.server.start()


def kill_at_commit(rig):
    """Just after a write to the database's log, when a change is made and not yet answered."""
    with rig.working() as crowd:
        _at_some_moment(rig, crowd)
        before, deadline = rig.last_write(), time.monotonic() + 5
        while rig.last_write() == before and time.monotonic() < deadline:
            time.sleep(0.0002)
        time.sleep(rig.random.uniform(0, 0.001))
        crowd.stopping.set()
        _kill(rig)
    rig.server.start()


def kill_in_background(rig):
    """While only tasks run: a clean-up, and the sends and the indexing that the work left."""
    with rig.working() as crowd:
        _at_some_moment(rig, crowd)
    rig.do(recovery_work.clean_up)
    time.sleep(rig.random.uniform(0, rig.server.start_seconds))
    _kill(rig)
    rig.server.start()


def kill_twice(rig):
    """At work, and again while it starts and recovers from that."""
    _kill_at_work(rig)
    rig.server.launch()
    time.sleep(rig.random.uniform(0, rig.server.start_seconds))
    rig.record.count("second kills", "once ready" if rig.server.is_ready() else "in start-up")
    _kill(rig)
    rig.server.start()


def _spare(rig):
    return rig.random.choice([0, rig.random.randrange(500_000)])


def _restart_if_down(rig):
    """PostgreSQL stops when it has no room for its log, and whoever makes room starts it."""
    if rig.cluster:
        rig.cluster.stop("immediate")
        rig.cluster.start()


def full_disk(rig):
    with rig.working(mostly_large=True, refusals_are_final=not rig.cluster) as crowd:
        _at_some_moment(rig, crowd)
        with filled(rig.disk, _spare(rig)):
            crowd.wait(2 * _DURING)
        _restart_if_down(rig)
        crowd.wait(_DURING // 2)


def kill_on_full_disk(rig):
    with rig.working(mostly_large=True, refusals_are_final=not rig.cluster) as crowd:
        _at_some_moment(rig, crowd)
        with filled(rig.disk, _spare(rig)):
            crowd.wait(_DURING)
            crowd.stopping.set()
            _kill(rig)
    _restart_if_down(rig)
    rig.server.start()


def _postgres_restart(rig, mode):
    # A commit that is cut off is answered with "later", and may have happened.
    with rig.working(refusals_are_final=False) as crowd:
        _at_some_moment(rig, crowd)
        rig.cluster.stop(mode)
        crowd.wait(_DURING // 2)
        with crowd.paused():
            rig.cluster.start()
        crowd.wait(_DURING // 2)


def postgres_fast(rig):
    _postgres_restart(rig, "fast")


def postgres_immediate(rig):
    _postgres_restart(rig, "immediate")


def _s3_outage(rig, trouble):
    with rig.working(mostly_large=True) as crowd:
        _at_some_moment(rig, crowd)
        rig.bucket.trouble = trouble
        crowd.wait(_DURING, _OUTAGE_SECONDS if trouble == bucket.HANG else 15 * _OUTAGE_SECONDS)
        if trouble == bucket.HANG:
            # What hung is then cut off.
            rig.bucket.trouble = bucket.CUT
            time.sleep(0.1)
        rig.bucket.trouble = None
        crowd.wait(_DURING // 4)


def s3_refuses(rig):
    _s3_outage(rig, bucket.REFUSE)


def s3_hangs(rig):
    _s3_outage(rig, bucket.HANG)


def s3_cuts_replies(rig):
    _s3_outage(rig, bucket.CUT)


KILLS = {
    kill_at_work: 1,
    kill_at_commit: 1,
    kill_in_background: 1,
    kill_twice: 2,
    kill_on_full_disk: 1,
}
"""How many kills each is."""


def plan(random, kills, full_disks=0, restarts=0, outages=0):
    """So many faults of each sort, with their kinds in turn, shuffled."""

    def turns(number, *kinds):
        return [kinds[index % len(kinds)] for index in range(number)]

    faults = turns(full_disks, full_disk, kill_on_full_disk if kills else full_disk)
    faults += turns(restarts, postgres_immediate, postgres_fast)
    faults += turns(outages, s3_cuts_replies, s3_refuses, s3_hangs)
    usual = kill_at_commit, kill_at_work
    for fault in turns(kills, *usual, kill_twice, kill_in_background, *usual * 2):
        if left := max(kills - sum(KILLS.get(each, 0) for each in faults), 0):
            faults.append(fault if KILLS[fault] <= left else kill_at_work)
    random.shuffle(faults)
    return faults
