"""POP3, ManageSieve, receiving and sending."""

from itertools import islice

from conformance.limits.asking import (
    called,
    created,
    dial,
    last_created,
    names,
    updated,
)
from conformance.limits.mail import INVALID, mail
from conformance.limits.page import OK, Section
from tests.harness import smtp
from tests.harness.messages import message
from tests.harness.sending import draft, envelope

lines = Section("POP3 and ManageSieve")


def _last_words(user, port, sent):
    """What the server says to that and to the end of input."""
    with dial(user.server, port) as client, client.makefile("rb") as said:
        client.sendall(sent.encode())
        client.shutdown(1)
        return said.readlines()[-1].decode()


def _outcome(line, good):
    return OK if line.startswith(good) else line


@lines("A line", "-ERR")
def _(user, size):
    return _outcome(_last_words(user, "pop3", "USER ".ljust(size - 1, "a") + "\n"), "+OK")


@lines("A line", "BYE")
def _(user, size):
    return _outcome(_last_words(user, "managesieve", "NOOP".ljust(size - 1) + "\n"), "OK")


@lines("Refused POP3", "-ERR")
def _(user, count):
    return _outcome(_last_words(user, "pop3", "A\r\n" * (count - 1) + "QUIT\r\n"), "+OK")


@lines("Refused ManageSieve", "BYE")
def _(user, count):
    return _outcome(_last_words(user, "managesieve", "A\r\n" * count + "LOGOUT\r\n"), "OK")


receiving = Section("Receiving")


def _replied(user, *commands):
    """The reply to the last of them."""
    with dial(user.server, "smtp") as client, client.makefile("rb") as said:
        client.sendall("".join(f"{each}\r\n" for each in ("HELO a", *commands)).encode())
        *_, last = islice(said, len(commands) + 2)
    return _outcome(last.decode(), "250")


def _delivered(user, raw):
    with smtp.connect(user.server) as client:
        [(code, _)] = smtp.transact(client, raw, user.address)
    return _outcome(str(code), "250")


mail("A message", 552, lambda u, n: _delivered(u, message().ljust(n - 2) + b"\r\n"), at=False)
receiving("A command line", 500, lambda u, n: _replied(u, "NOOP ".ljust(n, "a")))
receiving("An address", 553, lambda u, n: _replied(u, f"MAIL FROM:<{'@b.example'.rjust(n, 'a')}>"))
receiving(
    "Recipients", 452, lambda u, n: _replied(u, "MAIL FROM:<>", *[f"RCPT TO:<{u.address}>"] * n)
)
receiving("`Received`", 554, lambda u, n: _delivered(u, b"Received: a\r\n" * (n - 1) + message()))


@receiving("Refusals", 421, costly=True)
def _(user, count):
    return _replied(user, "MAIL FROM:<>", *["RCPT TO:<nobody@example.org>"] * count, "RSET")


sending = Section("Sending")
_LIMITS = "capabilities.submission.limits"


def _sent(user, *recipients, size=0, hold=3600):
    """It is held, and so never leaves."""
    raw = message(from_=user.address).ljust(size)
    to = envelope(*recipients or ["a@example.net"], sender=user.address, HOLDFOR=str(hold))
    return called(user, "EmailSubmission/set", create={"new": draft(user, raw) | {"envelope": to}})


def _sent_to_many(user, count):
    return _sent(user, *(f"{name}@example.net" for name in names(count)))


sending("Recipients of a message", "tooManyRecipients", _sent_to_many)
sending(
    "Recipients of an account",
    "forbiddenToSend",
    _sent_to_many,
    lowered=(f"{_LIMITS}.MAX_RECIPIENTS_PER_HOUR", 2),
)
sending(
    "Bytes of",
    "forbiddenToSend",
    lambda u, n: _sent(u, size=n - 2000),
    lowered=(f"{_LIMITS}.MAX_BYTES_PER_HOUR", 10_000),
    step=2001,
)
sending("An address", INVALID, lambda u, n: _sent(u, "@example.net".rjust(n, "a")))
sending("A delay", INVALID, lambda u, n: _sent(u, hold=n * 86400))


@sending("Identities", "overQuota", at=False, costly=True)
def _(user, count):
    return last_created(user, "Identity", [{"email": user.address}] * (count - 1))


@sending("An identity", "tooLarge", step=256)
def _(user, size):
    return created(user, "Identity", email=user.address, textSignature="a" * (size - 255))


@sending("Addresses in a forward", INVALID)
def _(user, count):
    forwarding = {"to": {f"{name}@example.net": True for name in names(count)}}
    return updated(user.server.admin, "x:Account", user.account_id, {"forwarding": forwarding})


for _row, _name in ("The subject", "subject"), ("Each of", "textBody"), ("Each of", "htmlBody"):
    sending(
        _row,
        INVALID,
        lambda u, n, name=_name: updated(u, "VacationResponse", "singleton", {name: "a" * n}),
    )
