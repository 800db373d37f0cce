"""Mailbox names: modified UTF-7 (RFC 3501 §5.1.3) or UTF-8 on the wire, text inside."""

import re
from contextlib import suppress

from capabilities.imap.utf7 import decode_utf7
from jmapd.imap.grammar.cursor import Cursor
from jmapd.imap.grammar.errors import ProtocolError
from storage.text import CONTROL

DELIMITER = "/"

_INBOX = re.compile(rf"INBOX(?={DELIMITER}|\Z)", re.IGNORECASE | re.ASCII)


def decode_name(data: bytes, utf8: bool) -> str:
    """Decode a name. The command is well formed either way, so a refusal is NO."""
    try:
        name = data.decode() if utf8 else decode_utf7(data)
    except ValueError:
        text = f"Mailbox name is not valid {'UTF-8' if utf8 else 'modified UTF-7'}"
        raise ProtocolError(text, status="NO", code="CANNOT") from None
    if CONTROL.search(name):
        raise ProtocolError("Mailbox name has a control character", status="NO", code="CANNOT")
    # RFC 9051 §5.1: INBOX alone ignores case.
    return "INBOX" + name[5:] if is_under_inbox(name) else name


def decode_pattern(data: bytes, utf8: bool) -> str:
    """Decode a pattern or reference, taking a malformed one as written.

    RFC 9051 §6.3.9: LIST ignores a pattern that it cannot accept, and still answers OK.
    """
    if not utf8:
        with suppress(ValueError):
            return decode_utf7(data)
    return data.decode(errors="replace")


def is_under_inbox(name: str) -> bool:
    """Say whether the first level of a name is INBOX."""
    return _INBOX.match(name) is not None


def read_mailbox(cursor: Cursor) -> str:
    return decode_name(cursor.astring(), cursor.utf8)
