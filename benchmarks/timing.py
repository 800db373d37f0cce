"""Timing work."""

import time
from statistics import median

_ENOUGH_SECONDS = 4


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def repeated(measure, times):
    """The results of that many rounds, or of as many as begin in a few seconds."""
    deadline = time.monotonic() + _ENOUGH_SECONDS
    results = [measure()]
    while len(results) < times and time.monotonic() < deadline:
        results.append(measure())
    return results


def typical(work, times=5, check=lambda result: True):
    """The median time, after one run to warm caches. Results are checked off the clock."""

    def measure():
        start = time.perf_counter()
        result = work()
        took = time.perf_counter() - start
        assert check(result)
        return took

    measure()
    return median(repeated(measure, times))
