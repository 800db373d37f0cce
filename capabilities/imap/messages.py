"""Reading messages by UID, in a mailbox or in the archive."""

from collections.abc import Sequence
from functools import cache
from itertools import starmap
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, case, false, select

from capabilities.imap.archive import IN_ARCHIVE
from capabilities.imap.flags import Spelled, spell
from capabilities.imap.folders import Ref, open_folder
from storage.actor import Actor
from storage.blobs.store import Blob, load_blobs
from storage.db.sql import Bulk, Prepared, among, integer
from storage.db.tx import Tx
from storage.tables.items import items
from storage.tables.mail import message_forms, placements

IN_MAILBOX = (
    placements.c.account_id == integer("account"),
    placements.c.mailbox_id == integer("mailbox"),
)
PLACED = placements.join(
    items, (items.c.account_id == placements.c.account_id) & (items.c.id == placements.c.email_id)
)
MODSEQ = case((items.c.modseq > placements.c.modseq, items.c.modseq), else_=placements.c.modseq)


class Message(msgspec.Struct, gc=False):
    """The fields after `modseq` are set only where they were asked for."""

    uid: int
    keywords: str
    deleted: bool
    modseq: int
    size: int = 0
    received_at: int = 0
    saved_at: int = 0
    content_id: int = 0
    thread_id: int = 0
    header_size: int = 0
    envelope: bytes = b""
    bodystructure: bytes = b""
    structure: bytes = b""
    summary: bytes = b""


_FIELDS = Message.__struct_fields__


class Page(msgspec.Struct, frozen=True):
    messages: list[Message]
    """By ascending UID."""
    flags: Spelled
    blobs: dict[int, Blob] = {}
    """By content."""


@cache
def _query(archive: bool, is_run: bool, fields: frozenset[str]) -> Prepared:
    columns: dict[str, ColumnElement[Any]] = {
        "uid": items.c.archive_number if archive else placements.c.uid,
        "keywords": items.c.keywords,
        "deleted": false() if archive else placements.c.deleted,
        "modseq": items.c.modseq if archive else MODSEQ,
        "size": items.c.size,
        "received_at": items.c.created_at,
        "saved_at": items.c.archived_at if archive else placements.c.entered_at,
        "content_id": items.c.content_id,
        "thread_id": items.c.thread_id,
    }
    source = items if archive else PLACED
    if forms := fields - columns.keys():
        columns |= {name: message_forms.c[name] for name in forms}
        source = source.join(
            message_forms,
            (message_forms.c.account_id == items.c.account_id)
            & (message_forms.c.content_id == items.c.content_id),
        )
    count = 1 + max(map(_FIELDS.index, {"modseq", *fields}))
    uid = columns["uid"]
    chosen = uid.between(integer("low"), integer("high")) if is_run else among(uid, "uids")
    return (Prepared if forms else Bulk)(
        select(*(columns.get(name, false()).label(name) for name in _FIELDS[:count]))
        .select_from(source)
        .where(*(IN_ARCHIVE if archive else IN_MAILBOX), chosen)
        .order_by(uid)
    )


def load_page(tx: Tx, ref: Ref, uids: Sequence[int], fields: frozenset[str] = frozenset()) -> Page:
    """`uids` ascend."""
    low, high = (uids[0], uids[-1]) if uids else (1, 0)
    query = _query(ref.is_archive, high - low + 1 == len(uids), fields)
    here = {"account": ref.account_id, "mailbox": ref.mailbox_id, "now": tx.now}
    if isinstance(query, Bulk):
        messages = list(map(Message, *tx.columns(query, uids=uids, low=low, high=high, **here)))
    else:
        messages = list(starmap(Message, tx.rows(query, uids=uids, low=low, high=high, **here)))
    return Page(messages, spell(tx, ref.account_id, [each.keywords for each in messages]))


def read_page(
    tx: Tx, actor: Actor, ref: Ref, uids: Sequence[int], fields: frozenset[str], bodies: bool
) -> Page:
    """Those of the messages that exist. With `bodies`, ask for a few hundred at most."""
    open_folder(tx, actor, ref, "r")
    if not bodies:
        return load_page(tx, ref, uids, fields)
    page = load_page(tx, ref, uids, fields | {"content_id"})
    blobs = load_blobs(tx, ref.account_id, {message.content_id for message in page.messages})
    return Page(page.messages, page.flags, blobs)
