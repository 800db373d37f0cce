"""Ids, dates and states as JMAP spells them."""

import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from storage.clock import DAY, SECOND
from storage.errors import Refusal, invalid
from storage.feed import Position

Json = dict[str, Any]

_NUMBER = re.compile("[1-9][0-9]{0,17}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)", re.ASCII)
_STATE = re.compile(r"s(\d{1,10})-(\d{1,18})(?:-(\d{1,9}))?(?:_(\w+))?", re.ASCII)
_LATEST = 253402300799 * SECOND
_EARLIEST = -62135596800 * SECOND


class Ids:
    """One type's ids. They name their account too, so that one is never taken for another's."""

    def __init__(self, letter: str, account_id: int | None = None) -> None:
        self.prefix = letter if account_id is None else f"{letter}{account_id}x"

    def encode(self, number: int) -> str:
        return f"{self.prefix}{number}"

    def encode_all(self, numbers: Iterable[int]) -> list[str]:
        prefix = self.prefix
        return [f"{prefix}{number}" for number in numbers]

    def decode(self, text: object) -> int | None:
        """The number in an id, or None for anything that could not be one of ours."""
        if isinstance(text, str) and text.startswith(self.prefix):
            digits = _NUMBER.fullmatch(text, len(self.prefix))
            return int(digits[0]) if digits else None
        return None


class SingletonIds(Ids):
    """For a type that has one object, whose number is 1."""

    def __init__(self) -> None:
        super().__init__(SINGLETON)

    def encode(self, number: int) -> str:
        return SINGLETON

    def decode(self, text: object) -> int | None:
        return 1 if text == SINGLETON else None


SINGLETON = "singleton"
ACCOUNT_IDS = Ids("a")


def utc_date(instant: int) -> str:
    """RFC 8620 §1.4."""
    return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*time.gmtime(instant // SECOND))


def parse_date(text: object) -> int | None:
    """The instant of an RFC 3339 date, or None if it is not one."""
    if not isinstance(text, str) or not _DATE.fullmatch(text):
        return None
    try:
        instant = round(datetime.fromisoformat(text.upper()).timestamp() * SECOND)
    except ValueError:
        return None
    return instant if _EARLIEST <= instant <= _LATEST else None


def parse_bound(name: str, text: str | None, *, end: bool = False) -> int | None:
    """One end of a range that includes both. As its `end`, a bare day counts whole."""
    if not (text := (text or "").strip()):
        return None
    is_day = bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text))
    instant = parse_date(f"{text}T00:00:00Z" if is_day else text.replace(" ", "T", 1))
    if instant is None:
        raise invalid(f"{name} is a day, like 2026-08-31, or like 2026-08-31T17:00:00Z", name)
    return instant + DAY - 1 if is_day and end else instant


def encode_state(epoch: int, position: Position, view: str) -> str:
    """`view` tells apart what a sharee could see, since a change of rights is in no stream."""
    offset = f"-{position.offset}" if position.offset else ""
    return f"s{epoch}-{position.modseq}{offset}{view and '_'}{view}"


def decode_state(text: str, epoch: int, latest: int, view: str) -> Position:
    match = _STATE.fullmatch(text)
    if not match or int(match[1]) != epoch or int(match[2]) > latest or (match[4] or "") != view:
        raise Refusal("cannotCalculateChanges", "That state is not known; fetch afresh")
    return Position(int(match[2]), int(match[3] or 0))


def error_object(refusal: Refusal) -> Json:
    """A method error (RFC 8620 §3.6.2) or a SetError (§5.3)."""
    return {"type": refusal.type, "description": refusal.description, **refusal.details}
