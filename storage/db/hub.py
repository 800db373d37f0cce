"""Tells waiting sessions that an account changed. A notice is a hint: the watcher rereads."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Watcher = Callable[[int, frozenset[str] | None], None]
"""Called with the account and the streams that changed, or None where they are not known."""

_HERE, _ANYWHERE = "here", "anywhere"


class Hub:
    def __init__(self) -> None:
        self._watchers: dict[int | str, set[Watcher]] = {}
        self.tasks_added = asyncio.Event()

    @contextmanager
    def watch(
        self, account_id: int | None, watcher: Watcher, *, everywhere: bool = False
    ) -> Iterator[None]:
        """Watch one account, or with None, every account. A watcher must not block or raise.

        A watcher of every account hears only of this process's commits, unless `everywhere`.
        """
        key = account_id if account_id is not None else _ANYWHERE if everywhere else _HERE
        watchers = self._watchers.setdefault(key, set())
        watchers.add(watcher)
        try:
            yield
        finally:
            watchers.discard(watcher)
            if not watchers:
                del self._watchers[key]

    def watched(self) -> list[int]:
        return [key for key in self._watchers if isinstance(key, int)]

    def announce(
        self, account_id: int, streams: frozenset[str] | None = None, *, is_ours: bool = True
    ) -> None:
        for key in (account_id, _ANYWHERE, _HERE) if is_ours else (account_id, _ANYWHERE):
            for watcher in tuple(self._watchers.get(key, ())):
                watcher(account_id, streams)
