"""Mail in the archive: where it goes back to, and how it is described meanwhile."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import orjson
from sqlalchemy import select

from capabilities.core.access import Access
from capabilities.core.registry import ItemKind, Location
from capabilities.core.wire import Json, utc_date
from capabilities.mail.emails import NEW_UID, load_emails
from capabilities.mail.ingest import imported
from capabilities.mail.lots import Lot, model_of
from capabilities.mail.mailboxes import Mailbox, inbox_of, load_mailboxes, path_of
from capabilities.mail.mime.intake import searchable_fields
from capabilities.mail.rehoming import rehome
from capabilities.mail.saving import save_lots
from capabilities.recovery.restoring import note_restored
from storage.actor import Actor
from storage.db.sql import Prepared, among, integer
from storage.db.tx import Tx
from storage.ledger import Ledger
from storage.lifecycle import journal
from storage.lifecycle.items import Archived, restore
from storage.lifecycle.kinds import Kind
from storage.search.indexer import Extractor
from storage.tables.mail import message_forms

BODY, MAIN_HEADERS, OTHER_HEADERS = range(3)
"""The fields of a message in the search index."""

_STRUCTURES = Prepared(
    select(message_forms.c.content_id, message_forms.c.structure).where(
        message_forms.c.account_id == integer("account"), among(message_forms.c.content_id, "ids")
    )
)


def restore_emails(
    tx: Tx, access: Access, archived: Sequence[Archived], into: int | None = None
) -> dict[int, Sequence[int]]:
    """Make archived mail live again, where it was or in one mailbox, with its keywords (UD-8).

    It is all or nothing, as IMAP's COPY must be. Return the UIDs given, by mailbox.
    """
    _, uids = _revive(tx, access, archived, into)
    note_restored(tx, access, archived)
    return uids


def _revive(
    tx: Tx, access: Access, archived: Sequence[Archived], into: int | None = None
) -> tuple[range, dict[int, Sequence[int]]]:
    ledger = access.lock(tx)
    if into is None:
        by_lineage = {box.lineage_id: box for box in load_mailboxes(tx, access.account_id).values()}
        inbox = inbox_of(tx, access.account_id)
        origins = {item.origin for item in archived}
        places = {origin: _places(origin, by_lineage) or [inbox.id] for origin in origins}
    else:
        places = {item.origin: [into] for item in archived}
    new_ids = restore(tx, ledger, access.actor, Kind.EMAIL, archived)
    alike = defaultdict(list)
    arrivals: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for id_, item in zip(new_ids, archived, strict=True):
        alike[item.origin, item.keywords].append(id_)
        for box in places[item.origin]:
            arrivals[box][id_] = NEW_UID
    changes = []
    for (origin, keywords), ids in alike.items():
        its = [archived[id_ - new_ids.start] for id_ in ids]
        lineages, contents = [item.lineage_id for item in its], [item.content_id for item in its]
        threads, size = [item.thread_id for item in its], sum([item.size for item in its])
        lot = Lot(model_of(keywords), ids, lineages, contents, threads, size, {})
        changes.append((lot, model_of(keywords, places[origin])))
    return new_ids, save_lots(tx, access, changes, arrivals)


def _places(origin: str, by_lineage: Mapping[int, Mailbox]) -> list[int]:
    """The mailboxes that still exist. Trash is one only if the message was nowhere else."""
    lineages = orjson.loads(origin)
    boxes = [by_lineage[lineage] for lineage in lineages if lineage in by_lineage]
    return [box.id for box in boxes if box.role != "trash" or len(lineages) == 1]


def _put_back(tx: Tx, ledger: Ledger, actor: Actor, archived: Sequence[Archived]) -> list[int]:
    return list(_revive(tx, Access(actor, ledger.account_id), archived)[0])


def _describe_origins(tx: Tx, account_id: int, origins: Iterable[str]) -> dict[str, list[str]]:
    lineages = {origin: orjson.loads(origin) for origin in origins}
    tree = load_mailboxes(tx, account_id)
    paths = {box.lineage_id: path_of(tree, box.id) for box in tree.values()}
    if gone := {each for listed in lineages.values() for each in listed} - paths.keys():
        paths |= {each: was["path"] for each, was in journal.buried(tx, account_id, gone).items()}
    return {
        origin: [paths[each] for each in listed if each in paths]
        for origin, listed in lineages.items()
    }


def _locate(tx: Tx, account_id: int, ids: Sequence[int]) -> dict[int, Location]:
    tree = load_mailboxes(tx, account_id)
    return {
        id_: Location([path_of(tree, box) for box in sorted(email.uids)])
        for id_, email in load_emails(tx, account_id, ids).items()
    }


def _summarise(item: Archived, subject: str, sender: str) -> Json:
    received_at = utc_date(item.created_at)
    return {"from": sender, "subject": subject, "receivedAt": received_at, "size": item.size}


def load_structures(tx: Tx, account_id: int, content_ids: Sequence[int]) -> dict[int, bytes]:
    return dict(tx.rows(_STRUCTURES, account=account_id, ids=content_ids))


EMAIL = ItemKind(
    kind=Kind.EMAIL,
    extractor=Extractor(load_structures, searchable_fields),
    searched_fields=(BODY, MAIN_HEADERS),
    put_back=_put_back,
    id_letter="E",
    describe_origins=_describe_origins,
    summarise=_summarise,
    take_in=imported,
    rehome=rehome,
    locate=_locate,
)
