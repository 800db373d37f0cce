"""How sign-in, delivery and the account list grow from 10 accounts to 10,000, as a Markdown table.

Both servers run at once and are measured in turns, so that other load falls on them alike.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from benchmarks.clients import Imap, Jmap, Lmtp
from benchmarks.servers import USERS, Jmapd
from benchmarks.timing import seconds

_FEW = _PAGE = 10
_AT_START = len(USERS) + 1  # with the admin that `serve` makes
_ROUNDS = 200
_AT_ONCE = 250
_MESSAGE = b"From: a@example.net\r\nSubject: Hello\r\n\r\n" + b"A line of text.\r\n" * 100


def populate(server, admin, count, at_once=_AT_ONCE):
    """Bring the server to this many users, each with a password and an alias. Name the new ones."""
    [domain] = admin.request(("x:Domain/query", {"filter": {"name": "example.test"}}))[0]["ids"]
    names = [f"user{number}" for number in range(_AT_START, count)]
    password = {"@type": "Password", "secret": server.password}
    for start in range(0, len(names), at_once):
        users = {
            name: {
                "@type": "User",
                "name": name,
                "domainId": domain,
                "aliases": {"0": {"name": f"{name}.alias", "domainId": domain}},
                "credentials": {"0": password},
            }
            for name in names[start : start + at_once]
        }
        if refused := admin.request(("x:Account/set", {"create": users}))[0]["notCreated"]:
            raise RuntimeError(next(iter(refused.values())))
    return names


def workloads(server, count):
    admin = Jmap(server)
    names = populate(server, admin, count)
    lmtp, recipients = Lmtp(server), cycle(names[:: max(len(names) // _ROUNDS, 1)])
    found = {"resultOf": "0", "name": "x:Account/query", "path": "/ids"}

    def page(**more):
        query = "x:Account/query", {"limit": _PAGE, **more}
        listed = admin.request(query, ("x:Account/get", {"#ids": found}))[1]["list"]
        assert len(listed) == _PAGE

    [anchor] = admin.request(("x:Account/query", {"position": count - _PAGE, "limit": 1}))[0]["ids"]
    return {
        "Sign in over IMAP": lambda: Imap(server, names[-1]).close(),
        "Deliver over LMTP": lambda: lmtp.deliver(next(recipients), _MESSAGE),
        "First page of the account list": page,
        "The same, with the total": lambda: page(calculateTotal=True),
        "Last page of the account list": lambda: page(position=count - _PAGE),
        "The same, by its anchor": lambda: page(anchor=anchor),
    }


def start(stack, database):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    server = stack.enter_context(Jmapd(folder, *(["--database", database] if database else [])))
    promote = "user", "edit", server.login("alice"), "--admin", "--data", folder
    subprocess.run([sys.executable, "-m", "jmapd", *promote], check=True, capture_output=True)
    return server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accounts", type=int, default=10_000)
    parser.add_argument("--databases", nargs=2, default=[None, None], help="two empty PostgreSQL")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        # The large one first, so that the other's connections do not idle meanwhile.
        large = workloads(start(stack, arguments.databases[0]), arguments.accounts)
        small = workloads(start(stack, arguments.databases[1]), _FEW)
        print(f"| Work (ms) | {_FEW} | {arguments.accounts:,} | Growth |\n|---|---:|---:|---:|")
        for work in small:
            pairs = [(seconds(small[work]), seconds(large[work])) for _ in range(_ROUNDS)]
            few, many = (statistics.median(each) * 1000 for each in zip(*pairs, strict=True))
            print(f"| {work} | {few:.2f} | {many:.2f} | {many / few:.2f} |")


if __name__ == "__main__":
    main()
