"""The answer to a scrape: the counters of every worker, and what is measured on the spot."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from capabilities.monitoring.backlog import read_backlog
from capabilities.monitoring.readiness import PATIENCE_SECONDS
from jmapd.front import Front
from jmapd.monitoring.counters import BOUNDS, DURATION, OPEN, TOTALS, Counters
from storage.clock import SECOND
from storage.errors import Unavailable
from storage.space import Space


class _Collected(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


async def scrape(front: Front) -> bytes:
    """What cannot be measured just now is left out, since an outage is when the rest matters."""
    services, counters = front.services, front.counters
    families = _Collected([*_counted(counters), *_processes(counters)])
    usable = await front.readiness.check()
    families += [
        _gauges("store_up", "Whether a part of the store answers.", "part", usable),
        _gauge("stopping", "Whether a stop has begun.", front.stopping.is_set()),
        _gauge(
            "certificate_expiry_timestamp_seconds",
            "When the certificate in use expires.",
            front.certificate.expiry().timestamp(),
        ),
    ]
    with suppress(Unavailable):
        families += _space(services.store.space)
    if usable["database"]:
        with suppress(Unavailable, TimeoutError):
            families += await asyncio.wait_for(_backlog(front), PATIENCE_SECONDS)
    return generate_latest(families)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"jmapd_{name}", about, value)


def _gauges(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"jmapd_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _counted(counters: Counters) -> Iterator[Metric]:
    for metric in OPEN, *TOTALS:
        kind = GaugeMetricFamily if metric is OPEN else CounterMetricFamily
        family = kind(metric.name, metric.about, labels=metric.labels)
        for labels, cell in metric.cells.items():
            family.add_metric(labels, counters.total(cell))
        yield family
    durations = HistogramMetricFamily(DURATION.name, DURATION.about, labels=DURATION.labels)
    bounds = [*map(str, BOUNDS), "+Inf"]
    for labels, start in DURATION.cells.items():
        *counts, seconds = (counters.total(start + n) for n in range(len(bounds) + 1))
        durations.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), seconds)
    yield durations


def _processes(counters: Counters) -> Iterator[Metric]:
    workers = list(counters.workers())
    by_worker = {str(number): count for number, _, count in workers}
    yield _gauges("worker_connections", "Open connections, by worker.", "worker", by_worker)
    merged: dict[str, Metric] = {}
    for number, pid, _ in workers:
        for family in ProcessCollector(pid=partial(int, pid), registry=None).collect():
            into = merged.setdefault(
                family.name, Metric(family.name, family.documentation, family.type)
            )
            for sample in family.samples:
                into.add_sample(sample.name, {"worker": str(number)}, sample.value)
    yield from merged.values()


def _space(space: Space) -> list[Metric]:
    least = min(disk.free for disk in space.disks())
    return [
        _gauge("disk_free_bytes", "Free space on the fullest disk of the store.", least),
        _gauge("disk_reserve_bytes", "Below this, new content is refused.", space.reserve),
    ]


async def _backlog(front: Front) -> list[Metric]:
    backlog = await front.services.store.db.read(read_backlog, front.services.registry.tasks)
    tasks = GaugeMetricFamily("jmapd_tasks", "Tasks in the store.", labels=["topic", "state"])
    for labels, count in backlog.tasks.items():
        tasks.add_metric(labels, count)
    waited = backlog.longest_wait / SECOND
    return [
        tasks,
        _gauge("task_wait_seconds", "How long the oldest due task has waited.", waited),
        _gauge("index_backlog", "Contents that wait for the search index.", backlog.unindexed),
    ]
