"""The rows of docs/limits.md, and the probes that claim them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.harness.process import CHECKOUT

OK, CUT = "ok", "cut"
_UNITS = {"MB": 10**6, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "minute": 60, "hour": 3600}


@dataclass(frozen=True)
class Probe:
    attempt: Callable
    """It takes a new user and a size. It gives OK, CUT or the refusal."""
    past: str
    """What the refusal holds. The page must say it too."""
    at: bool = True
    """Whether to try the value itself as well."""
    step: int = 1
    lowered: tuple[str, float] | None = None
    """A constant, which must agree with the page, and a value that is cheap to reach."""
    unit: int = 1
    """What the constant counts for each of the page's days or seconds."""
    reachable: bool = False
    """Whether a thorough run leaves that constant as it is."""
    costly: bool = False
    """Only a thorough run has it."""
    note: str = ""


@dataclass
class Row:
    name: str
    value: int
    past: str
    is_marked: bool
    """The page says that only a lowered value is tried."""
    probes: list[Probe] = field(default_factory=list)


def _rows():
    section, past, is_of_limits = "", "", False
    for line in (CHECKOUT / "docs/limits.md").read_text().splitlines():
        if line.startswith("## "):
            section = line[3:]
        elif line.startswith("| Limit |"):
            is_of_limits = True
        elif not line.startswith("|"):
            is_of_limits = False
        elif is_of_limits and line.startswith("| "):
            limit, value, its = line[2:-2].split(" | ")
            number, unit, mark = re.fullmatch(r"([\d,]+) ?(\w*?)s?( †)?", value).groups()
            past = past if its.startswith("The same") else its
            size = int(number.replace(",", "")) * _UNITS.get(unit, 1)
            yield Row(f"{section}: {limit}", size, past, bool(mark))


ROWS = list(_rows())


class Section:
    """A row is named by its first words."""

    def __init__(self, title):
        self._title = title

    def _row(self, start):
        name = f"{self._title}: {start}"
        found = [row for row in ROWS if row.name == name]
        found = found or [row for row in ROWS if row.name.startswith(name)]
        assert len(found) == 1, f"{len(found)} rows of docs/limits.md begin with {name!r}"
        return found[0]

    def __call__(self, start, past, attempt=None, **options):
        """Add a probe, or with no `attempt`, decorate one."""

        def add(attempt):
            self._row(start).probes.append(Probe(attempt, str(past), **options))
            return attempt

        return add(attempt) if attempt else add
