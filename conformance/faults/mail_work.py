"""Work on mail, over LMTP, SMTP, submission, IMAP, POP3 and JMAP."""

import re
from contextlib import contextmanager, suppress

from conformance.faults import content
from conformance.faults.clients import ALICE, BOB, OUTSIDE, Later, Wrong, smtp_reply
from conformance.faults.content import as_sent, digest
from conformance.faults.job import archived, expect, only, revived
from conformance.faults.record import ARCHIVED, LIVE, NAME, Copy

INBOX = "INBOX"
FOLDERS = INBOX, "Work", "Play"
RECENTLY_DELETED = '"Recently Deleted"'
DELETED = "\\Deleted"
KEYWORDS = {"\\Seen": "$seen", "\\Flagged": "$flagged", "urgent": "urgent"}
_STRANGER = "dave@example.net"


def _is_live(thing):
    return thing.kind == "mail" and thing.account != OUTSIDE and thing.having(LIVE)


def _is_unmarked(thing):
    return _is_live(thing) and not any(DELETED in copy.flags for copy in thing.copies)


def _is_in(thing, folder):
    return any(copy.place == folder for copy in thing.having(LIVE))


def _letter(job, things, sender=_STRANGER, place=INBOX, flags=frozenset()):
    raw = content.mail(job.random, things[0].name, job.size(), sender)
    return raw, {thing: [Copy(LIVE, digest(raw), place, flags)] for thing in things}


def _leaving(thing, folder):
    """Only the loss of the last folder is a removal."""
    others = [copy for copy in thing.copies if copy.place != folder]
    return others or archived(c._replace(flags=c.flags - {DELETED}) for c in thing.copies)


def _toggled(thing, flag):
    return [copy._replace(flags=copy.flags ^ {flag}) for copy in thing.copies]


@contextmanager
def _transaction(job, account, port, sender, recipients):
    things = job.new("mail", *recipients)
    raw, changes = _letter(job, things, sender)
    with account.smtp(port) as smtp:
        smtp_reply(*smtp.mail(sender))
        for address in recipients:
            smtp_reply(*smtp.rcpt(address))
        yield smtp, raw, changes


def _recipients(job):
    return job.random.choice([[ALICE], [BOB], [ALICE, BOB]])


def lmtp_deliver(job):
    with _transaction(job, job.anyone(), "lmtp", _STRANGER, _recipients(job)) as (smtp, raw, all_):
        # RFC 2033 §4.2: a reply for each recipient.
        with job.changing(all_, whole=False, stepwise=True):
            replies = [smtp.data(raw), *(smtp.getreply() for _ in list(all_)[1:])]
            # What is acknowledged for one stands, whatever the other was told.
            for thing, reply in zip(list(all_), replies, strict=True):
                with suppress(Later), job.changing({thing: all_.pop(thing)}):
                    smtp_reply(*reply)
        smtp_reply(*max(replies))


def smtp_deliver(job):
    with (
        _transaction(job, job.anyone(), "smtp", _STRANGER, _recipients(job)) as (smtp, raw, all_),
        job.changing(all_, whole=False, stepwise=len(all_) > 1),
    ):
        smtp_reply(*smtp.data(raw))


def submit(job):
    to = job.random.choice([[BOB], [OUTSIDE], [BOB, OUTSIDE]])
    with _transaction(job, job.accounts[ALICE], "submission", ALICE, to) as (smtp, raw, changes):
        job.record.leave_alone(changes)
        with job.changing(changes):
            smtp_reply(*smtp.data(raw))


def pin_uid(record, account, folder, uid, name):
    record.pin((account.address, folder, "UID", int(uid)), name)


def _select(job, account, imap, folder, things):
    """Select a folder, and return the UIDs of these things in rising order, with each thing."""
    imap.ask("select", folder)
    found = []
    for thing in things:
        uid = int(only(imap.ask("uid", "SEARCH", "SUBJECT", thing.name)[0].split()))
        pin_uid(job.record, account, folder, uid, thing.name)
        found.append((uid, thing))
    return dict(sorted(found))


def _set(uids):
    return ",".join(map(str, uids))


def _numbers(uid_set):
    ranges = [[int(end) for end in each.split(":")] for each in uid_set.split(",")]
    return [uid for ends in ranges for uid in range(ends[0], ends[-1] + 1)]


def _transfer(job, account, verb, source, target, changes):
    with account.imap() as imap:
        uids = _select(job, account, imap, source, changes)
        with job.changing(changes):
            imap.ask("uid", verb, _set(uids), target)
        _, old, new = imap.response("COPYUID")[1][-1].decode().split()
        for before, after in zip(_numbers(old), _numbers(new), strict=True):
            pin_uid(job.record, account, target, after, uids[before].name)


def _to_transfer(job):
    source, target = job.random.sample(FOLDERS, 2)
    taken = job.take(lambda t: _is_unmarked(t) and _is_in(t, source) and not _is_in(t, target), 3)
    return source, target, taken[0], taken[1:]


def imap_append(job):
    account, folder = job.anyone(), job.random.choice(FOLDERS)
    [thing] = job.new("mail", account.address)
    raw, changes = _letter(job, [thing], place=folder, flags=frozenset(["\\Seen"]))
    with account.imap() as imap:
        with job.changing(changes):
            imap.ask("append", folder, "(\\Seen)", None, raw)
        uid = imap.response("APPENDUID")[1][-1].split()[1]
        pin_uid(job.record, account, folder, uid, thing.name)


def imap_flag(job):
    account, thing = job.take(_is_live)
    flag, copy = job.random.choice(list(KEYWORDS)), thing.copies[0]
    with account.imap() as imap:
        uids = _select(job, account, imap, copy.place, [thing])
        with job.changing({thing: _toggled(thing, flag)}):
            sign = "-" if flag in copy.flags else "+"
            imap.ask("uid", "STORE", _set(uids), f"{sign}FLAGS", f"({flag})")


def imap_copy(job):
    source, target, account, things = _to_transfer(job)
    changes = {t: [*t.copies, t.copies[0]._replace(place=target)] for t in things}
    _transfer(job, account, "COPY", source, target, changes)


def imap_move(job):
    source, target, account, things = _to_transfer(job)
    changes = {
        thing: [c._replace(place=target) if c.place == source else c for c in thing.copies]
        for thing in things
    }
    _transfer(job, account, "MOVE", source, target, changes)


def imap_delete(job):
    folder = job.random.choice(FOLDERS)
    account, *things = job.take(lambda t: _is_live(t) and _is_in(t, folder), 3)
    marked = {
        t: [c._replace(flags=c.flags | {DELETED}) if c.place == folder else c for c in t.copies]
        for t in things
    }
    with account.imap() as imap:
        uids = _set(_select(job, account, imap, folder, things))
        with job.changing(marked):
            imap.ask("uid", "STORE", uids, "+FLAGS", f"({DELETED})")
        with job.changing({thing: _leaving(thing, folder) for thing in things}):
            imap.ask("uid", "EXPUNGE", uids)


def imap_restore(job):
    account, *things = job.take(lambda t: t.kind == "mail" and t.having(ARCHIVED), 2)
    target = job.random.choice(FOLDERS)
    changes = {t: revived([t.copies[0]._replace(place=target)]) for t in things}
    _transfer(job, account, job.random.choice(["MOVE", "COPY"]), RECENTLY_DELETED, target, changes)


def imap_read(job):
    account, thing = job.take(_is_live)
    copy = thing.copies[0]
    with account.imap() as imap:
        uids = _select(job, account, imap, copy.place, [thing])
        raw = imap.body(_set(uids))
    expect("what FETCH gave", digest(as_sent(raw)), copy.content)


def pop3_delete(job):
    """Download and delete, after which the client's copy had better be whole."""
    account, thing = job.take(lambda t: _is_unmarked(t) and _is_in(t, INBOX))
    with account.pop3() as ask:
        number = _pop3_number(job, account, ask, thing)
        raw = b"".join(line + b"\r\n" for line in ask("retr", number)[1])
        expect("what RETR gave", digest(as_sent(raw)), thing.copies[0].content)
        ask("dele", number)
        with job.changing({thing: _leaving(thing, INBOX)}):
            ask("quit")


def _pop3_number(job, account, ask, thing):
    for number, unique in map(bytes.split, reversed(ask("uidl")[1])):
        # Another client may have taken this one out of the Inbox since the session began.
        with suppress(Wrong):
            name = re.search(NAME, b"".join(ask("top", int(number), 0)[1]).decode())[0]
            job.record.pin((account.address, "UIDL", unique), name)
            if name == thing.name:
                return int(number)
    return only([])


def _email_id(account, thing):
    return only(account.call("Email/query", filter={"subject": thing.name})["ids"])


def jmap_import(job):
    account, folder = job.anyone(), job.random.choice(FOLDERS)
    raw, changes = _letter(job, job.new("mail", account.address), place=folder)
    email = {"blobId": account.upload(raw), "mailboxIds": {account.mailboxes[folder]: True}}
    with job.changing(changes):
        account.call("Email/import", emails={"new": email})


def _update(job, account, thing, patch, copies):
    id_ = _email_id(account, thing)
    with job.undoably({thing: copies}):
        account.call("Email/set", job.client, update={id_: patch})


def jmap_flag(job):
    account, thing = job.take(_is_unmarked)
    flag = job.random.choice(list(KEYWORDS))
    patch = {f"keywords/{KEYWORDS[flag]}": flag not in thing.copies[0].flags or None}
    _update(job, account, thing, patch, _toggled(thing, flag))


def jmap_move(job):
    folder = job.random.choice(FOLDERS)
    account, thing = job.take(lambda t: _is_unmarked(t) and not _is_in(t, folder))
    patch = {"mailboxIds": {account.mailboxes[folder]: True}}
    _update(job, account, thing, patch, [thing.copies[0]._replace(place=folder)])


def jmap_delete(job):
    account, *things = job.take(_is_unmarked, 3)
    ids = [_email_id(account, thing) for thing in things]
    with job.undoably({thing: archived(thing.copies) for thing in things}):
        account.call("Email/set", job.client, destroy=ids)


WEIGHTS = {
    lmtp_deliver: 4,
    smtp_deliver: 4,
    submit: 4,
    imap_append: 4,
    jmap_import: 3,
    imap_flag: 2,
    imap_copy: 3,
    imap_move: 3,
    imap_delete: 4,
    imap_restore: 2,
    imap_read: 2,
    pop3_delete: 2,
    jmap_flag: 2,
    jmap_move: 2,
    jmap_delete: 4,
}
