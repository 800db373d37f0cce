import time
from datetime import datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jmapd.values import parse_duration, parse_size, parse_time, show_duration
from storage.clock import DAY, HOUR, MINUTE


def instant(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


NOW = instant("2026-03-14T12:00:00Z")


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_durations_are_read_as_people_type_them():
    for text in ("30d", "30D", "30 days", " 30\xa0Days ", "720h", "P30D", "1 month", "4w2d"):
        assert parse_duration(text) == 30 * DAY, text
    for text in ("1.5h", "90m", "1h30m", "1 hour and 30 minutes", "PT1H30M", "1h, 30 min"):
        assert parse_duration(text) == 90 * MINUTE, text


@pytest.mark.parametrize("text", ["", "30", "-1d", "6M", "1,5h", "P", "P1M", "9999y", "3 dayz"])
def test_a_duration_that_could_mean_something_else_is_refused(text):
    with pytest.raises(ValueError, match=r"duration|months"):
        parse_duration(text)


@settings(derandomize=True, max_examples=50)
@given(st.integers(0, 1000 * 365 * DAY))
@example(7 * 365 * DAY)
def test_a_duration_that_is_shown_reads_back(length):
    assert parse_duration(show_duration(length)) == length


def test_sizes_are_read_as_people_type_them():
    sizes = {"2GB": 2 * 10**9, "2 gb": 2 * 10**9, "2 GiB": 2**31, "2G": 2**31, "1.5MB": 1_500_000}
    for text, size in (sizes | {"4096": 4096, "10 bytes": 10, ".5kB": 500}).items():
        assert parse_size(text) == size, text
    for text in ("", "GB", "-1GB", "1,5GB", "1.000", "2 gigs", "99999PB"):
        with pytest.raises(ValueError, match=r"size|bytes"):
            parse_size(text)


def test_times_are_read_as_people_type_them(in_berlin):
    for text in (
        "2026-03-14T10:00:00Z",
        "2026-03-14t10:00:00.000z",
        "2026-03-14 10:00 UTC",
        "2026-03-14T12:00:00+02:00",
        "2026-03-14 05:00 -0500",
        "2026-03-14 11:00",
        "2026/3/14 11:00",
        "20260314T100000Z",
        "Sat, 14 Mar 2026 10:00:00 +0000",
        "March 14, 2026 at 11am",
        "today 11:00",
        "11:00",
        "2h ago",
        "2 Hours Ago",
        "2h",
    ):
        assert parse_time(text, NOW) == NOW - 2 * HOUR, text


def test_a_day_runs_from_one_local_midnight_to_the_next(in_berlin):
    for text in ("2026-03-29", "29 Mar 2026", "29-Mar-2026", "20260329"):
        assert parse_time(text, NOW) == instant("2026-03-28T23:00Z"), text
        assert parse_time(text, NOW, end=True) == instant("2026-03-29T22:00Z"), text
    assert parse_time("yesterday", NOW) == instant("2026-03-12T23:00Z")


def test_the_last_of_a_weekday_is_before_today(in_berlin):
    assert parse_time("Last Friday at 2pm", NOW) == instant("2026-03-13T13:00Z")
    assert parse_time("last sat", NOW) == instant("2026-03-06T23:00Z")


@pytest.mark.parametrize(
    "text", ["", "01/02/2026", "1.2.26", "2026-02-30", "soon", "2026-03-14 10:00 EST", "6M ago"]
)
def test_a_time_is_never_guessed(text):
    with pytest.raises(ValueError, match="write"):
        parse_time(text, NOW)
