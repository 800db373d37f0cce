"""From the keys of a search (RFC 9051 §6.4.4) to criteria, as one session means them."""

from collections.abc import Sequence
from datetime import date
from typing import assert_never

from capabilities.core.wire import Ids
from capabilities.imap.flags import keyword_of
from capabilities.mail.search.criteria import (
    EVERYTHING,
    NOTHING,
    AtUids,
    Between,
    Criterion,
    Group,
    HasKeyword,
    Quantity,
)
from capabilities.mail.search.headers import HeaderText
from capabilities.mail.search.text import FieldText
from jmapd.imap.grammar import flags
from jmapd.imap.grammar import search as keys
from jmapd.imap.view import View
from storage.clock import DAY, SECOND
from storage.errors import Refusal

MAX_KEYS = 5000
_MESSAGES_PER_KEY = 1000
"""A set counts as a further key for each so many messages in it."""

_EPOCH = date(1970, 1, 1)
_CLOCKS: dict[keys.Clock, tuple[Quantity, int]] = {
    "internal": ("received", DAY),
    "saved": ("saved", DAY),
    "sent": ("sent_day", 1),
}


class Translation:
    def __init__(self, view: View, now: int) -> None:
        self._view = view
        self._now = now - now % SECOND
        self._spent = 0

    def of(self, key: keys.Key) -> Criterion:
        self._spend(1)
        match key:
            case keys.All() | keys.SaveDateSupported():
                return EVERYTHING
            case keys.And([part]):
                return self.of(part)
            case keys.And(parts):
                return Group("all", tuple(map(self.of, parts)))
            case keys.Or(parts):
                return Group("any", tuple(map(self.of, parts)))
            case keys.Not(part):
                return Group("none", (self.of(part),))
            case keys.InSet(messages, uid):
                return self._among(self._view.resolve(messages, uid, strict=False))
            case keys.HasFlag(flag):
                return self._flagged(flag)
            case keys.Contains(field, value):
                return FieldText("anywhere" if field == "text" else field, value)
            case keys.Header(name, value):
                return HeaderText(name, value)
            case keys.Dated():
                return _dated(key)
            case keys.Larger(size):
                return Between("size", low=size + 1)
            case keys.Smaller(size):
                return Between("size", high=size - 1)
            case keys.Older(seconds):
                return Between("received", high=self._now - seconds * SECOND)
            case keys.Younger(seconds):
                return Between("received", low=self._now - seconds * SECOND)
            case keys.ModSeq(modseq):
                return Between("modseq", low=modseq)
            case keys.EmailId(text):
                return self._identified("content", "B", text)
            case keys.ThreadId(text):
                return self._identified("thread", "T", text)
        assert_never(key)

    def _spend(self, count: int) -> None:
        self._spent += count
        if self._spent > MAX_KEYS:
            raise Refusal("limit", f"A search has at most {MAX_KEYS} keys")

    def _among(self, uids: Sequence[int]) -> Criterion:
        self._spend(len(uids) // _MESSAGES_PER_KEY)
        number_of = self._view.number_of
        if uids and number_of(uids[-1]) - number_of(uids[0]) < len(uids):
            return Between("uid", uids[0], uids[-1])
        return AtUids(uids)

    def _flagged(self, flag: str) -> Criterion:
        if flag == flags.RECENT:
            runs = self._view.recent_ranges()
            self._spend(len(runs))
            return Group("any", tuple(Between("uid", *run) for run in runs))
        return Between("deleted", 1, 1) if flag == flags.DELETED else HasKeyword(keyword_of(flag))

    def _identified(self, quantity: Quantity, letter: str, text: str) -> Criterion:
        number = Ids(letter, self._view.ref.account_id).decode(text)
        return NOTHING if number is None else Between(quantity, number, number)


def _dated(key: keys.Dated) -> Between:
    """Days are in UTC, as FETCH shows them, but for the Date field's, which is as written."""
    quantity, day = _CLOCKS[key.clock]
    start = (key.day - _EPOCH).days * day
    if key.relation == "before":
        return Between(quantity, high=start - 1)
    if key.relation == "since":
        return Between(quantity, low=start)
    return Between(quantity, start, start + day - 1)
