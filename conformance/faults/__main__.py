"""python -m conformance.faults --seed 1 --kills 100. The exit status is 1 if anything was wrong."""

import argparse
import json
import signal
import sys
import time

from conformance.faults.disk import CannotRun
from conformance.faults.faults import KILLS, plan
from conformance.faults.record import Outcome
from conformance.faults.rig import fresh_rig


def _arguments():
    parser = argparse.ArgumentParser("python -m conformance.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--postgres", action="store_true", help="with S3, in place of SQLite")
    for name, default, meaning in (
        ("--kills", 20, "SIGKILLs"),
        ("--full-disks", 0, "times that the disk fills, which takes the right to mount"),
        ("--restarts", 0, "restarts of PostgreSQL"),
        ("--outages", 0, "outages of S3"),
    ):
        parser.add_argument(name, type=int, default=default, metavar="N", help=meaning)
    arguments = parser.parse_args()
    if (arguments.restarts or arguments.outages) and not arguments.postgres:
        parser.error("--restarts and --outages need --postgres")
    return arguments


def _run(rig, faults):
    counts = rig.record.counts
    for number, fault in enumerate(faults, 1):
        began = time.monotonic()
        fault(rig)
        problems = rig.check()
        counts[f"faults: {fault.__name__}"] += 1
        counts.update(kills=KILLS.get(fault, 0), problems=len(problems))
        jobs = ", ".join(f"{counts[f'jobs: {outcome}']} {outcome}" for outcome in Outcome)
        progress = f"{number}/{len(faults)} {fault.__name__}, {time.monotonic() - began:.1f} s"
        print(f"{progress}: {counts['kills']} kills, {jobs}", file=sys.stderr)
        for problem in problems:
            print("PROBLEM", problem, file=sys.stderr)


def main():
    asked = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with fresh_rig(asked.seed, postgres=asked.postgres, small=asked.full_disks > 0) as rig:
            numbers = asked.kills, asked.full_disks, asked.restarts, asked.outages
            try:
                _run(rig, plan(rig.random, *numbers))
            finally:
                print(json.dumps(rig.record.counts, indent=2, sort_keys=True))
    except CannotRun as error:
        sys.exit(str(error))
    return int(rig.record.counts["problems"] > 0)


if __name__ == "__main__":
    sys.exit(main())
