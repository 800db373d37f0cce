"""Creating, renaming and deleting folders by name (RFC 9051 §6.3.4 to §6.3.6)."""

from collections.abc import Sequence

from capabilities.core.access import Access, open_account
from capabilities.imap.folders import (
    INBOX,
    OTHER_USERS,
    Ref,
    find_folder,
    look_up,
    may_be_shared,
    open_folder,
    own_account,
)
from capabilities.imap.metadata import copy_entries, drop_orphans
from capabilities.imap.special_use import role_for
from capabilities.imap.subscriptions import forget_name, keep_name
from capabilities.imap.uid_lists import placed_uids
from capabilities.mail.copying import copy_emails
from capabilities.mail.lots import load_lots
from capabilities.mail.mailboxes import (
    MAX_DEPTH,
    SEPARATOR,
    TOP,
    create_mailbox,
    destroy_mailbox,
    load_mailbox,
    update_mailbox,
)
from storage.actor import Actor
from storage.db.database import CHUNK, in_chunks
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.ledger import lock_account


def create_folder(tx: Tx, actor: Actor, name: str, uses: Sequence[str]) -> Ref:
    name = name.removesuffix(SEPARATOR)
    access, parent_id, leaf = _make_room(tx, actor, name)
    role = role_for(tx, access.account_id, uses)
    subscribed = _was_subscribed(tx, access, name)
    made = create_mailbox(tx, access, leaf, parent_id, role=role, subscribed=subscribed)
    return Ref(access.account_id, made.id)


def rename_folder(tx: Tx, actor: Actor, name: str, new_name: str) -> None:
    ref, _ = find_folder(tx, actor, name, "x", write=True)
    new_name = new_name.removesuffix(SEPARATOR)
    access, parent_id, leaf = _make_room(tx, actor, new_name)
    if access.account_id != ref.account_id:
        raise Refusal("cannot", "A folder cannot be moved to another account")
    mailbox = load_mailbox(tx, ref.account_id, ref.mailbox_id)
    is_own = ref.account_id == actor.account_id
    subscribed = (is_own and forget_name(tx, ref.account_id, new_name)) or mailbox.subscribed
    if name == INBOX:
        # RFC 9051 §6.3.6: its messages move, and it stays, with its children.
        made = create_mailbox(tx, access, leaf, parent_id, subscribed=subscribed)
        for chunk in in_chunks(placed_uids(tx, ref), CHUNK):
            lots = load_lots(tx, ref.account_id, mailbox.id, chunk)
            copy_emails(tx, access, lots, mailbox.id, made.id, move=True)
        copy_entries(tx, ref, made.id)
    else:
        place = {"name": leaf, "parent_id": parent_id, "subscribed": subscribed}
        update_mailbox(tx, access, mailbox.id, **place)


def find_deletable(tx: Tx, actor: Actor, name: str) -> Ref:
    return find_folder(tx, actor, name, "x")[0]


def delete_folder(tx: Tx, actor: Actor, ref: Ref, name: str) -> bool:
    """Delete a folder, or only a chunk of its mail. Call it in new units until it says True."""
    access = open_folder(tx, actor, ref, "x", write=True)
    mailbox = load_mailbox(tx, ref.account_id, ref.mailbox_id)
    if not destroy_mailbox(tx, access, mailbox.id, remove_emails=True):
        return False
    drop_orphans(tx, ref.account_id)
    # RFC 3501 §6.3.6: a subscription outlives its mailbox.
    if mailbox.subscribed and ref.account_id == actor.account_id:
        keep_name(tx, ref.account_id, name)
    return True


def _make_room(tx: Tx, actor: Actor, name: str) -> tuple[Access, int, str]:
    """Create the missing parents of a new name. Return the last of them, and the last level."""
    levels = name.split(SEPARATOR)
    if len(levels) > MAX_DEPTH + 2:
        raise Refusal("limit", f"Folders nest at most {MAX_DEPTH} deep")
    if not may_be_shared(name):
        lock_account(tx, own_account(actor))
    if look_up(tx, actor, name):
        raise Refusal("alreadyExists", "A folder of that name exists")
    found, above = len(levels) - 1, None
    while found and not (above := look_up(tx, actor, SEPARATOR.join(levels[:found]))):
        found -= 1
    if above:
        open_folder(tx, actor, above, "k", write=True)
        account_id, parent_id = above.account_id, above.mailbox_id
    elif levels[0] == OTHER_USERS:
        account_id, parent_id, found = _group_above(tx, actor, levels), TOP, 2
    else:
        account_id, parent_id = own_account(actor), TOP
    for depth in range(found, len(levels) - 1):
        # A sharee's rights grow with each level, which inherits them.
        access = open_account(tx, actor, account_id)
        subscribed = _was_subscribed(tx, access, SEPARATOR.join(levels[: depth + 1]))
        parent_id = create_mailbox(tx, access, levels[depth], parent_id, subscribed=subscribed).id
    return open_account(tx, actor, account_id), parent_id, levels[-1]


def _group_above(tx: Tx, actor: Actor, levels: Sequence[str]) -> int:
    """Only a group's members make folders at the top of an account that is not their own."""
    inbox = look_up(tx, actor, SEPARATOR.join([*levels[:2], INBOX])) if len(levels) > 2 else None
    if inbox is None or not open_account(tx, actor, inbox.account_id, write=True).is_owner:
        raise Refusal("forbidden", f"{OTHER_USERS} holds only what others share")
    return inbox.account_id


def _was_subscribed(tx: Tx, access: Access, name: str) -> bool:
    """In another's account the flag is the owner's, who should see the new folder."""
    return access.account_id != access.actor.account_id or forget_name(tx, access.account_id, name)
