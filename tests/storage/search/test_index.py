import random

import pytest
from sqlalchemy import text

from storage.lifecycle.kinds import Kind
from storage.search import indexer, segments
from storage.search.index import add_entries, enqueue, find_terms, remove_terms
from tests.harness.cluster import until
from tests.harness.messages import message
from tests.harness.races import on_postgres


@pytest.mark.parametrize(("members", "most_bytes"), [(128, 10**6), (8, 10**6), (128, 300)])
def test_it_agrees_with_sets_as_contents_come_and_go(
    server, alice, bob, monkeypatch, members, most_bytes
):
    monkeypatch.setattr(segments, "MEMBERS", members)
    monkeypatch.setattr(segments, "_MOST_BYTES", most_bytes)
    chance, sealed = random.Random(1), server.services.store.finder.seal_words(0, 0, "")
    vocabulary = [chance.choice(["00", "7f", "ff"]) + chance.randbytes(5).hex() for _ in range(30)]
    unused = chance.sample(range(1000, 9000), 600)
    models = {alice.number: {}, bob.number: {}}

    def add(tx, account_id, count):
        new = {unused.pop(): chance.sample(vocabulary, chance.randint(0, 12)) for _ in range(count)}
        for id_ in new:
            enqueue(tx, account_id, Kind.EMAIL, id_)
        add_entries(tx, account_id, {id_: (sealed, " ".join(its)) for id_, its in new.items()})
        models[account_id] |= new

    def remove(tx, account_id, count):
        model = models[account_id]
        gone = {id_: " ".join(model.pop(id_)) for id_ in chance.sample(sorted(model), count)}
        remove_terms(tx, account_id, gone)

    def unit(tx):
        for change, count in [
            (add, 1),
            (add, 140),
            (remove, 0),
            (remove, 50),
            (add, 120),
            (remove, 1),
        ]:
            for account_id, model in models.items():
                change(tx, account_id, count)
                for size in 1, 1, 2, 3:
                    terms = set(chance.sample(vocabulary, size))
                    expected = {id_ for id_, its in model.items() if terms <= set(its)}
                    assert find_terms(tx, account_id, terms) == expected
        for account_id, model in models.items():
            remove(tx, account_id, len(model))
        tx.execute(text("DELETE FROM search_texts"))

    server.write(unit)
    if server.config.database:
        left = "SELECT 1 FROM search_index UNION SELECT 1 FROM search_index_segments"
        assert server.read(lambda tx: tx.execute(text(left)).all()) == []


@on_postgres
def test_a_segment_keeps_no_term_that_only_a_removed_content_had(server, alice, monkeypatch):
    monkeypatch.setattr(segments, "MEMBERS", 2)
    own, shared = "aa" * 6, "bb" * 6

    def unit(tx):
        segments.add(tx, alice.number, {1: f"{own} {shared}", 2: shared})
        segments.remove(tx, alice.number, [1])
        return b"".join(tx.execute(text("SELECT records FROM search_index_segments")).scalars())

    stored = server.write(unit).hex()
    assert shared in stored and own not in stored


def test_what_another_process_stored_and_left_is_indexed_too(server, alice, monkeypatch):
    def is_current():
        return not server.read(lambda tx: tx.execute(text("SELECT 1 FROM search_queue")).all())

    monkeypatch.setattr(indexer, "_SWEEP_SECONDS", 0.05)
    server.restart()
    monkeypatch.setattr(server.services.store.db.hub, "announce", lambda *_, **__: None)
    server.deliver(alice, message())
    until(is_current)
    assert server.read(lambda tx: tx.execute(text("SELECT 1 FROM search_texts")).all())
