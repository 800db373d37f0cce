"""Emails that are alike, held as columns, so that bulk work makes no object for each."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import select

from capabilities.mail.emails import ITS_ITEM, Email
from storage.db.sql import Bulk, Spanning, integer, numbered, unindexed
from storage.db.tx import Tx
from storage.tables.items import items
from storage.tables.mail import placements


class Lot(msgspec.Struct, frozen=True, gc=False):
    """Emails with the same keywords, mailboxes and marks."""

    model: Email
    """Stands for them all in those three."""
    ids: Sequence[int]
    lineages: Sequence[int]
    contents: Sequence[int]
    threads: Sequence[int]
    size: int
    uids: Mapping[int, Sequence[int]]
    """By mailbox."""


LotChange = tuple[Lot, Email]
"""A lot as it was loaded in this unit, and its model as it is to be."""

_MINE = placements.c.account_id == integer("account")
_LISTED = numbered("ids")
_AT_UIDS = Spanning(
    placements.c.uid,
    lambda chosen: Bulk(
        select(placements.c.email_id, *items.c["lineage_id", "content_id", "thread_id", "size"])
        .add_columns(placements.c.uid, items.c.keywords, placements.c.deleted)
        .join_from(placements, items, ITS_ITEM)
        .where(_MINE, placements.c.mailbox_id == integer("mailbox"), chosen)
        .order_by(placements.c.uid)
    ),
)
_ELSEWHERE = Bulk(
    select(placements.c.email_id, placements.c.mailbox_id, placements.c.deleted, placements.c.uid)
    .join_from(_LISTED, placements, placements.c.email_id == unindexed(_LISTED.c.value))
    .where(_MINE, placements.c.mailbox_id != integer("mailbox"))
)


def lot_of(emails: Sequence[Email]) -> Lot:
    return Lot(
        emails[0],
        [email.id for email in emails],
        [email.lineage_id for email in emails],
        [email.content_id for email in emails],
        [email.thread_id for email in emails],
        sum([email.size for email in emails]),
        {box: [email.uids[box] for email in emails] for box in emails[0].uids},
    )


def model_of(keywords: str, boxes: Iterable[int] = (), marked: Iterable[int] = ()) -> Email:
    return Email(0, 0, 0, 0, 0, 0, keywords, 0, dict.fromkeys(boxes, 1), frozenset(marked))


def load_lots(tx: Tx, account_id: int, mailbox_id: int, uids: Iterable[int]) -> list[Lot]:
    """The Emails at those of the UIDs that exist. In each lot they ascend by UID."""
    here = {"account": account_id, "mailbox": mailbox_id}
    statement, chosen = _AT_UIDS.over(uids)
    *columns, keywords, marks = tx.columns(statement, **chosen, **here)
    others: dict[int, dict[tuple[int, bool], int]] = {}
    for id_, box, mark, uid in sorted(tx.rows(_ELSEWHERE, ids=columns[0], **here)):
        others.setdefault(id_, {})[box, mark] = uid
    shapes = [keywords, marks]
    if others:
        shapes.append([tuple(others.get(id_, ())) for id_ in columns[0]])
    lots = []
    for (packed, is_marked, *_), its in _split(shapes, columns):
        ids, lineages, contents, threads, sizes, its_uids = its
        places = {(mailbox_id, is_marked): its_uids}
        places |= {place: [others[id_][place] for id_ in ids] for place in others.get(ids[0], ())}
        by_box = {box: listed for (box, _), listed in places.items()}
        model = model_of(packed, by_box, [box for box, mark in places if mark])
        lots.append(Lot(model, ids, lineages, contents, threads, sum(sizes), by_box))
    return lots


def _split(
    keys: Sequence[Sequence[Hashable]], columns: Sequence[Sequence[int]]
) -> list[tuple[tuple[Any, ...], Sequence[Sequence[int]]]]:
    """Columns, cut into the rows that agree in every one of the `keys`."""
    if all(len(set(each)) == 1 for each in keys):
        return [(tuple(each[0] for each in keys), columns)]
    rows = defaultdict(list)
    for place, key in enumerate(zip(*keys, strict=True)):
        rows[key].append(place)
    return [(key, [[each[at] for at in its] for each in columns]) for key, its in rows.items()]
