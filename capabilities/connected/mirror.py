"""A mirror only adds: what leaves the source stays, and what was deleted here stays deleted."""

from collections.abc import Callable

from msgspec.structs import replace

from capabilities.connected import copies
from capabilities.connected.accounts import change, load
from capabilities.connected.checks import Check
from capabilities.connected.copies import Copy
from capabilities.connected.copying import Arrival, Copier, Survey, keywords_of, packed, reflagged
from capabilities.connected.remote.imap import Dial, Imap
from capabilities.connected.remote.network import Incomplete
from capabilities.core.access import Access
from capabilities.mail.batches import Batch, Filing
from capabilities.mail.emails import NEW_UID, Email
from capabilities.mail.mailboxes import Mailbox, mailbox_with_role
from capabilities.mail.saving import save
from storage.db.tx import Tx
from storage.store import Store

_VIEWS = "flagged", "all"
"""These show other folders' mail, and so are given only what no other folder has."""


class Mirror(Copier):
    def __init__(
        self, store: Store, imap: Imap, dial: Dial, check: Check, show: Callable[[int, int], None]
    ) -> None:
        source = f"mirror {check.its.address}"
        super().__init__(store, imap, dial, check.its.account_id, source, show)
        self._check = check
        self.origin = f"{check.its.username} at {check.its.imap_host.host.lower()}"

    async def run(self) -> None:
        remotes = await self.imap.folders()
        await self.survey(
            sorted(remotes, key=lambda each: (each.role == "flagged", each.role == "all"))
        )
        await self.db.write(self._note_counts)
        await self.copy()
        if any(survey.new for survey in self.surveys):
            await self.db.write(self._note_counts)
        if self.problems:
            raise Incomplete(self.problems[0])

    def _note_counts(self, tx: Tx) -> None:
        its = self._check.current(tx)
        counts = {"messages_total": self.total, "messages_done": self.done}
        if (its.messages_total, its.messages_done) != (self.total, self.done) or any(
            survey.new for survey in self.surveys
        ):
            counts["messages_skipped"] = copies.count_skipped(tx, self.account_id, self.source)
        change(tx, its, **counts)

    def open(self, tx: Tx) -> Access:
        return self._check.access(tx)

    def advance(self, tx: Tx, done: int) -> None:
        change(tx, load(tx, self.account_id, self._check.its.id), messages_done=done)

    def meet(self, tx: Tx, access: Access, survey: Survey, *, is_new: bool) -> None:
        if is_new and survey.remote.role not in _VIEWS:
            self.home(tx, access, survey)

    def settle(self, tx: Tx, access: Access, survey: Survey) -> Mailbox:
        top, remote = self._check.its.folder, survey.remote
        role = "archive" if remote.role in _VIEWS else remote.role
        if top is None and role and (own := mailbox_with_role(tx, self.account_id, role)):
            return own
        return copies.mailbox_at(tx, access, [*(top.split("/") if top else ()), *remote.path])

    def file(
        self, tx: Tx, access: Access, survey: Survey, arrivals: list[Arrival], batch: Batch | None
    ) -> int:
        here, prints = survey.folder.id, {each.fingerprint for each in arrivals} - {""}
        alike = copies.copies_like(tx, self.account_id, self.source, prints)
        known: list[tuple[Copy, Copy]] = []
        new = []
        for arrival in arrivals:
            others, entry = alike.get(arrival.fingerprint, []), arrival.entry
            if twin := _twin(others, here):
                id_ = twin.id if twin.folder_id == here else 0
                copy = replace(twin, id=id_, folder_id=here, uid=entry.uid, flags=entry.flags)
                others[:] = [*(each for each in others if not id_ or each.id != id_), copy]
                known.append((twin, copy))
            elif batch:
                new.append(arrival)
        if known:
            self._join(tx, access, survey, known, alike)
        if batch and new:
            place = {self.home(tx, access, survey).id: NEW_UID}
            filings = [
                (each, Filing(place, packed(keywords_of(each.entry.flags)), each.received_at))
                for each in new
            ]
            self.add(tx, access, survey, batch, filings)
        return len(known) + len(new)

    def _join(
        self,
        tx: Tx,
        access: Access,
        survey: Survey,
        known: list[tuple[Copy, Copy]],
        alike: dict[str, list[Copy]],
    ) -> None:
        """Messages that were copied before, from another folder or under another UID."""
        emails = copies.emails_of(tx, self.account_id, (twin for twin, _ in known))
        changes: dict[int, tuple[Email, Email]] = {}
        box, trash = None, mailbox_with_role(tx, self.account_id, "trash")
        for twin, copy in known:
            if email := emails.get(twin.email_lineage):
                after = reflagged(email, twin.flags, copy.flags)
                others = alike[copy.fingerprint]
                is_binned = trash and _threw_away(tx, self.account_id, trash, email, others)
                if not (is_binned or copy.id or survey.remote.role in _VIEWS):
                    box = box or self.home(tx, access, survey).id
                    after = after if box in after.uids else after.placed_in(box)
                changes[email.id] = email, after
        save(tx, access, changes.values())
        copies.rewrite_copies(tx, self.account_id, (copy for _, copy in known if copy.id))
        copies.add_copies(tx, access, [copy for _, copy in known if not copy.id])


def _threw_away(tx: Tx, account_id: int, trash: Mailbox, email: Email, alike: list[Copy]) -> bool:
    """Whether it is only in Trash, and no folder of the source put it there."""
    if email.uids.keys() != {trash.id}:
        return False
    folders = {each.folder_id for each in alike if each.email_lineage == email.lineage_id}
    homes = (copies.mailbox_of(tx, account_id, id_) for id_ in folders)
    return not any(home and home.id == trash.id for home in homes)


def _twin(alike: list[Copy], folder_id: int) -> Copy | None:
    """The copy that stands for a message already. A folder that has it twice gets it twice."""
    here = [each for each in alike if each.folder_id == folder_id]
    taken = {each.email_lineage for each in here}
    renumbered = (each for each in here if each.uid is None)
    return next(renumbered, None) or next((e for e in alike if e.email_lineage not in taken), None)
