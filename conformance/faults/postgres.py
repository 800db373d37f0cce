"""A PostgreSQL cluster of our own, to stop and start."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from conformance.faults.disk import CannotRun

# PostgreSQL refuses to run as root.
_OWNER = "postgres" if os.geteuid() == 0 else None
_SETTINGS = "-c max_wal_size=16MB -c min_wal_size=2MB -c shared_buffers=16MB"


def programs():
    """The folder of initdb and pg_ctl, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib").glob("postgresql/*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


class Cluster:
    def __init__(self, folder, log):
        self._folder, self._log = folder, log
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres?sslmode=disable"

    def run(self, program, *arguments, check=True):
        command = [programs() / program, "-D", self._folder, *arguments]
        with self._log.open("a") as log:
            options = {"stdout": log, "stderr": log, "user": _OWNER, "cwd": "/", "check": check}
            return subprocess.run(command, **options).returncode

    def start(self):
        self.run(
            "pg_ctl", "start", "-t", "300", "-o", f"-h 127.0.0.1 -p {self._port} -k '' {_SETTINGS}"
        )

    def stop(self, mode):
        """A full disk may have stopped it already."""
        self.run("pg_ctl", "stop", "-t", "300", "-m", mode, check=False)


@contextmanager
def cluster(folder, log):
    if not programs():
        raise CannotRun("PostgreSQL is not installed")
    folder.mkdir(0o700)
    if _OWNER:
        shutil.chown(folder, _OWNER)
    made = Cluster(folder, log)
    made.run(
        "initdb",
        "-U",
        "postgres",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "--locale=C",
        "--wal-segsize=1",
        "-N",
    )
    try:
        made.start()
        yield made
    finally:
        made.stop("immediate")
