"""Servers may share a data folder. When one stops, `endpoints.json` passes to another."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from jmapd.cli.output import warn
from jmapd.ports import ENDPOINTS_FILE
from storage.durable import make_folder

Announce = Callable[[Mapping[str, str | int]], None]

_PREFIX = "serving-"


@contextmanager
def presence(data: Path) -> Iterator[Announce]:
    """Hold a locked file while the server runs. What it yields puts the endpoints in that file."""
    make_folder(data)
    with _turn(data):
        if _tidy(data):
            warn(f"Another server is already running on {data}.")
        descriptor, name = tempfile.mkstemp(prefix=_PREFIX, dir=data)
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def announce(endpoints: Mapping[str, str | int]) -> None:
        with _turn(data):
            Path(name).write_bytes(orjson.dumps(endpoints, option=orjson.OPT_INDENT_2))

    try:
        yield announce
    finally:
        os.close(descriptor)
        with suppress(FileNotFoundError), _turn(data):
            _tidy(data)


def is_serving(data: Path) -> bool:
    with _turn(data):
        return any(data.glob(f"{_PREFIX}*")) and _tidy(data)


@contextmanager
def _turn(data: Path) -> Iterator[None]:
    with (data / "serve.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _tidy(data: Path) -> bool:
    """Remove what ended servers left, and say whether any is running."""
    running = []
    for path in data.glob(f"{_PREFIX}*"):
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                running.append(file.read())
            else:
                path.unlink()
    published = data / ENDPOINTS_FILE
    if not running:
        published.unlink(missing_ok=True)
    elif any(running) and not published.exists():
        draft = published.with_suffix(".kept")
        draft.write_bytes(next(filter(None, running)))
        draft.replace(published)
    return bool(running)
