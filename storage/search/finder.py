"""Answering a search: terms find candidates, and their sealed words settle any doubt."""

import logging
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import select

from storage.blobs.keys import Keys
from storage.blobs.sealing import seal, unseal
from storage.db.sql import Prepared, among, integer
from storage.db.tx import Tx
from storage.errors import Damaged, Refusal
from storage.search.index import find_terms
from storage.search.words import pieces_of, split_words, stems_of, term
from storage.tables.directory import accounts
from storage.tables.items import search_texts

log = logging.getLogger(__name__)

MAX_QUERY_WORDS = 256
_BATCH = 200
_MOST_PIECES = 16
_FEW_CANDIDATES = 2000
_SEARCH_KEY = "search key"

_KEY = Prepared(select(accounts.c.search_key).where(accounts.c.id == integer("account")))
_TEXTS = Prepared(
    select(search_texts.c.content_id, search_texts.c.sealed).where(
        search_texts.c.account_id == integer("account"), among(search_texts.c.content_id, "ids")
    )
)


class Finder:
    def __init__(self, blob_keys: Keys, credential_keys: Keys) -> None:
        self._blob_keys = blob_keys
        self._credential_keys = credential_keys

    def seal_key(self, tx: Tx, key: bytes) -> bytes:
        return seal(self._credential_keys.latest(tx), _SEARCH_KEY, key)

    def account_key(self, tx: Tx, account_id: int) -> bytes:
        if (_KEY, account_id) not in tx.memo:
            [sealed] = tx.column(_KEY, account=account_id)
            tx.memo[_KEY, account_id] = unseal(self._credential_keys, _SEARCH_KEY, sealed)
        return bytes(tx.memo[_KEY, account_id])

    def seal_words(self, account_id: int, content_id: int, words: str) -> bytes:
        return seal(self._blob_keys, f"{account_id}:words/{content_id}", words.encode())

    def stored_words(
        self, tx: Tx, account_id: int, content_ids: Sequence[int]
    ) -> Iterator[tuple[int, str]]:
        for at in range(0, len(content_ids), _BATCH):
            ids = content_ids[at : at + _BATCH]
            for content_id, sealed in tx.rows(_TEXTS, account=account_id, ids=ids):
                identity = f"{account_id}:words/{content_id}"
                try:
                    words = unseal(self._blob_keys, identity, sealed).decode()
                except Damaged as error:
                    log.error("Taken to have no words: %s", error)
                    words = ""
                yield content_id, words

    def find(
        self, tx: Tx, account_id: int, phrase: str, fields: Collection[int]
    ) -> set[int] | None:
        """The contents in which one of the fields has these words, one after another.

        The last may be the beginning of a word, if it has three letters or more. None means that
        the phrase has no word in it. Have the indexer catch up first.
        """
        words = split_words(phrase, query=True)
        if not words:
            return None
        if len(words) > MAX_QUERY_WORDS:
            raise Refusal("unsupportedFilter", f"A search has at most {MAX_QUERY_WORDS} words")
        key = self.account_key(tx, account_id)
        *whole, last = words
        stem = last[: max((cut for cut in stems_of(last) if cut <= len(last)), default=None)]
        sure: set[int] = set()
        doubtful: set[int] = set()
        for field in fields:
            terms = {term(key, field, word) for word in (*whole, stem)}
            found = find_terms(tx, account_id, terms)
            if whole or stem != last:
                doubtful |= found
                exact = bool(found) and not whole
                found = find_terms(tx, account_id, [term(key, field, last)]) if exact else set()
            sure |= found
        # A text keeps the last character of an unspaced run as a word, so compare like with like.
        needles = {" " + " ".join(words), " " + " ".join(split_words(phrase))}
        for content_id, stored in self.stored_words(tx, account_id, sorted(doubtful - sure)):
            texts = stored.split("\n")
            if any(n in f" {texts[f]}" for f in fields if f < len(texts) for n in needles):
                sure.add(content_id)
        return sure

    def may_contain(self, tx: Tx, account_id: int, text: str, field: int) -> set[int] | None:
        """The few contents in which a field that is indexed in pieces may have a substring.

        None means that they are many, or that the text has no three letters in a row.
        """
        pieces = sorted({piece for word in split_words(text) for piece in pieces_of(word)})
        if not pieces:
            return None
        key = self.account_key(tx, account_id)
        terms = [term(key, field, piece) for piece in pieces[:_MOST_PIECES]]
        found = find_terms(tx, account_id, terms, _FEW_CANDIDATES)
        return found if len(found) < _FEW_CANDIDATES else None
