"""Putting messages into an account, once each.

A message is known by the hash of its stored bytes. One that the account has gains only the folders
in which no import has met it before, so a second run leaves alone what the user has moved.
"""

import hashlib
import re
import unicodedata
from collections import ChainMap
from collections.abc import Sequence

from sqlalchemy import select

from capabilities.core.access import Access
from capabilities.imap.flags import remember_spellings
from capabilities.imports.found import Failed, FolderPath, Message, Outcome, Role
from capabilities.mail import mailboxes
from capabilities.mail.batches import Batch, Filing
from capabilities.mail.emails import NEW_UID, NOWHERE, Email, load_emails
from capabilities.mail.keywords import pack_keywords
from capabilities.mail.mime.intake import Taken
from capabilities.mail.saving import save
from storage.db.sql import Prepared, among, integer, prepared_insert
from storage.db.tx import Tx
from storage.errors import Refusal, accepted
from storage.lifecycle.kinds import Kind
from storage.tables.items import blobs, items
from storage.tables.mail import imported_places as places

Known = dict[bytes, int]
"""The ids of live Emails, by their hashes."""

_NOT_IN_NAMES = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NEWER = Prepared(
    select(blobs.c.sha256, items.c.id)
    .where(items.c.account_id == integer("account"), items.c.id > integer("after"))
    .where(items.c.kind == Kind.EMAIL.value, items.c.archived_at.is_(None))
    .where(blobs.c.account_id == items.c.account_id, blobs.c.id == items.c.content_id)
)
_MET = Prepared(
    select(places.c.content_id, places.c.place).where(
        places.c.account_id == integer("account"), among(places.c.content_id, "ids")
    )
)
_REMEMBER = prepared_insert(places)


def emails_after(tx: Tx, account_id: int, after: int) -> Known:
    return {bytes(sha256): id_ for sha256, id_ in tx.rows(_NEWER, account=account_id, after=after)}


def fit_name(name: str) -> str:
    """The nearest name that a folder, an address book or a calendar can have."""
    name = unicodedata.normalize("NFC", _NOT_IN_NAMES.sub("_", name))
    return name.encode()[: mailboxes.MAX_NAME_BYTES].decode(errors="ignore") or "_"


def _place(path: FolderPath) -> int:
    text = "/".join(path).encode(errors="replace")
    return int.from_bytes(hashlib.blake2s(text, digest_size=8).digest()) >> 1


class Filer:
    """It serves one unit."""

    def __init__(self, tx: Tx, access: Access, into: FolderPath) -> None:
        self._tx, self._access, self._into = tx, access, into
        self._mailboxes: dict[FolderPath, int] = {(): mailboxes.TOP}

    def file(
        self, batch: Batch, messages: Sequence[Message], old: Known, fresh: Known
    ) -> list[Outcome]:
        """Of the Emails that the account has, `fresh` ones came after the batch was sealed."""
        tx, account_id, known = self._tx, self._access.account_id, ChainMap(fresh, old)
        hashes = {at: m.sha256 for at, m in enumerate(batch.messages) if isinstance(m, Taken)}
        results: dict[int, Email | Refusal] = {
            at: each for at, each in enumerate(batch.messages) if isinstance(each, Refusal)
        }
        firsts = {sha256: at for at, sha256 in reversed(hashes.items()) if sha256 not in known}
        filings = {}
        for at in sorted(firsts.values()):
            try:
                filings[at] = self._filing(messages[at])
            except Refusal as refusal:
                results[at] = refusal
        results |= batch.add(tx, self._access, filings)
        given = {keyword for at in filings for keyword in messages[at].marks.keywords}
        remember_spellings(tx, account_id, [each for each in given if not each.islower()])
        ids = {sha256: known[sha256] for sha256 in hashes.values() if sha256 in known}
        emails = load_emails(tx, account_id, ids.values())
        met = set(tx.rows(_MET, account=account_id, ids=[e.content_id for e in emails.values()]))
        before, outcomes = set(met), list[Outcome]()
        for at, message in enumerate(messages):
            try:
                if at in results:
                    email = accepted(results[at])
                elif (sha256 := hashes[at]) in firsts:
                    email = accepted(results[firsts[sha256]])
                elif (id_ := ids[sha256]) in emails:
                    email = emails[id_]
                else:
                    raise Refusal(
                        "notFound", "It was deleted here meanwhile. Import again to have it"
                    )
                paths = {(email.content_id, _place(p)): p for p in self._paths(message)}
                if at not in results and (new := [p for key, p in paths.items() if key not in met]):
                    self._refile(email.id, new, message.marks.deleted)
                met.update(paths)
                outcomes.append(at in results)
            except Refusal as refusal:
                outcomes.append(Failed(message.where, refusal.description))
        rows = ({"account_id": account_id, "content_id": c, "place": p} for c, p in met - before)
        tx.run_each(_REMEMBER, rows)
        return outcomes

    def _paths(self, message: Message) -> list[FolderPath]:
        return [(*self._into, *path) or (Role.INBOX,) for path in message.marks.folders]

    def _filing(self, message: Message) -> Filing:
        marks = message.marks
        keywords = pack_keywords(marks.keywords)
        uids = {self._mailbox(path): NEW_UID for path in self._paths(message)}
        return Filing(
            uids, keywords, marks.received_at, frozenset(uids) if marks.deleted else NOWHERE
        )

    def _refile(self, email_id: int, paths: Sequence[FolderPath], deleted: bool) -> None:
        after = before = load_emails(self._tx, self._access.account_id, [email_id])[email_id]
        for mailbox_id in {self._mailbox(path) for path in paths} - before.uids.keys():
            after = after.placed_in(mailbox_id).marked(mailbox_id, deleted)
        with self._tx.savepoint():
            save(self._tx, self._access, [(before, after)])

    def _mailbox(self, path: FolderPath) -> int:
        if path not in self._mailboxes:
            tx, account_id = self._tx, self._access.account_id
            if len(path) > mailboxes.MAX_DEPTH:
                raise Refusal("tooLarge", f"Folders nest at most {mailboxes.MAX_DEPTH} deep")
            parent, name = self._mailbox(path[:-1]), fit_name(path[-1]).replace("/", "_")
            has_role = len(path) == 1 and (isinstance(path[0], Role) or name.upper() == "INBOX")
            self._mailboxes[path] = (
                (mailboxes.mailbox_with_role(tx, account_id, name.lower()) if has_role else None)
                or mailboxes.mailbox_named(tx, account_id, parent, name)
                or mailboxes.create_mailbox(tx, self._access, name, parent)
            ).id
        return self._mailboxes[path]
