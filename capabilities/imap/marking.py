"""Setting flags, and expunging what is marked \\Deleted. Neither changes the archive."""

from collections.abc import Collection, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Literal

import msgspec
from sqlalchemy import select

from capabilities.imap.flags import DELETED, keyword_of, remember_spellings, right_for, spell
from capabilities.imap.folders import Ref, open_folder
from capabilities.imap.messages import IN_MAILBOX, Message, Page, load_page
from capabilities.imap.metadata import event_script
from capabilities.mail.emails import Email
from capabilities.mail.keywords import pack_keywords
from capabilities.mail.lots import LotChange, load_lots
from capabilities.mail.mailboxes import load_mailbox
from capabilities.mail.saving import save_lots
from storage.actor import Actor
from storage.db.sql import Numbers
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.tables.mail import placements

_MARKED = Numbers(select(placements.c.uid).where(*IN_MAILBOX, placements.c.deleted))


class Edit(msgspec.Struct, frozen=True):
    how: Literal["add", "remove", "replace"]
    flags: Collection[str]
    unchanged_since: int | None = None


class Stored(msgspec.Struct, frozen=True):
    changed: Page
    same: list[int]
    """The UIDs that had those flags already."""
    modified: list[int] = []
    """The UIDs that failed `unchanged_since` (RFC 7162 §3.1.3)."""
    modseqs: tuple[int, int] = (0, 0)
    """The mailbox's, before and after."""
    script: str = ""
    flipped: dict[int, Sequence[str]] = {}
    """The flags that changed, by UID. It is filled only for a `script`."""


def store_flags(tx: Tx, actor: Actor, ref: Ref, uids: Sequence[int], edit: Edit) -> Stored:
    access = open_folder(tx, actor, ref, "r", write=True)
    if ref.is_archive:
        return Stored(Page([], {}), [each.uid for each in load_page(tx, ref, uids).messages])
    box, rights = ref.mailbox_id, access.rights(ref.mailbox_id)
    named = {keyword_of(flag) for flag in edit.flags if flag != DELETED}
    # RFC 4314 §4: flags that may not be changed are left alone, unless that is all of them.
    given = {keyword for keyword in named if right_for(keyword) in rights}
    marks = "t" in rights and (edit.how == "replace" or DELETED in edit.flags)
    mark = DELETED in edit.flags and edit.how != "remove"
    if edit.flags and not given and not (marks and DELETED in edit.flags):
        raise Refusal("forbidden", "These flags may not be changed in the shared folder")

    def edited(packed: str) -> str:
        had = set(packed.split())
        if edit.how == "replace":
            had = {keyword for keyword in had if right_for(keyword) not in rights}
        return pack_keywords(had - given if edit.how == "remove" else had | given)

    modified = []
    if edit.unchanged_since is not None:
        current = load_page(tx, ref, uids).messages
        modified = [each.uid for each in current if each.modseq > edit.unchanged_since]
        uids = [each.uid for each in current if each.modseq <= edit.unchanged_since]
    was, now = load_mailbox(tx, ref.account_id, box).modseq, access.lock(tx).modseq
    changes: list[LotChange] = []
    same: list[int] = []
    changed: list[Message] = []
    for lot in load_lots(tx, ref.account_id, box, uids):
        after = lot.model.with_keywords(edited(lot.model.keywords))
        after = after.marked(box, mark) if marks else after
        if after == lot.model:
            same += lot.uids[box]
        else:
            changes.append((lot, after))
            state = map(repeat, (after.keywords, box in after.deleted, now))
            changed += map(Message, lot.uids[box], *state)
    if len(changes) > 1:
        changed.sort(key=attrgetter("uid"))
    if changes and edit.how != "remove":
        remember_spellings(tx, ref.account_id, [f for f in edit.flags if keyword_of(f) in given])
    save_lots(tx, access, changes)
    flags = spell(tx, ref.account_id, [after.keywords for _, after in changes])
    script = event_script(tx, ref)
    flipped = _flipped(tx, ref, changes) if script else {}
    modseqs = was, now if changes else was
    return Stored(Page(changed, flags), sorted(same), modified, modseqs, script, flipped)


def _flipped(tx: Tx, ref: Ref, changes: Sequence[LotChange]) -> dict[int, Sequence[str]]:
    box = ref.mailbox_id
    spelled = spell(
        tx, ref.account_id, [e.keywords for lot, to in changes for e in (lot.model, to)]
    )

    def flags(email: Email) -> set[str]:
        return {*spelled[email.keywords], *[DELETED] * (box in email.deleted)}

    flips = [(lot.uids[box], sorted(flags(lot.model) ^ flags(after))) for lot, after in changes]
    return dict(sorted((uid, flipped) for uids, flipped in flips for uid in uids))


def marked_uids(tx: Tx, actor: Actor, ref: Ref) -> Sequence[int]:
    open_folder(tx, actor, ref, "e")
    return tx.arrays(_MARKED, account=ref.account_id, mailbox=ref.mailbox_id)[0]


def expunge(tx: Tx, actor: Actor, ref: Ref, uids: Sequence[int]) -> None:
    """Remove those of the messages that are still marked."""
    access, box = open_folder(tx, actor, ref, "e", write=True), ref.mailbox_id
    marked = [lot for lot in load_lots(tx, ref.account_id, box, uids) if box in lot.model.deleted]
    save_lots(tx, access, [(lot, lot.model.taken_from(box)) for lot in marked])
