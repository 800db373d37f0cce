"""A unit commits whole or not at all, whatever its neighbours do."""

import asyncio
import gc
import time
import weakref

import pytest
from sqlalchemy import select, text

from capabilities.accounts.permissions import SERVER
from capabilities.core.access import Access
from capabilities.mail.mailboxes import create_mailbox
from storage.clock import Clock
from storage.db.sql import Prepared
from storage.db.sqlite import SqliteDatabase
from storage.errors import Unavailable
from storage.ledger import lock_account
from storage.tables.items import ledgers
from tests.harness.messages import message
from tests.harness.outside import postgres_admin


def test_a_failing_unit_takes_none_of_its_group_with_it(server, alice):
    def unit(tx, number):
        create_mailbox(tx, Access(SERVER, alice.number), f"box {number}")
        if number % 3 == 0:
            raise ZeroDivisionError

    async def together():
        writes = [server.services.store.db.write(unit, number) for number in range(30)]
        return await asyncio.gather(*writes, return_exceptions=True)

    assert [outcome is None for outcome in server.run(together)] == [n % 3 > 0 for n in range(30)]
    names = {box["name"] for box in alice.call("Mailbox/get")["list"] if not box["role"]}
    assert names == {f"box {number}" for number in range(30) if number % 3}


def test_what_a_unit_recorded_is_freed_without_the_cycle_collector(server, alice):
    gc.disable()
    try:
        ledger = server.write(lambda tx: weakref.ref(lock_account(tx, alice.number)))
        server.deliver(alice, message())
        assert ledger() is None
    finally:
        gc.enable()


def test_one_process_gets_a_turn_between_the_chunks_of_another(tmp_path):
    async def chunks_until_its_turn():
        bulk, other = (SqliteDatabase(tmp_path / "shared.sqlite", Clock()) for _ in range(2))
        chunks = 0
        for _ in range(5):
            first = asyncio.create_task(bulk.write(lambda tx: time.sleep(0.04)))
            await asyncio.sleep(0.01)
            turn = asyncio.create_task(other.write(lambda tx: None))
            await first
            while not turn.done() and chunks < 50:
                await bulk.write(lambda tx: time.sleep(0.04))
                chunks += 1
            await turn
        await bulk.close()
        await other.close()
        return chunks

    assert asyncio.run(chunks_until_its_turn()) < 25


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_a_full_database_refuses_for_now_and_loses_nothing(server, alice):
    def allow(tx, pages):
        tx.execute(text(f"PRAGMA max_page_count = {pages}"))

    server.deliver(alice, message("kept"))
    server.write(allow, 1)
    with pytest.raises(Unavailable, match="full"):
        server.deliver(alice, message("refused", "".join(f"{n**5}\r\n" for n in range(2000))))
    assert [email["subject"] for email in alice.emails("subject")] == ["kept"]

    server.write(allow, 2**30)
    server.deliver(alice, message("taken"))
    assert [email["subject"] for email in alice.emails("subject")] == ["kept", "taken"]


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_lost_connections_are_made_again(server, alice):
    server.deliver(alice, message("before"))
    name = server.config.database.rpartition("/")[2]
    postgres_admin(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    server.deliver(alice, message("after"))
    assert len(alice.emails("id")) == 2


def test_a_read_that_is_cancelled_leaves_no_old_snapshot_to_later_ones(server, alice):
    db, stored = server.services.store.db, Prepared(select(ledgers.c.modseq))

    def look(tx):
        return sum(tx.column(stored))

    async def cut_off(read, turns):
        await read(look)
        reading = asyncio.create_task(read(look))
        for _ in range(turns):
            await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])
        return await read(look)

    for turns in range(1, 4):
        for read in db.read, db.glance:
            before = server.run(cut_off, read, turns)
            alice.add_mailbox(f"{read.__name__} {turns}")
            assert server.run(read, look) > before
