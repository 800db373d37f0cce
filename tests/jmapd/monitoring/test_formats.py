"""What a record may show. `conformance/test_log.py` tries it on a whole server."""

import logging

import pytest

from jmapd.monitoring.formats import as_json, as_text

each_form = pytest.mark.parametrize("form", [as_json, as_text])


def record(logger, text, *arguments, error=None):
    info = error and (type(error), error, error.__traceback__)
    return logging.LogRecord(logger, logging.ERROR, "", 0, text, arguments, info)


@each_form
def test_an_exception_shows_its_type_and_frames_and_not_its_text(form):
    secret = "canary"
    try:
        try:
            raise FileNotFoundError(2, secret, secret)
        except OSError as cause:
            raise ExceptionGroup(secret, [KeyError(secret)]) from cause
    except ExceptionGroup as group:
        line = form(record("jmapd.x", "It failed: %s", group.__cause__, error=group))
    assert secret not in line
    for part in "FileNotFoundError (No such file", "KeyError", "in test_an_exception_shows":
        assert part in line


@each_form
@pytest.mark.parametrize(
    ("logger", "text", "shown"),
    [
        ("asyncio", "Task exception was never retrieved\nfuture: canary", "never retrieved"),
        ("aiohttp.server", "Error handling request from %s", "Error handling request"),
        ("vobject.base", "canary is no property %s", "left out"),
        ("py.warnings", "%s", "left out"),
    ],
)
def test_a_library_shows_at_most_its_opening_words(form, logger, text, shown):
    line = form(record(logger, text, "canary"))
    assert (shown in line, "canary" in line) == (True, False)


@each_form
def test_no_text_can_start_a_line_of_its_own(form):
    assert len(form(record("jmapd.x", "%s", "a\r\nb\u2028c\ud800")).splitlines()) == 1
