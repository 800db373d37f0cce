"""IMAP's COPY and MOVE within an account. No bytes are copied."""

from collections.abc import Sequence

from capabilities.core.access import Access
from capabilities.mail.emails import NEW_UID, load_placed
from capabilities.mail.ingest import make_items
from capabilities.mail.lots import Lot, LotChange, lot_of
from capabilities.mail.saving import save_lots
from storage.db.tx import Tx


def copy_emails(
    tx: Tx, access: Access, lots: Sequence[Lot], source: int, target: int, *, move: bool
) -> tuple[list[int], Sequence[int]]:
    """Place Emails of `source` in `target` too, or instead. Return their UIDs in each, ascending.

    An Email is in a mailbox at most once, so where the target has it, a second one is made.
    """
    access.require(source, "r")
    changes: list[LotChange] = []
    by_uid: dict[int, int] = {}
    for lot in lots:
        left, uids = lot.model.taken_from(source) if move else lot.model, lot.uids[source]
        is_marked = source in lot.model.deleted
        if target in left.uids:
            changes += [(lot, left)] * move
            lot = lot_of(make_items(tx, access, load_placed(tx, access.account_id, source, uids)))
            left = lot.model
        # RFC 3501 §6.4.7: flags are preserved.
        changes.append((lot, left.placed_in(target).marked(target, is_marked)))
        by_uid.update(zip(uids, lot.ids, strict=True))
    found = sorted(by_uid)
    arrivals = {target: dict.fromkeys(map(by_uid.__getitem__, found), NEW_UID)}
    return found, save_lots(tx, access, changes, arrivals).get(target, ())
