"""Sieve scripts, as they are stored and as they run."""

import time
from itertools import pairwise

from conformance.limits.asking import created, last_created, names, whole_if
from conformance.limits.page import CUT, OK, Section
from tests.harness import smtp
from tests.harness.connected import eventually
from tests.harness.messages import message
from tests.harness.sieve import ManageSieve, filed, put_script

sieve = Section("Sieve")
_REQUIRE = 'require ["regex", "variables", "body", "fileinto", "mailbox", "duplicate", "copy"];'
_LIMITS = "capabilities.sieve.language.limits"


def _stored(user, text, name="a"):
    return created(user, "SieveScript", name=name, blobId=user.upload(text.encode()))


@sieve("Scripts in", "overQuota", at=False)
def _(user, count):
    blob_id = user.upload(b"keep;")
    return last_created(user, "SieveScript", [{"name": n, "blobId": blob_id} for n in names(count)])


sieve("A script", "tooLarge", lambda u, n: _stored(u, "keep;".ljust(n)))


@sieve("A script", "QUOTA/MAXSIZE")
def _(user, size):
    with ManageSieve(user.server) as client:
        client.sign_in(user)
        answer = client.ask('PUTSCRIPT "a"', "keep;".ljust(size))
    return OK if answer.startswith("OK") else answer


sieve("Its name", "invalidProperties", lambda u, n: _stored(u, "keep;", "a" * n))
for _row, _script in [
    ("Nesting", lambda n: "if true {" * n + "}" * n),
    ("Nesting", lambda n: "if " + "not " * (n - 1) + "true {}"),
    ("Regular expressions", lambda n: 'if body :regex "a" {}' * n),
    ("One regular", lambda n: f'if body :regex "{"a" * n}" {{}}'),
    ("Variables", lambda n: "".join(f'set "{name}" "";' for name in names(n))),
    ("A folder's name", lambda n: f'fileinto "{"a" * n}";'),
    ("An address", lambda n: f'redirect "{"@example.net".rjust(n, "a")}";'),
    ("A variable's name", lambda n: f'set "{"a" * n}" "";'),
    ("A variable's value", lambda n: f'set "a" "{"a" * n}";'),
]:
    sieve(_row, "invalidSieve", lambda u, n, script=_script: _stored(u, _REQUIRE + script(n)))


def _ran(user, text, raw=None):
    """A script that fails keeps the message in the Inbox."""
    put_script(user, f'{_REQUIRE} {text} fileinto "Drafts";')
    smtp.send(user.server, raw or message(), user.address)
    return OK if "Drafts" in {folder for _, folder, _ in filed(user)} else "The script fails"


@sieve("Steps", "fails", at=False)
def _(user, steps):
    keys = ",".join(f'"{name}"' for name in names(1000))
    return _ran(user, f'if header "a" [{keys}] {{}}', b"A: b\r\n" * (steps // 1000 + 1) + message())


sieve(
    "Actions",
    "fails",
    lambda u, n: _ran(u, "".join(f'fileinto :create "{a}";' for a in names(n - 1))),
)
sieve(
    "Redirects among",
    "fails",
    lambda u, n: _ran(u, "".join(f'redirect :copy "{a}@example.net";' for a in names(n))),
)
sieve(
    "`duplicate` ids",
    "fails",
    lambda u, n: _ran(u, "".join(f'if duplicate :uniqueid "{a}" {{}}' for a in names(n))),
)
sieve(
    "What `body`",
    "fails",
    lambda u, n: _ran(u, 'if body :raw "a" {}', message(body=b"\r\n".rjust(n))),
    at=False,
    costly=True,
)


@sieve("Redirects of one message", CUT, costly=True)
def _(user, count):
    chain = [user, *(user.server.new_user() for _ in range(count))]
    for each, next_ in pairwise(chain):
        put_script(each, f'redirect "{next_.address}";')
    smtp.send(user.server, message(), user.address)
    eventually(lambda: any(each.call("Email/query")["ids"] for each in chain[-2:]))
    return whole_if(filed(chain[-1]))


@sieve(
    "How long",
    CUT,
    lowered=(f"{_LIMITS}.MAX_DUPLICATE_SECONDS", 1),
    unit=86_400,
    at=False,
    step=3600,
)
def _(user, seconds):
    put_script(user, f'{_REQUIRE} if duplicate :uniqueid "a" :seconds {seconds} {{ discard; }}')
    smtp.send(user.server, message(), user.address)
    time.sleep(1.1)
    smtp.send(user.server, message(), user.address)
    return whole_if(len(user.call("Email/query")["ids"]) == 1)


@sieve("`vacation", CUT, lowered=(f"{_LIMITS}.MAX_VACATION_DAYS", 0), at=False)
def _(user, days):
    writer = user.server.new_user()
    put_script(user, f'require "vacation"; vacation :days {days} "a";')
    for count in 1, 2:
        with smtp.connect(user.server) as client:
            raw = message(from_=writer.address, to=user.address)
            client.sendmail(writer.address, user.address, raw)
        eventually(lambda count=count: len(writer.call("Email/query")["ids"]) == count)
    return CUT


@sieve("A string with", CUT)
def _(user, size):
    pieces = "${a}" * (size // 16_384 - 1) + "z".rjust(16_384 + size % 16_384)
    test = f'if string :contains "{pieces}" "z" {{ discard; }}'
    put_script(user, f'{_REQUIRE} set "a" "{"a" * 16_384}"; {test}')
    smtp.send(user.server, message(), user.address)
    return whole_if(not user.call("Email/query")["ids"])


@sieve("HTML that", CUT, costly=True)
def _(user, size):
    put_script(user, f'{_REQUIRE} if body :text :contains "<b>" {{ discard; }}')
    body = "<b>a</b>\r\n".rjust(size)
    smtp.send(user.server, message(body=body, content_type="text/html"), user.address)
    return whole_if(user.call("Email/query")["ids"])
