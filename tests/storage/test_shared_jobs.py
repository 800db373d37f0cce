"""One bad message, account or disk holds up nothing but itself."""

import os
import time

import pytest
from sqlalchemy import select, update

from capabilities.admin.cleanup import clean_up
from capabilities.mail.mime.intake import searchable_fields
from capabilities.mail.restoring import load_structures
from storage.clock import DAY
from storage.errors import Refusal, Unavailable
from storage.search.indexer import Extractor
from storage.tables.items import items, search_queue, search_texts
from tests.harness.archive import archive, maintain
from tests.harness.evidence import objects
from tests.harness.imap import connect
from tests.harness.messages import message

LARGE = "zebra\r\n" * 20_000


def fragile(source, structure):
    if b"raises" in source:
        raise ValueError
    if b"kills" in source:
        os._exit(1)
    if b"slow" in source:
        time.sleep(0.5)
    return searchable_fields(source, structure)


async def away(*_args, **_options):
    raise Unavailable("It is away")


def subjects_with(user, words):
    ids = user.call("Email/query", filter={"body": words})["ids"]
    return [email["subject"] for email in user.call("Email/get", ids=ids)["list"]]


def owners(server, table):
    return server.read(lambda tx: set(tx.execute(select(table.c.account_id)).scalars()))


@pytest.mark.parametrize(("subject", "body"), [("raises", "zebra"), ("kills", LARGE)], ids=[1, 2])
def test_a_message_that_breaks_the_analysis_is_left_out(server, alice, caplog, subject, body):
    server.services.indexer._extractors = {"Email": Extractor(load_structures, fragile)}
    server.deliver(alice, message(subject, body))
    server.deliver(alice, message("sound", "zebra"))
    assert subjects_with(alice, "zebra") == ["sound"]
    assert "Not indexed" in caplog.text
    caplog.clear()


def test_content_is_not_blamed_for_a_process_that_other_content_kills(
    server, alice, caplog, monkeypatch
):
    monkeypatch.setattr("storage.search.indexer._PART", 1)
    server.services.indexer._extractors = {"Email": Extractor(load_structures, fragile)}
    connect(alice).ok("APPEND INBOX", " ", message("kills", LARGE), " ", message("slow", LARGE))
    assert subjects_with(alice, "zebra") == ["slow"]
    assert caplog.text.count("Not indexed") == 1
    caplog.clear()


def test_content_is_not_blamed_while_no_process_works(server, alice, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(server.services.store.processes, "run", away)
        server.deliver(alice, message("large", LARGE))
        with pytest.raises(Unavailable):
            server.run(server.services.indexer.catch_up, alice.number)
    assert subjects_with(alice, "zebra") == ["large"]


def test_damaged_words_stall_neither_search_nor_clean_up(server, alice, admin, caplog):
    ids = archive(alice, message("damaged", "red zebra"))
    server.run(server.services.indexer.catch_up, alice.number)
    server.write(lambda tx: tx.execute(update(search_texts).values(sealed=b"\0" * 99)).rowcount)
    server.deliver(alice, message("sound", "red zebra"))
    assert subjects_with(alice, "red zebra") == ["sound"]
    alice.call("ArchivedItem/set", destroy=ids)
    maintain(admin)
    assert owners(server, search_queue) == set()
    caplog.clear()


def test_an_unreadable_object_delays_only_its_account(server, alice, bob, monkeypatch, caplog):
    monkeypatch.setattr(server.services.store.blobs.objects, "get", away)
    server.deliver(alice, message("large", LARGE))
    archive(bob, message())
    while bob.number in owners(server, search_queue):
        time.sleep(0.05)

    server.clock.advance(31 * DAY)
    with pytest.raises(Unavailable, match="Some accounts"):
        server.run(clean_up, server.services)
    assert owners(server, items) == {alice.number}
    caplog.clear()


def test_objects_are_deleted_though_there_is_no_room_to_scrub(server, alice, monkeypatch):
    monkeypatch.delitem(server.services.registry.tasks, "DeleteObjects")
    monkeypatch.setattr(server.services.store.db, "scrub", away)
    archive(alice, message("large", LARGE))
    server.clock.advance(31 * DAY)
    with pytest.raises(Unavailable):
        server.run(clean_up, server.services)
    assert objects(server) == []


def test_a_refusal_stands_though_its_object_cannot_be_deleted(server, alice, monkeypatch):
    monkeypatch.setattr(server.services.store.blobs.objects, "delete_object", away)
    server.set_quota(alice, size=1)
    with pytest.raises(Refusal, match="quota"):
        server.deliver(alice, message("large", LARGE))


def test_a_stray_file_in_the_spool_does_not_stop_a_start(server, alice):
    (server.config.data / "spool" / ".DS_Store").touch()
    server.restart()
    assert alice.emails() == []
