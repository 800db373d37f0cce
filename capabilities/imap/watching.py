"""Selecting a folder, and learning what has happened in it since."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from sqlalchemy import select, update

from capabilities.imap.archive import archive_state, archived_uids
from capabilities.imap.flags import spell, spellings
from capabilities.imap.folders import Ref, find_folder, open_folder, rights_in
from capabilities.imap.messages import IN_MAILBOX, MODSEQ, PLACED, Page, load_page
from capabilities.imap.uid_lists import KeptUids, placed_uids
from capabilities.mail.keywords import SEEN
from capabilities.mail.mailboxes import Mailbox, load_mailbox
from capabilities.mail.saving import PLACEMENTS
from storage.actor import Actor
from storage.db.database import CHUNK
from storage.db.sql import Bulk, Numbers, Prepared, contains, integer
from storage.db.tx import Tx
from storage.feed import HistoryTrimmed, Position, read_changes
from storage.ledger import lock_account
from storage.tables.items import items
from storage.tables.mail import mailboxes, placements

UNSEEN = ~contains(items.c.keywords, f" {SEEN} ")

_FEW_UNSEEN = 256
_MOST_FOLDED = 20_000
"""With more changes than this, reading the folder takes less memory than folding them."""
_JOINED = select(placements.c.uid).select_from(PLACED).where(*IN_MAILBOX)
_UNSEEN = Bulk(
    _JOINED.where(UNSEEN, placements.c.uid >= integer("first"))
    .order_by(placements.c.uid)
    .limit(integer("most"))
)
_CHANGED = Numbers(_JOINED.where(integer("since") < MODSEQ))
_KEYWORDS = Prepared(select(items.c.keywords).select_from(PLACED).where(*IN_MAILBOX).distinct())
_CLAIM = Prepared(
    update(mailboxes)
    .where(mailboxes.c.account_id == integer("account"), mailboxes.c.id == integer("mailbox"))
    .values(first_recent_uid=integer("until"))
)


class State(msgspec.Struct, frozen=True, gc=False):
    """How far a session has followed a folder."""

    modseq: int
    uid_next: int
    first_recent_uid: int
    expires_at: int | None = None
    """When the archive next changes by itself."""


class Opened(msgspec.Struct, frozen=True):
    ref: Ref
    rights: str
    uid_validity: int
    state: State
    uids: "array[int]"
    first_unseen: int | None = None
    keywords: Sequence[str] = ()


class Changes(msgspec.Struct, frozen=True):
    changed: Sequence[int]
    """The UIDs that are new, or have new flags."""
    gone: list[int] | None
    """None where history does not reach back that far: any UID that is absent may be gone."""
    transient: list[int] = []
    """Those that came and went meanwhile."""


class Update(msgspec.Struct, frozen=True):
    state: State
    added: Sequence[int]
    gone: list[int]
    present: Sequence[int] | None
    """Every UID, where those that are gone are not known."""
    flagged: Page | None = None
    also_flagged: Sequence[int] = ()
    """The UIDs with new flags that did not fit on that page."""


def _state(mailbox: Mailbox) -> State:
    return State(mailbox.modseq, mailbox.uid_next, mailbox.first_recent_uid)


def open_selected(tx: Tx, actor: Actor, name: str, kept: KeptUids) -> Opened:
    ref, access = find_folder(tx, actor, name, "r")
    rights = rights_in(access, ref)
    if ref.is_archive:
        archive = archive_state(tx, ref.account_id)
        listed, expires_at = archived_uids(tx, ref.account_id)
        state = State(archive.modseq, archive.uid_next, archive.uid_next, expires_at)
        return Opened(ref, rights, archive.uid_validity, state, listed)
    here = {"account": ref.account_id, "mailbox": ref.mailbox_id}
    mailbox = load_mailbox(tx, ref.account_id, ref.mailbox_id)
    uids = kept.of(tx, ref, mailbox)
    first_unseen = _first_unseen(tx, here, uids, mailbox.unseen) if mailbox.unseen else None
    if access.is_owner:
        keywords = list(spellings(tx, ref.account_id).values())
    else:
        # The keywords of the owner's other folders are none of a sharee's business.
        in_use = spell(tx, ref.account_id, tx.column(_KEYWORDS, **here)).values()
        keywords = [flag for flags in in_use for flag in flags if not flag.startswith("\\")]
    return Opened(ref, rights, mailbox.uid_validity, _state(mailbox), uids, first_unseen, keywords)


def _first_unseen(tx: Tx, here: dict[str, int], uids: Sequence[int], count: int) -> int:
    """Where few are unseen they tend to be the newest, so the end is tried first."""
    found: list[int] = []
    if count <= _FEW_UNSEEN:
        found = tx.column(_UNSEEN, first=uids[-count - _FEW_UNSEEN :][0], most=count, **here)
    if len(found) < count:
        found = tx.column(_UNSEEN, first=1, most=1, **here)
    return found[0]


def catch_up(tx: Tx, actor: Actor, ref: Ref, known: State) -> Update | None:
    open_folder(tx, actor, ref, "r")
    if ref.is_archive:
        return _catch_up_archive(tx, ref.account_id, known)
    mailbox = load_mailbox(tx, ref.account_id, ref.mailbox_id)
    if mailbox.modseq == known.modseq:
        return None
    changes = _changes(tx, ref, known.modseq, _MOST_FOLDED)
    first_new = bisect_left(changes.changed, known.uid_next)
    old, added = changes.changed[:first_new], changes.changed[first_new:]
    present = placed_uids(tx, ref) if changes.gone is None else None
    flagged = load_page(tx, ref, old[:CHUNK]) if old else None
    return Update(_state(mailbox), added, changes.gone or [], present, flagged, old[CHUNK:])


def _catch_up_archive(tx: Tx, account_id: int, known: State) -> Update | None:
    archive = archive_state(tx, account_id)
    if archive.modseq == known.modseq and (known.expires_at is None or tx.now < known.expires_at):
        return None
    uids, expires_at = archived_uids(tx, account_id)
    state = State(archive.modseq, archive.uid_next, archive.uid_next, expires_at)
    return Update(state, uids[bisect_left(uids, known.uid_next) :], [], uids)


def changes_since(tx: Tx, actor: Actor, ref: Ref, modseq: int) -> Changes:
    open_folder(tx, actor, ref, "r")
    return _changes(tx, ref, modseq)


def _changes(tx: Tx, ref: Ref, modseq: int, most: int | None = None) -> Changes:
    with suppress(HistoryTrimmed):
        since = Position(modseq)
        delta = read_changes(tx, ref.account_id, PLACEMENTS, since, most, ref.mailbox_id)
        if not delta.more:
            changed = sorted(delta.created + delta.updated)
            return Changes(changed, sorted(delta.destroyed), delta.transient)
    [uids] = tx.arrays(_CHANGED, account=ref.account_id, mailbox=ref.mailbox_id, since=modseq)
    return Changes(uids, None)


def claim_recent(tx: Tx, _actor: Actor, ref: Ref, until: int) -> range:
    """Take \\Recent for one session, on the UIDs below `until` that no other has taken."""
    lock_account(tx, ref.account_id)
    claimed = range(load_mailbox(tx, ref.account_id, ref.mailbox_id).first_recent_uid, until)
    if claimed:
        tx.run(_CLAIM, account=ref.account_id, mailbox=ref.mailbox_id, until=until)
    return claimed
