"""The IMAP names in a script: mailboxes, special uses and flags."""

import re
from collections.abc import Iterable

from capabilities.sieve.language.errors import Refused, quote
from capabilities.sieve.language.limits import MAX_MAILBOX_OCTETS, MAX_VARIABLE_OCTETS
from storage.text import CONTROL

_ATOM = re.compile(rb'[^\x00-\x20\x7f-\xff(){%*"\\\]]+')
_SYSTEM_FLAGS = {
    flag.lower(): flag
    for flag in (rb"\Answered", rb"\Deleted", rb"\Draft", rb"\Flagged", rb"\Seen")
}


def mailbox_name(value: bytes) -> str:
    """RFC 5228 §4.1 and RFC 9051 §5.1, by which only INBOX ignores case."""
    if not 0 < len(value) <= MAX_MAILBOX_OCTETS:
        raise Refused(f"a mailbox name must have 1 to {MAX_MAILBOX_OCTETS} octets")
    try:
        name = value.decode()
    except UnicodeDecodeError:
        raise Refused(f"the mailbox name {quote(value)} is not valid UTF-8") from None
    if CONTROL.search(name):
        raise Refused(f"the mailbox name {quote(value)} has a control character")
    return "INBOX" if value.upper() == b"INBOX" else name


def special_use(value: bytes) -> str:
    """A use-attr (RFC 6154 §6), capitalized as the registered ones are."""
    if not (value.startswith(b"\\") and _ATOM.fullmatch(value, 1)):
        raise Refused(f'{quote(value)} is not a special-use attribute, such as "\\\\Junk"')
    return "\\" + value[1:].decode().capitalize()


def distinct_flags(words: Iterable[bytes]) -> list[bytes]:
    """The valid, settable flags among `words` (RFC 5232 §2), as many as fit in a variable."""
    flags: dict[bytes, bytes] = {}
    room = MAX_VARIABLE_OCTETS + 1
    for word in words:
        folded = word.lower()
        if folded in flags or len(word) >= room:
            continue
        if folded in _SYSTEM_FLAGS or _ATOM.fullmatch(word):
            flags[folded] = _SYSTEM_FLAGS.get(folded, word)
            room -= len(word) + 1
    return list(flags.values())
