"""jmapd beside Radicale, as a Markdown table. It needs the `bench` extra.

Both servers run at once and are measured in turns, so that other load falls on them alike. Each
figure is a median, after one round that fills the servers' caches.
"""

import argparse
import re
import statistics
import tempfile
from datetime import date, timedelta
from itertools import count
from pathlib import Path

from benchmarks.clients import Dav
from benchmarks.servers import Jmapd, Radicale
from benchmarks.tables import print_table
from benchmarks.timing import seconds

_ROUNDS = 5
_AT_ONCE = 100
_CARDDAV = "urn:ietf:params:xml:ns:carddav"
_CALDAV = "urn:ietf:params:xml:ns:caldav"
_BERLIN = (
    *("BEGIN:VTIMEZONE", "TZID:Europe/Berlin", "BEGIN:DAYLIGHT", "DTSTART:19810329T020000"),
    *("RRULE:FREQ=YEARLY;BYMONTH=3;BYDAY=-1SU", "TZOFFSETFROM:+0100", "TZOFFSETTO:+0200"),
    *("END:DAYLIGHT", "BEGIN:STANDARD", "DTSTART:19961027T030000"),
    *("RRULE:FREQ=YEARLY;BYMONTH=10;BYDAY=-1SU", "TZOFFSETFROM:+0200", "TZOFFSETTO:+0100"),
    *("END:STANDARD", "END:VTIMEZONE"),
)
_FOUND = {}


def vcard(number, note="Met at the fair"):
    lines = (
        *("BEGIN:VCARD", "VERSION:3.0", f"UID:card-{number}"),
        *(f"FN:Zoë Müller {number}", f"N:Müller {number};Zoë;;;", f"ORG:Firm {number % 97};Sales"),
        *(f"EMAIL;TYPE=work:zoe{number}@example.net", f"TEL;TYPE=cell:+49 30 555{number:05}"),
        *(f"ADR;TYPE=home:;;Lindenweg {number};Berlin;;10115;Germany", "BDAY:1980-04-01"),
        *(f"NOTE:{note}", "END:VCARD", ""),
    )
    return "\r\n".join(lines).encode()


def sync_cards(client, url, token=""):
    """As a phone does: ask what changed, and fetch that in batches. Give the cards and a token."""
    asked = f"<sync-token>{token}</sync-token><sync-level>1</sync-level><prop><getetag/></prop>"
    changes = client.report(url, f'<sync-collection xmlns="DAV:">{asked}</sync-collection>')
    hrefs = [href.text for href in changes.iterfind("{DAV:}response/{DAV:}href")]
    cards = []
    for start in range(0, len(hrefs), _AT_ONCE):
        listed = "".join(f"<href>{href}</href>" for href in hrefs[start : start + _AT_ONCE])
        found = client.report(
            url,
            f'<C:addressbook-multiget xmlns="DAV:" xmlns:C="{_CARDDAV}">'
            f"<prop><getetag/><C:address-data/></prop>{listed}</C:addressbook-multiget>",
        )
        cards += (each.text for each in found.iter(f"{{{_CARDDAV}}}address-data"))
    return cards, changes.findtext("{DAV:}sync-token")


def contacts(server, size):
    """Fill an address book. Each piece of work does its round, and gives the seconds that count."""
    client, edits = Dav(server), count()
    url = server.fill(client, "contacts", {f"card-{n}.vcf": vcard(n) for n in range(size)})

    def timed_sync(expected, token=""):
        cards = []
        took = seconds(lambda: cards.extend(sync_cards(client, url, token)[0]))
        assert len(cards) == expected and all("Müller" in each for each in cards)
        return took

    def one_change():
        token = client.sync_token(url)
        client.put(f"{url}card-0.vcf", vcard(0, f"Edit {next(edits)}"))
        return timed_sync(1, token)

    return {
        f"First sync of {size:,} contacts": lambda: timed_sync(size),
        f"One-change sync of {size:,} contacts": one_change,
    }


def event(number):
    """Spread over five years. One in twenty recurs weekly, and one in a hundred without end."""
    day = date(2026, 1, 1) + timedelta(number * 7919 % 1826)
    rule = "FREQ=WEEKLY" + ";COUNT=20" * bool(number % 100)
    lines = (
        *("BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//bench//EN", *_BERLIN, "BEGIN:VEVENT"),
        *(f"UID:event-{number}", "DTSTAMP:20260101T000000Z", f"SUMMARY:Meeting {number}"),
        f"DTSTART;TZID=Europe/Berlin:{day:%Y%m%d}T{8 + number % 10:02}0000",
        f"DTEND;TZID=Europe/Berlin:{day:%Y%m%d}T{9 + number % 10:02}0000",
        *[f"RRULE:{rule}"] * (number % 20 == 0),
        *(f"LOCATION:Room {number % 40}", "DESCRIPTION:Bring the figures", "BEGIN:VALARM"),
        *("ACTION:DISPLAY", "DESCRIPTION:Soon", "TRIGGER:-PT10M", "END:VALARM", "END:VEVENT"),
        *("END:VCALENDAR", ""),
    )
    return "\r\n".join(lines).encode()


def calendars(server, size):
    client = Dav(server)
    url = server.fill(client, "calendars", {f"event-{n}.ics": event(n) for n in range(size)})
    month = '<C:time-range start="20280601T000000Z" end="20280701T000000Z"/>'
    query = (
        f'<C:calendar-query xmlns="DAV:" xmlns:C="{_CALDAV}">'
        '<prop><getetag/><C:calendar-data/></prop><C:filter><C:comp-filter name="VCALENDAR">'
        f'<C:comp-filter name="VEVENT">{month}</C:comp-filter></C:comp-filter></C:filter>'
        "</C:calendar-query>"
    )

    def timed_query():
        found = []
        took = seconds(
            lambda: found.extend(client.report(url, query, 1).iter(f"{{{_CALDAV}}}calendar-data"))
        )
        uids = {re.search(r"UID:(\S+)", each.text)[1] for each in found}
        assert uids and uids == _FOUND.setdefault(size, uids), "The servers disagree"
        return took

    return {f"A month of {size:,} events": timed_query}


WORKLOADS = {"contacts": contacts, "calendars": calendars}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5000)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--database", help="an empty PostgreSQL database for jmapd")
    arguments = parser.parse_args()
    options = ["--database", arguments.database] if arguments.database else []
    times = {"jmapd": {}, "radicale": {}}
    with (
        tempfile.TemporaryDirectory() as folder,
        Jmapd(Path(folder, "jmapd"), *options) as ours,
        Radicale(Path(folder, "radicale")) as theirs,
    ):
        for workload in map(WORKLOADS.get, arguments.workloads):
            pieces = [workload(server, arguments.size) for server in (ours, theirs)]
            for work in pieces[0]:
                rounds = [[each[work]() for each in pieces] for _ in range(_ROUNDS + 1)][1:]
                for name, took in zip(times, zip(*rounds, strict=True), strict=True):
                    times[name][work] = statistics.median(took)
    pairs = {work: [1000 * each[work] for each in times.values()] for work in times["jmapd"]}
    rows = [[work, own, other, other / own] for work, (own, other) in pairs.items()]
    print_table(["Work (ms)", "jmapd", "Radicale", "Radicale ÷ jmapd"], rows)


if __name__ == "__main__":
    main()
