"""The index on PostgreSQL, where a GIN index would write a page for each term of each message.

A new content's terms wait in one row of `search_index`, which searches scan. Every `MEMBERS` of an
account's contents are inverted into a segment: rows of `search_index_segments`, one for each first
byte of a term. A row is a run of records: a term, and a bit for each member that has it.
"""

import struct
from collections.abc import Collection, Mapping

from sqlalchemy import text

from storage.db.sql import Prepared
from storage.db.tx import Tx
from storage.search.words import Terms

MEMBERS = 128
_MOST_BYTES = 1024 * 1024
"""Of terms. Long texts make a segment sooner, so that inverting one stays quick."""
_TERM, _BITS = 6, MEMBERS // 8
_RECORD = struct.Struct(f"{_TERM}s{_BITS}s")
_ROLL = 256
"""The part that lists the members' ids in rising order, with 0 for those that have gone."""

_WAITING = Prepared(
    text("SELECT count(*), sum(length(terms)) FROM search_index WHERE account_id = :account")
)
_WAIT = Prepared(
    text(
        "INSERT INTO search_index"
        " SELECT :account, * FROM unnest(CAST(:ids AS bigint[]), CAST(:terms AS bytea[]))"
    )
)
_TAKE_WAITING = Prepared(
    text("DELETE FROM search_index WHERE account_id = :account RETURNING content_id, terms")
)
_DROP_WAITING = Prepared(
    text("DELETE FROM search_index WHERE account_id = :account AND content_id = ANY(:ids)")
)
_WRITE = Prepared(
    text(
        "INSERT INTO search_index_segments SELECT :account, :segment, *"
        " FROM unnest(CAST(:parts AS smallint[]), CAST(:records AS bytea[]))"
    )
)
_TAKE = Prepared(
    text(
        "DELETE FROM search_index_segments"
        " WHERE account_id = :account AND part = ANY(:parts) AND segment = :segment"
        " RETURNING part, records"
    )
)
_ROLLS = Prepared(
    text(
        "SELECT segment, records FROM search_index_segments"
        f" WHERE account_id = :account AND part = {_ROLL} AND segment >= :low"
        " AND substring(records FOR 8) <= int8send(:high)"
    )
)
# One statement sees a content wait or in its segment, never in neither. A term is random, so it
# is no likelier to be met across two records than to collide. OFFSET keeps the order of the join.
_FIND = Prepared(
    text(
        f"""
        WITH wanted AS (SELECT unnest(CAST(:terms AS bytea[])) AS term)
        SELECT int8send(content_id), NULL FROM search_index
        WHERE account_id = :account
          AND NOT EXISTS (SELECT FROM wanted WHERE position(term IN terms) = 0 OFFSET 0)
        UNION ALL
        SELECT (
            SELECT records FROM search_index_segments
            WHERE account_id = :account AND part = {_ROLL} AND segment = hits.segment
        ), array_agg(substring(records FROM at + {_TERM} FOR {_BITS}))
        FROM wanted, LATERAL (
            SELECT segment, records, position(term IN records) AS at FROM search_index_segments
            WHERE account_id = :account AND part = get_byte(term, 0) OFFSET 0
        ) AS hits
        WHERE at > 0 GROUP BY segment HAVING count(*) = cardinality(CAST(:terms AS bytea[]))
        """
    )
)


def add(tx: Tx, account_id: int, entries: Mapping[int, Terms]) -> None:
    """The caller has the account's lock."""
    new = {content_id: bytes.fromhex(terms) for content_id, terms in entries.items()}
    [(count, size)] = tx.rows(_WAITING, account=account_id)
    if count + len(new) >= MEMBERS or (size or 0) + sum(map(len, new.values())) >= _MOST_BYTES:
        waiting = sorted([*map(tuple, tx.rows(_TAKE_WAITING, account=account_id)), *new.items()])
        new, size = {}, 0
        for content_id, terms in waiting:
            new[content_id], size = terms, size + len(terms)
            if len(new) == MEMBERS or size >= _MOST_BYTES:
                _write(tx, account_id, content_id, _inverted(new))
                new, size = {}, 0
    if new:
        tx.run(_WAIT, account=account_id, ids=list(new), terms=list(new.values()))


def _inverted(members: Mapping[int, bytes]) -> dict[int, bytes]:
    holders: dict[str, int] = {}
    for place, terms in enumerate(members.values()):
        bit, had = 1 << place, holders.get
        for term in terms.hex(" ", _TERM).split():
            holders[term] = had(term, 0) | bit
    parts: dict[int, list[bytes]] = {}
    for term, bits in holders.items():
        record = bytes.fromhex(term) + bits.to_bytes(_BITS)
        parts.setdefault(record[0], []).append(record)
    return {part: b"".join(records) for part, records in parts.items()} | {_ROLL: _roll(members)}


def _roll(members: Collection[int]) -> bytes:
    return struct.pack(f">{len(members)}q", *members)


def _members(roll: bytes) -> tuple[int, ...]:
    return struct.unpack(f">{len(roll) // 8}q", roll)


def _write(tx: Tx, account_id: int, segment: int, parts: Mapping[int, bytes]) -> None:
    """A segment is named by the highest id that it has had."""
    tx.run(
        _WRITE, account=account_id, segment=segment, parts=list(parts), records=list(parts.values())
    )


def remove(tx: Tx, account_id: int, content_ids: Collection[int]) -> None:
    """Leave no term that only these had. The caller has the account's lock."""
    gone = set(content_ids)
    if tx.run(_DROP_WAITING, account=account_id, ids=list(gone)) == len(gone):
        return
    for segment, roll in tx.rows(_ROLLS, account=account_id, low=min(gone), high=max(gone)):
        if gone.isdisjoint(members := _members(roll)):
            continue
        rows = tx.rows(_TAKE, account=account_id, segment=segment, parts=list(range(_ROLL + 1)))
        staying = [0 if member in gone else member for member in members]
        if mask := sum(1 << place for place, member in enumerate(staying) if member):
            parts = {part: _masked(records, mask) for part, records in rows if part != _ROLL}
            _write(tx, account_id, segment, parts | {_ROLL: _roll(staying)})


def _masked(records: bytes, mask: int) -> bytes:
    return b"".join(
        term + left.to_bytes(_BITS)
        for term, bits in _RECORD.iter_unpack(records)
        if (left := int.from_bytes(bits) & mask)
    )


def find(tx: Tx, account_id: int, terms: Collection[str], most: int) -> set[int]:
    """The contents that have every one of the terms. It stops once it has `most` of them."""
    found: set[int] = set()
    for roll, holders in tx.rows(_FIND, account=account_id, terms=[*map(bytes.fromhex, terms)]):
        members = _members(roll)
        bits = (1 << len(members)) - 1
        for each in holders or ():
            bits &= int.from_bytes(each)
        while bits and len(found) < most:
            found.add(members[place := bits.bit_length() - 1])
            bits ^= 1 << place
    return found
