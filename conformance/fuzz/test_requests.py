"""Good requests to a server, each time with one value replaced by a hostile one.

A parser can take what the database then cannot. TEST_THOROUGH=1 tries every replacement; otherwise
a seeded sample is tried.
"""

import copy
import json
import logging
import random
import re
import traceback
from itertools import count
from string import Template
from urllib.parse import quote

import pytest
from lxml import etree

from capabilities.core.wire import utc_date
from conformance.fuzz import calls
from tests.harness import calendars, contacts, files
from tests.harness.directory import domain_of
from tests.harness.imap import connect
from tests.harness.outside import THOROUGH
from tests.harness.sending import letter
from tests.harness.sieve import put_script

pytestmark = pytest.mark.timeout(3600 if THOROUGH else 120)
_SAMPLE = 40
_NUMBERS = -1, 0, 2**31, 2**53 - 1, 2**63 - 1, 2**63, 1.5
_TEXTS = "", "a\0b", "%_\\'\"<&\r\n", "İ\u0301\uffff" * 400, "0" * 5000 + "1"
_DATES = "0001-01-01T00:00:00", "9999-12-31T23:59:59"
_SHAPES = None, [[]], {"a": None}


def _instead_of(value):
    if isinstance(value, str):
        is_date = value.startswith("2030-")
        ends = [each + value[19:] for each in _DATES] if is_date else []
        far = [re.sub(r"\d+$", "9" * 18, value)] if re.fullmatch(r"\w+\d", value) else []
        return [*_TEXTS[1 if is_date else 0 : 2 if is_date else None], *ends, *far, 1, *_SHAPES]
    return [*_NUMBERS, "a", None] if type(value) is int else ["a", *_SHAPES]


def _variants(value):
    """With one member, or one key, replaced."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for other in *_instead_of(value[key]), *_variants(value[key]):
                (changed := copy.copy(value))[key] = other
                yield changed
            if value[key] is True and isinstance(key, str):
                rest = {name: each for name, each in value.items() if name != key}
                yield from (rest | {key + text: True} for text in _TEXTS[1:])


def _spellings(text, values):
    """With each marked place replaced in turn."""
    pieces = re.split("[«»]", text)
    for at in range(1, len(pieces), 2):
        yield from ("".join([*pieces[:at], each, *pieces[at + 1 :]]) for each in values)


def _plain(text):
    return re.sub("[«»]", "", text)


def _some(cases):
    cases = list(cases)
    return cases if THOROUGH else random.Random(0).sample(cases, _SAMPLE)


@pytest.fixture
def fill(alice, bob, admin):
    """Puts the scene's ids into a text."""
    files.store(alice, {"d/": None, "d/a": b"abc"})
    scene = {
        "state": alice.call("Email/get", ids=[])["state"],
        "account": alice.account_id,
        "mailbox": alice.add_mailbox("a"),
        "blob": alice.upload(letter()),
        "email": alice.add_email(letter()),
        "identity": alice.call("Identity/get")["list"][0]["id"],
        "script": put_script(alice, "keep;"),
        "card": contacts.add_card(alice),
        "calendar": calendars.calendar_id(alice),
        "event": calendars.add_event(alice, recurrenceRule={"frequency": "daily"}),
        "node": files.id_at(alice, "d"),
        "alice": f"P{alice.number}",
        "bob": f"P{bob.number}",
        "bobs": bob.account_id,
        "domain": domain_of(admin),
        "now": utc_date(alice.server.clock.now()),
    }
    numbers = count()
    return lambda text: Template(text).safe_substitute(scene, n=next(numbers))


@pytest.fixture
def attempt(caplog):
    """Goes on after a failure, and in the end shows one case for each place that failed."""
    failures = {}

    def attempt(send, case):
        caplog.handler.records.clear()
        try:
            send(case)
        except (AssertionError, OSError, etree.XMLSyntaxError) as error:
            failures.setdefault(ascii(error)[:80], ascii(case)[:600])
        for record in caplog.records:
            if record.levelno >= logging.ERROR:
                frames = traceback.extract_tb(record.exc_info[2]) if record.exc_info else []
                ours = [f"{f.name}:{f.lineno}" for f in frames if "site-packages" not in f.filename]
                cause = f"{ascii(record.exc_info and record.exc_info[1])[:120]} {ascii(case)[:600]}"
                failures.setdefault(f"{record.msg} {ours[-3:]}", cause)

    yield attempt
    assert not failures, "\n".join(f"{place}\n    {case}" for place, case in failures.items())


@pytest.mark.parametrize(("who", "good"), [("alice", calls.JMAP), ("admin", calls.FOR_ADMINS)])
def test_jmap(server, fill, attempt, who, good):
    user = server.user(f"{who}@example.org")

    def send(call):
        name, arguments = json.loads(fill(json.dumps(call)))
        answered = user.request((name, {"accountId": user.account_id} | arguments))
        name, answer, _ = answered["methodResponses"][0]
        return answer if name == "error" else answer.get("notCreated") or answer.get("notUpdated")

    assert not (refused := [(call[0], why) for call in good if (why := send(call))]), str(refused)
    # Ids are put in first, so that they are varied as ids.
    filled = json.loads(fill(json.dumps(good).replace("$n", "$$n").replace("$$now", "$now")))
    for call in _some((name, each) for name, given in filled for each in _variants(given)):
        attempt(send, call)


_IN_TEXT = *(str(each) for each in _NUMBERS), "", "..", "[", "a b{}", *_TEXTS[3:]


def _http_variants(method, path, fields, body):
    body = body.decode() if isinstance(body, bytes) else body
    plain_fields = {name: _plain(value) for name, value in fields.items()}
    plain_path, plain_body = _plain(path), body and _plain(body)
    yield method, plain_path, plain_fields, plain_body
    in_url = [*(quote(each) for each in (*_IN_TEXT, *_TEXTS[1:3])), "%ff", "%2f"]
    for each in _spellings(path, in_url):
        yield method, each, plain_fields, plain_body
    for name, value in fields.items():
        for each in _spellings(value, [*_IN_TEXT, "\udcff", "%00", "%ff"]):
            yield method, plain_path, plain_fields | {name: each}, plain_body
    dates = "00010101T000000Z", "99991231T235959Z"
    for each in _spellings(body or "", [*_IN_TEXT, *dates, "%00", "%ff", "&lt;&#13;", "İ" * 600]):
        yield method, plain_path, plain_fields, each


def test_http(alice, fill, attempt):
    def send(request):
        method, path, fields, body = request
        raw = {name: fill(text).encode(errors="surrogateescape") for name, text in fields.items()}
        answer = alice.http(method, fill(path), body and fill(body).encode(), raw)
        assert answer.status != 500
        if "xml" in answer.headers.get("Content-Type", ""):
            etree.fromstring(answer.body)
        return answer.status

    variants = [list(_http_variants(*each)) for each in calls.HTTP]
    assert [(good[:2], status) for good, *_ in variants if (status := send(good)) >= 300] == []
    for request in _some(each for _, *others in variants for each in others):
        attempt(send, request)


def test_imap(alice, fill, attempt):
    def opened():
        return connect(alice, "ENABLE QRESYNC UTF8=ACCEPT", "SELECT INBOX")

    wire = opened()

    def send(command):
        nonlocal wire
        wire.send(b"t %b\r\n" % fill(command).encode(errors="surrogateescape"))
        status = wire.answer()[-1]
        if not status or command.startswith("SELECT"):
            wire = opened()
        assert status and "SERVERBUG" not in status
        return status

    assert [(c, s) for c in calls.IMAP if not (s := send(_plain(c))).startswith("OK")] == []
    texts = *_TEXTS, "\udcff", "a/" * 40
    literals = [f"{{{len(text.encode(errors='surrogateescape'))}+}}\r\n{text}" for text in texts]
    dates = (
        "1-Jan-0001",
        "31-Dec-9999",
        '" 1-Jan-0001 00:00:00 +2359"',
        '"31-Dec-9999 23:59:59 -2359"',
    )
    values = *(str(each) for each in (*_NUMBERS, 2**32 - 1)), _TEXTS[-1], *literals, *dates
    for command in _some(each for good in calls.IMAP for each in _spellings(good, values)):
        attempt(send, command)
