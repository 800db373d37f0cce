"""Fixtures for every test. One that uses `server` runs on SQLite and again on PostgreSQL."""

import logging
import shutil

import pytest

from jmapd.config import Config
from storage.clock import DAY
from tests.harness.bucket import empty_bucket
from tests.harness.outside import database
from tests.harness.process import InProcess
from tests.harness.server import TestServer
from tests.harness.thrift import share_work


def _config(data, database):
    return Config(data=data, database=database, any_ports=True, schedules=False)


@pytest.fixture(scope="session", autouse=True)
def _thrift():
    with pytest.MonkeyPatch.context() as monkeypatch:
        share_work(monkeypatch)
        yield


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def engine(request):
    return request.param


@pytest.fixture
def empty_database(engine):
    """The URL of a database with nothing in it, or None for SQLite."""
    with database(engine) as url:
        yield url


@pytest.fixture(scope="session")
def _template(engine, tmp_path_factory):
    with database(engine) as url:
        server = TestServer(_config(tmp_path_factory.mktemp("template"), url)).start()
        try:
            server.add_user("admin@example.org", admin=True)
            server.add_user("alice@example.org")
            server.add_user("bob@example.org")
            server.set_retention(archiveDeletedItemsFor=30 * DAY)
            assert server.inconsistencies() == []
            accounts = server.accounts()
        finally:
            server.stop()
        yield server.config, accounts


@pytest.fixture
def server(request, engine, _template, tmp_path, caplog):
    """A server with three users and a 30-day archive. `@pytest.mark.settings(...)` changes it.

    Afterwards each account that changed must be consistent, and the log free of exceptions.
    """
    template, accounts = _template
    shutil.copytree(template.data, tmp_path / "data")
    marks = reversed(list(request.node.iter_markers("settings")))
    settings = {name: value for mark in marks for name, value in mark.kwargs.items()}
    with database(engine, template.database) as url:
        server = TestServer(_config(tmp_path / "data", url)).start(**settings)
        try:
            yield server
            assert server.inconsistencies(untouched=accounts) == []
        finally:
            server.stop()
    records = [*caplog.get_records("call"), *caplog.records]
    crashes = [r for r in records if r.exc_info and r.levelno >= logging.ERROR]
    assert not crashes, logging.Formatter().format(crashes[0])


@pytest.fixture
def alice(server):
    return server.user("alice@example.org")


@pytest.fixture
def bob(server):
    return server.user("bob@example.org")


@pytest.fixture
def admin(server):
    return server.user("admin@example.org")


@pytest.fixture
def jmapd(server):
    """Commands on the store of `server`."""
    jmapd = InProcess(server.config.data, ["jmapd"])
    if server.config.database:
        assert "no database" in jmapd.refusal("user", "list")
        jmapd.run("upgrade", "--database", server.config.database)
    return jmapd


@pytest.fixture
def bucket():
    """The URL of an empty bucket on loopback, and a function that lists its objects."""
    with empty_bucket() as made:
        yield made
