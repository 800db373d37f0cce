"""The long run: 1,000 kills, in slices. Run again, it does only those that are not yet done."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.faults.server import CHECKOUT

_PLAIN = "--kills 50"
_SMALL_DISK = "--kills 50 --full-disks 8"
_POSTGRES = "--postgres --kills 25 --full-disks 2 --restarts 8 --outages 6"
SLICES = [_POSTGRES, _SMALL_DISK, _PLAIN, _PLAIN] * 2 + [_PLAIN, _SMALL_DISK] + [_PLAIN] * 11
"""Each has a new store, and its number for a seed."""


def _run(folder, seed, options):
    """Return its figures, or None if it failed."""
    kept, log = folder / f"{seed}.json", folder / f"{seed}.log"
    if not kept.exists():
        command = [sys.executable, "-m", "conformance.faults", f"--seed={seed}", *options.split()]
        with log.open("w") as progress:
            ran = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=progress)
        print(f"{log}: {'FAILED' if ran.returncode else 'all is well'}", file=sys.stderr)
        if ran.returncode:
            return None
        kept.write_bytes(ran.stdout)
    return json.loads(kept.read_text())


def main():
    parser = argparse.ArgumentParser("python -m conformance.faults.long", description=__doc__)
    parser.add_argument("folder", type=Path, help="for each slice's log and figures")
    parser.add_argument("--at-once", type=int, default=2, metavar="N", help="slices side by side")
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(asked.at_once) as pool:
        results = list(pool.map(lambda each: _run(asked.folder, *each), enumerate(SLICES, 1)))
    total = Counter()
    for figures in filter(None, results):
        total.update(figures)
    print(json.dumps(total, indent=2, sort_keys=True))
    return int(None in results)


if __name__ == "__main__":
    sys.exit(main())
