"""The one server process that all probes share."""

import json
import pkgutil
import re
import socket
import ssl
import sys
import threading
from contextlib import contextmanager
from itertools import count

from jmapd.tls import SELF_SIGNED
from storage.clock import Clock
from tests.harness.directory import WITH_PASSWORD, create, domain_of
from tests.harness.process import CHECKOUT, Client, Jmapd, Process, environment

PROXY = "127.0.0.2"
"""From this address, connections begin with a PROXY header."""
MOMENT = 0.3
"""What a time limit is lowered to."""
_PROGRAM = sys.executable, "-m", "conformance.limits.capped"
_FROM_THE_START = {
    # Each probe has a user of its own.
    "capabilities.accounts.passwords._MEMORY_KIB": 64,
    # This is read once.
    "capabilities.push.client._TIMEOUT_SECONDS": MOMENT,
}


class Server:
    clock = Clock()

    def __init__(self, scratch, process, orders, closed_port):
        self.scratch, self.data, self.closed_port = scratch, scratch / "data", closed_port
        self._orders, self._lowered = orders, {}
        process.wait_for("jmapd is ready")
        self.endpoints = json.loads((self.data / "endpoints.json").read_text())
        password = re.search("password: (.+)", process.output)[1]
        self.admin = Client(self, "admin@example.org", password)
        self.domain, self._numbers, self.users, self.log = domain_of(self.admin), count(), [], []
        threading.Thread(target=self.log.extend, args=[process.popen.stdout], daemon=True).start()

    def new_user(self):
        name = f"user{next(self._numbers)}"
        values = {"@type": "User", "name": name, "domainId": self.domain}
        create(self.admin, "x:Account", values, credentials=WITH_PASSWORD)
        self.users.append(user := Client(self, f"{name}@example.org"))
        user.number = int(user.account_id[1:])
        return user

    def tls(self):
        return ssl.create_default_context(cafile=self.data / SELF_SIGNED)

    def command(self, *arguments, stdin=b""):
        """Its status and what it printed. It has the server's caps and constants."""
        lowered = json.dumps(self._lowered)
        status, *said = Jmapd(self.data, _PROGRAM).attempt(*arguments, stdin=stdin, LOWERED=lowered)
        return status, "".join(said)

    def _replace(self, constant, value):
        self._lowered[constant] = value
        print(json.dumps([constant, value]), file=self._orders, flush=True)
        return json.loads(self._orders.readline())

    @contextmanager
    def changed(self, constant, value):
        pkgutil.resolve_name(constant)  # An unknown one fails here, and not in the server.
        old = self._replace(constant, value)
        try:
            yield
        finally:
            self._replace(constant, old)


@contextmanager
def capped_server(scratch, database):
    command = [*_PROGRAM, "serve", "--data", str(scratch / "data"), "--any-ports"]
    command += ["--keep-deleted", "30d", "--connect-anywhere", "--push-anywhere"]
    command += ["--proxy-protocol", PROXY, "--metrics-port", "1"]
    command += ["--public-url", "http://localhost", "--google-client-id", "dummy"]
    command += ["--database", database] if database else []
    variables = environment(LOWERED=json.dumps(_FROM_THE_START), JMAPD_GOOGLE_CLIENT_SECRET="dummy")
    ours, theirs = socket.socketpair()
    # Nothing is ever sent: the relay's port is bound, and not listened on.
    with socket.socket() as relay, ours, ours.makefile("rw") as orders:
        relay.bind(("127.0.0.1", 0))
        command += ["--relay", f"smtp://127.0.0.1:{relay.getsockname()[1]}"]
        with Process(command, cwd=CHECKOUT, env=variables, stdin=theirs) as process:
            theirs.close()
            yield Server(scratch, process, orders, relay.getsockname()[1])
