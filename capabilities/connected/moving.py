"""Moving a user from a Dovecot, by master login: mail, POP3's names for it, and Sieve scripts."""

import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import delete, select

from capabilities.connected import copies
from capabilities.connected.copying import Survey, fingerprint
from capabilities.connected.migration import Migration
from capabilities.connected.remote.imap import Imap, dialling, open_imap
from capabilities.connected.remote.managesieve import Script, read_scripts
from capabilities.connected.remote.network import Host, Reach, Trouble
from capabilities.connected.remote.pop3 import named_headers
from capabilities.mail.batches import BATCH_MESSAGES
from capabilities.sieve import scripts
from capabilities.sieve.language import SieveSyntaxError, compile_script
from storage import pauses
from storage.actor import Actor
from storage.blobs.store import Blob
from storage.clock import MINUTE
from storage.db.tx import Tx
from storage.errors import Refusal, Unavailable
from storage.ledger import lock_account
from storage.store import Store
from storage.tables.connected import copied_scripts, pop3_names
from storage.tables.system import pauses as pause_table

_LEASE = 5 * MINUTE
_UIDL = re.compile("[!-~]{1,255}")


@dataclass(frozen=True)
class OldServer:
    reach: Reach
    master: str
    password: str = field(repr=False)
    imap: Host
    pop3: Host | None
    managesieve: Host | None


class Count(msgspec.Struct, rename="camel"):
    folder: str
    there: int
    here: int
    copied: int
    """How many of those there have been copied, in any run."""
    kept_uids: bool


class Moved(msgspec.Struct, rename="camel"):
    address: str
    folders: list[Count] = []
    fetched: int = 0
    scripts: int = 0
    problems: list[str] = []


def _header_key(header: bytes) -> bytes:
    return hashlib.sha256(header.replace(b"\r", b"").strip()).digest()


class Move:
    def __init__(self, store: Store, actor: Actor, old: OldServer, account_id: int, name: str):
        self._store, self._db, self._actor, self._old = store, store.db, actor, old
        self._account_id, self._login = account_id, (old.master, old.password, name)
        self._lease, self._holder = f"migration of {account_id}", secrets.token_hex(8)

    def _hold(self, tx: Tx, *, first: bool = False) -> None:
        """Two runs at once would each copy what the other has."""
        lock_account(tx, self._account_id)
        held = select(pause_table.c.holder).where(pause_table.c.what == self._lease)
        holders = set(tx.execute(held.where(pauses.in_force(tx)) if first else held).scalars())
        if holders != (set() if first else {self._holder}):
            raise Refusal(
                "conflict", "Another run has this user. A killed one lets go in 5 minutes"
            )
        if first:
            tx.execute(delete(pause_table).where(pause_table.c.what == self._lease))
        pauses.pause(tx, self._lease, self._holder, _LEASE)

    async def run(self, moved: Moved, show: Callable[[int, int], None]) -> None:
        try:
            await self._db.write(self._hold, first=True)
            await self._run(moved, show)
        except (Trouble, Refusal) as failure:
            moved.problems.append(str(failure))
        finally:
            with suppress(Unavailable):
                await self._db.write(pauses.resume, self._lease, self._holder)

    @asynccontextmanager
    async def _signed_in(self) -> AsyncIterator[Imap]:
        async with open_imap(self._old.reach, self._old.imap) as imap:
            await imap.sign_in(*self._login)
            yield imap

    async def _run(self, moved: Moved, show: Callable[[int, int], None]) -> None:
        old, name = self._old, self._login[2]
        async with dialling(self._signed_in) as dial:
            imap = await dial()
            mail = Migration(
                self._store, imap, dial, self._account_id, name, self._actor, self._hold, show
            )
            await mail.run()
            moved.fetched = sum(len(survey.new) for survey in mail.surveys)
            moved.problems += mail.problems
            for survey in mail.surveys:
                moved.folders.append(count := await self._db.read(self._count, survey))
                if missing := max(count.there - count.copied, 0):
                    moved.problems.append(f"{count.folder}: {missing:,} could not be copied")
                if survey.remote.role == "inbox" and old.pop3:
                    await self._name_for_pop3(mail, survey, old.pop3)
        if old.managesieve:
            theirs = await read_scripts(old.reach, old.managesieve, self._login)
            for name, script in theirs.items():
                try:
                    await self._take_script(mail, name, script)
                    moved.scripts += 1
                except (Refusal, SieveSyntaxError) as failure:
                    moved.problems.append(f"The script {name} does not run here: {failure}")
            await self._db.write(self._drop_scripts, mail, set(theirs))

    def _count(self, tx: Tx, survey: Survey) -> Count:
        mailbox = copies.mailbox_of(tx, self._account_id, survey.folder.id)
        copied = sum(bool(c.uid and c.email_content) for c in copies.copies_in(tx, survey.folder))
        keeps = mailbox is None or mailbox.uid_validity == survey.standing.uid_validity
        name, here = "/".join(survey.remote.path), mailbox.messages if mailbox else 0
        return Count(name, survey.standing.messages, here, copied, keeps)

    def _unnamed(self, tx: Tx, inbox: Survey) -> tuple[set[str], dict[int, tuple[int, int]]]:
        """The names that are known, and by their UID there, the places here that lack one."""
        if not (mailbox := copies.mailbox_of(tx, self._account_id, inbox.folder.id)):
            return set(), {}
        query = select(pop3_names).filter_by(account_id=self._account_id, mailbox_id=mailbox.id)
        named = {row.uid: row.name for row in tx.execute(query)}
        noted = copies.copies_in(tx, inbox.folder)
        emails = copies.emails_of(tx, self._account_id, noted)
        uids = {
            copy.uid: email.uids[mailbox.id]
            for copy in noted
            if copy.uid and (email := emails.get(copy.email_lineage)) and mailbox.id in email.uids
        }
        known = {named[uid] for uid in uids.values() if uid in named}
        return known, {there: (mailbox.id, uid) for there, uid in uids.items() if uid not in named}

    async def _name_for_pop3(self, mail: Migration, inbox: Survey, host: Host) -> None:
        """POP3 may list in another order than IMAP, so messages are matched by their headers."""
        known, places = await self._db.read(self._unnamed, inbox)
        if not places:
            return
        uids, alike = sorted(places), dict[bytes, list[int]]()
        await mail.imap.examine(inbox.remote.name)
        for at in range(0, len(uids), BATCH_MESSAGES):
            headers = await mail.imap.fetch(uids[at : at + BATCH_MESSAGES], None, "HEADER")
            for uid, header in sorted(headers.items()):
                assert isinstance(header.source, bytes)
                alike.setdefault(_header_key(header.source), []).append(uid)
        rows = []
        for name, key in await named_headers(
            self._old.reach, host, self._login, known, _header_key
        ):
            if _UIDL.fullmatch(name) and (its := alike.get(key)):
                box, uid = places[its.pop(0)]
                row = {"account_id": self._account_id, "mailbox_id": box, "uid": uid}
                rows.append(row | {"name": name})

        def unit(tx: Tx) -> None:
            mail.open(tx)
            tx.execute(tx.upsert(pop3_names).on_conflict_do_nothing(), rows)

        if rows:
            await self._db.write(unit)

    async def _take_script(self, mail: Migration, name: str, script: Script) -> None:
        """One that does not compile is kept, and is not made active."""
        failure = None
        try:
            compile_script(script.text)
        except SieveSyntaxError as error:
            failure = error
        async with (
            scripts.imported(self._store, script.text, name),
            self._store.sealed(self._account_id, script.text) as blob,
        ):
            is_active = script.is_active and not failure
            await self._db.write(self._put_script, mail, name, blob, is_active)
        if failure and script.is_active:
            raise failure

    def _put_script(self, tx: Tx, mail: Migration, name: str, blob: Blob, is_active: bool) -> None:
        """Only what has changed at the source is changed here."""
        access, key = mail.open(tx), {"account_id": self._account_id, "name": name}
        had = tx.execute(select(copied_scripts).filter_by(**key)).first()
        now = {"fingerprint": fingerprint(blob.sha256), "active": is_active}
        if had is None or had.fingerprint != now["fingerprint"]:
            scripts.put_script(tx, access, name, blob)
        ours = scripts.find_script(tx, self._account_id, name)
        if ours and bool(had and had.active) != is_active != ours.active:
            scripts.activate_script(tx, access, ours.id if is_active else None)
        statement = tx.upsert(copied_scripts).values(key | now)
        tx.execute(statement.on_conflict_do_update(index_elements=list(key), set_=now))

    def _drop_scripts(self, tx: Tx, mail: Migration, standing: set[str]) -> None:
        access, mine = mail.open(tx), copied_scripts.c.account_id == self._account_id
        gone = delete(copied_scripts).where(mine, copied_scripts.c.name.not_in(standing))
        for name in tx.execute(gone.returning(copied_scripts.c.name)).scalars().all():
            if ours := scripts.find_script(tx, self._account_id, name):
                if ours.active:
                    scripts.activate_script(tx, access, None)
                scripts.destroy_script(tx, access, msgspec.structs.replace(ours, active=False))
