"""APPEND, COPY and MOVE. Each happens whole, in one unit, or not at all."""

import asyncio
from array import array
from collections.abc import AsyncIterable, Collection, Sequence
from contextlib import AsyncExitStack

import msgspec

from capabilities.core.access import Access
from capabilities.imap.archive import archived_at_uids
from capabilities.imap.flags import DELETED, keyword_of, remember_spellings, right_for
from capabilities.imap.folders import RECENTLY_DELETED, Ref, find_target, open_folder
from capabilities.imap.messages import load_page
from capabilities.imap.metadata import event_script
from capabilities.imap.watching import claim_recent
from capabilities.mail.copying import copy_emails
from capabilities.mail.emails import NEW_UID
from capabilities.mail.ingest import Incoming, add_unplaced, parsed
from capabilities.mail.keywords import pack_keywords
from capabilities.mail.lots import load_lots
from capabilities.mail.mailboxes import load_mailbox
from capabilities.mail.restoring import restore_emails
from capabilities.mail.saving import save, take_out
from storage.actor import Actor
from storage.blobs.store import chunks_of
from storage.db.database import CHUNK, in_chunks
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import lock_account
from storage.store import Store

MAX_BATCH_MESSAGES = 10_000
MAX_BATCH_BYTES = 1024 * 1024 * 1024
_MAX_HELD_BYTES = 128 * 1024 * 1024


class NewEmail(msgspec.Struct, frozen=True):
    message: Incoming
    flags: Collection[str]
    received_at: int | None


class Placed(msgspec.Struct, frozen=True):
    target: Ref
    uid_validity: int | None
    """None for one who may not read the target, and so is not told its UIDs (RFC 4315 §3)."""
    uids: Sequence[int]
    script: str
    """The name of the target's Sieve script, if it has one."""
    sources: Sequence[int]
    recent: range


class Batch:
    """Messages sealed for one account, to be added before `stack` closes."""

    def __init__(self, store: Store, stack: AsyncExitStack, account_id: int) -> None:
        self._store, self._stack = store, stack
        self.account_id = account_id
        self.emails: list[NewEmail] = []
        self._size = self._held = 0

    async def add(
        self, chunks: AsyncIterable[bytes], flags: Collection[str], received_at: int | None
    ) -> None:
        if self.emails:
            # Nothing below waits for a small message, and there may be thousands.
            await asyncio.sleep(0)
        with self._store.spool() as spool:
            async for chunk in chunks:
                spool.write(chunk)
                check_batch(len(self.emails) + 1, self._size + spool.size)
            if not spool.size:
                raise Refusal("invalidEmail", "The message is empty")
            async with parsed(self._store, spool.source()) as message:
                # As chunks, the plain bytes are let go of once they are sealed.
                source = message.source
                plain = chunks_of(source) if isinstance(source, bytes) else source
                sealing = self._store.sealed(self.account_id, plain)
                blob = await self._stack.enter_async_context(sealing)
        self._size += blob.size
        self._held += len(blob.data or b"") + len(message.digest.structure)
        if self._held > _MAX_HELD_BYTES:
            raise Refusal(
                "limit", f"One command adds at most {_MAX_HELD_BYTES} bytes of small mail"
            )
        self.emails.append(NewEmail(Incoming(blob, message.digest), flags, received_at))


def check_batch(messages: int, size: int) -> None:
    if messages > MAX_BATCH_MESSAGES or size > MAX_BATCH_BYTES:
        limits = f"{MAX_BATCH_MESSAGES} messages and {MAX_BATCH_BYTES} bytes"
        raise Refusal("limit", f"One command adds at most {limits}")


def append(tx: Tx, actor: Actor, name: str, batch: Batch, selected: Ref | None) -> Placed:
    """Add messages. If they go to the folder that is `selected`, claim them as recent too."""
    lock_account(tx, batch.account_id)
    target, access = _open_target(tx, actor, name, batch.account_id)
    uids = _add(tx, access, target, batch)
    recent = claim_recent(tx, actor, target, uids[-1] + 1) if target == selected else range(0)
    return _placed(tx, access, target, uids, recent=recent)


def copy_within(
    tx: Tx, actor: Actor, source: Ref, uids: Sequence[int], name: str, *, move: bool, whole: bool
) -> Placed:
    """Copy or move in one account. With `whole`, every message must still be there.

    Out of the archive, both restore.
    """
    open_folder(tx, actor, source, "rte" if move else "r", write=True)
    target, access = _open_target(tx, actor, name, source.account_id)
    box, sources, copies = target.mailbox_id, array("I"), array("I")
    for chunk in in_chunks(uids, CHUNK):
        if source.is_archive:
            archived = archived_at_uids(tx, source.account_id, chunk)
            found = list(archived)
            check_present(chunk, found, whole)
            made = restore_emails(tx, access, list(archived.values()), box)[box] if found else ()
        else:
            lots = load_lots(tx, source.account_id, source.mailbox_id, chunk)
            found, made = copy_emails(tx, access, lots, source.mailbox_id, box, move=move)
            check_present(chunk, found, whole)
        sources.fromlist(found)
        copies.extend(made)
    return _placed(tx, access, target, copies, sources)


def copy_across(
    tx: Tx, actor: Actor, source: Ref, uids: Sequence[int], name: str, batch: Batch, *, move: bool
) -> Placed:
    """Add the copies of another account's messages, and to `move`, remove those."""
    if move and source.is_archive:
        raise Refusal("cannot", f"Mail in {RECENTLY_DELETED} moves only to a folder of your own")
    for account_id in sorted((source.account_id, batch.account_id)):
        lock_account(tx, account_id)
    origin = open_folder(tx, actor, source, "rte" if move else "r")
    target, access = _open_target(tx, actor, name, batch.account_id)
    check_present(uids, load_page(tx, source, uids).messages, whole=True)
    copies = _add(tx, access, target, batch)
    if move:
        take_out(tx, origin, source.mailbox_id, uids)
    return _placed(tx, access, target, copies, uids)


def check_present(asked: Sequence[int], found: Sequence[object], whole: bool) -> None:
    """RFC 2180 §4.4.1."""
    if whole and len(found) < len(asked):
        raise Refusal("expunged", "Some of the messages were expunged, so none was copied")


def _open_target(tx: Tx, actor: Actor, name: str, account_id: int) -> tuple[Ref, Access]:
    target = find_target(tx, actor, name)
    if target.account_id != account_id:
        raise Refusal("targetNotFound", "The folder was renamed meanwhile")
    return target, open_folder(tx, actor, target, "i")


def _add(tx: Tx, access: Access, target: Ref, batch: Batch) -> list[int]:
    box, rights = target.mailbox_id, access.rights(target.mailbox_id)
    changes = []
    for new in batch.emails:
        # RFC 4314 §4: a flag that may not be set is dropped, and the message is still added.
        flags = [f for f in new.flags if f != DELETED and right_for(keyword_of(f)) in rights]
        keywords = pack_keywords(map(keyword_of, flags))
        remember_spellings(tx, target.account_id, flags)
        deleted = DELETED in new.flags and "t" in rights
        email = add_unplaced(tx, access, new.message, keywords, new.received_at)
        placed = {"uids": {box: NEW_UID}, "deleted": frozenset([box] * deleted)}
        changes.append((email, msgspec.structs.replace(email, **placed)))
    save(tx, access, changes)
    return [email.uids[box] for _, email in changes]


def _placed(
    tx: Tx,
    access: Access,
    target: Ref,
    uids: Sequence[int],
    sources: Sequence[int] = (),
    recent: range = range(0),
) -> Placed:
    uid_validity = None
    if access.may(target.mailbox_id, "r"):
        uid_validity = load_mailbox(tx, target.account_id, target.mailbox_id).uid_validity
    return Placed(target, uid_validity, uids, event_script(tx, target), sources, recent)
