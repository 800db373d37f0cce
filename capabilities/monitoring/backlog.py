"""The work that is waiting, counted over the whole store."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import case, func, select

from storage.db.tx import Tx
from storage.tables.items import search_queue
from storage.tables.system import tasks
from storage.tasks import not_paused, unclaimed

_STATES = "due", "running", "later", "paused", "failed"
_UNKNOWN = "unknown"


class Backlog(NamedTuple):
    tasks: Counter[tuple[str, str]]
    """By topic and state."""
    longest_wait: int
    """Of the tasks that are due, in milliseconds."""
    unindexed: int


def read_backlog(tx: Tx, topics: Collection[str]) -> Backlog:
    state = case(
        (tasks.c.due.is_(None), "failed"),
        (~unclaimed(tx), "running"),
        (tasks.c.due > tx.now, "later"),
        (not_paused(tx), "due"),
        else_="paused",
    )
    each = select(tasks.c.topic, state.label("state"), tasks.c.due).subquery()
    groups = select(each.c.topic, each.c.state, func.count(), func.min(each.c.due))
    counts = Counter({(topic, name): 0 for topic in (*topics, _UNKNOWN) for name in _STATES})
    longest = 0
    for topic, name, count, due in tx.execute(groups.group_by(each.c.topic, each.c.state)):
        counts[topic if topic in topics else _UNKNOWN, name] += count
        if name == "due":
            longest = max(longest, tx.now - due)
    unindexed = tx.execute(select(func.count()).select_from(search_queue)).scalar_one()
    return Backlog(counts, longest, unindexed)
