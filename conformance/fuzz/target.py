"""What a fuzz target is, and what the targets share. Nothing here needs atheris."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import orjson

EDGES = (
    *("\r\n", "\n", "\r", "\r\n ", "\r\n\r\n", "\0", "\t", "é", "İ", "ß", "²", "٣", "\u2028"),
    *("\ufeff", "\uffff", "😀", "0", "-1", "00", "9999", "4294967296", "9223372036854775808"),
)
"""In every dictionary."""


@dataclass(frozen=True)
class Target:
    check: Callable
    """It raises if the parser fails, or breaks an invariant."""
    seeds: tuple[bytes, ...]
    words: tuple[str, ...]
    refusals: tuple[type[Exception], ...]
    """The errors that the parser declares."""
    form: str
    """What `check` takes: "bytes", "lines" (bytes too), "text" or "json"."""

    @property
    def name(self):
        return self.check.__name__

    def read(self, data):
        if self.form == "json":
            return orjson.loads(data)
        return data.decode(errors="surrogateescape") if self.form == "text" else data

    def run(self, data):
        try:
            value = self.read(data)
        except orjson.JSONDecodeError:
            return
        with suppress(*self.refusals):
            self.check(value)


def target(*seeds, words="", refusals=(), form="bytes"):
    """Every seed is good input, which the check takes to its end."""

    def spelled(seed):
        if form == "json":
            return orjson.dumps(seed)
        return seed.encode() if isinstance(seed, str) else seed

    return lambda check: Target(
        check, tuple(map(spelled, seeds)), (*words.split(), *EDGES), refusals, form
    )


class Broken(Exception):
    """The parser refused what it had accepted, or what its writer made."""


def surely(function, *args, **kwargs):
    """Call what may not even raise a declared error."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise Broken(function.__name__) from error


def crlf(text):
    return text.replace("\n", "\r\n").encode()


def in_chunks(data):
    """Cut at a size that follows from the input, so that a finding can be replayed."""
    step = max(1 + sum(data[:8]) % 13, len(data) // 64)
    return [data[at : at + step] for at in range(0, len(data), step)]


def check_storable(value):
    """Both databases, and JSON, can hold it."""
    assert b"\\u0000" not in orjson.dumps(value).replace(b"\\\\", b"")


@cache
def _loop():
    return asyncio.new_event_loop()


def wait(coroutine):
    return _loop().run_until_complete(coroutine)
