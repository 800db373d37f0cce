"""Matching text in mail, alike for JMAP and IMAP. Case and accents are ignored throughout."""

from collections.abc import Callable, Collection, Iterable, Set

import msgspec
from sqlalchemy import ColumnElement, Select, bindparam, false, or_, select, true

from capabilities.mail.restoring import BODY, MAIN_HEADERS, OTHER_HEADERS
from capabilities.mail.search.headers import HeaderText, find_headers
from capabilities.services import Services
from storage.db.sql import Bulk, among, contains, integer
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.search.finder import Finder
from storage.search.words import split_words
from storage.tables.mail import messages
from storage.text import fold

MAX_TEXTS = 2000

_COLUMNS = {name: messages.c[f"folded_{name}"] for name in ("subject", "from", "to", "cc", "bcc")}
_INDEXED = {
    "body": (BODY,),
    "text": (BODY, MAIN_HEADERS),
    "anywhere": (BODY, MAIN_HEADERS, OTHER_HEADERS),
}
_WITH_SUBSTRING = Bulk(
    select(messages.c.content_id)
    .where(messages.c.account_id == integer("account"), among(messages.c.content_id, "ids"))
    .where(or_(*(contains(column, bindparam("needle")) for column in _COLUMNS.values())))
)


class FieldText(msgspec.Struct, frozen=True):
    """A substring of subject, from, to, cc or bcc; or words, in order, in the body.

    "text" is words in any of those or in an attachment's name. "anywhere" adds the words of the
    other header fields, and the substrings.
    """

    field: str
    value: str


Text = FieldText | HeaderText


class Match(msgspec.Struct, frozen=True):
    """A text is in these contents, and in those whose row of `messages` meets the condition."""

    contents: Set[int] = frozenset()
    condition: ColumnElement[bool] | None = None

    def as_condition(self, content_id: ColumnElement[int]) -> ColumnElement[bool]:
        listed = among(content_id, self.contents) if self.contents else false()
        return listed if self.condition is None else listed | self.condition


async def match_texts(
    services: Services, account_id: int, texts: Iterable[Text]
) -> dict[Text, ColumnElement[bool]]:
    """A condition on `messages` for each text."""
    matches = await look_up_texts(services, account_id, texts)
    return {text: match.as_condition(messages.c.content_id) for text, match in matches.items()}


async def look_up_texts(
    services: Services,
    account_id: int,
    texts: Iterable[Text],
    within: Callable[[], Select[int]] | None = None,
) -> dict[Text, Match]:
    """Where each text is, in all that the account held at the call.

    `within` selects the only contents that matter, which spares reading other headers.
    """
    wanted = {text: _simplified(text) for text in texts}
    if len(wanted) > MAX_TEXTS:
        raise Refusal("unsupportedFilter", f"A search has at most {MAX_TEXTS} texts to look for")
    headers = {text for text in wanted.values() if isinstance(text, HeaderText)}
    phrases = {t for t in wanted.values() if isinstance(t, FieldText) and t.field in _INDEXED}
    store = services.store
    found: dict[Text, Match] = {}
    if headers or phrases:
        await services.indexer.catch_up(account_id)
    if phrases:
        found |= await store.db.read(_find_phrases, store.finder, account_id, phrases)
    if headers:
        by_text = await find_headers(store, account_id, headers, within() if within else None)
        found |= {text: Match(contents) for text, contents in by_text.items()}
    return {
        given: found.get(text) or Match(condition=_on_columns(text))
        for given, text in wanted.items()
    }


def _simplified(text: Text) -> Text:
    if isinstance(text, HeaderText) and text.value and text.name.lower() in _COLUMNS:
        return FieldText(text.name.lower(), text.value)
    return text


def _find_phrases(
    tx: Tx, finder: Finder, account_id: int, phrases: Collection[FieldText]
) -> dict[Text, Match]:
    found: dict[Text, Match] = {}
    for text in phrases:
        contents = finder.find(tx, account_id, text.value, _INDEXED[text.field]) or set()
        ids = None
        if text.field == "anywhere":
            ids = finder.may_contain(tx, account_id, text.value, MAIN_HEADERS)
        if ids is None:
            found[text] = Match(contents, _on_columns(text))
        else:
            values = {"account": account_id, "ids": ids - contents, "needle": fold(text.value)}
            found[text] = Match(contents.union(tx.column(_WITH_SUBSTRING, **values)))
    return found


def _on_columns(text: Text) -> ColumnElement[bool] | None:
    if isinstance(text, HeaderText):
        return None
    if not (needle := fold(text.value)):
        return true()
    if text.field in _COLUMNS:
        return contains(_COLUMNS[text.field], needle)
    if text.field == "body" or (text.field == "text" and split_words(text.value)):
        return None
    return or_(*(contains(column, needle) for column in _COLUMNS.values()))
