"""A million accounts on paper: measured costs times an assumed day, as Markdown tables."""

from typing import NamedTuple

DELIVERY = "Deliver and index a message"
FIRST_SIGN_IN = "Sign in, with a password that the node has to hash"
CONNECT = "Connect again, and SELECT"
PAGE = "JMAP inbox page"
CHANGES = "`Email/changes`"
FETCH = "FETCH a message"
FLAG = "Flag a message, by JMAP"
SEARCH = "JMAP text search"
TO_IDLE = "Push a change to a connection in IDLE"
TO_EVENT_SOURCE = "Push a change to an event source"

MESSAGE = "A message as it is sent"
IN_DATABASE = "A message in the database, with its indexes"
IN_BUCKET = "A message in the bucket, averaged over all"
IN_LOG = "A delivery in the write-ahead log, just after a checkpoint"
NODE = "Memory of a node at its start"
IDLER = "Memory of a connection in IDLE, on an empty mailbox"
LISTENER = "Memory of an event source"

ACCOUNTS = 1_000_000
SHARDS = 20
A_DAY = {
    DELIVERY: 40,
    FIRST_SIGN_IN: 20,
    CONNECT: 50,
    PAGE: 30,
    CHANGES: 200,
    FETCH: 60,
    FLAG: 60,
    SEARCH: 2,
    TO_IDLE: 100,
    TO_EVENT_SOURCE: 100,
}
LOOKS = 1 / 60
"""A second, that an open connection makes unasked. Each is counted as a push."""
KEPT = 10_000
"""Messages in an account, its archive included."""
PEAK, BUSY = 3, 0.5
"""The busiest hour over the average one, and the share of a core that is used then."""


class Cost(NamedTuple):
    """CPU seconds."""

    nodes: float
    postgres: float
    bucket: float


def _figure(value):
    return f"{value:,.0f}" if value >= 10 or isinstance(value, int) else f"{value:.1f}"


def table(head, rows):
    lines = [head, *([name, *map(_figure, values)] for name, *values in rows)]
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---|" + "---:|" * (len(head) - 1), *rest])


def _needs(costs, sizes):
    at_peak = {work: count * ACCOUNTS * PEAK / 86_400 for work, count in A_DAY.items()}
    for work in TO_IDLE, TO_EVENT_SOURCE:
        at_peak[work] += ACCOUNTS * LOOKS

    def cores(part):
        return sum(rate * getattr(costs[work], part) for work, rate in at_peak.items()) / BUSY

    yield "Deliveries a second, at the peak", at_peak[DELIVERY]
    yield "Commits that notify, a second", at_peak[DELIVERY] + at_peak[FLAG]
    yield "Cores for nodes", cores("nodes")
    yield "Cores for PostgreSQL", cores("postgres")
    memory = cores("nodes") * sizes[NODE] + ACCOUNTS * (sizes[IDLER] + sizes[LISTENER])
    yield "Memory for nodes, GB", memory / 1e9
    yield "Database, TB", ACCOUNTS * KEPT * sizes[IN_DATABASE] / 1e12
    yield "Bucket, TB", ACCOUNTS * KEPT * sizes[IN_BUCKET] / 1e12
    yield "Log written for deliveries, GB a day", ACCOUNTS * A_DAY[DELIVERY] * sizes[IN_LOG] / 1e9


def tables(costs, sizes, delays):
    return [
        table(["From delivery to", "ms"], [(name, s * 1000) for name, s in delays.items()]),
        table(
            ["CPU time (ms)", "Nodes", "PostgreSQL", "SeaweedFS"],
            [(name, *(each * 1000 for each in cost)) for name, cost in costs.items()],
        ),
        table(["Size", "KB"], [(name, size / 1000) for name, size in sizes.items()]),
        table(["Assumed of each account", "Times a day"], A_DAY.items()),
        table(
            ["Needed", f"{ACCOUNTS:,} accounts", f"Each of {SHARDS} shards"],
            [(name, value, value / SHARDS) for name, value in _needs(costs, sizes)],
        ),
    ]
