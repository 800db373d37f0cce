"""What comes over HTTP: DAV's XML, header fields, and JMAP's patches, pointers, states and ids."""

import copy
import re
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import orjson
from aiohttp.test_utils import make_mocked_request
from lxml import etree
from multidict import CIMultiDict

from capabilities.blobs.ids import blob_id, parse_blob_id, slice_blob_id
from capabilities.calendars.ical.expansion import Budget
from capabilities.calendars.ical.series import read_object
from capabilities.calendars.ical.zones import UTC
from capabilities.calendars.occurrences import EventIds
from capabilities.contacts.vcard import lines
from capabilities.core import wire
from capabilities.core.patch import apply_patch
from capabilities.core.request import _Results
from capabilities.push.states import decode_marks, encode_marks
from conformance.fuzz.calendars import EVENT, TASK
from conformance.fuzz.cards import CARD, OLDEST
from conformance.fuzz.target import surely, target, wait
from jmapd.dav import xml
from jmapd.dav.caldav import calendar_data
from jmapd.dav.caldav import filters as calendar_filters
from jmapd.dav.caldav.ranges import Scene
from jmapd.dav.carddav import address_data
from jmapd.dav.carddav import filters as card_filters
from jmapd.dav.conditions import Conditions
from jmapd.dav.errors import DavError
from jmapd.dav.if_header import IfHeader
from jmapd.http.blobs import send_file
from jmapd.http.proxies import Proxies
from jmapd.web.language import Reader
from storage.errors import Refusal


@target(
    '<?xml version="1.0" encoding="utf-8"?><a xmlns="DAV:" xml:lang="en">'
    '<x:b xmlns:x="urn:x" c="d&#10;">&lt;&#xe9;<![CDATA[e]]><!-- f --><g xmlns=""/></x:b></a>',
    words="""<!DOCTYPE <!ENTITY SYSTEM [ ]> &a; &#0; xmlns: <xml:a/> utf-16 utf-7 <? ?> } { xml:""",
    refusals=(DavError,),
)
def dav_xml(data):
    for element in list(xml.parse(data).iter())[:8]:
        assert surely(etree.fromstring, xml.serialize(element)).tag == element.tag
        start, end = xml.document_ends(xml.DAV + "prop")
        answer = start + xml.tag(element.tag, xml.escape(text := xml.text_of(element))) + end
        [again] = surely(etree.fromstring, answer.encode())
        assert (again.tag, again.text or "") == (element.tag, text)


_RANGE = 'start="20300301T000000Z" end="20300401T000000Z"'


@target(
    *(
        f'<filter><comp-filter name="VCALENDAR"><comp-filter name="{kind}">{test}'
        "</comp-filter></comp-filter></filter>"
        for kind, test in [
            ("VEVENT", f"<time-range {_RANGE}/>"),
            ("VTODO", f'<comp-filter name="VALARM"><time-range {_RANGE}/></comp-filter>'),
            ("VEVENT", f'<prop-filter name="DTSTAMP"><time-range {_RANGE}/></prop-filter>'),
        ]
    ),
    '<filter test="allof"><prop-filter name="TEL"><text-match match-type="ends-with" '
    'collation="i;octet" negate-condition="yes">5</text-match><param-filter name="TYPE">'
    "<is-not-defined/></param-filter></prop-filter></filter>",
    f'<data><expand {_RANGE}/><comp name="VCALENDAR"><allprop/><comp name="VEVENT">'
    '<prop name="UID" novalue="yes"/></comp></comp></data>',
    f"<data><limit-recurrence-set {_RANGE}/></data>",
    '<data version="4.0"><prop name="N" novalue="yes"/></data>',
    words="00010101T000000Z 99991231T235959Z VALARM VFREEBUSY VJOURNAL <allcomp/> 3.0",
    refusals=(DavError,),
)
def dav_query(data):
    def under(namespace):
        root = xml.parse(b'<a xmlns="%b">%b</a>' % (namespace[1:-1].encode(), data))
        return root[0] if len(root) else None

    element = under(xml.CALDAV)
    for stored in EVENT, TASK:
        with suppress(DavError):
            found = calendar_filters.read_filter(element)
            surely(found.passes, Scene(read_object(stored), UTC, Budget(2000)))
        with suppress(DavError):
            form = calendar_data.Form.read(element)
            assert surely(form.applied, stored, UTC, Budget(2000)).endswith(b"END:VCALENDAR\r\n")
    element = under(xml.CARDDAV)
    with suppress(DavError):
        if passes := card_filters.read_filter(element):
            surely(passes, lines.parse(CARD).lines)
    with suppress(DavError):
        form = address_data.Form.read(SimpleNamespace(headers={}), element)
        assert surely(form.rewritten, OLDEST).endswith("END:VCARD\r\n")


@cache
def _request():
    request = make_mocked_request("HEAD", "/").clone(host="a")
    request.protocol.guest = SimpleNamespace(address="127.0.0.1", is_secure=False)
    return request


_FIELDS = "Range", "If-None-Match", "If-Modified-Since", "Accept"
_FIELDS += "X-Forwarded-For", "X-Forwarded-Proto"


@target(
    '</a> (Not <urn:b> [W/"c"]) (["d"])',
    "bytes=2-5",
    'W/"a", b',
    "Tue, 05 Mar 2024 10:00:00 GMT",
    "192.0.2.1:80, [::ffff:127.0.0.1%a]:1",
    "de-CH, en;q=0.5",
    "text/vcard; version=4.0",
    words="( ) < > [ ] * - =-0 ;q= _ ..",
    form="text",
)
def http_fields(text):
    text = re.sub("[\0\r\n]", "", text)[:8190]
    with suppress(DavError):
        IfHeader(text).check(lambda _: ("d", ["urn:b"]))
    # `clone` cannot take the bytes that are not UTF-8, which a real request can have.
    (request := _request().clone())._headers = CIMultiDict((name, text) for name in _FIELDS)
    with suppress(DavError):
        Conditions(request).check("a", 1000)
    with suppress(DavError):
        assert address_data.accepted_version(request, CARD) in (None, "3.0", "4.0")
    assert re.fullmatch("[0-9a-f.:]+", Proxies(["127.0.0.1"]).client_of(request).address)
    answer = wait(send_file(request, None, 10, text, text))
    assert all(value.isascii() and value.isprintable() for value in answer.headers.values())
    if answer.status == 206:
        first, last = map(int, re.findall("[0-9]+", answer.headers["Content-Range"])[:2])
        assert 0 <= first <= last < 10 and answer.content_length == last - first + 1
    assert Reader(text, text, 0).moment("2024-03-05T10:00:00Z")


@target(
    {
        "record": {"a": {"b": {"c": 1}, "d/~": [1]}, "e": True},
        "patch": {"a/b/c": None, "a/d~1~0": 2, "e": 1},
        "path": "/a/d~1~0/0",
    },
    {"record": {"list": [{"ids": [1]}, {"ids": 2}]}, "patch": {}, "path": "/list/*/ids"},
    words="/ ~ ~0 ~1 * /* /0 /-",
    refusals=(Refusal,),
    form="json",
)
def jmap_patch(given):
    match given:
        case {"record": dict(record), "patch": dict(patch), "path": path}:
            before = copy.deepcopy(record)
            changed = apply_patch(record, patch)
            assert record == before
            assert changed.keys() <= {
                p.split("/")[0].replace("~1", "/").replace("~0", "~") for p in patch
            }
            results = _Results()
            results.responses.append(("A/get", record, "0"))
            orjson.dumps(results.resolve({"#a": {"resultOf": "0", "name": "A/get", "path": path}}))


@target(
    *("B1x2-0_9b6-1_2n1", "s1-2-3_v", "V1x2", "V1x2_20300304T180000", "1-2-3-v.4-5-6-"),
    *("2024-03-05T10:00:00.5+01:00", "2024-03-05"),
    words="- _ x 0001-01-01T00:00:00+23:59 9999-12-31T23:59:59-23:59",
    form="text",
)
def jmap_ids(text):
    for ids in wire.ACCOUNT_IDS, EventIds("V", 1):
        if (number := ids.decode(text)) is not None:
            assert ids.decode(ids.encode(number)) == number
    if found := parse_blob_id(1, text):
        again = blob_id(1, found[0])
        for each in found[1]:
            again = slice_blob_id(again, each)
        assert parse_blob_id(1, again) == found
    with suppress(Refusal):
        position = wire.decode_state(text, 1, 9, "v")
        assert surely(wire.decode_state, wire.encode_state(1, position, "v"), 1, 9, "v") == position
    assert decode_marks(encode_marks(marks := decode_marks(text))) == marks
    if (instant := wire.parse_date(text)) is not None:
        assert wire.parse_date(wire.utc_date(instant)) == instant - instant % 1000
    with suppress(Refusal):
        wire.parse_bound("until", text, end=True)
