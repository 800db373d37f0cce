"""Durations, sizes and times as people type them. A ValueError says what would be understood."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

from storage.clock import DAY, HOUR, MINUTE, SECOND

OFF = ("off", "none", "no", "false", "disabled")

_NUMBER = r"(\d{1,18}(?:\.\d{1,18})?|\.\d{1,18})"
_UNITS = {
    name: length
    for length, names in (
        (1, "ms millisecond milliseconds"),
        (SECOND, "s sec secs second seconds"),
        (MINUTE, "m min mins minute minutes"),
        (HOUR, "h hr hrs hour hours"),
        (DAY, "d day days"),
        (7 * DAY, "w wk wks week weeks"),
        (30 * DAY, "mo month months"),
        (365 * DAY, "y yr yrs year years"),
    )
    for name in names.split()
}
_TERM = re.compile(rf"{_NUMBER}[ -]?([A-Za-z]+)(?:, | and | )?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ISO_DURATION = re.compile(r"P(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?", re.I)
_LONGEST = 1000 * 365 * DAY
_SIZE = re.compile(rf"{_NUMBER} ?(?:([kmgtp])(ib|i|b)?|b|bytes?)?")
_LARGEST = 2**53 - 1
_ZONE = re.compile(r"(?<=[\dm]) ?(?:(?:utc|gmt|z)|(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?)$")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M%p", "%I %p", "%I%p")


def _tidy(text: str) -> str:
    return " ".join(text.split())


def is_off(text: str) -> bool:
    return text.strip().lower() in OFF


def parse_switch(text: str) -> bool:
    if is_off(text) or text.strip() == "0":
        return False
    if text.strip().lower() in ("on", "yes", "true", "enabled", "1"):
        return True
    raise ValueError("write on or off")


def parse_count(text: str) -> int:
    if not re.fullmatch(r"\d{1,15}|\d{1,3}([,_ ]\d{3}){1,4}", _tidy(text)):
        raise ValueError("write a whole number")
    return int(re.sub(r"\D", "", text))


def parse_duration(text: str) -> int:
    text = _THOUSANDS.sub("", _tidy(text))
    if iso := _ISO_DURATION.fullmatch(text):
        terms = [(n, unit) for n, unit in zip(iso.groups(), "wdhms", strict=True) if n]
    else:
        terms = [] if _TERM.sub("", text) else _TERM.findall(text)
    if any(unit == "M" for _, unit in terms):
        raise ValueError("M could be minutes or months: write min or months")
    if not terms or any(unit.lower() not in _UNITS for _, unit in terms):
        raise ValueError("write a duration with its unit, like 30d, 12 hours or 1 year")
    length = int(sum(Decimal(number) * _UNITS[unit.lower()] for number, unit in terms))
    if length > _LONGEST:
        raise ValueError("a duration is at most 1000 years")
    return length


def parse_retention(text: str) -> int | None:
    """None is off."""
    if is_off(text):
        return None
    if (length := parse_duration(text)) < SECOND:
        raise ValueError("write at least 1s, or off")
    return length


def parse_size(text: str) -> int:
    """GB is a power of 1000. GiB is a power of 1024, and so is a bare G, as in Unix tools."""
    if not (found := _SIZE.fullmatch(_tidy(text).lower())):
        raise ValueError("write a size like 500MB, 1.5GB or 2 GiB")
    number, prefix, suffix = found.groups()
    power = "kmgtp".index(prefix) + 1 if prefix else 0
    if not power and "." in number:
        raise ValueError("write a whole number of bytes, or add a unit like MB")
    size = int(Decimal(number) * (1000 if suffix == "b" else 1024) ** power)
    if size > _LARGEST:
        raise ValueError("a size is under 8 PiB")
    return size


def parse_time(text: str, now: int, *, end: bool = False) -> int:
    """A time with no zone is local. A day with no time is its start, or with `end` its end."""
    with suppress(ValueError):
        length = re.sub(r"(?i) ago$", "", re.sub(r"(?i)^an? ", "1 ", _tidy(text)))
        return max(0, now - parse_duration(length))
    text = _tidy(text).lower()
    if text == "now":
        return now
    today = datetime.fromtimestamp(now / SECOND, UTC).astimezone().date()
    for word, day in (("today", today), ("yesterday", today - timedelta(days=1))):
        text = text.replace(word, day.isoformat())
    for back in range(1, 8):
        day = today - timedelta(days=back)
        text = re.sub(rf"^last ({day:%A}|{day:%a})\b".lower(), day.isoformat(), text)
    if re.match(r"\d\d?:\d\d|\d\d? ?[ap]m", text):
        text = f"{today} {text}"
    if re.match(r"\d\d?[/.-]\d\d?[/.-]\d", text):
        raise ValueError("the day could be taken for the month: write the year first, 2026-03-14")
    with suppress(ValueError, OverflowError, OSError):
        moment, whole_day = _moment(text)
        return round((moment + timedelta(days=whole_day and end)).timestamp() * SECOND)
    raise ValueError("write a time like 2026-03-14, '2026-03-14 09:30 UTC' or '2h ago'")


def _moment(text: str) -> tuple[datetime, bool]:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ", "", text.replace(", ", " "))
    text = re.sub(r"(?<=\d)t(?=\d)| at ", " ", text)
    zone = None
    # The end of 2026-03-14 is no offset: only a time of day can have one.
    if (found := _ZONE.search(text)) and (not found[1] or re.search(r":|[ap]m", text)):
        offset = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        zone, text = timezone(-offset if found[1] == "-" else offset), text[: found.start()]
    for date in _DATES:
        for form in (date, *(f"{date} {clock}" for clock in _CLOCKS)):
            with suppress(ValueError):
                return datetime.strptime(text, form).replace(tzinfo=zone), form == date
    return datetime.fromisoformat(text).replace(tzinfo=zone), " " not in text


def show_duration(length: int | None) -> str:
    if length is None:
        return "off"
    words = []
    for name in ("day", "hour", "minute", "second", "millisecond"):
        count, length = divmod(length, _UNITS[name])
        if count:
            words.append(counted(count, name))
    return " ".join(words) or "0 seconds"


def show_time(instant: int) -> str:
    return f"{datetime.fromtimestamp(instant / SECOND, UTC).astimezone():%Y-%m-%d %H:%M}"


def show_date(date: str) -> str:
    """A date as JMAP writes it, in local time. One in the year 9999 may have no local form."""
    if date.startswith("9999"):
        return date[:10]
    return show_time(int(datetime.fromisoformat(date).timestamp()) * SECOND)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
