"""What has been copied from a source, and where it went. It is written with each copy."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Text, bindparam, delete, func, insert, select, update

from capabilities.connected.remote.imap import Standing
from capabilities.core.access import Access
from capabilities.mail.emails import Email, load_emails
from capabilities.mail.mailboxes import (
    MAX_DEPTH,
    MAX_NAME_BYTES,
    TOP,
    Mailbox,
    create_mailbox,
    inbox_of,
    load_mailbox,
)
from storage.db.sql import Bulk, Prepared, among, among_texts, integer, prepared_insert
from storage.db.tx import Tx
from storage.tables.connected import copied_folders as folders
from storage.tables.connected import copied_messages as messages
from storage.tables.items import items
from storage.tables.mail import mailboxes
from storage.text import CONTROL


class CopiedFolder(msgspec.Struct, frozen=True):
    account_id: int
    id: int
    name: str
    mailbox_lineage: int | None
    uid_validity: int
    uid_next: int
    mark: str | None
    traits: dict[str, Any]

    def stands(self, now: Standing) -> bool:
        """Whether its UIDs mean what they did. UIDNEXT falls if a server is put back in time."""
        return now.uid_validity == self.uid_validity and now.uid_next >= self.uid_next


class Copy(msgspec.Struct, frozen=True, gc=False):
    id: int
    folder_id: int
    uid: int | None
    fingerprint: str
    size: int
    flags: str
    email_content: int | None
    email_lineage: int | None
    is_gone: bool = False


_MINE = messages.c.account_id == integer("account")
_COPIES = select(*(messages.c[name] for name in Copy.__struct_fields__)).where(_MINE)
_IN_FOLDER = Bulk(_COPIES.where(messages.c.folder_id == integer("folder")))
_ALIKE = Prepared(
    _COPIES.join_from(
        messages,
        folders,
        (folders.c.account_id == messages.c.account_id) & (folders.c.id == messages.c.folder_id),
    )
    .where(among_texts(messages.c.fingerprint, "fingerprints"))
    .where(folders.c.source == bindparam("source", type_=Text()))
)
_ADD = prepared_insert(messages)
_REWRITE = Prepared(
    update(messages)
    .where(_MINE, messages.c.id == integer("copy"))
    .values({name: bindparam(name) for name in ("folder_id", "uid", "is_gone", "flags")})
)
_LIVE = Prepared(
    select(items.c.id).where(
        items.c.account_id == integer("account"),
        among(items.c.content_id, "contents"),
        items.c.archived_at.is_(None),
    )
)


def folders_of(tx: Tx, account_id: int, source: str) -> dict[str, CopiedFolder]:
    query = select(folders).where(folders.c.account_id == account_id, folders.c.source == source)
    rows = tx.execute(query)
    return {row.name: msgspec.convert(row, CopiedFolder, from_attributes=True) for row in rows}


def add_folder(tx: Tx, access: Access, source: str, name: str) -> CopiedFolder:
    new = CopiedFolder(access.account_id, access.lock(tx).take_ids(), name, None, 0, 0, None, {})
    tx.execute(insert(folders).values(source=source, **msgspec.structs.asdict(new)))
    return new


def this_folder(folder: CopiedFolder) -> ColumnElement[bool]:
    return (folders.c.account_id == folder.account_id) & (folders.c.id == folder.id)


def change_folder(tx: Tx, folder: CopiedFolder, **values: Any) -> CopiedFolder:
    tx.execute(update(folders).where(this_folder(folder)).values(values))
    return msgspec.structs.replace(folder, **values)


def mailbox_of(tx: Tx, account_id: int, folder_id: int) -> Mailbox | None:
    """Whatever its name and place have become."""
    its = select(folders.c.mailbox_lineage).filter_by(account_id=account_id, id=folder_id)
    query = select(mailboxes.c.id).filter_by(account_id=account_id)
    id_ = tx.execute(query.where(mailboxes.c.lineage_id == its.scalar_subquery())).scalar()
    return load_mailbox(tx, account_id, id_) if id_ else None


def fit_path(path: Sequence[str]) -> list[str]:
    """The nearest names that a mailbox here can have."""
    if len(path) > MAX_DEPTH:
        path = [*path[: MAX_DEPTH - 1], "/".join(path[MAX_DEPTH - 1 :])]
    names = (CONTROL.sub(" ", each.replace("/", "\N{DIVISION SLASH}")) or "_" for each in path)
    encoded = (unicodedata.normalize("NFC", each).encode(errors="replace") for each in names)
    return [each[:MAX_NAME_BYTES].decode(errors="ignore") for each in encoded]


def child_named(tx: Tx, account_id: int, parent_id: int, name: str) -> Mailbox | None:
    if parent_id == TOP and name.upper() == "INBOX":
        return inbox_of(tx, account_id)
    query = select(mailboxes.c.id).filter_by(account_id=account_id, parent_id=parent_id, name=name)
    id_ = tx.execute(query).scalar()
    return load_mailbox(tx, account_id, id_) if id_ else None


def mailbox_at(tx: Tx, access: Access, path: Sequence[str], *, subscribed: bool = True) -> Mailbox:
    """Find it, or make it and its parents."""
    parent_id = TOP
    for name in fit_path(path):
        found = child_named(tx, access.account_id, parent_id, name)
        mailbox = found or create_mailbox(tx, access, name, parent_id, subscribed=subscribed)
        parent_id = mailbox.id
    return mailbox


def copies_in(tx: Tx, folder: CopiedFolder) -> list[Copy]:
    return [Copy(*row) for row in tx.rows(_IN_FOLDER, account=folder.account_id, folder=folder.id)]


def copies_like(
    tx: Tx, account_id: int, source: str, fingerprints: Collection[str]
) -> dict[str, list[Copy]]:
    found: dict[str, list[Copy]] = {}
    for row in tx.rows(_ALIKE, account=account_id, source=source, fingerprints=fingerprints):
        found.setdefault((copy := Copy(*row)).fingerprint, []).append(copy)
    return found


def add_copies(tx: Tx, access: Access, copies: Sequence[Copy]) -> None:
    """Each is given its id here."""
    first = access.lock(tx).take_ids(len(copies))
    rows = (
        msgspec.structs.asdict(copy)
        | {"account_id": access.account_id, "id": id_, "is_gone": False}
        for id_, copy in enumerate(copies, first)
    )
    tx.run_each(_ADD, rows)


def rewrite_copies(tx: Tx, account_id: int, copies: Iterable[Copy]) -> None:
    rows = (
        msgspec.structs.asdict(each)
        | {"account": account_id, "copy": each.id, "is_gone": each.is_gone and each.uid is None}
        for each in copies
    )
    tx.run_each(_REWRITE, rows)


def forget_skipped(tx: Tx, account_id: int, folder_id: int) -> None:
    """What was never stored, and has left the source, can be recognised by nothing."""
    its = {"account_id": account_id, "folder_id": folder_id}
    tx.execute(delete(messages).filter_by(**its, uid=None, email_content=None))


def emails_of(tx: Tx, account_id: int, copies: Iterable[Copy]) -> dict[int | None, Email]:
    """By lineage, those that the user has not deleted."""
    contents = [copy.email_content for copy in copies if copy.email_content]
    ids = tx.column(_LIVE, account=account_id, contents=contents) if contents else []
    return {email.lineage_id: email for email in load_emails(tx, account_id, ids).values()}


def count_skipped(tx: Tx, account_id: int, source: str) -> int:
    its = select(folders.c.id).filter_by(account_id=account_id, source=source)
    query = select(func.count()).where(
        messages.c.account_id == account_id,
        messages.c.folder_id.in_(its),
        messages.c.uid.is_not(None),
        messages.c.email_content.is_(None),
    )
    return int(tx.execute(query).scalar_one())


def check_copies(tx: Tx, account_id: int) -> Iterator[str]:
    mine = messages.c.account_id == account_id
    known = select(folders.c.id).where(folders.c.account_id == account_id)
    if tx.execute(select(messages.c.id).where(mine, messages.c.folder_id.not_in(known))).first():
        yield "a copied message is noted in a folder that is not"
    places = select(messages.c.uid).where(mine, messages.c.uid.is_not(None))
    repeated = places.group_by(messages.c.folder_id, messages.c.uid).having(func.count() > 1)
    if tx.execute(repeated).first():
        yield "a message of a source is noted as copied twice"
