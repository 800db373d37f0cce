"""What importing users and aliases has in common. What exists is left as it is, so an import
can be run again, and one line that cannot be taken holds up no other."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from capabilities.accounts.addresses import Address, parse_address
from capabilities.accounts.authority import lock_directory
from capabilities.accounts.directory import domain_id, is_live, main_addresses
from capabilities.directory.by_name import holder_of
from capabilities.services import Services
from storage.actor import Actor
from storage.db.tx import Tx
from storage.errors import Refusal, invalid

T = TypeVar("T")
Step = Callable[[Tx, T], str]
"""Takes one entry, and returns what it became."""

_AT_ONCE = 10
EXISTING = "existing"


class Problem(msgspec.Struct, frozen=True):
    file: str
    line: int
    text: str


class Import:
    """One file, taken line by line."""

    def __init__(self, services: Services, actor: Actor, domain: str | None) -> None:
        """`domain` completes bare names."""
        self._services = services
        self._actor = actor
        self._domain = domain
        self.counts: Counter[str] = Counter()
        self.problems: list[Problem] = []

    @contextmanager
    def _noting(self, file: str, line: int) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems.append(Problem(file, line, refusal.description))

    def _complete(self, name: str) -> Address:
        if "@" not in name and self._domain is None:
            raise invalid("A name has no domain. Give one with --domain")
        return parse_address(name if "@" in name else f"{name}@{self._domain}")

    async def _take_all(self, file: str, entries: Sequence[tuple[int, T]], step: Step[T]) -> None:
        def unit(tx: Tx, some: Sequence[tuple[int, T]]) -> list[str | Problem]:
            lock_directory(tx)
            outcomes: list[str | Problem] = []
            for line, entry in some:
                try:
                    with tx.savepoint():
                        outcomes.append(step(tx, entry))
                except Refusal as refusal:
                    outcomes.append(Problem(file, line, refusal.description))
            return outcomes

        for start in range(0, len(entries), _AT_ONCE):
            for each in await self._services.store.db.write(
                unit, entries[start : start + _AT_ONCE]
            ):
                if isinstance(each, Problem):
                    self.problems.append(each)
                else:
                    self.counts[each] += 1


def main_holder(tx: Tx, text: str) -> int | None:
    """The live account whose main address this is, under any name of its domain."""
    if (account_id := holder_of(tx, text)[0]) is None or not is_live(tx, account_id):
        return None
    main, address = parse_address(main_addresses(tx, [account_id])[account_id]), parse_address(text)
    is_same_domain = domain_id(tx, main.domain) == domain_id(tx, address.domain)
    return account_id if is_same_domain and main.local_part == address.local_part else None
