"""Mail addresses, in the one spelling under which they are stored and compared."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

import idna

from storage.errors import invalid

_ATOM = r"[^\x00-\x20\x7f-\x9f\s\"(),.:;<>@\[\\\]\ud800-\udfff]+"
DOT_STRING = rf"{_ATOM}(?:\.{_ATOM})*"
_LOCAL_PART = re.compile(DOT_STRING)
_PLAIN_DOMAIN = re.compile(r"(?:(?!xn--)[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?(?:\.(?!$)|$))+")
_MAX_LOCAL_PART = 64
_MAX_DOMAIN = 253


class Address(NamedTuple):
    local_part: str
    domain: str

    def __str__(self) -> str:
        return f"{self.local_part}@{self.domain}"

    def without_detail(self) -> "Address":
        """`alice+news@` is delivered to `alice@` (RFC 5233 §1)."""
        return Address(self.local_part.partition("+")[0], self.domain)


def parse_domain(text: str) -> str:
    """Lower case, with international labels in their Unicode form."""
    name = text.strip().removesuffix(".").lower()
    if 0 < len(name) <= _MAX_DOMAIN:
        if _PLAIN_DOMAIN.fullmatch(name):
            return name
        with suppress(UnicodeError):
            # IDNA would keep a further dot at the end, and so give one domain two names.
            if not (spelled := idna.decode(idna.encode(name, uts46=True))).endswith("."):
                return spelled
    raise invalid(f"{text[:_MAX_DOMAIN]!r} is not a domain name", "name")


def parse_address(text: str) -> Address:
    local_part, at, domain = text.strip().rpartition("@")
    # RFC 5321 §4.1.2: quoting that was not needed makes no difference.
    if len(local_part) > 2 and local_part[0] == local_part[-1] == '"':
        local_part = local_part[1:-1]
    local_part = unicodedata.normalize("NFC", local_part.lower())
    if not at or len(local_part) > _MAX_LOCAL_PART or not _LOCAL_PART.fullmatch(local_part):
        raise invalid(f"{text[:320]!r} is not an address like alice@example.org", "name")
    return Address(local_part, parse_domain(domain))
