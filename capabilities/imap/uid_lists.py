"""The UIDs of a mailbox, kept for the folders that were opened last."""

import threading
from array import array
from typing import NamedTuple

from sqlalchemy import select

from capabilities.imap.folders import Ref
from capabilities.imap.messages import IN_MAILBOX
from capabilities.mail.mailboxes import Mailbox
from storage.db.sql import Numbers, integer
from storage.db.tx import Tx
from storage.tables.mail import placements

_MOST_UIDS = 4_000_000
_WORTH_KEEPING = 500
_UIDS = Numbers(select(placements.c.uid).where(*IN_MAILBOX, placements.c.uid >= integer("first")))


def placed_uids(tx: Tx, ref: Ref, first: int = 1) -> "array[int]":
    return tx.arrays(_UIDS, account=ref.account_id, mailbox=ref.mailbox_id, first=first)[0]


class _Listed(NamedTuple):
    uid_validity: int
    uid_next: int
    uids: "array[int]"


class KeptUids:
    """A list needs no notice of changes. New UIDs are above it, and a loss shows in the count."""

    def __init__(self) -> None:
        self._lists: dict[Ref, _Listed] = {}
        self._total = 0
        self._lock = threading.Lock()

    def of(self, tx: Tx, ref: Ref, mailbox: Mailbox) -> "array[int]":
        """It is shared, so it must not be changed."""
        was, uids = self._lists.get(ref), None
        if was and was.uid_validity == mailbox.uid_validity and was.uid_next <= mailbox.uid_next:
            added = placed_uids(tx, ref, was.uid_next) if was.uid_next < mailbox.uid_next else None
            if len(was.uids) + len(added or ()) == mailbox.messages:
                uids = was.uids + added if added else was.uids
        if uids is None:
            uids = placed_uids(tx, ref)
        if len(uids) >= _WORTH_KEEPING:
            self._keep(ref, _Listed(mailbox.uid_validity, mailbox.uid_next, uids))
        return uids

    def _keep(self, ref: Ref, listed: _Listed) -> None:
        with self._lock:
            if was := self._lists.pop(ref, None):
                self._total -= len(was.uids)
            self._lists[ref] = listed
            self._total += len(listed.uids)
            while self._total > _MOST_UIDS:
                self._total -= len(self._lists.pop(next(iter(self._lists))).uids)
