"""The parsing of a message on its way in, in a form that another process can run."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from capabilities.mail.mime.buffer import windows
from capabilities.mail.mime.digest import Digest, digest
from capabilities.mail.mime.normalize import normalize
from capabilities.mail.mime.parts import load_structure
from capabilities.mail.mime.text import searchable_text
from storage.search.words import InPieces, Terms, terms_of, words_of
from storage.spool import Source, mapped


class Taken(msgspec.Struct):
    """A message of a batch, parsed and analysed for the search index."""

    digest: Digest
    sha256: bytes
    """Of the bytes as they will be stored."""
    words: str
    terms: Terms = ""


def take_in(source: Source, spare: Path) -> tuple[Source | None, Digest]:
    """The message with its line ends fixed, if any needed it, and its digest.

    A message that came in a file is rewritten to `spare`.
    """
    fixed: Source
    with mapped(source) as raw:
        if (chunks := normalize(raw)) is None:
            return None, digest(raw)
        if isinstance(source, bytes):
            fixed = b"".join(chunks)
        else:
            with (fixed := spare).open("wb") as file:
                file.writelines(chunks)
    with mapped(fixed) as raw:
        return fixed, digest(raw)


def searchable_fields(source: Source, structure: bytes) -> tuple[str, str, str]:
    with mapped(source) as raw:
        body, main, others = searchable_text(raw, load_structure(structure))
    return body, InPieces(main), others


def take_in_all(
    key: bytes, sources: Sequence[Source], spares: Path
) -> list[tuple[Source | None, Taken | None]]:
    """As `take_in`, with None for a message that made the parser fail. `key` is for its terms."""
    taken = [_take_whole(source, spares / str(at)) for at, source in enumerate(sources)]
    read = [each for _, each in taken if each]
    for each, terms in zip(read, terms_of(key, [each.words for each in read]), strict=True):
        each.terms = terms
    return taken


def _take_whole(source: Source, spare: Path) -> tuple[Source | None, Taken | None]:
    try:
        fixed, its = take_in(source, spare)
        words = words_of(searchable_fields(fixed or source, its.structure))
        sha256 = hashlib.sha256()
        with mapped(fixed or source) as raw:
            for window in windows(raw, 0, len(raw)):
                sha256.update(window)
        return fixed, Taken(its, sha256.digest(), words)
    except OSError:
        raise
    except Exception:
        return None, None
