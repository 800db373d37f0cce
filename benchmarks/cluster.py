"""Three nodes, PostgreSQL and SeaweedFS, each started afresh on loopback, and what they use."""

import asyncio
import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import asyncpg
from obstore.store import S3Store

from benchmarks.servers import Jmapd

_START_SECONDS = 120
_KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
_ENVIRONMENT = _KEYS | {"PGSSLMODE": "disable", "PYTHONPATH": str(Path(__file__).parents[1])}


def _program(name, *elsewhere):
    path = os.pathsep.join([os.environ["PATH"], *map(str, elsewhere)])
    return shutil.which(name, path=path) or sys.exit(f"{name} is not on PATH")


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def _running(command, log, is_ready, stop="terminate", **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent, **options)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield process
    finally:
        getattr(process, stop)()
        process.wait()


def cpu_seconds(groups):
    """For each list of processes, what they and their descendants have used, the ended too."""
    children, ticks = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields, pid = path.read_text().rpartition(")")[2].split(), int(path.parent.name)
            children.setdefault(int(fields[1]), []).append(pid)
            ticks[pid] = sum(map(int, fields[11:15]))

    def used(pid):
        return ticks[pid] + sum(map(used, children.get(pid, ())))

    return [sum(used(each.pid) for each in group) / os.sysconf("SC_CLK_TCK") for group in groups]


class Postgres(ExitStack):
    """It syncs each commit, as it does by default."""

    def start(self, folder, *settings):
        programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        folder.mkdir()
        if owner:
            shutil.chown(folder, **owner)
        data, [port] = folder / "data", _free_ports(1)
        initdb = _program("initdb", *programs), "-U", "postgres", "-A", "trust", "-E", "UTF8", data
        subprocess.run([*initdb, "--no-sync"], check=True, capture_output=True, cwd=folder, **owner)
        settings = "listen_addresses=127.0.0.1", f"port={port}", "shared_buffers=512MB", *settings
        command = (
            _program("postgres", *programs),
            "-D",
            data,
            "-k",
            "",
            *(f"-c{s}" for s in settings),
        )
        log = folder / "log"
        running = _running(command, log, lambda: "ready to accept" in log.read_text(), **owner)
        self.process = self.enter_context(running)
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"

    def value(self, query):
        async def ask():
            connection = await asyncpg.connect(self.url, ssl=False)
            try:
                return await connection.fetchval(query)
            finally:
                await connection.close()

        return asyncio.run(ask())


class Seaweed(ExitStack):
    def start(self, folder):
        folder.mkdir()
        parts = "master", "volume", "filer", "s3"
        names = [f"{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
        options = dict(zip(names, _free_ports(len(names)), strict=True)) | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        for part in parts:
            left = Path(f"/tmp/seaweedfs-{part}-grpc-{options[f'{part}.port.grpc']}.sock")
            self.callback(left.unlink, missing_ok=True)
        endpoint = f"http://127.0.0.1:{options['s3.port']}"
        self.url = f"s3://mail/jmapd?endpoint={endpoint}&region=us-east-1"
        keys = {name.lower(): value for name, value in _KEYS.items()}
        self._bucket = S3Store(
            "mail", endpoint=endpoint, client_options={"allow_http": True}, **keys
        )
        command = _program("weed"), "server", *(f"-{k}={v}" for k, v in options.items())
        log, environment = folder / "log", _KEYS | {"HOME": str(folder)}
        self.process = self.enter_context(
            _running(
                command, log, lambda: "Start Seaweed S3" in log.read_text(), "kill", env=environment
            )
        )
        with closing(http.client.HTTPConnection("127.0.0.1", options["filer.port"])) as filer:
            filer.request("POST", "/buckets/mail/")
            assert filer.getresponse().status == 201
        self._bucket.put("first", bytes(100_000))  # This has it make its volumes.

    def sizes(self):
        """Of each object that jmapd has there."""
        return [each["size"] for each in self._bucket.list("jmapd").collect()]


class Node(Jmapd):
    def command(self, *arguments):
        return sys.executable, "-m", "jmapd", *arguments, *self._options

    def run(self, *arguments, stdin=b""):
        command = self.command(*arguments)
        subprocess.run(command, input=stdin, env=_ENVIRONMENT, check=True, stdout=subprocess.PIPE)


class Cluster(ExitStack):
    """Its one user, alice, is an admin."""

    def start(self, *postgres_settings):
        self.folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)
        self.postgres, self.seaweed = self.enter_context(Postgres()), self.enter_context(Seaweed())
        self.postgres.start(folder / "postgres", *postgres_settings)
        self.seaweed.start(folder / "seaweed")
        store = "--database", self.postgres.url, "--blobs", self.seaweed.url
        key = "--master-key", str(folder / "master.key")
        self.nodes = [Node(folder / name, *store, *key) for name in ("one", "two", "three")]
        first = self.nodes[0]
        add = "user", "add", first.login("alice"), "--admin", "--password-stdin"
        first.run(*add, stdin=first.password.encode())
        for node in self.nodes:
            serve = node.command("serve", "--any-ports", "--keep-deleted", "30d")
            log, is_ready = node.folder.with_suffix(".log"), (node.folder / "endpoints.json").exists
            node.process = self.enter_context(_running(serve, log, is_ready, env=_ENVIRONMENT))
            node._read_endpoints()

    def cpu(self):
        """Seconds so far: of the nodes together, of PostgreSQL, and of SeaweedFS."""
        nodes = [node.process for node in self.nodes]
        return cpu_seconds([nodes, [self.postgres.process], [self.seaweed.process]])
