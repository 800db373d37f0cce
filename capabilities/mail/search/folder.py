"""Searching, sorting and threading one IMAP folder: a mailbox, or the archive."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, case, func, literal, select

from capabilities.imap.archive import IN_ARCHIVE
from capabilities.imap.folders import Ref, open_folder
from capabilities.imap.messages import IN_MAILBOX, MODSEQ
from capabilities.mail.search.criteria import Condition, Criterion, as_condition, texts_in
from capabilities.mail.search.facts import mailbox_key, read_summary, subject_key
from capabilities.mail.search.text import Match, Text, look_up_texts
from capabilities.services import Services
from storage.actor import Actor
from storage.clock import DAY
from storage.db.sql import Bulk, Numbers, Prepared, among, integer
from storage.db.tx import Row, Tx
from storage.tables.items import items, ledgers
from storage.tables.mail import mailboxes, message_forms, messages, placements

_OF_THE_ITEM: dict[str, ColumnElement[Any]] = {
    "size": items.c.size,
    "received": items.c.created_at,
    "content": items.c.content_id,
    "thread": items.c.thread_id,
    "keywords": items.c.keywords,
    # RFC 5256 §2.2: with no usable Date field, a message was sent when it was received.
    "sent": func.coalesce(messages.c.sent_at, items.c.created_at),
    "sent_day": func.coalesce(messages.c.sent_day, items.c.created_at // DAY),
    "summary": message_forms.c.summary,
    "envelope": message_forms.c.envelope,
}


@dataclass(frozen=True)
class _Source:
    tables: FromClause
    scope: Sequence[Condition]
    columns: Mapping[str, ColumnElement[Any]]

    def select(self, *names: str) -> Select[*Row]:
        chosen = [self.columns[name] for name in names]
        return select(*chosen).select_from(self.tables).where(*self.scope)


def _with_content(tables: FromClause) -> FromClause:
    # Both databases skip an outer join on a key when nothing is read from it.
    for table in messages, message_forms:
        same = table.c.account_id == items.c.account_id, table.c.content_id == items.c.content_id
        tables = tables.outerjoin(table, same[0] & same[1])
    return tables


_ITS_ITEM = (items.c.account_id == placements.c.account_id) & (items.c.id == placements.c.email_id)
_MAILBOX = _Source(
    _with_content(placements.outerjoin(items, _ITS_ITEM)),
    IN_MAILBOX,
    {
        **_OF_THE_ITEM,
        "uid": placements.c.uid,
        "received": placements.c.received_at,
        "saved": placements.c.entered_at,
        "deleted": case((placements.c.deleted, 1), else_=0),
        "modseq": MODSEQ,
    },
)
_ARCHIVE = _Source(
    _with_content(items),
    IN_ARCHIVE,
    {
        **_OF_THE_ITEM,
        "uid": items.c.archive_number,
        "saved": items.c.archived_at,
        "deleted": literal(0),
    },
)

_FEW_TEXTS = 8
_FEW_HITS = 2000
_SCANS_PER_VISIT = 4
"""How many rows of `messages` are read in order in the time that one takes by its placement."""
_COUNTS = Prepared(
    select(ledgers.c.used_messages, mailboxes.c.messages)
    .join_from(ledgers, mailboxes, ledgers.c.account_id == mailboxes.c.account_id)
    .where(mailboxes.c.account_id == integer("account"), mailboxes.c.id == integer("mailbox"))
)
_SCAN = (
    select(messages.c.content_id)
    .where(messages.c.account_id == integer("account"))
    .limit(_FEW_HITS)
)
_UIDS_OF = Bulk(
    select(select(placements.c.uid).where(_ITS_ITEM, *IN_MAILBOX).scalar_subquery()).where(
        items.c.account_id == integer("account"), among(items.c.content_id, "contents")
    )
)

# RFC 5256 §3: what each sort criterion reads, and the key that it makes of that.
_SORTS: dict[str, tuple[str, Callable[[Any], int | str]]] = {
    "ARRIVAL": ("received", int),
    "DATE": ("sent", int),
    "SIZE": ("size", int),
    "SUBJECT": ("summary", lambda summary: subject_key(read_summary(summary))[0]),
    "FROM": ("envelope", lambda envelope: mailbox_key(envelope, "from")),
    "TO": ("envelope", lambda envelope: mailbox_key(envelope, "to")),
    "CC": ("envelope", lambda envelope: mailbox_key(envelope, "cc")),
}


@dataclass(frozen=True)
class Query:
    ref: Ref
    criterion: Criterion
    texts: Mapping[Text, Match]


async def prepare(services: Services, ref: Ref, criterion: Criterion) -> Query:
    """Look up the texts. The query is then right for every message that is there already."""
    if not (texts := list(texts_in(criterion))):
        return Query(ref, criterion, {})

    def within() -> Select[int]:
        return _source(ref).select("content").params(_values(ref, services.store.now()))

    return Query(ref, criterion, await look_up_texts(services, ref.account_id, texts, within))


def find_uids(tx: Tx, actor: Actor, query: Query) -> Sequence[int]:
    """The UID of each match, ascending."""
    open_folder(tx, actor, query.ref, "r")
    values = _values(query.ref, tx.now)
    rare = _rare_texts(tx, query, values)
    for text, hits in rare.items():
        if text == query.criterion:
            return sorted(hits)
    statement = _source(query.ref).select("uid").where(_condition(tx, query, rare, values))
    return tx.arrays(Numbers(statement), **values)[0]


def find(tx: Tx, actor: Actor, query: Query, columns: Sequence[str]) -> Sequence[Row]:
    """The UID of each match, and after it the named columns, by ascending UID."""
    open_folder(tx, actor, query.ref, "r")
    source, values = _source(query.ref), _values(query.ref, tx.now)
    condition = _condition(tx, query, _rare_texts(tx, query, values), values)
    statement = source.select("uid", *columns).where(condition).order_by(source.columns["uid"])
    is_plain = not {"summary", "envelope"} & {*columns}
    return tx.rows((Bulk if is_plain else Prepared)(statement), **values)


def _condition(
    tx: Tx, query: Query, rare: Mapping[Text, list[int]], values: Mapping[str, int]
) -> Condition:
    source = _source(query.ref)

    def uids(condition: Condition) -> list[int]:
        return tx.column(Prepared(source.select("uid").where(condition)), **values)

    texts = {
        text: among(placements.c.uid, rare[text])
        if text in rare
        else match.as_condition(items.c.content_id)
        for text, match in query.texts.items()
    }
    return as_condition(query.criterion, source.columns, texts, uids)


def _rare_texts(tx: Tx, query: Query, values: Mapping[str, int]) -> dict[Text, list[int]]:
    if len(query.texts) > _FEW_TEXTS or query.ref.is_archive:
        return {}
    hits = {text: _few_hits(tx, match, values) for text, match in query.texts.items()}
    return {text: uids for text, uids in hits.items() if uids is not None}


def _few_hits(tx: Tx, match: Match, values: Mapping[str, int]) -> list[int] | None:
    """The UIDs that have a rare text, which are found far sooner than by visiting each message."""
    contents = set(match.contents)
    if match.condition is not None:
        total, here = tx.rows(_COUNTS, **values)[0]
        if total > here * _SCANS_PER_VISIT:
            return None
        contents.update(tx.column(Prepared(_SCAN.where(match.condition)), **values))
    if len(contents) >= _FEW_HITS:
        return None
    return list(filter(None, tx.column(_UIDS_OF, contents=contents, **values)))


def sort_columns(keys: Sequence[tuple[str, bool]]) -> list[str]:
    return list(dict.fromkeys(_SORTS[name][0] for name, _ in keys))


async def sort_rows(rows: Sequence[Row], keys: Sequence[tuple[str, bool]]) -> list[Row]:
    """Order rows that begin with the `sort_columns`. Each key says whether it is reversed."""
    columns, ordered = sort_columns(keys), list(rows)

    def sort_by(name: str, reverse: bool) -> None:
        column, key = _SORTS[name]
        place = 1 + columns.index(column)
        ordered.sort(key=lambda row: key(row[place]), reverse=reverse)

    # Each pass is stable, even in reverse, so ties stay in the folder's order.
    for name, reverse in reversed(keys):
        await asyncio.to_thread(sort_by, name, reverse)
    return ordered


def _source(ref: Ref) -> _Source:
    return _ARCHIVE if ref.is_archive else _MAILBOX


def _values(ref: Ref, now: int) -> dict[str, int]:
    return {"account": ref.account_id, "mailbox": ref.mailbox_id, "now": now}
