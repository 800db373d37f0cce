"""iCalendar, its recurrence rules and zones, and the conversions to and from JSCalendar."""

from contextlib import suppress
from itertools import islice

import orjson

from capabilities.calendars import objects
from capabilities.calendars.editing import _written
from capabilities.calendars.ical.expansion import Budget, CannotExpand
from capabilities.calendars.ical.series import read_object
from capabilities.calendars.ical.syntax import Invalid, parse
from capabilities.calendars.ical.times import from_iso
from capabilities.calendars.ical.zones import UTC, named
from capabilities.calendars.jscalendar import shape
from capabilities.calendars.jscalendar.reading import to_jscalendar
from capabilities.calendars.triggers import triggers
from conformance.fuzz.target import check_storable, crlf, surely, target
from storage.errors import Refusal

EVENT = crlf("""\
BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:a
DTSTAMP:20300102T101501Z
CREATED:20300102T101501Z
DTSTART;TZID=Europe/Berlin:20300304T180000
DTEND;TZID=Asia/Tokyo:20300305T193000
RRULE:FREQ=WEEKLY;BYDAY=MO,TU;UNTIL=20300408T215959Z
EXDATE;TZID=Europe/Berlin:20300318T180000
RDATE;VALUE=PERIOD:20300501T100000Z/PT1H
SUMMARY;LANGUAGE=de:Chor\\, Mühle
LOCATION:Saal
GEO:52.4;13.05
CATEGORIES:a,b
PRIORITY:5
SEQUENCE:1
CLASS:PRIVATE
ORGANIZER;CN="A ^'a^'":mailto:a@example.org
ATTENDEE;ROLE=CHAIR;PARTSTAT=ACCEPTED;DELEGATED-TO="mailto:c@d":mailto:b@example.org
ATTACH;FMTTYPE=text/plain;SIZE=5:https://example.org/a
CONFERENCE;VALUE=URI;FEATURE=AUDIO;LABEL=a:tel:1
RELATED-TO;RELTYPE=CHILD:b
JSPROP;JSPTR="example.org:a":{"b":1}
BEGIN:VALARM
ACTION:EMAIL
TRIGGER;RELATED=END:-PT30M
END:VALARM
END:VEVENT
BEGIN:VEVENT
UID:a
RECURRENCE-ID;RANGE=THISANDFUTURE:20300311T170000Z
DTSTART;TZID=Europe/Berlin:20300312T190000
DURATION:P1DT1H
END:VEVENT
END:VCALENDAR
""")
_ZONED = crlf("""\
BEGIN:VCALENDAR
BEGIN:VTIMEZONE
TZID:Ours
BEGIN:STANDARD
DTSTART:16011104T020000
RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11
TZOFFSETFROM:-0710
TZOFFSETTO:-0800
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:20200311T020000
RDATE:20300311T020000
TZOFFSETFROM:-0800
TZOFFSETTO:-0710
END:DAYLIGHT
END:VTIMEZONE
BEGIN:VEVENT
UID:a
DTSTART;TZID=Ours:20300304T180000
RRULE:FREQ=DAILY;COUNT=3
END:VEVENT
END:VCALENDAR
""")
TASK = crlf("""\
BEGIN:VCALENDAR
BEGIN:VTODO
UID:b
DTSTART;VALUE=DATE:20300304
DUE;VALUE=DATE:20300305
COMPLETED:20300304T100000Z
BEGIN:VALARM
TRIGGER;VALUE=DATE-TIME:20300304T090000Z
REPEAT:2
DURATION:PT5M
END:VALARM
END:VTODO
END:VCALENDAR
""")
_ALL_DAY = TASK.replace(b"VTODO", b"VEVENT").replace(b"DUE", b"DTEND")
_LAST = _ALL_DAY.replace(b"20300304", b"99991230").replace(b"20300305", b"99991231")
_FIRST = _ALL_DAY.replace(b"20300304", b"00010101").replace(b"20300305", b"00010102")
_WORDS = """00010101T000000 99991231T235959 0001-01-01T00:00:00 9999-12-31T23:59:59 P9999999W -P
    PT0S ;TZID= ;VALUE=DATE Pacific/Kiritimati Etc/GMT+12 +2359 \\n \\ ^n " , ; : / ~"""
_SINCE, _UNTIL = from_iso("2030-01-01T00:00:00"), from_iso("2031-01-01T00:00:00")
_NO_DEFAULTS = {"defaultAlertsWithTime": None, "defaultAlertsWithoutTime": None}


def _use(data):
    """All that is done with a stored object. None of it may fail."""
    series = read_object(data)
    objects.searchable_fields(data, None)
    first, last = series.span()
    with suppress(CannotExpand):
        for since in _SINCE, first:
            found = series.between(since, since + _UNTIL - _SINCE, UTC, Budget(2000))
            assert all(first <= each.begins(UTC) <= last for each in islice(found, 20))
        if series.kind == "VEVENT":
            orjson.dumps(event := to_jscalendar(series))
            zone = named("Pacific/Kiritimati")
            list(islice(triggers(series, event, _NO_DEFAULTS, zone, _SINCE, _UNTIL, _SINCE), 5))
    return series


@target(EVENT, _ZONED, TASK, _LAST, _FIRST, words=_WORDS, refusals=(Invalid,), form="lines")
def icalendar(data):
    [calendar, *_] = parse(data)
    assert surely(parse, bytes(calendar)) == [calendar]
    content = objects.read_content(data)
    check_storable(content.facts)
    series = surely(_use, data)
    if series.kind == "VEVENT":
        with suppress(Refusal):
            edited = _written(to_jscalendar(series) | {"title": "Edited"}, series)
            assert edited.content.uid == content.uid


@target(
    "20300131T090000 FREQ=MONTHLY;INTERVAL=2;BYDAY=-1FR,2MO;BYSETPOS=1,-1;COUNT=9",
    "20300101T090000 FREQ=YEARLY;BYWEEKNO=1,53;BYYEARDAY=-1,1;WKST=SU;UNTIL=20400101",
    "20280229T090000 FREQ=YEARLY;RSCALE=GREGORIAN;SKIP=FORWARD;BYMONTH=2;BYMONTHDAY=29",
    "99991231T230000 FREQ=HOURLY;BYHOUR=23;BYMINUTE=0,59;BYSECOND=60",
    "00010101T000000 FREQ=WEEKLY;BYDAY=SU;WKST=TU",
    words="SECONDLY MINUTELY DAILY WEEKLY BACKWARD ;COUNT= ;INTERVAL= ;BYSETPOS= 366 -53 5L",
    refusals=(Invalid, CannotExpand),
)
def recurrence(data):
    start, _, rule = data.replace(b"\n", b"").replace(b"\r", b"").partition(b" ")
    event = b"BEGIN:VEVENT\nUID:a\nDTSTART:%b\nRRULE:%b\nEND:VEVENT" % (start, rule)
    series = read_object(b"BEGIN:VCALENDAR\n%b\nEND:VCALENDAR\n" % event)
    since = series.first.start.local
    times = list(islice(series.ruled(since, since + 10**9, Budget(20_000)), 12))
    assert times == sorted(set(times))
    if len(times) > 2:
        middle = times[len(times) // 2 :]
        assert list(series.ruled(middle[0], middle[-1], Budget(20_000))) == middle


@target(
    *(to_jscalendar(read_object(each)) for each in (EVENT, _ALL_DAY, _LAST, _FIRST)),
    {
        "uid": "a",
        "start": "2030-03-04T18:00:00",
        "timeZone": "America/New_York",
        "recurrenceRule": {
            "frequency": "monthly",
            "interval": 2,
            "count": 5,
            "byDay": [{"day": "mo", "nthOfPeriod": -1}],
            "byMonth": ["3"],
        },
        "recurrenceOverrides": {"2030-03-25T18:00:00": {"locations/l/name": "b", "title": "c"}},
        "locations": {"l": {"name": "a", "coordinates": "geo:1,2"}},
        "mainLocationId": "l",
        "description": "<p>a</p>",
        "descriptionContentType": "text/html",
        "color": "red",
        "useDefaultAlerts": True,
    },
    words=_WORDS,
    refusals=(Refusal,),
    form="json",
)
def jscalendar(event):
    if isinstance(event, dict):
        given = {name: value for name, value in event.items() if value is not None}
        usual = {"@type": "Event", "version": "2.0", "uid": "a", "updated": "2030-01-01T00:00:00Z"}
        shape.check(event := usual | given, {})
        for pattern in None, read_object(EVENT):
            draft = _written(event, pattern)
            check_storable(draft.content.facts)
            assert len(surely(_use, draft.data).calendar.inner("VEVENT", "VTIMEZONE")) >= 1
