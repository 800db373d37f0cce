"""Whatever is done to mail, in whatever order, counts equal a recount and nothing is lost."""

import random
from contextlib import suppress

import pytest
from sqlalchemy import select

from capabilities.accounts.permissions import SERVER
from capabilities.core.access import Access
from capabilities.mail.copying import copy_emails
from capabilities.mail.emails import load_first
from capabilities.mail.keywords import pack_keywords
from capabilities.mail.lots import load_lots
from capabilities.mail.mailboxes import create_mailbox, destroy_mailbox, load_mailboxes
from capabilities.mail.restoring import restore_emails
from capabilities.mail.saving import save
from storage.errors import Refusal
from storage.lifecycle.items import load_archived
from storage.tables.items import items
from tests.harness.messages import message


def step(tx, access, rng):
    access.lock(tx)
    boxes = list(load_mailboxes(tx, access.account_id))
    box, other = rng.choice(boxes[:1] + boxes), rng.choice(boxes)
    emails = [e for e in load_first(tx, access.account_id, box, 20) if rng.random() < 0.6]
    match rng.randrange(8):
        case 0:
            keywords = pack_keywords(rng.sample(["$seen", "$draft", "$flagged"], rng.randrange(3)))
            save(tx, access, [(e, e.with_keywords(keywords)) for e in emails])
        case 1:
            save(tx, access, [(e, e.marked(box, rng.random() < 0.6)) for e in emails])
        case 2:
            save(tx, access, [(e, e.taken_from(box)) for e in emails])
        case 3 | 4:
            uids = [e.uids[box] for e in emails]
            lots = load_lots(tx, access.account_id, box, uids)
            found, copies = copy_emails(tx, access, lots, box, other, move=rng.random() < 0.5)
            assert found == uids and len(set(copies)) == len(emails)
        case 5:
            ids = tx.execute(select(items.c.id)).scalars().all()
            if archived := load_archived(tx, access.account_id, ids):
                restore_emails(tx, access, archived)
        case 6:
            create_mailbox(tx, access, f"box {rng.randrange(4)}")
        case 7:
            destroy_mailbox(tx, access, box, remove_emails=True)


@pytest.mark.parametrize("seed", range(3))
def test_counts_hold_and_no_content_is_lost(server, alice, seed):
    rng = random.Random(seed)
    for number in range(30):
        server.deliver(alice, message(references=f"<thread{number % 4}@example.net>"))
        for _ in range(4):
            with suppress(Refusal):
                server.write(step, Access(SERVER, alice.number), rng)
        assert server.inconsistencies() == []
    kept = server.read(lambda tx: tx.execute(select(items.c.content_id, items.c.thread_id)).all())
    assert len({row.content_id for row in kept}) == 30
    assert len({row.thread_id for row in kept}) == 4
