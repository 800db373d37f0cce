"""What a unit of work is handed: one transaction, its instant, and the accounts it has locked."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import orjson
from sqlalchemy import Connection, CursorResult, Executable, Table, func, select
from sqlalchemy.dialects import postgresql, sqlite

from storage.db.sql import Bulk, Numbers, Prepared, integer
from storage.errors import Refusal

Row = tuple[Any, ...]

_PARSED_AT_ONCE = 64 * 1024
_POLICY = 0x6A6D6170_0001
_SHARE_POLICY = Prepared(select(func.pg_advisory_xact_lock_shared(integer("lock"))))
_OWN_POLICY = Prepared(select(func.pg_advisory_xact_lock(integer("lock"))))


class Participant(Protocol):
    """State that a unit keeps in memory, and that commits or rolls back with it."""

    def mark(self) -> Callable[[], None]:
        """Return a function that puts this back as it is now."""

    def flush(self) -> None:
        """Write this out, as the unit's last step."""


class Tx:
    def __init__(self, connection: Connection, now: int) -> None:
        self.connection = connection
        self.now = now
        self.dialect = connection.dialect
        self.postgres = self.dialect.name == "postgresql"
        self.participants: dict[object, Participant] = {}
        self.memo: dict[object, Any] = {}
        """Values read once for the unit. A rollback to a savepoint forgets them."""
        self.changed: dict[int, frozenset[str]] = {}
        """The streams that changed, by account, to be announced after the commit."""
        self.added_tasks = False
        self._cursor = connection.connection.cursor()

    def execute(
        self,
        statement: Executable,
        values: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ) -> CursorResult[*Row]:
        return self.connection.execute(statement, values)

    def run(self, statement: Prepared, /, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        self._cursor.execute(*statement.bind(self.dialect, values))
        return self._cursor.rowcount

    def run_each(self, statement: Prepared, rows: Iterable[dict[str, Any]]) -> None:
        if bound := [statement.bind(self.dialect, values) for values in rows]:
            self._cursor.executemany(bound[0][0], [values for _, values in bound])

    def run_rows(self, statement: Prepared, names: Sequence[str], rows: Sequence[Row]) -> None:
        """As `run_each`, for many rows whose values are in the order of `names`."""
        if rows:
            self._cursor.executemany(*statement.bind_rows(self.dialect, names, rows))

    def rows(self, statement: Prepared, /, **values: Any) -> Sequence[Row]:
        self._cursor.execute(*statement.bind(self.dialect, values))
        rows = self._cursor.fetchall()
        if isinstance(statement, Bulk) and not self.postgres:
            return list(zip(*map(orjson.loads, rows[0]), strict=True))
        return rows

    def row(self, statement: Prepared, /, **values: Any) -> Row | None:
        rows = self.rows(statement, **values)
        return rows[0] if rows else None

    def column(self, statement: Prepared, /, **values: Any) -> list[Any]:
        if isinstance(statement, Bulk):
            return self.columns(statement, **values)[0]
        return [row[0] for row in self.rows(statement, **values)]

    def columns(self, statement: Prepared, /, **values: Any) -> list[list[Any]]:
        assert isinstance(statement, Bulk)
        self._cursor.execute(*statement.bind(self.dialect, values))
        rows = self._cursor.fetchall()
        if self.postgres:
            return [[row[at] for row in rows] for at in range(statement.width)]
        return [orjson.loads(each) for each in rows[0]]

    def arrays(self, statement: Numbers, /, **values: Any) -> "list[array[int]]":
        [texts] = self.rows(statement, **values)
        return [
            _parsed(text or "", code) for text, code in zip(texts, statement.typecodes, strict=True)
        ]

    def upsert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An insert that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
        return postgresql.insert(table) if self.postgres else sqlite.insert(table)

    def lock_policy(self, *, exclusive: bool = False) -> None:
        """Take the first lock in the order: policy, tenant, accounts by ascending id.

        It is shared by whatever reads retention or holds in order to remove or purge, and
        exclusive to change them. SQLite's one writer needs no locks.
        """
        if self.postgres and (exclusive or _POLICY not in self.memo):
            self.rows(_OWN_POLICY if exclusive else _SHARE_POLICY, lock=_POLICY)
            self.memo[_POLICY] = True

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo the block's work if it is refused, and let the unit go on."""
        marks = {key: (each, each.mark()) for key, each in self.participants.items()}
        self._cursor.execute("SAVEPOINT step")
        try:
            yield
        except Refusal:
            self._cursor.execute("ROLLBACK TO step")
            self._cursor.execute("RELEASE step")
            self.participants = {key: each for key, (each, _) in marks.items()}
            for _, restore in marks.values():
                restore()
            self.memo.clear()
            raise
        self._cursor.execute("RELEASE step")

    def flush(self) -> None:
        for participant in self.participants.values():
            participant.flush()


def _parsed(text: str, typecode: str) -> "array[int]":
    numbers, start = array(typecode), 0
    while start < len(text):
        stop = text.find(",", start + _PARSED_AT_ONCE)
        stop = len(text) if stop < 0 else stop
        numbers.fromlist(orjson.loads(f"[{text[start:stop]}]"))
        start = stop + 1
    return numbers
