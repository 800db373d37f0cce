"""The index and its queue: a contentless FTS5 table on SQLite, `segments` on PostgreSQL."""

from collections.abc import Collection, Mapping, Sequence

import orjson
from sqlalchemy import delete, insert, literal, select, text

from storage.blobs.keys import require_writable
from storage.blobs.sealing import generation_of
from storage.db.sql import Prepared, among, prepared_insert
from storage.db.tx import Tx
from storage.ledger import lock_account
from storage.lifecycle.kinds import Kind
from storage.search import segments
from storage.search.words import Terms as Terms
from storage.tables.items import search_queue, search_texts

# FTS5 has one integer key, so the account goes in its high bits, and a range selects it.
_ACCOUNT_SHIFT = 40
_ENQUEUE = prepared_insert(search_queue)

_FTS_ADD = text("INSERT INTO search_index (rowid, terms) VALUES (:key, :terms)")
_FTS_REMOVE = text(
    "INSERT INTO search_index (search_index, rowid, terms) VALUES ('delete', :key, :terms)"
)
_FTS_FIND = Prepared(
    text(
        "SELECT json_group_array(rowid - :low) FROM (SELECT rowid FROM search_index"
        " WHERE search_index MATCH :query AND rowid BETWEEN :low AND :high LIMIT :most)"
    )
)


def enqueue(tx: Tx, account_id: int, kind: Kind, content_id: int) -> None:
    tx.run(_ENQUEUE, account_id=account_id, content_id=content_id, kind=kind.value, purged=False)


def _dequeue(tx: Tx, account_id: int, content_ids: Collection[int]) -> Sequence[int]:
    waiting = delete(search_queue).where(
        search_queue.c.account_id == account_id,
        among(search_queue.c.content_id, content_ids),
        ~search_queue.c.purged,
    )
    return tx.execute(waiting.returning(search_queue.c.content_id)).scalars().all()


def enqueue_purged(tx: Tx, account_id: int, content_ids: Collection[int]) -> None:
    """Queue the removal of entries. Meanwhile they lead to no item, so no search shows them."""
    _dequeue(tx, account_id, content_ids)
    indexed = select(
        search_texts.c.account_id, search_texts.c.content_id, literal(""), literal(True)
    ).where(search_texts.c.account_id == account_id, among(search_texts.c.content_id, content_ids))
    tx.execute(insert(search_queue).from_select(list(search_queue.c), indexed))


def add_entries(tx: Tx, account_id: int, entries: Mapping[int, tuple[bytes, Terms]]) -> None:
    """Index contents, by their sealed words and their terms, unless done or purged meanwhile."""
    lock_account(tx, account_id)
    if ids := sorted(_dequeue(tx, account_id, entries)):
        require_writable(tx, min(generation_of(entries[i][0]) for i in ids))
        tx.execute(
            insert(search_texts),
            [{"account_id": account_id, "content_id": i, "sealed": entries[i][0]} for i in ids],
        )
        terms = {i: entries[i][1] for i in ids}
        if tx.postgres:
            segments.add(tx, account_id, terms)
        else:
            tx.execute(_FTS_ADD, _fts_rows(account_id, terms))


def _fts_rows(account_id: int, terms: Mapping[int, Terms]) -> list[dict[str, int | Terms]]:
    return [{"key": account_id << _ACCOUNT_SHIFT | i, "terms": terms[i]} for i in sorted(terms)]


def remove_terms(tx: Tx, account_id: int, terms: Mapping[int, Terms]) -> None:
    if tx.postgres:
        segments.remove(tx, account_id, terms)
    elif terms:
        tx.execute(_FTS_REMOVE, _fts_rows(account_id, terms))


def find_terms(tx: Tx, account_id: int, terms: Collection[str], most: int = 2**62) -> set[int]:
    """The contents that have every one of the terms, or the first so many of them."""
    if tx.postgres:
        return segments.find(tx, account_id, terms, most)
    low = account_id << _ACCOUNT_SHIFT
    values = {"query": " ".join(terms), "low": low, "high": low + (1 << _ACCOUNT_SHIFT) - 1}
    return set(orjson.loads(tx.column(_FTS_FIND, most=most, **values)[0]))


def merge_index(tx: Tx) -> bool:
    """Merge a little of FTS5's segments, which drops removed terms. Return whether more remains."""
    if tx.postgres:
        return False
    changes = text("SELECT total_changes()")
    before: int = tx.execute(changes).scalar_one()
    tx.execute(text("INSERT INTO search_index (search_index, rank) VALUES ('merge', -200)"))
    # https://sqlite.org/fts5.html#the_merge_command: under 2 changes means it had nothing to do.
    return bool(tx.execute(changes).scalar_one() - before >= 2)
