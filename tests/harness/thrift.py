"""Each test starts a server, so what every new server would do again is done once here."""

import gc
from functools import cache

import typer.main
from sqlalchemy import Engine, event

from capabilities.accounts import passwords, users
from jmapd.cli import main


class _Statements(dict):
    """SQLAlchemy keys what it compiles by each engine's own dialect. Here engines share it."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def share_work(monkeypatch):
    # As `jmapd serve` does, so that no collection walks every module.
    gc.set_threshold(50_000, 20, 100)
    gc.freeze()
    statements = _Statements()

    @event.listens_for(Engine, "engine_connect")
    def share(connection):
        connection.execution_options(compiled_cache=statements)

    monkeypatch.setattr(passwords, "matches", cache(passwords.matches))

    # New users who have one password get one hash, which is then verified once.
    hashes = {}

    async def first_hash(password):
        if password not in hashes:
            hashes[password] = await passwords.hash_password(password)
        return hashes[password]

    monkeypatch.setattr(users, "hash_password", first_hash)

    # Building the parser is a third of a command that runs in this process.
    monkeypatch.setattr(main, "_app", cache(main._app))
    monkeypatch.setattr(typer.main, "get_command", cache(typer.main.get_command))
