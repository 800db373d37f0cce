"""`jmapd serve` in a process of its own, to start and to kill."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from conformance.faults.clients import PATIENCE, Wrong

CHECKOUT = Path(__file__).parents[2]


class Server:
    def __init__(self, parent, folder, data, options):
        self._parent, self._data, self._options = parent, data, options
        self._clock, self._log = folder / "clock", folder / "server.log"
        self._log.touch()
        self._read_to = self._began_at = 0
        self._pid = None
        self.is_killed = False
        self.ahead = 0
        self.endpoints = {}
        self.start_seconds = 0

    def _fork(self, *arguments):
        self._began_at = self._log.stat().st_size
        order = [[*map(str, arguments), "--data", str(self._data)], str(self._log)]
        self._parent.stdin.write(f"{json.dumps(order)}\n".encode())
        self._pid = int(self._parent.stdout.readline())

    def _wait(self):
        self._pid = None
        return int(self._parent.stdout.readline())

    def _output(self, start):
        with self._log.open("rb") as log:
            log.seek(start)
            return log.read()

    def command(self, *arguments):
        """Run another command while no server does, and return what it printed."""
        self._fork(*arguments)
        if self._wait():
            raise Wrong(self._output(self._began_at))
        return self._output(self._began_at).decode()

    def launch(self):
        self._launched, self.is_killed = time.monotonic(), False
        self._fork("serve", "--any-ports", *self._options)

    def has_ended(self):
        return not self._pid or bool(select.select([self._parent.stdout], [], [], 0)[0])

    def is_ready(self):
        return b"jmapd is ready" in self._output(self._began_at)

    def start(self):
        self.launch()
        while not self.is_ready():
            if self.has_ended() or time.monotonic() > self._launched + PATIENCE:
                raise Wrong(f"The server does not start: {self._output(self._began_at).decode()}")
            time.sleep(0.01)
        self.start_seconds = time.monotonic() - self._launched
        self.endpoints = json.loads((self._data / "endpoints.json").read_text())

    def kill(self):
        """SIGKILL. Return its exit status."""
        self.is_killed = True
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            return self._wait()

    def advance(self, milliseconds):
        self.ahead += milliseconds
        with self._clock.open("r+b") as file:
            file.write(self.ahead.to_bytes(8))

    def news(self):
        """What it has logged since this was last asked."""
        text = self._output(self._read_to)
        self._read_to += len(text)
        return text.decode(errors="replace")


@contextmanager
def forked_server(folder, data, options, variables):
    (folder / "clock").write_bytes(bytes(8))
    ours = {k: v for k, v in os.environ.items() if not k.startswith(("JMAPD_", "AWS_"))}
    command = [sys.executable, "-m", "conformance.faults.forking", folder / "clock"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "process_group": 0}
    with subprocess.Popen(command, cwd=CHECKOUT, env=ours | variables, **pipes) as parent:
        server = Server(parent, folder, data, options)
        try:
            yield server
        finally:
            server.kill()
            # An interruption can come before a child's id is known.
            os.killpg(parent.pid, signal.SIGTERM)
