"""Connected accounts, against stand-ins on loopback, and what commands import."""

import socket
import time

from conformance.limits.asking import called, created, names
from conformance.limits.page import OK, Section
from conformance.limits.server import MOMENT
from tests.harness.connected import TYPE, connect, eventually, host
from tests.harness.directory import get
from tests.harness.messages import message
from tests.harness.providers import Mailbox
from tests.harness.upstream import LOGIN, SECRET, Upstream

connected = Section("Connected accounts")
_REMOTE = "capabilities.connected.remote"
FAILS = "The check fails"


def _connected(user, port, address="a@example.net", password="b"):
    return created(user, TYPE, address=address, password=password, imap=host(port))


@connected("Connected accounts of", "overQuota", at=False, costly=True)
def _(user, count):
    answers = []
    with Mailbox() as remote:
        for name in names(count):
            remote.address = f"{name}@example.net"
            answers.append(_connected(user, remote.port, remote.address, remote.password))
    assert set(answers[:-1]) == {OK}
    return answers[-1]


@connected("Sign-ins by", "rateLimit", at=False, costly=True)
def _(user, count):
    *failed, last = [_connected(user, user.server.closed_port) for _ in range(count)]
    assert all("connectionFailed" in each for each in failed)
    return last


@connected("Open OAuth", "rateLimit")
def _(user, count):
    """It only makes a link."""
    return [called(user, f"{TYPE}/authorize", provider="google") for _ in range(count)][-1]


@connected(
    "Time for a sign-in",
    "connectionFailed",
    lowered=("capabilities.connected.sessions._SIGN_IN_SECONDS", MOMENT),
    at=False,
    step=0,
)
def _(user, seconds):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        began = time.monotonic()
        answer = _connected(user, silent.getsockname()[1])
    assert seconds < time.monotonic() - began < 20
    return answer


def _checked(user, prepare, cause):
    """Mirror a source, and give the end of the first check."""
    with Mailbox() as remote:
        remote.add(message())
        prepare(remote)
        id_ = connect(user, remote, mirror=True)
        total = sum(map(len, remote.folders.values()))

        def is_over():
            its = get(user, TYPE, id_)
            return its["problem"] or (its["progress"] or {}).get("done") == total

        eventually(is_over)
        problem = get(user, TYPE, id_)["problem"]
        user.call(f"{TYPE}/set", destroy=[id_])
    assert problem is None or cause in problem
    return f"{FAILS} skipped" if problem else OK


@connected(
    "Silence from", FAILS, lowered=(f"{_REMOTE}.channel.SILENCE_SECONDS", 2), at=False, step=0
)
def _(user, seconds):
    stall = {"UID FETCH": lambda _: time.sleep(seconds + 20)}
    return _checked(user, lambda remote: remote.hooks.update(stall), "did not answer in time")


def _interjecting(text, cause):
    return lambda user, size: _checked(
        user, lambda remote: setattr(remote, "interjection", text(size)), cause
    )


connected("A line from", FAILS, _interjecting(lambda n: "* OK ".ljust(n - 2, "a"), "a line of"))
connected(
    "Words in",
    FAILS,
    _interjecting(lambda n: "* OK" + " a" * (n - 3), "more than was asked for"),
    costly=True,
)


@connected("Its answer to", "connectionFailed", at=False)
def _(user, size):
    with Mailbox() as remote:
        remote.offers += ("\r\n* OK " + "a" * 65_529) * (size // 65_536)
        answer = _connected(user, remote.port, remote.address, remote.password)
    assert "more than was asked for" in answer
    return answer


@connected("The list of", FAILS, lowered=(f"{_REMOTE}.imap.MAX_LISTING", 20_000), at=False)
def _(user, size):
    return _interjecting(lambda n: "* OK ".ljust(n, "a"), "more than was asked for")(user, size)


@connected("Times that", FAILS, lowered=("capabilities.connected.copying.MAX_REDIALS", 0), at=False)
def _(user, count):
    def hang_up(command):
        if "BODY" in command:
            raise ConnectionAbortedError

    return _checked(user, lambda remote: remote.hooks.update({"UID FETCH": hang_up}), "ended early")


@connected("A folder's name", "skipped", costly=True)
def _(user, size):
    name = "/".join(["a" * 199] * 5).ljust(size, "a")
    return _checked(user, lambda remote: remote.add(message(), name), "its name has over")


importing = Section("Administration and import")


def _ran(user, *arguments, cause, **options):
    status, said = user.server.command(*arguments, **options)
    assert status == 0 or cause in said, said
    return "fails failed" if status else OK


def _file(user, name, size, start=b""):
    """Of which the disk holds only the start."""
    with (path := user.server.scratch / name).open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


@importing("A file of users", "fails", at=False, costly=True)
def _(user, size):
    return _ran(user, "user", "import", _file(user, "users", size), cause="over the limit")


@importing("A `.vcf`", "failed", at=False, costly=True)
def _(user, size):
    path = _file(user, "a.vcf", size, b"BEGIN:VCARD\r\n")
    return _ran(user, "import", user.address, path, cause="at most")


@importing("Levels of folders", "failed", costly=True)
def _(user, depth):
    (top := user.server.scratch / user.address).joinpath(*"a" * depth).mkdir(parents=True)
    (top / "a.eml").write_bytes(message())
    return _ran(user, "import", user.address, top, cause="deep")


def _cut_over(user, raw, cause, **fields):
    with Upstream() as source:
        source.keep(user.address, raw, **fields)
        given = "--from", source.url, "--login", LOGIN, "--password-stdin"
        return _ran(user, "archive", "import", *given, stdin=SECRET.encode(), cause=cause)


@importing(
    "An item taken", "failed", lowered=("capabilities.recovery.source.MAX_BLOB", 1000), costly=True
)
def _(user, size):
    return _cut_over(user, message().ljust(size), "at most")


@importing(
    "An answer of",
    "fails",
    lowered=("capabilities.recovery.source.MAX_ANSWER", 2000),
    at=False,
    costly=True,
)
def _(user, size):
    return _cut_over(user, message(), "answer is over", subject="a" * size)


@importing("The file of settings", "fails", at=False, costly=True)
def _(user, length):
    (path := user.server.scratch / "long.toml").write_text("#" * length)
    return _ran(user, "user", "list", "--config", path, cause="too large")


def _started(*options):
    def attempt(user, number):
        given = [each.format(number) for each in options]
        return _ran(user, "serve", *given, cause="write a")

    return attempt


importing("`workers`", "fails", _started("--workers", "{}"), at=False, costly=True)
importing("`stop_timeout`", "fails", _started("--stop-timeout", "{}s"), at=False, costly=True)
