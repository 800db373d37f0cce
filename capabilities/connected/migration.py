"""One user's folders, moved from another server so that clients fetch nothing again."""

from collections.abc import Callable, Sequence
from itertools import groupby

from msgspec.structs import replace
from sqlalchemy import delete, select, update

from capabilities.connected import copies
from capabilities.connected.copies import CopiedFolder, Copy
from capabilities.connected.copying import (
    Arrival,
    Copier,
    Survey,
    keywords_of,
    name_of,
    packed,
    reflagged,
)
from capabilities.connected.remote.imap import Dial, Folder, Imap, Refused
from capabilities.core.access import Access
from capabilities.mail.batches import Batch, Filing
from capabilities.mail.emails import NEW_UID, NOWHERE, Email
from capabilities.mail.mailboxes import (
    TOP,
    Mailbox,
    destroy_mailbox,
    mailbox_with_role,
    update_mailbox,
)
from capabilities.mail.saving import save
from storage.actor import Actor
from storage.db.database import CHUNK
from storage.db.sql import among
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import Event, lock_account
from storage.store import Store
from storage.tables.connected import copied_folders, copied_messages
from storage.tables.mail import mailboxes

_VIEWS = "all", "flagged"
"""Virtual folders, whose mail is in others."""


def _is_marked(flags: str) -> bool:
    return "\\deleted" in flags.lower().split()


def _renumber(tx: Tx, access: Access, mailbox: Mailbox, **values: int) -> Mailbox:
    ours = update(mailboxes).filter_by(account_id=access.account_id, id=mailbox.id)
    tx.execute(ours.values(values))
    access.lock(tx).record("Mailbox", Event.UPDATED, [mailbox.id])
    return replace(mailbox, **values)


class Migration(Copier):
    def __init__(
        self,
        store: Store,
        imap: Imap,
        dial: Dial,
        account_id: int,
        name: str,
        actor: Actor,
        hold: Callable[[Tx], None],
        show: Callable[[int, int], None],
    ) -> None:
        super().__init__(store, imap, dial, account_id, f"migration {name}", show)
        self._actor, self._hold = actor, hold

    async def run(self) -> None:
        remotes = [each for each in await self.imap.folders() if each.role not in _VIEWS]
        known = await self.db.read(copies.folders_of, self.account_id, self.source)
        gone = await self._follow_renames(remotes, known)
        # A server whose disk is missing shows a new, empty Inbox, and has deleted nothing.
        inbox = await self.imap.examine(b"INBOX")
        is_same = "INBOX" in known and known["INBOX"].stands(inbox)
        for folder in gone:
            await self.db.write(self._loosen, folder, is_same)
        await self.survey(remotes)
        await self.copy()
        # What has left one folder may be in another that could not be read.
        if self.problems or not all(survey.is_whole for survey in self.surveys):
            return
        for folder in [*gone, *(survey.folder for survey in self.surveys)]:
            while await self.db.write(self._remove_some, folder):
                pass
        for folder in sorted(gone, key=lambda each: -len(each.name)):
            await self.db.write(self._remove_folder, folder)

    def open(self, tx: Tx) -> Access:
        if lock_account(tx, self.account_id).is_deleted:
            raise Refusal("accountNotFound", "The account was deleted")
        self._hold(tx)
        return Access(self._actor, self.account_id)

    async def _follow_renames(
        self, remotes: Sequence[Folder], known: dict[str, CopiedFolder]
    ) -> list[CopiedFolder]:
        """A renamed folder keeps its UIDVALIDITY and its messages. Return those that are gone."""
        gone = [known[name] for name in known.keys() - map(name_of, remotes)]
        for remote in remotes:
            if gone and name_of(remote) not in known:
                try:
                    was = await self._formerly(remote, gone)
                except Refused:
                    continue
                if was is None:
                    continue
                is_renamed = await self.db.write(self._rename, was, remote)
                gone = [each for each in gone if not (is_renamed and each is was)]
        return gone

    async def _formerly(self, remote: Folder, gone: list[CopiedFolder]) -> CopiedFolder | None:
        standing = await self.imap.examine(remote.name)
        for folder in (each for each in gone if each.stands(standing)):
            sizes = {entry.uid: entry.size for entry in await self.imap.entries(standing)}
            had = await self.db.read(copies.copies_in, folder)
            if all(sizes.get(copy.uid or 0, copy.size) == copy.size for copy in had):
                return folder
        return None

    def _rename(self, tx: Tx, folder: CopiedFolder, remote: Folder) -> bool:
        access = self.open(tx)
        *above, name = copies.fit_path(remote.path)
        try:
            with tx.savepoint():
                if mailbox := copies.mailbox_of(tx, self.account_id, folder.id):
                    parent = above and copies.mailbox_at(tx, access, above, subscribed=False)
                    place = {"name": name, "parent_id": parent.id if parent else TOP}
                    update_mailbox(tx, access, mailbox.id, **place)
        except Refusal:
            return False
        copies.change_folder(tx, folder, name=name_of(remote))
        return True

    def _loosen(self, tx: Tx, folder: CopiedFolder, is_gone: bool) -> None:
        self.open(tx)
        its = update(copied_messages).filter_by(account_id=self.account_id, folder_id=folder.id)
        tx.execute(its.where(copied_messages.c.uid.is_not(None)).values(uid=None, is_gone=is_gone))
        copies.change_folder(tx, folder, mark=None)

    def settle(self, tx: Tx, access: Access, survey: Survey) -> Mailbox:
        """Only a mailbox that has never held mail can take on another's numbers."""
        path = ["INBOX"] if survey.remote.role == "inbox" else survey.remote.path
        mailbox = copies.mailbox_at(tx, access, path, subscribed=False)
        theirs = survey.standing.uid_validity
        if theirs and mailbox.uid_next == 1:
            return _renumber(tx, access, mailbox, uid_validity=theirs)
        return mailbox

    def meet(self, tx: Tx, access: Access, survey: Survey, *, is_new: bool) -> None:
        remote, had = survey.remote, survey.folder.traits
        mailbox = self.home(tx, access, survey)
        if had.get("subscribed") != remote.is_subscribed:
            # Many clients never subscribe to the Inbox, and show it all the same.
            wanted = remote.is_subscribed or (is_new and remote.role == "inbox")
            update_mailbox(tx, access, mailbox.id, subscribed=wanted)
        if had.get("role") != remote.role and "inbox" not in (remote.role, mailbox.role):
            holder = remote.role and mailbox_with_role(tx, self.account_id, remote.role)
            if holder and holder.id != mailbox.id:
                update_mailbox(tx, access, holder.id, role=None)
            update_mailbox(tx, access, mailbox.id, role=remote.role)

    def follow(self, email: Email, mailbox: Mailbox | None, before: str, after: str) -> Email:
        if mailbox and mailbox.id in email.uids and _is_marked(before) != _is_marked(after):
            email = email.marked(mailbox.id, _is_marked(after))
        return reflagged(email, before, after)

    def file(
        self, tx: Tx, access: Access, survey: Survey, arrivals: list[Arrival], batch: Batch | None
    ) -> int:
        if batch is None or not arrivals:
            return 0
        mailbox, theirs = self.home(tx, access, survey), survey.standing.uid_validity
        if mailbox.uid_validity == theirs and arrivals[0].entry.uid < mailbox.uid_next:
            # RFC 9051 §2.3.1.1: one UID was given to two messages, so clients start over.
            mailbox = _renumber(tx, access, mailbox, uid_validity=theirs % 0xFFFF_FFFF + 1)
        keeps = mailbox.uid_validity == theirs
        prints = {each.fingerprint for each in arrivals} - {""}
        loose = {
            its: [copy for copy in alike if copy.uid is None]
            for its, alike in copies.copies_like(tx, self.account_id, self.source, prints).items()
        }
        paired = [
            (a, twins.pop() if (twins := loose.get(a.fingerprint)) else None) for a in arrivals
        ]
        # In runs, since UIDs are given out in ascending order.
        for is_new, run in groupby(paired, lambda pair: pair[1] is None):
            if is_new:
                filings = [(each, _filing(each, mailbox, keeps)) for each, _ in run]
                self.add(tx, access, survey, batch, filings)
            else:
                self._move(tx, access, survey, mailbox, [(a, copy) for a, copy in run if copy])
        return len(arrivals)

    def _move(
        self,
        tx: Tx,
        access: Access,
        survey: Survey,
        mailbox: Mailbox,
        moved: list[tuple[Arrival, Copy]],
    ) -> None:
        emails = copies.emails_of(tx, self.account_id, (copy for _, copy in moved))
        sources = {copy.folder_id for _, copy in moved}
        left = {id_: copies.mailbox_of(tx, self.account_id, id_) for id_ in sources}
        keeps, box = mailbox.uid_validity == survey.standing.uid_validity, mailbox.id
        changes, rows = [], []
        for (entry, *_), copy in moved:
            rows.append(replace(copy, folder_id=survey.folder.id, uid=entry.uid, flags=entry.flags))
            if email := emails.get(copy.email_lineage):
                after, old = reflagged(email, copy.flags, entry.flags), left[copy.folder_id]
                if old and old.id != box and old.id in after.uids:
                    after = after.taken_from(old.id)
                uid = entry.uid if keeps else after.uids.get(box, NEW_UID)
                after = replace(after, uids=after.uids | {box: uid})
                changes.append((email, after.marked(box, _is_marked(entry.flags))))
        save(tx, access, changes)
        copies.rewrite_copies(tx, self.account_id, rows)

    def complete(self, tx: Tx, access: Access, survey: Survey) -> None:
        """No UID that the source has given out, to mail that is gone by now, is given out again."""
        super().complete(tx, access, survey)
        mailbox, theirs = copies.mailbox_of(tx, self.account_id, survey.folder.id), survey.standing
        if mailbox and mailbox.uid_validity == theirs.uid_validity:
            uid_next = max(mailbox.uid_next, theirs.uid_next)
            _renumber(tx, access, mailbox, uid_next=uid_next, first_recent_uid=uid_next)

    def _remove_some(self, tx: Tx, folder: CopiedFolder) -> bool:
        """What has gone at the source goes here too, to the archive where there is one."""
        access, mine = self.open(tx), copied_messages.c.account_id == self.account_id
        query = select(*(copied_messages.c[name] for name in Copy.__struct_fields__))
        query = query.where(mine).filter_by(folder_id=folder.id, is_gone=True).limit(CHUNK)
        if not (went := [Copy(*row) for row in tx.execute(query)]):
            return False
        if mailbox := copies.mailbox_of(tx, self.account_id, folder.id):
            live = copies.emails_of(tx, self.account_id, went)
            emails = (live[copy.email_lineage] for copy in went if copy.email_lineage in live)
            save(
                tx, access, [(e, e.taken_from(mailbox.id)) for e in emails if mailbox.id in e.uids]
            )
        ids = among(copied_messages.c.id, [copy.id for copy in went])
        tx.execute(delete(copied_messages).where(mine, ids))
        return True

    def _remove_folder(self, tx: Tx, folder: CopiedFolder) -> None:
        """It stays if it has a role, mail or folders."""
        access = self.open(tx)
        mailbox = copies.mailbox_of(tx, self.account_id, folder.id)
        left = select(copied_messages).filter_by(account_id=self.account_id, folder_id=folder.id)
        if tx.execute(left.limit(1)).first():
            return
        tx.execute(delete(copied_folders).where(copies.this_folder(folder)))
        if mailbox and not (mailbox.messages or mailbox.role):
            below = select(mailboxes.c.id).filter_by(
                account_id=self.account_id, parent_id=mailbox.id
            )
            if not tx.execute(below).first():
                destroy_mailbox(tx, access, mailbox.id, remove_emails=False)


def _filing(arrival: Arrival, mailbox: Mailbox, keeps: bool) -> Filing:
    entry = arrival.entry
    return Filing(
        {mailbox.id: entry.uid if keeps else NEW_UID},
        packed(keywords_of(entry.flags)),
        arrival.received_at,
        frozenset([mailbox.id]) if _is_marked(entry.flags) else NOWHERE,
    )
