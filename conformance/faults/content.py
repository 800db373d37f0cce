"""Seeded bytes for each kind of thing, which carry its name and do not compress away."""

import hashlib
from base64 import encodebytes

WORD = "pelican"
"""In the body of every message, for the search to find."""
SMALL, OBJECT, SPOOLED = 1_500, 92_000, 1_200_000
"""In the database; in the blob store; spooled to a file and parsed in another process."""


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def as_sent(raw):
    """A message without the trace fields and the signature that the server puts before it."""
    return raw[max(raw.find(b"Message-ID: <mail"), 0) :]


def _lines(random, size, prefix=""):
    noise = encodebytes(random.randbytes(size * 3 // 4)).decode()
    return "".join(f"{prefix}{line}\r\n" for line in noise.split())


def mail(random, name, size, sender):
    return (
        f"Message-ID: <{name}@example.net>\r\nDate: Mon, 2 Mar 2026 10:00:00 +0000\r\n"
        f"From: {sender}\r\nTo: friends@example.net\r\nSubject: {name}\r\nMIME-Version: 1.0\r\n"
        "Content-Type: multipart/mixed; boundary=part\r\n\r\n"
        f"--part\r\n\r\nA {WORD} came.\r\n.A line may begin with a dot.\r\n--part\r\n"
        "Content-Type: application/octet-stream\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        f"{_lines(random, size)}--part--\r\n"
    ).encode()


def file(random, _name, size):
    return random.randbytes(size)


def script(random, _name, size):
    """Seldom a large one, since that starts a process, which costs more than all other work."""
    size = min(size, OBJECT if random.random() < 0.1 else SMALL)
    return f"{_lines(random, size, '# ')}keep;\r\n".encode()


def card(random, name, size):
    return (
        f"BEGIN:VCARD\r\nVERSION:3.0\r\nUID:{name}\r\nFN:{name}\r\nN:{name};;;;\r\n"
        f"X-NOISE:=\r\n{_lines(random, min(size, OBJECT), ' ')}END:VCARD\r\n"
    ).encode()


def event(random, name, size):
    return (
        "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//jmapd//faults//EN\r\nBEGIN:VEVENT\r\n"
        f"UID:{name}\r\nDTSTAMP:20260302T100000Z\r\nDTSTART:20260303T100000Z\r\nSUMMARY:{name}\r\n"
        f"X-NOISE:=\r\n{_lines(random, min(size, OBJECT), ' ')}END:VEVENT\r\nEND:VCALENDAR\r\n"
    ).encode()


DOCUMENTS = {each.__name__: each for each in (file, script, card, event)}
