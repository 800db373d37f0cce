"""Copying a remote's folders: the part that a mirror and a migration have in common.

Every folder is compared with what was copied before, and only then is anything fetched, so that a
message that has left one folder is recognised when it turns up in another.
"""

import asyncio
import hashlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from capabilities.connected import copies
from capabilities.connected.copies import CopiedFolder, Copy
from capabilities.connected.remote.imap import (
    MAX_LISTING,
    Dial,
    Entry,
    Fetched,
    Folder,
    Imap,
    Refused,
    Standing,
)
from capabilities.connected.remote.network import Throttled, Trouble
from capabilities.core.access import Access
from capabilities.core.limits import MAX_MESSAGE_SIZE
from capabilities.imap.flags import keyword_of, remember_spellings
from capabilities.mail.batches import BATCH_BYTES, BATCH_MESSAGES, Batch, Filing, open_batch
from capabilities.mail.emails import Email
from capabilities.mail.keywords import MAX_KEYWORDS, is_keyword, pack_keywords
from capabilities.mail.mailboxes import Mailbox
from capabilities.mail.saving import save
from storage.db.database import CHUNK
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.store import Store

_BATCHES_AT_ONCE = 3
MAX_REDIALS = 50
"""In one run. A source that hangs up more often is taken to be failing as a whole."""
_MAX_NAME = 1000
"""Of a folder with its parents. PostgreSQL's index has no room for much more."""
_ENTRY_BYTES = 64


class Arrival(NamedTuple):
    entry: Entry
    fingerprint: str
    """Empty for one that is too large, or cannot be read as a message."""
    received_at: int | None = None
    at: int | None = None
    """Its place in the batch, if it was fetched."""


@dataclass
class Survey:
    remote: Folder
    standing: Standing
    folder: CopiedFolder
    new: list[Entry]
    is_whole: bool = True


def name_of(remote: Folder) -> str:
    return remote.name.decode("latin-1").replace("\0", " ")


def fingerprint(digest: bytes) -> str:
    return digest[:16].hex()


@lru_cache(1024)
def keywords_of(flags: str) -> frozenset[str]:
    named = (keyword_of(flag.title() if flag[0] == "\\" else flag) for flag in flags.split())
    return frozenset(filter(is_keyword, named))


def packed(keywords: frozenset[str]) -> str:
    return pack_keywords(sorted(keywords)[:MAX_KEYWORDS])


def reflagged(email: Email, before: str, after: str) -> Email:
    """Only what changed at the source changes here, so that the user's own marks stand."""
    were, are = keywords_of(before), keywords_of(after)
    return email.with_keywords(
        packed((are - were) | frozenset(email.keywords.split()) - (were - are))
    )


def _in_batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    batch, size = list[Entry](), 0
    for entry in entries:
        if batch and (len(batch) == BATCH_MESSAGES or size + entry.size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += entry.size
    if batch:
        yield batch


def _by_gmail_id(entry: Entry) -> str:
    """Gmail shows a message in the folder of each label, under one id."""
    return fingerprint(hashlib.sha256(b"%d" % entry.gmail_id).digest()) if entry.gmail_id else ""


class Copier(ABC):
    origin: str | None = None
    """Where the source is reached. UIDs that were learnt elsewhere say nothing there."""

    def __init__(
        self,
        store: Store,
        imap: Imap,
        dial: Dial,
        account_id: int,
        source: str,
        show: Callable[[int, int], None],
    ) -> None:
        self.store, self.db, self.imap = store, store.db, imap
        self.account_id, self.source = account_id, source
        self.surveys: list[Survey] = []
        self.problems: list[str] = []
        self.total = self.done = 0
        self._show, self._dial, self._redials = show, dial, 0

    @abstractmethod
    def open(self, tx: Tx) -> Access:
        """Lock the account, as each unit's first step."""

    @abstractmethod
    def settle(self, tx: Tx, access: Access, survey: Survey) -> Mailbox:
        """Find or make the mailbox for a folder that has none."""

    @abstractmethod
    def file(
        self, tx: Tx, access: Access, survey: Survey, arrivals: list[Arrival], batch: Batch | None
    ) -> int:
        """Store and note messages, and say how many. With no batch, those that need no content."""

    @abstractmethod
    def meet(self, tx: Tx, access: Access, survey: Survey, *, is_new: bool) -> None:
        """Follow what is new about a folder itself."""

    def follow(self, email: Email, mailbox: Mailbox | None, before: str, after: str) -> Email:
        return reflagged(email, before, after)

    def advance(self, tx: Tx, done: int) -> None:  # noqa: B027
        """Note the progress, in the unit that made it."""

    def complete(self, tx: Tx, access: Access, survey: Survey) -> None:
        copies.change_folder(tx, survey.folder, mark=survey.standing.mark)

    def home(self, tx: Tx, access: Access, survey: Survey) -> Mailbox:
        if not (mailbox := copies.mailbox_of(tx, self.account_id, survey.folder.id)):
            mailbox = self.settle(tx, access, survey)
            copies.change_folder(tx, survey.folder, mailbox_lineage=mailbox.lineage_id)
        return mailbox

    async def survey(self, remotes: Sequence[Folder]) -> None:
        """The last is looked at first: it may be the one that shows all the others' mail."""
        known = await self.db.read(copies.folders_of, self.account_id, self.source)
        room = MAX_LISTING
        for remote in reversed(remotes):
            try:
                survey = await self._survey(remote, known.get(name_of(remote)))
            except Refused as refusal:
                self._report(remote, refusal)
            else:
                room -= sum(_ENTRY_BYTES + len(entry.flags) for entry in survey.new)
                if room < 0:
                    raise Trouble("The source has too many messages to copy")
                self.surveys.insert(0, survey)
                self.total += survey.standing.messages
                self.done += max(survey.standing.messages - len(survey.new), 0)
        self._show(self.done, self.total)

    def _report(self, remote: Folder, problem: object) -> None:
        self.problems.append(f"{'/'.join(copies.fit_path(remote.path))}: {problem}")

    async def _survey(self, remote: Folder, old: CopiedFolder | None) -> Survey:
        if len(remote.name) > _MAX_NAME:
            raise Refused(f"its name has over {_MAX_NAME:,} bytes")
        standing = await self.imap.examine(remote.name)
        traits = {"role": remote.role, "subscribed": remote.is_subscribed, "origin": self.origin}
        if old and old.mark and (old.mark, old.traits) == (standing.mark, traits):
            return Survey(remote, standing, old, [])
        listed = {entry.uid: entry for entry in await self.imap.entries(standing)}
        stands = bool(old and old.traits.get("origin") == self.origin and old.stands(standing))
        changed = []
        for copy in await self.db.read(copies.copies_in, old) if old else ():
            entry = listed.pop(copy.uid or 0, None) if stands else None
            if copy.uid is not None and (entry is None or entry.flags != copy.flags):
                changed.append((copy, entry))
        for at in range(0, len(changed), CHUNK):
            await self.db.write(self._follow, changed[at : at + CHUNK], stands)

        def note(tx: Tx) -> Survey:
            access = self.open(tx)
            numbers = {"uid_validity": standing.uid_validity, "uid_next": standing.uid_next}
            folder = old or copies.add_folder(tx, access, self.source, name_of(remote))
            self.meet(tx, access, Survey(remote, standing, folder, []), is_new=old is None)
            folder = copies.change_folder(tx, folder, **numbers, traits=traits, mark=None)
            return Survey(remote, standing, folder, list(listed.values()))

        if old and stands and not listed and old.traits == traits:
            return Survey(remote, standing, old, [])
        return await self.db.write(note)

    def _follow(self, tx: Tx, changed: list[tuple[Copy, Entry | None]], stands: bool) -> None:
        """Of one folder: messages whose flags have changed, and those that it no longer has."""
        access, flagged = self.open(tx), [(copy, entry) for copy, entry in changed if entry]
        mailbox = copies.mailbox_of(tx, self.account_id, changed[0][0].folder_id)
        emails = copies.emails_of(tx, self.account_id, (copy for copy, _ in flagged))
        self.remember(tx, [entry for _, entry in flagged])
        changes = {
            email.id: (email, self.follow(email, mailbox, copy.flags, entry.flags))
            for copy, entry in flagged
            if (email := emails.get(copy.email_lineage))
        }
        save(tx, access, changes.values())
        rows = (
            replace(copy, flags=entry.flags) if entry else replace(copy, uid=None, is_gone=stands)
            for copy, entry in changed
        )
        copies.rewrite_copies(tx, self.account_id, rows)
        if any(copy.email_content is None for copy, _ in changed):
            copies.forget_skipped(tx, self.account_id, changed[0][0].folder_id)

    def remember(self, tx: Tx, entries: Sequence[Entry]) -> None:
        flags = {flag for entry in entries for flag in entry.flags.split()}
        remember_spellings(tx, self.account_id, sorted(filter(is_keyword, flags)))

    def add(
        self,
        tx: Tx,
        access: Access,
        survey: Survey,
        batch: Batch,
        filings: Sequence[tuple[Arrival, Filing]],
    ) -> None:
        """Store new Emails. A full account stops the copying, so that nothing is passed over."""
        fit = {a.at: filing for a, filing in filings if a.fingerprint and a.at is not None}
        size = sum(a.entry.size for a, _ in filings if a.at in fit)
        if reason := access.lock(tx).shortfall(size, len(fit)):
            raise Refusal("overQuota", reason)
        made, rows = batch.add(tx, access, fit), []
        for (entry, its, _, at), _ in filings:
            if isinstance(email := made.get(-1 if at is None else at), Refusal):
                raise email
            ids = (email.content_id, email.lineage_id) if email else (None, None)
            rows.append(Copy(0, survey.folder.id, entry.uid, its, entry.size, entry.flags, *ids))
        copies.add_copies(tx, access, rows)

    async def copy(self) -> None:
        for survey in self.surveys:
            try:
                if survey.new:
                    await self._copy(survey)
            except Refused as refusal:
                survey.is_whole = False
                self._report(survey.remote, refusal)
            if survey.is_whole and (survey.new or survey.folder.mark != survey.standing.mark):
                await self.db.write(lambda tx, its: self.complete(tx, self.open(tx), its), survey)

    async def _reopen(self, survey: Survey) -> None:
        now = await self.imap.examine(survey.remote.name)
        if now.uid_validity != survey.standing.uid_validity:
            raise Refused("its UIDVALIDITY changed while it was read")

    async def _copy(self, survey: Survey) -> None:
        await self._reopen(survey)
        storing: deque[asyncio.Task[None]] = deque()
        with ExitStack() as all_spools:
            try:
                for entries in _in_batches(await self._without_content(survey)):
                    spools = all_spools.enter_context(ExitStack())
                    fetched = await self._fetch(survey, entries, spools)
                    before = storing[-1] if storing else None
                    work = self._store(survey, entries, fetched, spools, before)
                    storing.append(asyncio.create_task(work))
                    if len(storing) == _BATCHES_AT_ONCE:
                        await storing.popleft()
                while storing:
                    await storing.popleft()
            except Trouble:
                # Keep what was fetched, or a remote that always breaks off would get nowhere.
                await asyncio.gather(*storing, return_exceptions=True)
                raise
            finally:
                for task in storing:
                    task.cancel()
                await asyncio.gather(*storing, return_exceptions=True)

    async def _without_content(self, survey: Survey) -> list[Entry]:
        """File what is known by its id, and return what has to be fetched."""
        named = [Arrival(entry, _by_gmail_id(entry)) for entry in survey.new if entry.gmail_id]
        if not named:
            return survey.new
        for at in range(0, len(named), BATCH_MESSAGES):
            await self._commit(survey, named[at : at + BATCH_MESSAGES], None)
        filed = {copy.uid for copy in await self.db.read(copies.copies_in, survey.folder)}
        return [entry for entry in survey.new if entry.uid not in filed]

    async def _fetch(
        self, survey: Survey, entries: list[Entry], spools: ExitStack
    ) -> dict[int, Fetched]:
        uids = [entry.uid for entry in entries if entry.size <= MAX_MESSAGE_SIZE]
        fetched: dict[int, Fetched] = {}

        async def fetch(some: list[int]) -> None:
            try:
                got = await self.imap.fetch(some, lambda: spools.enter_context(self.store.spool()))
                fetched.update(got)
            except Trouble as trouble:
                if not isinstance(trouble, Refused):
                    # A damaged message can crash the source's session.
                    if isinstance(trouble, Throttled) or self._redials == MAX_REDIALS:
                        raise
                    self._redials += 1
                    self.imap = await self._dial()
                    await self._reopen(survey)
                if len(some) == 1:
                    self._report(
                        survey.remote, f"the message with the UID {some[0]} cannot be read"
                    )
                    return
                # One message that the server cannot read must not keep back those around it.
                for uid in some:
                    await fetch([uid])

        if uids:
            await fetch(uids)
        survey.is_whole &= fetched.keys() >= set(uids)
        return {uid: fetched[uid] for uid in uids if uid in fetched}

    async def _store(
        self,
        survey: Survey,
        entries: list[Entry],
        fetched: dict[int, Fetched],
        spools: ExitStack,
        before: asyncio.Task[None] | None,
    ) -> None:
        places = {uid: at for at, uid in enumerate(fetched)}
        sources = [each.source for each in fetched.values()]
        with spools:
            async with open_batch(self.store, self.account_id, sources) as batch:
                arrivals = []
                for entry in entries:
                    if (at := places.get(entry.uid)) is None:
                        arrivals += [Arrival(entry, "")] * (entry.size > MAX_MESSAGE_SIZE)
                    elif isinstance(taken := batch.messages[at], Refusal):
                        arrivals.append(Arrival(entry, ""))
                    else:
                        its = _by_gmail_id(entry) or fingerprint(taken.sha256)
                        arrivals.append(Arrival(entry, its, fetched[entry.uid].received_at, at))
                if before:
                    await before
                await self._commit(survey, arrivals, batch)

    async def _commit(self, survey: Survey, arrivals: list[Arrival], batch: Batch | None) -> None:
        def unit(tx: Tx) -> int:
            access = self.open(tx)
            self.remember(tx, [each.entry for each in arrivals])
            done = self.done + self.file(tx, access, survey, arrivals, batch)
            self.advance(tx, done)
            return done

        self.done = await self.db.write(unit)
        self._show(self.done, self.total)
