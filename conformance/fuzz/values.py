"""Short values: password hashes and other secrets, sealed blobs, settings and search words."""

from contextlib import suppress

from capabilities.accounts import hashes, totp
from capabilities.accounts.addresses import parse_address
from capabilities.accounts.networks import parse_networks
from capabilities.accounts.tokens import app_password_hash, parse_token
from capabilities.mail.jmap.highlight import marked, pattern_of
from capabilities.mail.jmap.terms import split_terms
from conformance.fuzz.target import surely, target
from jmapd import values
from jmapd.config import SETTINGS
from storage.blobs.keys import Keys
from storage.blobs.sealing import HEADER_SIZE, Seal, header_start, reseal, seal, unseal
from storage.errors import Damaged, Refusal
from storage.search.words import split_words, terms_of, words_of

_SALT = "abcdefghijklmnop"


@target(
    f"{{ARGON2ID}}$argon2id$v=19$m=8,t=1,p=1${_SALT}${_SALT}",
    f"$2y$04${'.' * 53}",
    f"{{SHA512-CRYPT}}$6$rounds=1000$a${'.' * 86}",
    f"$1$a${'.' * 22}",
    f"{{SSHA.HEX}}{'0' * 48}",
    f"{{SHA}}{'A' * 27}=",
    words="$5$ $2a$ {SSHA256} {PLAIN} .B64 rounds= $argon2i$",
    refusals=(Refusal,),
)
def password_hash(data):
    text = data.decode(errors="replace")
    hashes.plain_password(text), hashes.looks_hashed(text), hashes.scheme_of(text)
    if stored := hashes.recognise(text):
        assert surely(hashes.recognise, stored) == stored
        is_cheap = stored.startswith(("{", "$1$", "$2y$04")) or "m=8,t=1," in stored
        if is_cheap or "rounds=1000$" in stored:
            assert not surely(hashes.matches, b"wrong", stored)


@target(
    "otpauth://totp/a?secret=GEZDGNBVGY3TQOJQ&algorithm=SHA256&digits=8&period=30",
    "A.b+c@xn--bcher-kva.example",
    "2001:db8::/32 192.0.2.1",
    words="xn-- @ . % [ ] ::ffff: / _ -",
    form="text",
)
def credentials(text):
    parse_token(text), app_password_hash(text)
    with suppress(Refusal):
        found = totp.parse_url(text)
        assert surely(totp.parse_url, found.url("a@b", "c")) == found
    with suppress(Refusal):
        address = parse_address(text)
        assert surely(parse_address, str(address)) == address
    with suppress(Refusal):
        networks = parse_networks(text.split())
        assert surely(parse_networks, networks or ()) == networks


_KEYS = Keys({1: bytes(32), 2: bytes(range(32))})
_CIPHER = Seal(_KEYS, "name", header_start(1).ljust(HEADER_SIZE))


@target(
    _CIPHER.header + _CIPHER.close_frame(0, b"text", last=True), words="JMB", refusals=(Damaged,)
)
def sealed_blob(data):
    assert surely(unseal, _KEYS, "name", seal(_KEYS, "name", data)) == data
    with suppress(Damaged):
        assert surely(unseal, _KEYS, "name", reseal(_KEYS, "name", data, None, 2)) == b"text"
    assert unseal(_KEYS, "name", data) == b"text"


_FORMS = {setting.form.parse for setting in SETTINGS.values()}


@target(
    *("30d", "1h30m", "1.5 GiB", "off", "8080", "[::1]", "10.0.0.0/8,::1", "~/a", "2h ago"),
    *("https://Mail.example.org:1/a/", "2024-03-05 10:00+01:00", "yesterday", "bücher.example"),
    words="forever yes ms w y TB e9 . 0001-01-01 9999-12-31 T23:59:59 Z postgresql:// @",
    form="text",
)
def settings(text):
    for parse in _FORMS:
        with suppress(ValueError):
            parse(text)
    with suppress(ValueError):
        length = values.parse_duration(text)
        assert surely(values.parse_duration, values.show_duration(length)) == length
    with suppress(ValueError):
        assert 0 <= values.parse_size(text) < 2**53
    with suppress(ValueError):
        surely(values.show_time, values.parse_time(text, 1_800_000_000_000, end=True))


@target(
    "Grüße 'a \\' b' \"ﬁ c\" 東京都 ไทย हिन्दी <a>", words="' \" \\ ㍿ ǅ \u0301", refusals=(Refusal,)
)
def search_words(data):
    text = data.decode(errors="replace")
    stored = words_of([text, "b"])
    assert [field.split() for field in stored.split("\n")] == [split_words(text), ["b"]]
    assert set(terms_of(bytes(32), [stored])[0]) <= set("0123456789abcdef ")
    if pattern := pattern_of(split_terms(text), anywhere=len(data) % 2 == 0):
        shown = marked(text, pattern, 255) or ""
        assert len(shown.encode()) <= 255
        assert "<" not in shown.replace("<mark>", "").replace("</mark>", "")
