"""What is counted as it happens. Every series is declared here, so no client can add one.

Each worker writes to a row of its own in memory that all of them share. Counting thus takes no
lock and no file, any worker can report for all, and the counts outlive a worker that is killed.
"""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product

from jmapd.tally import Tally

PROTOCOLS = "http", "imap", "smtp", "lmtp", "submission", "pop3", "managesieve"
_ON_HTTP = "jmap", "dav", "web", "api"
_SMTP = "smtp", "lmtp", "submission"
_ANSWERING = *_ON_HTTP, *PROTOCOLS[1:]
_SIGNING_IN = "jmap", "dav", "web", "imap", "submission", "pop3", "managesieve"

BOUNDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0


class Metric:
    size = 0
    """How many cells all metrics take."""

    def __init__(self, name: str, about: str, width: int = 1, **labels: Sequence[str]) -> None:
        self.name, self.about, self.labels = f"jmapd_{name}", about, list(labels)
        series = list(product(*labels.values()))
        self.cells = {values: Metric.size + n * width for n, values in enumerate(series)}
        """Where each series starts in a row, by the values of its labels."""
        Metric.size += len(series) * width


PID = Metric("pid", "That of the worker while it takes connections, and otherwise 0.")
OPEN = Metric("connections_open", "Connections that are open.", protocol=PROTOCOLS)
DURATION = Metric(
    "request_duration_seconds",
    "How long commands and requests took.",
    # A bucket for each bound, one for the rest, and the sum.
    width=len(BOUNDS) + 2,
    protocol=_ANSWERING,
)
TOTALS = (
    CONNECTIONS := Metric("connections", "Connections that were taken.", protocol=PROTOCOLS),
    TURNED_AWAY := Metric(
        "connections_refused",
        "Connections that were closed unserved.",
        protocol=PROTOCOLS,
        reason=("limit", "proxy_header", "tls"),
    ),
    RESPONSES := Metric(
        "http_responses",
        "HTTP responses, by the class of their status.",
        protocol=_ON_HTTP,
        status=("1xx", "2xx", "3xx", "4xx", "5xx"),
    ),
    DELIVERIES := Metric(
        "deliveries",
        "Recipients of incoming and submitted mail, by what the sender was told.",
        protocol=_SMTP,
        outcome=("accepted", "deferred", "refused"),
    ),
    RECEIVED := Metric("received_bytes", "The size of accepted messages.", protocol=_SMTP),
    SIGN_IN_FAILURES := Metric(
        "sign_in_failures",
        "Sign-ins that failed.",
        protocol=_SIGNING_IN,
        reason=("password", "code", "key", "throttled"),
    ),
    ATTEMPTS := Metric("task_attempts", "Attempts at tasks.", outcome=("done", "retry", "failed")),
    LOGGED := Metric("log_lines", "Lines for the log.", level=("warning", "error", "dropped")),
    RESTARTS := Metric("worker_restarts", "Workers that ended, and were started again."),
)


class Counters:
    """One worker's row, and a view of the others. Make it before they are forked."""

    def __init__(self, workers: int = 1) -> None:
        cells = memoryview(mmap.mmap(-1, 8 * Metric.size * workers)).cast("d")
        self._rows = [cells[n * Metric.size : (n + 1) * Metric.size] for n in range(workers)]
        self._row = self._rows[0]
        self.held = Tally(workers)
        """The counts that limits are judged by."""

    def become(self, worker: int) -> None:
        self._row = self._rows[worker]
        self.held.become(worker)

    def add(self, metric: Metric, *labels: str, amount: float = 1) -> None:
        self._row[metric.cells[labels]] += amount

    def observe(self, protocol: str, seconds: float) -> None:
        start = DURATION.cells[(protocol,)]
        self._row[start + bisect_left(BOUNDS, seconds)] += 1
        self._row[start + len(BOUNDS) + 1] += seconds

    def total(self, cell: int) -> float:
        return sum(row[cell] for row in self._rows)

    def set_accepting(self, is_accepting: bool) -> None:
        self._row[PID.cells[()]] = os.getpid() if is_accepting else 0

    def bury(self, worker: int) -> None:
        """A worker has ended, and its connections with it. Another is to take its row."""
        row = self._rows[worker]
        for cell in *PID.cells.values(), *OPEN.cells.values():
            row[cell] = 0
        row[RESTARTS.cells[()]] += 1
        self.held.bury(worker)

    def is_ahead(self, protocol: str) -> bool:
        """Whether another worker that takes connections has fewer of this protocol's."""
        cell, pid = OPEN.cells[(protocol,)], PID.cells[()]
        return any(row[pid] and row[cell] < self._row[cell] for row in self._rows)

    def workers(self) -> Iterator[tuple[int, int, float]]:
        """For each that takes connections: its number, its pid, and how many it has."""
        for number, row in enumerate(self._rows):
            if pid := int(row[PID.cells[()]]):
                yield number, pid, sum(row[cell] for cell in OPEN.cells.values())
