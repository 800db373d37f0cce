"""How a record becomes text or JSON, and what is left out of it on the way.

The text of an exception can quote whatever it was working on, and so can a library's message.
So an exception shows its type and its frames, and a library at most the start of its wording.
"""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

import orjson

from storage.errors import Damaged, Refusal, SetupError, Unavailable

PACKAGES = "jmapd", "capabilities", "storage"

_PLUMBING = "asyncio", "aiohttp", "sqlalchemy"
"""These begin each message with fixed words. A parser's may begin with what it was parsing."""
_WORDING = re.compile(r"[\w ,.-]{0,120}")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_FRAMES = 30
_MOST_CAUSES = 5


def as_json(record: logging.LogRecord) -> str:
    entry = {
        "time": _time(record),
        "level": record.levelname.lower(),
        "logger": record.name,
        "pid": record.process,
        "message": _message(record),
        **_fields(record),
    }
    if trace := list(_traceback(record)):
        entry["traceback"] = trace
    return orjson.dumps(entry, default=str).decode()


def as_text(record: logging.LogRecord) -> str:
    fields = "".join(
        f" {name}={','.join(value) if isinstance(value, list) else value}"
        for name, value in _fields(record).items()
    )
    head = f"{_time(record)} {record.levelname} {record.name}[{record.process}]"
    return "\n  ".join([f"{head}: {_message(record)}{fields}", *_traceback(record)])


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields: dict[str, object] = getattr(record, "fields", {})
    return {name: value for name, value in fields.items() if value not in (None, [])}


def _message(record: logging.LogRecord) -> str:
    text, package = str(record.msg), record.name.partition(".")[0]
    if package not in PACKAGES:
        wording = _WORDING.match(text) if package in _PLUMBING else None
        return wording[0].strip() if wording else "A library's message is left out"
    if record.args:
        text %= tuple(describe(a) if isinstance(a, BaseException) else a for a in record.args)
    # A line of the log is one event, so no text can pass itself off as another.
    return _CONTROLS.sub(" ", text)


def describe(error: BaseException) -> str:
    """As much of an error as is known to hold nothing of a user's."""
    if isinstance(error, Unavailable | Damaged | SetupError):
        return str(error)
    detail = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None)
    if isinstance(error, Refusal):
        detail = error.type
    elif isinstance(error, OSError) and isinstance(error.errno, int):
        detail = os.strerror(error.errno)
    return type(error).__qualname__ + (f" ({detail})" if detail else "")


def _traceback(record: logging.LogRecord) -> Iterator[str]:
    """The error with its frames, innermost last; then each of its causes likewise."""
    error = record.exc_info[1] if record.exc_info else None
    for depth in range(_MOST_CAUSES):
        if error is None:
            return
        yield ("Caused by " if depth else "Traceback of ") + _CONTROLS.sub(" ", describe(error))
        for frame, line in list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]:
            yield f"  {frame.f_globals.get('__name__')}:{line} in {frame.f_code.co_name}"
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ if error.__suppress_context__ else error.__context__
