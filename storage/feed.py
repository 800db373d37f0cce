"""Reading the change feed: what happened in one stream of one account since a given state."""

from itertools import filterfalse

import msgspec
import orjson
from sqlalchemy import ColumnElement, Text, bindparam, delete, func, select, update

from storage.db.sql import Prepared, integer
from storage.db.tx import Tx
from storage.ledger import Event, Events, lock_account, locked_ledger
from storage.tables.items import changes, ledgers

_PAGE = 512
_HEAD = Prepared(
    select(ledgers.c.epoch, ledgers.c.modseq, ledgers.c.states).where(
        ledgers.c.account_id == integer("account")
    )
)
_AFTER = Prepared(
    select(changes.c.modseq, changes.c.events)
    .where(
        changes.c.account_id == integer("account"),
        changes.c.stream == bindparam("stream", type_=Text()),
        changes.c.scope == integer("scope"),
        changes.c.modseq > integer("after"),
    )
    .order_by(changes.c.modseq)
    .limit(_PAGE)
)
_EVENTS = msgspec.msgpack.Decoder(Events)


class HistoryTrimmed(Exception):
    """The feed no longer reaches back to that state."""


class Head(msgspec.Struct, frozen=True):
    epoch: int
    modseq: int
    states: dict[str, int]
    """The modseq of each stream's last change. One that never changed is absent."""


class Position(msgspec.Struct, frozen=True):
    """A point in a stream: after change `modseq`, and `offset` ids into the one that follows."""

    modseq: int
    offset: int = 0


class Delta(msgspec.Struct, frozen=True):
    created: list[int]
    updated: list[int]
    destroyed: list[int]
    minor: bool
    """Every update was `Event.TOUCHED`."""
    reached: Position
    more: bool
    transient: list[int] = []
    """Both created and destroyed in the span, and so in none of the other lists."""


def head(tx: Tx, account_id: int) -> Head:
    """The account's states, with what this unit has changed so far."""
    if ledger := locked_ledger(tx, account_id):
        return Head(ledger.epoch, max(ledger.states.values(), default=0), dict(ledger.states))
    [(epoch, modseq, states)] = tx.rows(_HEAD, account=account_id)
    return Head(epoch, modseq, orjson.loads(states))


def read_changes(
    tx: Tx, account_id: int, stream: str, since: Position, limit: int | None = None, scope: int = 0
) -> Delta:
    """Fold a stream's events into their net effect, on at most `limit` ids."""
    first: dict[int, Event] = {}
    last: dict[int, Event] = {}
    minor = True
    after, skip = since.modseq, since.offset

    def delta(reached: Position, more: bool) -> Delta:
        created: list[int] = []
        updated: list[int] = []
        destroyed: list[int] = []
        transient: list[int] = []
        for id_, event in last.items():
            if first[id_] is not Event.CREATED:
                (destroyed if event is Event.DESTROYED else updated).append(id_)
            else:
                (transient if event is Event.DESTROYED else created).append(id_)
        return Delta(created, updated, destroyed, minor, reached, more, transient)

    while True:
        rows = tx.rows(_AFTER, account=account_id, stream=stream, scope=scope, after=after)
        for modseq, packed in rows:
            if packed is None:
                raise HistoryTrimmed
            offset = 0
            for event, ids in _EVENTS.decode(packed):
                if offset >= skip and (limit is None or len(first) + len(ids) <= limit):
                    # Subtracting the keys of `first` would walk all of them, for every event.
                    first.update(dict.fromkeys(filterfalse(first.__contains__, ids), event))
                    last.update(dict.fromkeys(ids, event))
                    minor = minor and event is Event.TOUCHED
                    offset += len(ids)
                    continue
                for id_ in ids:
                    if offset >= skip:
                        if id_ not in first:
                            if len(first) == limit:
                                return delta(Position(after, offset), more=True)
                            first[id_] = event
                        last[id_] = event
                        minor = minor and event is Event.TOUCHED
                    offset += 1
            after, skip = modseq, 0
        if len(rows) < _PAGE:
            return delta(Position(after), more=False)


def trim(tx: Tx, account_id: int, before: int, limit: int) -> bool:
    """Drop up to `limit` changes made before an instant. Return whether more may remain."""
    return _drop_first(tx, account_id, limit, changes.c.at < before)


def surplus(tx: Tx, account_id: int, most: int) -> list[tuple[str, int, int]]:
    """Each stream and scope that has over `most` changes, with the newest that it has too many."""
    key = changes.c.stream, changes.c.scope
    place = func.row_number().over(partition_by=key, order_by=changes.c.modseq.desc())
    kept = (
        select(*key, changes.c.modseq, place.label("place"))
        .where(changes.c.account_id == account_id, changes.c.events.is_not(None))
        .subquery()
    )
    query = select(kept.c.stream, kept.c.scope, kept.c.modseq).where(kept.c.place == most + 1)
    return [(stream, scope, modseq) for stream, scope, modseq in tx.execute(query)]


def trim_stream(tx: Tx, account_id: int, stream: str, scope: int, last: int, limit: int) -> bool:
    """Drop up to `limit` of one stream's changes, as far as `last`, as `trim` does."""
    chosen = changes.c.stream == stream, changes.c.scope == scope, changes.c.modseq <= last
    return _drop_first(tx, account_id, limit, *chosen)


def _drop_first(tx: Tx, account_id: int, limit: int, *chosen: ColumnElement[bool]) -> bool:
    """The newest of those dropped from each stream stays, emptied, as that stream's floor."""
    lock_account(tx, account_id)
    mine = changes.c.account_id == account_id
    old = (
        select(changes.c.stream, changes.c.scope, changes.c.modseq)
        .where(mine, *chosen, changes.c.events.is_not(None))
        .order_by(changes.c.stream, changes.c.scope, changes.c.modseq)
        .limit(limit)
        .subquery()
    )
    floors = select(old.c.stream, old.c.scope, func.max(old.c.modseq))
    rows = tx.execute(floors.group_by(old.c.stream, old.c.scope)).all()
    for stream, scope, floor in rows:
        within = mine, changes.c.stream == stream, changes.c.scope == scope
        tx.execute(delete(changes).where(*within, changes.c.modseq < floor))
        tx.execute(update(changes).where(*within, changes.c.modseq == floor).values(events=None))
    return bool(rows)
