"""The few SQL forms that the two databases spell differently, and statements built once."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

import orjson
from sqlalchemy import (
    BigInteger,
    BindParameter,
    ClauseElement,
    ColumnElement,
    Dialect,
    Select,
    TableClause,
    TableValuedAlias,
    Text,
    TypeDecorator,
    bindparam,
    column,
    insert,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType, TypeEngine

Ids = Iterable[int] | str
"""Integers, or the name of the parameter that will carry them."""


class IdList(TypeDecorator[Iterable[int]]):
    """Any number of integers in one parameter."""

    impl = Text
    cache_ok = True
    element: type[TypeEngine[Any]] = BigInteger

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return Text() if dialect.name == "sqlite" else dialect.type_descriptor(ARRAY(self.element))

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return (lambda ids: orjson.dumps(list(ids)).decode()) if dialect.name == "sqlite" else list


class _TextList(IdList):
    cache_ok = True
    element = Text


def _id_list(ids: Ids) -> BindParameter[Any]:
    if isinstance(ids, str):
        return bindparam(ids, type_=IdList())
    return bindparam(None, list(ids), type_=IdList())


def _spelled(sqlite: str, postgresql: str) -> type[FunctionElement[Any]]:
    """A SQL construct given as one format string for each database."""

    class Construct(FunctionElement[Any]):
        inherit_cache = True
        name = "construct"
        type = NullType()

    @compiles(Construct)
    def render(element: Construct, compiler: SQLCompiler, **options: Any) -> str:
        template = sqlite if compiler.dialect.name == "sqlite" else postgresql
        return template.format(*(compiler.process(part, **options) for part in element.clauses))

    return Construct


_Among = _spelled("({0} IN (SELECT value FROM json_each({1})))", "({0} = ANY({1}))")
_Contains = _spelled("(instr({0}, {1}) > 0)", "(strpos({0}, {1}) > 0)")
_Numbered = _spelled(
    "json_each({0})",
    "(SELECT n - 1 AS key, value FROM unnest({0}) WITH ORDINALITY AS t(value, n))",
)
_Unindexed = _spelled("(+{0})", "({0})")


def among(value: ColumnElement[Any], ids: Ids) -> ColumnElement[bool]:
    return _Among(value, _id_list(ids))


def among_texts(value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    return _Among(value, bindparam(parameter, type_=_TextList()))


def contains(haystack: ColumnElement[Any], needle: str | BindParameter[str]) -> ColumnElement[bool]:
    """Match a substring exactly. Unlike LIKE, it has no wildcards to escape."""
    return _Contains(haystack, type_coerce(needle, Text()))


def unindexed(value: ColumnElement[Any]) -> ColumnElement[Any]:
    """Keep SQLite's planner from driving a join by this term."""
    return _Unindexed(value)


def numbered(ids: Ids) -> TableValuedAlias:
    """The ids as a table: `value`, and `key`, its place in the list, counted from 0."""
    names = column("key", BigInteger), column("value", BigInteger)
    return _Numbered(_id_list(ids)).table_valued(*names, name="numbered")


def integer(name: str) -> BindParameter[int]:
    return bindparam(name, type_=BigInteger())


class Prepared:
    """A hot statement: compiled once for each database, and run on the driver's own cursor.

    Its rows are plain tuples of the driver's values, with no conversion by column type.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, list[tuple[str, Any]], dict[str, Any]]] = {}

    def bind(self, dialect: Dialect, values: dict[str, Any]) -> tuple[str, list[Any]]:
        sql, slots, constants = self._compiled.get(dialect.name) or self._compile(dialect)
        if constants:
            values = constants | values
        return sql, [convert(values[name]) if convert else values[name] for name, convert in slots]

    def bind_rows(
        self, dialect: Dialect, names: Sequence[str], rows: Iterable[tuple[Any, ...]]
    ) -> tuple[str, list[tuple[Any, ...]]]:
        """For a statement with two parameters or more, none of them a list."""
        sql, slots, constants = self._compiled.get(dialect.name) or self._compile(dialect)
        order, rest = [*names, *constants], tuple(constants.values())
        arrange = itemgetter(*(order.index(name) for name, _ in slots))
        return sql, [arrange(row + rest) for row in rows]

    def _compile(self, dialect: Dialect) -> tuple[str, list[tuple[str, Any]], dict[str, Any]]:
        compiled = self._statement.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler)
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
        slots = [
            (name, bind.type.bind_processor(dialect) if isinstance(bind.type, IdList) else None)
            for name, bind in binds
        ]
        constants = {name: bind.value for name, bind in binds if not bind.required}
        self._compiled[dialect.name] = self._finish(compiled.string, dialect), slots, constants
        return self._compiled[dialect.name]

    def _finish(self, sql: str, dialect: Dialect) -> str:
        return sql


class Bulk(Prepared):
    """A hot query for thousands of rows of numbers, flags and texts.

    SQLite hands them over as one JSON array for each column. Row by row, Python's driver gives up
    the GIL for every value, which takes twice as long, and far longer beside a busy thread.
    """

    def __init__(self, statement: Select[*tuple[Any, ...]]) -> None:
        super().__init__(statement)
        self.width = len(statement.selected_columns)

    def _finish(self, sql: str, dialect: Dialect) -> str:
        if dialect.name != "sqlite":
            return sql
        return _aggregated(sql, self.width, "json_group_array({})")


class Numbers(Prepared):
    """A query for up to millions of rows of numbers, in the order of its first column.

    Each column comes as one text and becomes an array, a tenth of the size of a list.
    """

    def __init__(self, statement: Select[*tuple[Any, ...]], typecodes: str = "I") -> None:
        super().__init__(statement.order_by(statement.selected_columns[0]))
        self.typecodes = typecodes

    def _finish(self, sql: str, dialect: Dialect) -> str:
        joined = "string_agg({}::text, ',' ORDER BY c0)"
        joined = "group_concat({})" if dialect.name == "sqlite" else joined
        return _aggregated(sql, len(self.typecodes), joined)


def _aggregated(sql: str, width: int, aggregate: str) -> str:
    names = [f"c{place}" for place in range(width)]
    columns = ", ".join(map(aggregate.format, names))
    return f"WITH bulk({', '.join(names)}) AS ({sql}) SELECT {columns} FROM bulk"


class Spanning:
    """A hot statement on the rows that have given numbers in one column.

    Numbers with no gap between them are asked for as a range, which spares a lookup for each.
    """

    def __init__(
        self, numbers: ColumnElement[int], build: Callable[[ColumnElement[bool]], Prepared]
    ) -> None:
        self._range = build(numbers.between(integer("low"), integer("high")))
        self._list = build(among(numbers, "numbers"))

    def over(self, numbers: Iterable[int]) -> tuple[Prepared, dict[str, Any]]:
        """The statement, and the values that choose its rows."""
        wanted = set(numbers)
        low, high = min(wanted, default=1), max(wanted, default=0)
        if len(wanted) == high - low + 1:
            return self._range, {"low": low, "high": high}
        return self._list, {"numbers": sorted(wanted)}


def prepared_insert(table: TableClause, *names: str) -> Prepared:
    """Insert one row, given by the named columns, or by all of them."""
    return Prepared(insert(table).values({n: bindparam(n) for n in names or table.c.keys()}))
