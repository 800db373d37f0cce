"""Messages, folders and search, over JMAP and IMAP."""

import re

from conformance.limits.asking import (
    NOISE,
    called,
    create_all,
    created,
    imap,
    last_created,
    names,
    queried,
    set_of,
    whole_if,
)
from conformance.limits.page import CUT, OK, Section
from tests.harness import files
from tests.harness.imap import Wire, connect
from tests.harness.messages import message

mail = Section("Mail")
INVALID, UNSUPPORTED = "invalidProperties", "unsupportedFilter"


def _imported(user, *raws, **more):
    place = {"mailboxIds": {user.mailbox("Inbox"): True}} | more
    emails = {name: {"blobId": user.upload(raw)} | place for name, raw in enumerate(raws)}
    return called(user, "Email/import", emails=emails)


mail("A message", "tooLarge", lambda u, n: _imported(u, message().ljust(n)), at=False, costly=True)
mail("A message", "TOOBIG", lambda u, n: imap(u, f"APPEND INBOX {{{n}}}"), at=False)
mail("Keywords", "tooManyKeywords", lambda u, n: _imported(u, message(), keywords=set_of(names(n))))
mail("Keywords", "LIMIT", lambda u, n: imap(u, f"APPEND INBOX ({' '.join(names(n))}) ", message()))


@mail("Folders that", "tooManyMailboxes", at=False)
def _(user, count):
    ids = create_all(user, "Mailbox", [{"name": name} for name in names(count)])
    assert _imported(user, message(), mailboxIds=set_of(ids[1:])) == OK
    return _imported(user, message(), mailboxIds=set_of(ids))


@mail(
    "Folders",
    "overQuota",
    lowered=("capabilities.mail.mailboxes.MAX_MAILBOXES", 12),
    at=False,
    reachable=True,
)
def _(user, count):
    more = count - len(user.call("Mailbox/query")["ids"])
    return last_created(user, "Mailbox", [{"name": name} for name in names(more)])


mail("Levels of folders", "NO", lambda u, n: imap(u, f"CREATE {'/'.join('a' * n)}"))
mail("A folder's name", INVALID, lambda u, n: created(u, "Mailbox", name="a" * n))


@mail(
    "Mail added",
    "rateLimit",
    lowered=("capabilities.mail.jmap.arrivals.MAX_ARRIVING_BYTES", 1000),
    at=False,
)
def _(user, size):
    return _imported(user, message().ljust(size), message())


def _parsed(user, raw, *properties, **arguments):
    id_ = user.add_email(raw)
    [found] = user.call("Email/get", ids=[id_], properties=properties, **arguments)["list"]
    return found


@mail("One Email's", CUT, at=False, costly=True)
def _(user, size):
    values = _parsed(user, message(body=b"." * size), "bodyValues", fetchAllBodyValues=True)
    return whole_if(not values["bodyValues"]["1"]["isTruncated"])


@mail("Header fields of", INVALID, step=1024)
def _(user, size):
    values = [" " + "a" * 507] * (size // 512 - 1)
    place = {user.mailbox("Inbox"): True}
    return created(user, "Email", mailboxIds=place, **{"header:A:all": values})


def _multipart(*parts, boundary="x"):
    head = f"Content-Type: multipart/mixed; boundary={boundary}\r\n\r\n"
    return head + "".join(f"--{boundary}\r\n{part}\r\n" for part in parts) + f"--{boundary}--"


_IMAGE = "Content-Type: image/png\r\n\r\n"


def _finds_image(user, text):
    wire = connect(user)
    wire.ok("APPEND INBOX ", text.encode())
    wire.ok("SELECT INBOX")
    return whole_if('"png"' in wire.ok("FETCH 1 BODYSTRUCTURE")[0].lower())


@mail("Levels of MIME", CUT)
def _(user, depth):
    text = _IMAGE
    for boundary in names(depth):
        text = _multipart(text, boundary=f"{boundary}x")
    return _finds_image(user, text)


def _header(size):
    """Fields of that many bytes in all."""
    return (
        ("A: ".ljust(998, "a") + "\r\n") * (size // 1000 - 1)
        + "A:".ljust(998 + size % 1000)
        + "\r\n"
    )


mail("MIME parts", CUT, lambda u, n: _finds_image(u, _multipart(*[""] * (n - 2), _IMAGE)))
mail("One header", CUT, lambda u, n: _finds_image(u, _header(n - len(_IMAGE)) + _IMAGE), step=32)


@mail("The headers of all", CUT, step=256)
def _(user, size):
    return _finds_image(user, _multipart(*[_header(size // 8 - 16) + "\r\n"] * 8, _IMAGE))


@mail("Fields in", CUT)
def _(user, count):
    return whole_if(len(_parsed(user, b"A: b\r\n" * count, "headers")["headers"]) == count)


@mail("A field's value", CUT)
def _(user, size):
    found = _parsed(user, b"A:%b\r\n" % (b"a" * size), "header:A:asText")
    return whole_if(len(found["header:A:asText"]) == size)


@mail("Parameters", CUT)
def _(user, count):
    others = "".join(f"; {name}=b" for name in names(count - 1))
    found = _parsed(user, message(content_type=f"a/b{others}; name=last"), "attachments")
    return whole_if(found["attachments"][0]["name"] == "last")


search = Section("Search")
_SELECTED = ["SELECT INBOX"]
search("One text", UNSUPPORTED, lambda u, n: queried(u, "Email", {"subject": "a" * n}))
search("Terms in", UNSUPPORTED, lambda u, n: queried(u, "Email", {"subject": "a " * n}))


def _searched(user, keys):
    user.add_email(message())
    return imap(user, f"SEARCH {keys}", before=_SELECTED)


search("Words in", "NO", lambda u, n: _searched(u, f'BODY "{" ".join(names(n))}"'))
search("Keys in", "LIMIT", lambda u, n: _searched(u, " ".join(["SEEN"] * (n - 1))))
search("Nesting", "LIMIT", lambda u, n: _searched(u, "NOT " * n + "SEEN"))
search("Different texts", "NO", lambda u, n: _searched(u, " ".join(names(n, "SUBJECT a"))))


@search("Steps that", "LIMIT", lowered=("capabilities.mail.search.threads.MAX_STEPS", 20), at=False)
def _(user, steps):
    """The last message claims to descend from its own descendant."""
    ids = [f"<{name}@b>" for name in names(steps + 4)]
    for own, references in (ids[0], []), ("<z@b>", ids), (ids[1], ids[-1:]):
        user.add_email(message("", message_id=own, references=" ".join(references)))
    return imap(user, "THREAD REFERENCES UTF-8 ALL", before=_SELECTED)


def _finds_quokka(user, raw):
    user.add_email(raw)
    return whole_if(user.call("Email/query", filter={"body": "quokka"})["ids"])


@search("Text indexed of one message", CUT, step=1024, costly=True)
def _(user, length):
    return _finds_quokka(user, message(body="quokka".rjust(length - 1000, ".")))


@search("Text parts read", CUT, costly=True)
def _(user, size):
    body = "=\r\n" * (size // 3 - 3) + "quokka".rjust(9 + size % 3)
    return _finds_quokka(user, message(body=body, content_transfer_encoding="quoted-printable"))


@search("Text indexed of one file", CUT, costly=True)
def _(user, size):
    files.put(user, "a.txt", "quokka".rjust(size), {"Content-Type": "text/plain"})
    return whole_if(user.call("FileNode/query", filter={"body": "quokka"})["ids"])


protocol = Section("IMAP")
protocol("A command, its", "TOOBIG", lambda u, n: imap(u, "SETQUOTA ", b"a" * n, " ()"), at=False)


@protocol("A command, its", "BYE", at=False)
def _(user, size):
    (wire := connect(user)).send("a" * size)
    return wire.line() + wire.line()


def _stranger(user):
    user._connections.append(wire := Wire(user.server))
    return wire


@protocol("A command before", "BYE", at=False)
def _(user, size):
    (wire := _stranger(user)).send("a" * size)
    return wire.line() + wire.line()


@protocol("Failed commands", "BYE")
def _(user, count):
    (wire := _stranger(user)).send("a NOTHING\r\n" * (count - 1) + "t NOOP\r\n")
    said = wire.answer()
    return OK if said[-1].startswith("OK") else said[-2]


def _appended(user, *messages):
    return imap(user, "APPEND INBOX", *(piece for raw in messages for piece in (" ", raw)))


_DENSE = NOISE[:60_000].translate(bytes.maketrans(b"\0\r\n", b"abc"))
_ADDING = "capabilities.imap.adding"
protocol(
    "Messages in one",
    "LIMIT",
    lambda u, n: _appended(u, *[message()] * n),
    lowered=(f"{_ADDING}.MAX_BATCH_MESSAGES", 3),
    reachable=True,
)
protocol(
    "Their bytes",
    "LIMIT",
    lambda u, n: _appended(u, message().ljust(500), message().ljust(n - 500)),
    lowered=(f"{_ADDING}.MAX_BATCH_BYTES", 1000),
)
protocol(
    "The bytes of the small",
    "LIMIT",
    lambda u, n: _appended(u, *[message(body=_DENSE)] * (n // len(_DENSE) + 1)),
    lowered=(f"{_ADDING}._MAX_HELD_BYTES", 100_000),
    reachable=True,
    at=False,
)


@protocol("Attributes", "LIMIT")
def _(user, count):
    user.add_email(message())
    wanted = " ".join(f"BODY.PEEK[]<{number}.1>" for number in range(count))
    return imap(user, f"FETCH 1 ({wanted})", before=_SELECTED)


protocol("The patterns", "LIMIT", lambda u, n: imap(u, f'LIST "" {"%" * (n - 1)}'))


@protocol("Keywords whose", CUT)
def _(user, count):
    wire, keywords = connect(user), names(count, "Ab")
    for at in range(0, count, 250):
        wire.ok(f"APPEND INBOX ({' '.join(keywords[at : at + 250])}) ", message())
    wire.ok("SELECT INBOX")
    return whole_if(not re.search(r"\bab\d", "".join(wire.ok("FETCH 1:* FLAGS"))))


protocol(
    "An annotation",
    "METADATA MAXSIZE",
    lambda u, n: imap(u, "SETMETADATA INBOX (/shared/a ", b"a" * n, ")"),
)
protocol(
    "An annotation's",
    "BAD",
    lambda u, n: imap(u, f'SETMETADATA INBOX ({"/shared/".ljust(n, "a")} "b")'),
)


@protocol("Shared annotations", "METADATA TOOMANY", at=False, costly=True)
def _(user, count):
    first, *rest = (f'{name} "b"' for name in names(count, "/shared/a"))
    filled = f"SETMETADATA INBOX ({' '.join(rest)})"
    return imap(user, f"SETMETADATA INBOX ({first})", before=[filled])
