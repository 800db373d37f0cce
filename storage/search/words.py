"""From text to words, and from words to keyed terms. Worker processes import this.

A document is a few fields of text. What is stored of it, sealed, is each field's words in order,
from which its terms can be derived again. Changing how they are derived changes the stored format.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from storage.text import fold

STEMS = (3, 5, 7)
"""A word is also indexed by its beginnings of these lengths."""
_LONGEST_WORD = 48
_MEMO_LIMIT = 40_000
_PIECE = 3
_IN_PIECES = "~"
"""It is no word. It begins the words of a field that has pieces, and each of those."""

_CJK = "\u2e80-\u2fdf\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f"
# Thai, Lao, Myanmar and Khmer are written without spaces too.
_UNSPACED = f"{_CJK}\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
# Indic vowel signs are marks, which \w leaves out.
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(f"([{_UNSPACED}]+)|({_LETTER}+)")
_ASCII_BREAKS = bytes(c if chr(c).isalnum() else 32 for c in range(256))

Terms = str
"""A document's terms, in hexadecimal, with spaces between them."""


class InPieces(str):
    """A field whose words are also indexed by every three letters in a row, to find substrings."""


def split_words(text: str, *, query: bool = False) -> list[str]:
    """Folded words in order. Scripts without spaces give each character with the next one."""
    folded = fold(text)
    if folded.isascii():
        return folded.encode().translate(_ASCII_BREAKS).decode().split()
    words: list[str] = []
    for run, word in _WORD.findall(folded):
        if word:
            words.append(word)
        else:
            # In a text, the last character stands alone; a query may end inside a longer run.
            count = max(len(run) - 1, 1) if query else len(run)
            words += [run[at : at + 2] for at in range(count)]
    return words


def stems_of(word: str) -> tuple[int, ...]:
    return (1,) if len(word) <= 2 and re.match(f"[{_UNSPACED}]", word) else STEMS


def term(key: bytes, field: int, text: str) -> str:
    data = f"{field}:{text[:_LONGEST_WORD]}".encode()
    return hashlib.blake2s(data, key=key, digest_size=6).hexdigest()


def pieces_of(word: str) -> set[str]:
    return {_IN_PIECES + word[at : at + _PIECE] for at in range(len(word) - _PIECE + 1)}


class _Memo(dict[str, list[str]]):
    """The terms of each word seen so far, in one field under one key."""

    def __init__(self, key: bytes, field: int, has_pieces: bool) -> None:
        self._keyed = hashlib.blake2s(f"{field}:".encode(), key=key, digest_size=6)
        self._has_pieces = has_pieces

    def __missing__(self, word: str) -> list[str]:
        if len(self) >= _MEMO_LIMIT:
            self.clear()
        terms = self[word] = []
        texts = {word[:cut] for cut in (*stems_of(word), _LONGEST_WORD)}
        for text in texts | pieces_of(word) if self._has_pieces else texts:
            digest = self._keyed.copy()
            digest.update(text.encode())
            terms.append(digest.hexdigest())
        return terms


_memo = lru_cache(4)(_Memo)


def forget_words() -> None:
    """A process that goes on running must not keep the words and keys that it has analysed."""
    _memo.cache_clear()


def words_of(fields: Sequence[str]) -> str:
    """A document as it is stored."""
    return "\n".join(
        " ".join([_IN_PIECES] * isinstance(text, InPieces) + split_words(text)) for text in fields
    )


def terms_of(key: bytes, stored: Sequence[str]) -> list[Terms]:
    """The terms of documents, from their stored words."""
    result = []
    for document in stored:
        terms: set[str] = set()
        for field, words in enumerate(document.split("\n")):
            memo = _memo(key, field, words.startswith(_IN_PIECES))
            terms.update(*map(memo.__getitem__, set(words.removeprefix(_IN_PIECES).split())))
        result.append(" ".join(terms))
    return result


def analyse(
    key: bytes, extract: Callable[..., Sequence[str]], sources: Sequence[tuple[object, ...]]
) -> list[tuple[str, Terms]]:
    """For each source, the words to store and the terms to index. `extract` gives its fields."""
    stored = [words_of(extract(*source)) for source in sources]
    return list(zip(stored, terms_of(key, stored), strict=True))
