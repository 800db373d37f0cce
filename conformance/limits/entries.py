"""Calendars, events, address books and cards."""

import json
import time
from datetime import date, timedelta

from capabilities.core.wire import utc_date
from conformance.limits.asking import (
    called,
    created,
    last_created,
    names,
    status,
    updated,
    whole_if,
)
from conformance.limits.page import CUT, OK, Section
from tests.harness import calendars, contacts
from tests.harness.calendars import add_event, calendar_id, ics
from tests.harness.contacts import book_id, vcard
from tests.harness.push import EventSource
from tests.harness.sharing import principal

INVALID = "invalidProperties"
_START = "DTSTART:20300101T000000Z"


def _put_event(user, data):
    return status(calendars.put(user, calendars.calendar_url(user) + "a.ics", data))


def _put_card(user, data):
    return status(contacts.put(user, contacts.book_url(user) + "a.vcf", data))


both = Section("Calendars and address books")


@both(
    "Calendars in",
    "overQuota",
    lowered=("capabilities.entries.collections.MAX_COLLECTIONS", 3),
    at=False,
    reachable=True,
)
def _(user, count):
    return last_created(user, "Calendar", [{"name": name} for name in names(count - 1)])


both("The name of", INVALID, lambda u, n: created(u, "AddressBook", name="a" * n))
both("Its description", INVALID, lambda u, n: created(u, "Calendar", name="a", description="a" * n))
for _put, _make in (
    (_put_event, lambda text: ics(_START, f"X-A:{text}")),
    (_put_card, lambda text: vcard("a", f"X-A:{text}")),
):
    both(
        "An event, a task",
        "max-resource-size",
        lambda u, n, put=_put, make=_make: put(u, make("." * (n - len(make(""))))),
        costly=True,
    )
both("A UID", 403, lambda u, n: _put_card(u, vcard(uid="a" * n)))


@both(
    "Events or cards",
    "rateLimit",
    lowered=("capabilities.entries.drafting.MAX_BYTES_IN_CALL", 1000),
    at=False,
)
def _(user, size):
    card = {"addressBookIds": {book_id(user): True}, "name": {"full": "a" * size}}
    return called(user, "ContactCard/set", create={"a": card, "b": card})


events = Section("Events")
BAD_EVENT = "valid-calendar-data"


def _days(count):
    return [f"{date(2030, 1, 2) + timedelta(number):%Y%m%d}T000000Z" for number in range(count)]


def _overrides(count):
    between = "END:VEVENT\r\nBEGIN:VEVENT\r\nUID:one"
    return [f"{between}\r\nRECURRENCE-ID:{day}\r\nDTSTART:{day}" for day in _days(count)]


def _zoned(*lines, zones=1, parts=1):
    part = "BEGIN:STANDARD\r\nDTSTART:{}0101T000000\r\nTZOFFSETFROM:+0107\r\nTZOFFSETTO:+0107\r\n"
    inside = "".join(part.format(1500 + n) + "END:STANDARD\r\n" for n in range(parts))
    defined = "".join(
        f"BEGIN:VTIMEZONE\r\nTZID:{name}\r\n{inside}END:VTIMEZONE\r\n" for name in names(zones)
    )
    dates = (f"RDATE;TZID={name}:20300102T000000" for name in names(zones))
    data = ics("DTSTART;TZID=a0:20300101T000000", *dates, *lines)
    return data.replace(b"BEGIN:VEVENT", f"{defined}BEGIN:VEVENT".encode())


def _event_of(build):
    return lambda user, size: _put_event(user, ics(_START, *build(size)))


events("Lines of", BAD_EVENT, _event_of(lambda n: ["A:"] * (n - 8)), at=False)
events("Levels of", BAD_EVENT, _event_of(lambda n: ["BEGIN:A"] * (n - 2) + ["END:A"] * (n - 2)))
events("Participants", "max-attendees-per-instance", _event_of(lambda n: names(n, "ATTENDEE:a:")))
events("Changed occurrences", BAD_EVENT, _event_of(_overrides), at=False)
events(
    "The event's lines",
    BAD_EVENT,
    _event_of(lambda n: ["A:"] * (n // 100 - 3) + _overrides(99)),
    step=100,
)
events("Added and", BAD_EVENT, _event_of(lambda n: [f"EXDATE:{','.join(_days(n))}"]), at=False)
events("Zones that", BAD_EVENT, lambda u, n: _put_event(u, _zoned(zones=n)))
events("STANDARD and", BAD_EVENT, lambda u, n: _put_event(u, _zoned(parts=n)))


@events("Years that", BAD_EVENT, at=False)
def _(user, count):
    dates = ",".join(f"{2030 + number}0601T000000" for number in range(count))
    return _put_event(user, _zoned(f"EXDATE;TZID=a0:{dates}"))


def _alerts(count, **more):
    return {name: {"trigger": {"offset": "-PT5M"}} | more for name in names(count)}


@events("A calendar's default", INVALID, step=64)
def _(user, size):
    alerts = _alerts(1, **{"example.org:a": "a" * (size - 100)})
    return updated(user, "Calendar", calendar_id(user), {"defaultAlertsWithTime": alerts})


def _sharee(owner):
    sharee = owner.server.new_user()
    calendars.share_calendar(owner, sharee, *calendars.WRITE_ALL)
    sharee.account_id = owner.account_id
    return sharee


@events("A sharee's own", "tooLarge", step=128)
def _(user, size):
    id_ = add_event(user)
    return updated(_sharee(user), "CalendarEvent", id_, {"keywords": {"a" * (size - 100): True}})


@events("All sharees'", "tooLarge", at=False, costly=True)
def _(user, size):
    id_, own = add_event(user), {"keywords": {"a" * (size // 9): True}}
    *taken, last = [updated(_sharee(user), "CalendarEvent", id_, own) for _ in range(9)]
    assert set(taken) == {OK}
    return last


def _notified_of_all(user, count):
    return whole_if(len(user.call("CalendarEventNotification/query")["ids"]) == count)


@events("Event notifications", CUT, lowered=("capabilities.calendars.notices.MAX_KEPT", 2))
def _(user, count):
    sharee = _sharee(user)
    for _ in range(count):
        add_event(sharee)
    return _notified_of_all(user, count)


@events(
    "Events in a change",
    CUT,
    lowered=("capabilities.calendars.notices.MAX_AT_ONCE", 2),
    reachable=True,
)
def _(user, count):
    ids = [add_event(user) for _ in range(count)]
    _sharee(user).call("CalendarEvent/set", destroy=ids)
    return _notified_of_all(user, count)


def _later(days):
    return f"{date(2030, 1, 1) + timedelta(days)}T00:00:00"


def _expanded(user, days, *rules):
    for name, rule in zip(names(len(rules)), rules, strict=True):
        calendars.store(user, ics(_START, f"RRULE:{rule}", uid=name), name)
    span = {"after": "2029-12-31T00:00:00", "before": _later(days - 1)}
    return called(user, "CalendarEvent/query", filter=span, expandRecurrences=True)


CANNOT = "cannotCalculateOccurrences"
events("The span of an", "expandDurationTooLarge", _expanded)


@events(
    "Its occurrences",
    CANNOT,
    lowered=("capabilities.calendars.search.MAX_OCCURRENCES", 5),
    reachable=True,
)
def _(user, count):
    """Of several events, since one alone would pass its own limit first."""
    shares = filter(None, ((count + at) // 20 for at in range(20)))
    return _expanded(user, 30, *(f"FREQ=MINUTELY;COUNT={share}" for share in shares))


def _never(steps):
    """A rule that tries a time every minute, and hardly ever yields one."""
    return steps // 1440 + 3, "FREQ=MINUTELY;BYSECOND=1;BYSETPOS=2"


events(
    "Dates and times tried in expanding", CANNOT, lambda u, n: _expanded(u, *_never(n)), at=False
)


events(
    "Dates and times tried in one",
    CANNOT,
    lambda u, n: _expanded(u, 60, *[_never(0)[1]] * (n // 150_000 + 1)),
    at=False,
    costly=True,
)


def _going_off(user, alerts):
    """The names of those that are pushed before the alert of a later event."""
    with EventSource(user, "types=CalendarAlert") as source:
        for seconds, its in (2, alerts), (3, {"end": _NOW}):
            start = utc_date(int(time.time() + seconds) * 1000).removesuffix("Z")
            add_event(user, start=start, timeZone="Etc/UTC", alerts=its)
        return list(iter(lambda: source.next()["data"]["alertId"], "end"))


_NOW, _LATER = {"trigger": {"offset": "PT0S"}}, {"trigger": {"offset": "P1D"}}


@events("Alerts of one occ", CUT, costly=True)
def _(user, count):
    return whole_if(_going_off(user, dict.fromkeys(names(count - 1), _LATER) | {"z": _NOW}))


@events("Alerts of one event", CUT, costly=True)
def _(user, count):
    return whole_if(len(_going_off(user, dict.fromkeys(names(count), _NOW))) == count)


@events("The span of `P", "tooLarge")
def _(user, days):
    span = {"utcStart": f"{_later(0)}Z", "utcEnd": f"{_later(days)}Z"}
    return called(user, "Principal/getAvailability", id=principal(user), **span)


@events("A file for", "requestTooLarge", at=False)
def _(user, size):
    return called(user, "CalendarEvent/parse", blobIds=[user.upload(ics(_START).ljust(size))])


@events("Its lines", "notParsable", at=False)
def _(user, count):
    blob_id = user.upload(ics(_START) * 8 + ics(*["A:"] * (count - 71), kind="A"))
    return (
        "notParsable" if user.call("CalendarEvent/parse", blobIds=[blob_id])["notParsable"] else OK
    )


cards = Section("Cards")
BAD_CARD = "valid-address-data"


def _card_of(build):
    return lambda user, size: _put_card(user, vcard("a", *build(size)))


cards("Lines of", BAD_CARD, _card_of(lambda n: ["NOTE:a", *[" a"] * (n - 6)]))
cards("Its properties", BAD_CARD, _card_of(lambda n: ["A:"] * (n - 3)), at=False)
cards(
    "Its values",
    BAD_CARD,
    _card_of(lambda n: [f"NICKNAME:{','.join('a' * 100)}"] * (n // 100 + 1)),
    at=False,
)
cards("Parameters", BAD_CARD, _card_of(lambda n: [f"A;{'=b;'.join(names(n))}=b:c"]))
cards("A property's name", BAD_CARD, _card_of(lambda n: ["A;B=".ljust(n - 1, "c") + ":d"]))


@cards("Values in one", CUT)
def _(user, count):
    contacts.store(user, vcard("a", f"N:{','.join(names(count))};;;;"))
    return whole_if(len(contacts.cards(user)[0]["name"]["components"]) == count)


def _card(user, **values):
    return created(user, "ContactCard", addressBookIds={book_id(user): True}, **values)


@cards("Media", INVALID)
def _(user, count):
    photo = {"kind": "photo", "uri": "https://example.org/a"}
    return _card(user, media=dict.fromkeys(names(count), photo))


@cards("Nesting", INVALID)
def _(user, depth):
    return _card(user, **{"example.org:a": json.loads("[" * depth + "]" * depth)})
