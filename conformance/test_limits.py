"""Each row of docs/limits.md, just past its value, against one server process under caps.

The page gives the values, so it cannot drift from the code. A value that takes long to reach is
compared with its constant, which is then lowered in the running server. TEST_THOROUGH=1 adds the
costly probes, lowers fewer constants, and runs every probe on both databases.
"""

import pkgutil
import sys
from contextlib import ExitStack
from functools import cache

import pytest

from conformance.limits import (  # noqa: F401
    accounts,
    connections,
    dav,
    entries,
    jmap,
    lines,
    mail,
    remotes,
    sieve,
)
from conformance.limits.page import CUT, OK, ROWS
from conformance.limits.server import capped_server
from tests.harness.outside import THOROUGH, database

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The caps and probes need Linux")
_BUILD_QUERIES = "JMAP: ", "Search: "
"""The sections that always run on PostgreSQL too."""
PROBES = [
    pytest.param(kind, row, probe, id=f"{kind}-{row.name} ({probe.note or probe.past})")
    for kind in ("sqlite", "postgres")
    for row in ROWS
    for probe in row.probes
    if THOROUGH
    or not (probe.costly or (kind != "sqlite" and not row.name.startswith(_BUILD_QUERIES)))
]


@pytest.fixture(scope="module")
def _server_on(tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def server_on(kind):
            url = stack.enter_context(database(kind))
            return stack.enter_context(capped_server(tmp_path_factory.mktemp("limits"), url))

        yield server_on


@pytest.fixture
def capped(_server_on, kind):
    """Afterwards it must still serve, and have logged no failure."""
    server = _server_on(kind)
    server.log.clear()
    yield server
    while server.users:
        server.users.pop().close()
    assert server.admin.mailbox("Inbox")
    log = "".join(server.log)
    assert "Traceback" not in log and " ERROR " not in log, log


@pytest.mark.parametrize(("kind", "row", "probe"), PROBES)
def test_a_limit_holds_at_its_value_and_refuses_past_it(capped, row, probe):
    value = row.value
    with ExitStack() as stack:
        if probe.lowered and not (THOROUGH and probe.reachable):
            stack.enter_context(capped.changed(*probe.lowered))
            value = probe.lowered[1]
        if probe.at:
            assert probe.attempt(capped.new_user(), value) == OK
        assert probe.past in probe.attempt(capped.new_user(), value + probe.step)


def test_the_page_and_the_probes_agree():
    assert [row.name for row in ROWS if not row.probes] == []
    for row in ROWS:
        is_lowered = all(probe.lowered and not probe.reachable for probe in row.probes)
        assert row.is_marked == is_lowered, row.name
        for probe in row.probes:
            assert probe.past == CUT or probe.past in row.past, row.name
            if probe.lowered:
                constant = pkgutil.resolve_name(probe.lowered[0])
                assert constant == row.value * probe.unit, row.name
