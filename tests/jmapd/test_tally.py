"""Counts that workers share. Each copy here stands for a fork: its own counts, on shared memory."""

import random
from collections import Counter
from copy import copy

from jmapd.tally import Tally


def forks(count):
    shared = Tally(count)
    workers = [copy(shared) for _ in range(count)]
    for number, worker in enumerate(workers):
        worker._own = Counter()
        worker.become(number)
    return shared, workers


def test_a_limit_holds_exactly_over_all_workers():
    (_, workers), chance = forks(3), random.Random(1)
    held, totals = [], Counter()
    for _ in range(5000):
        if held and chance.random() < 0.4:
            worker, key = held.pop(chance.randrange(len(held)))
            worker.give_back(key)
            totals[key] -= 1
            continue
        worker, key = chance.choice(workers), ("things", chance.randrange(300))
        has_room = totals[key] < 4
        assert worker.take(key, 4) == has_room
        if has_room:
            held.append((worker, key))
            totals[key] += 1


def test_what_a_dead_worker_held_is_free():
    supervisor, (first, second) = forks(2)
    assert (first.take(("a", 1), 1), second.take(("a", 1), 1)) == (True, False)
    supervisor.bury(0)
    assert second.take(("a", 1), 1)


def test_a_full_table_refuses_nobody_wrongly(monkeypatch):
    monkeypatch.setattr("jmapd.tally._BUCKETS", 1)
    _, (first, second) = forks(2)
    assert all(first.take(("a", n), 1) for n in range(20))
    assert not any(first.take(("a", n), 1) for n in range(20))
    assert all(second.take(("b", n), 1) for n in range(20))
