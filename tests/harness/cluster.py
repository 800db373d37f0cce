"""Several `jmapd serve` processes on one PostgreSQL database and one bucket."""

import asyncio
import base64
import json
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from urllib.parse import urlsplit

import asyncpg

from tests.harness.process import CHECKOUT, Client, InProcess, Process, environment
from tests.harness.push import PATIENCE


def until(condition):
    """Wait for it to be true, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never came about"
        time.sleep(0.05)
    return value


@contextmanager
def sql_session(url):
    """Yields a function that runs a statement and returns its rows, as tuples."""
    # Playwright keeps a loop running in the thread of the tests.
    with ThreadPoolExecutor(1) as thread:
        loop = asyncio.new_event_loop()

        def wait(work):
            return thread.submit(loop.run_until_complete, work).result()

        connection = wait(asyncpg.connect(url))
        try:
            yield lambda *query: [tuple(row) for row in wait(connection.fetch(*query))]
        finally:
            wait(connection.close())
            loop.close()


class Node:
    """It greets by its name, and PostgreSQL knows its connections by that."""

    def __init__(self, data, *options):
        self.name, self.data, self._options = data.name, data, options
        self.jmapd = InProcess(data, ["jmapd"])
        self.log = ""

    def launch(self):
        serve = "serve", "--data", str(self.data), "--any-ports", "--hostname", self.name
        command = sys.executable, "-m", "jmapd", *serve, *self._options
        self._process = Process(command, cwd=CHECKOUT, env=environment())

    def wait_until_ready(self):
        self._process.wait_for("jmapd is ready")
        self.endpoints = json.loads((self.data / "endpoints.json").read_text())
        self._reader = threading.Thread(target=self._keep_log)
        self._reader.start()

    def _keep_log(self):
        for line in self._process.popen.stdout:
            self.log += line

    def kill(self):
        self._process.popen.send_signal(signal.SIGKILL)
        with suppress(AttributeError):
            self._reader.join(PATIENCE)
        self._process.__exit__()


class Cluster(ExitStack):
    def __init__(self, folder, database, blobs, *options):
        super().__init__()
        self.database, self.blobs = database, blobs
        self.sql = self.enter_context(sql_session(database))
        self._numbers = count()
        self.nodes = []
        for name in "one", "two", "three":
            store = "--database", f"{database}?application_name={name}", "--blobs", blobs
            self.nodes.append(Node(folder / name, *store, *options))

    def start(self):
        """They start together on the empty database, with one master key."""
        self.master_key = self.nodes[0].data / "master.key"
        key = base64.b64encode(os.urandom(32))
        for node in self.nodes:
            node.data.mkdir()
            (node.data / "master.key").write_bytes(key)
            node.launch()
            self.callback(node.kill)
        for node in self.nodes:
            node.wait_until_ready()

    def new_user(self, *options):
        """A new account, as a client of each node."""
        address = f"user{next(self._numbers)}@example.org"
        self.nodes[0].jmapd.add_user(address, *options)
        return [self.client(node, address) for node in self.nodes]

    def client(self, node, address):
        client = Client(node, address)
        self.callback(client.close)
        return client

    @contextmanager
    def stalling(self, statement):
        """During the block, a unit that needs this statement's locks waits, and keeps its own."""
        with sql_session(self.database) as sql:
            sql("BEGIN")
            sql(statement)
            yield

    def stalled(self, statement):
        """The nodes that wait for a lock in such a statement."""
        waiting = "datname = current_database() AND wait_event_type = 'Lock' AND query LIKE $1"
        query = f"SELECT application_name FROM pg_stat_activity WHERE {waiting}"
        return {name for (name,) in self.sql(query, f"%{statement}%")}


class Cable(ExitStack):
    """A way to the database that can be pulled: nothing passes then, and neither end is told."""

    def __init__(self, database):
        super().__init__()
        url = urlsplit(database)
        self._target = url.hostname, url.port or 5432
        self._listener = self._own(socket.create_server(("127.0.0.1", 0)))
        user, at, _ = url.netloc.rpartition("@")
        self.url = url._replace(netloc=f"{user}{at}127.0.0.1:{self._listener.getsockname()[1]}")
        self.url = self.url.geturl()
        self.plugged = threading.Event()
        self.plugged.set()
        self.callback(self.plugged.set)
        threading.Thread(target=self._accept, daemon=True).start()

    def _own(self, sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.enter_context(sock)
        self.callback(_shut, sock)
        return sock

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._own(self._listener.accept()[0])
                far = self._own(socket.create_connection(self._target))
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.plugged.wait():
                sink.sendall(data)
        self.plugged.wait()
        _shut(sink)


def _shut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
