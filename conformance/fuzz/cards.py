"""vCard, and the conversions to and from JSContact."""

from contextlib import suppress

import orjson

from capabilities.contacts.kind import content_of, searchable_fields
from capabilities.contacts.records import _drafted
from capabilities.contacts.vcard.lines import BadCard, parse, with_uid
from capabilities.contacts.vcard.reading import Reading
from capabilities.contacts.vcard.writing import write
from conformance.fuzz.target import check_storable, crlf, surely, target
from storage.errors import Refusal

CARD = crlf("""\
BEGIN:VCARD
VERSION:4.0
UID:urn:uuid:a
KIND:group
FN;LANGUAGE=en;ALTID=1:Ada\\, Lady
N;SORT-AS="L,A";JSCOMPS=";1;0":Lovelace;Ada;A,B;Dr.;;;
NICKNAME:a,b
ORG;SORT-AS=a:Engines;Unit
TITLE:Writer
EMAIL;TYPE=work;PREF=1;PROP-ID=e:a@example.org
TEL;VALUE=uri;TYPE="cell,voice":tel:+1-555
ADR;LABEL="a^nb";GEO="geo:1,2";TZ=Europe/London;CC=GB:;;1 Road;London;;N1;UK
BDAY;CALSCALE=gregorian:--1210
ANNIVERSARY:18350708T100000Z
BIRTHPLACE:London
GENDER:F
GRAMGENDER:feminine
PRONOUNS:she
LANG:en
IMPP;SERVICE-TYPE=a:xmpp:a@b
MEMBER:urn:uuid:b
RELATED;TYPE=friend:urn:uuid:c
HOBBY;LEVEL=high;INDEX=1:a
NOTE;AUTHOR-NAME=a;CREATED=20240305T100000Z:a\\nb
PHOTO:data:image/png;base64,QUJD
CATEGORIES:a,b
REV:20240305T100000Z
JSPROP;JSPTR="example.org:a":{"b":1}
END:VCARD
""")
_OLDER = crlf("""\
BEGIN:VCARD
VERSION:3.0
N:B;A;;;
item1.URL;type=pref:https://example.org
item1.X-ABLabel:_$!<HomePage>!$_
item2.X-ABDATE;X-APPLE-OMIT-YEAR=1604:1604-03-05
X-ADDRESSBOOKSERVER-KIND:group
X-SOCIALPROFILE;type=a;x-user=b:c
X-PHONETIC-FIRST-NAME:a
GEO:1.5;2
TZ:-05:00
PHOTO;ENCODING=b;TYPE=JPEG:QUJD
 RA==
END:VCARD
""")
OLDEST = crlf("""\
BEGIN:VCARD
VERSION:2.1
N;CHARSET=ISO-8859-1;ENCODING=QUOTED-PRINTABLE:M=FC=
ller;A
TEL;WORK;FAX:1
LABEL;HOME:a
AGENT:
BEGIN:VCARD
FN:b
END:VCARD
END:VCARD
""")
_WORDS = """;CHARSET= utf-16 utf-7 idna ;VALUE= text ;PREF= ;ALTID=1 ;PHONETIC=ipa ;JSCOMPS= ;TYPE=
    ;DERIVED=TRUE ;PROP-ID= data: =00 \\n \\ ^n " , ; : / ~ 00000000 99991231T235959-2359 name"""


def _use(data):
    """All that is done with a stored card. None of it may fail."""
    reading = Reading(parse(data))
    orjson.dumps(reading.card)
    check_storable(content_of(reading.card).facts)
    searchable_fields(data, None)
    return reading


@target(CARD, _OLDER, OLDEST, words=_WORDS, refusals=(BadCard,), form="lines")
def vcard(data):
    Reading(parse(data))
    reading = surely(_use, data)
    assert surely(_use, with_uid(data, "new")).card["uid"] == "new"
    for version in "3.0", "4.0":
        with suppress(BadCard):
            surely(_use, write(reading.card, reading, version))


@target(
    *(Reading(parse(each)).card for each in (CARD, _OLDER, OLDEST)),
    words=_WORDS,
    refusals=(Refusal,),
    form="json",
)
def jscontact(card):
    if isinstance(card, dict):
        given = {name: value for name, value in card.items() if value is not None}
        card = {"@type": "Card", "version": "1.0", "uid": "a"} | given
        for old in None, Reading(parse(CARD)):
            data, _ = _drafted(card, card, old)
            assert surely(_use, data).card.keys() >= {"@type", "uid"}
