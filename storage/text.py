"""Text as it is stored for matching and sorting, so that both databases agree."""

import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import count

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
"""What no folder's name has, over any protocol (RFC 9051 §5.1)."""
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_ACCENTS = re.compile("[\u0300-\u036f]")


def storable(text: str) -> str:
    """Replace what PostgreSQL text and UTF-8 cannot hold: NUL and lone surrogates."""
    return _UNSTORABLE.sub("\ufffd", text)


def fold(text: str) -> str:
    """Drop case and accents, so that `Grüße` matches `GRUSSE`."""
    if text.isascii():
        return text.lower().replace("\x00", "\ufffd")
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return storable(unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed)))


def names_to_try(name: str, note: str, max_bytes: int, extension: str = "") -> Iterator[str]:
    """The name, then "name (note)", "name (note 2)" and so on. Each keeps its `extension` last."""
    yield name
    stem = name.removesuffix(extension).encode()
    for n in count(1):
        ending = (f" ({note})" if n == 1 else f" ({note} {n})") + extension
        yield stem[: max_bytes - len(ending.encode())].decode(errors="ignore") + ending


def free_name(name: str, note: str, taken: Container[str], max_bytes: int) -> str:
    return next(each for each in names_to_try(name, note, max_bytes) if each not in taken)
