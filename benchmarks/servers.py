"""The servers under test, each started afresh on loopback, with archiving on."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.clients import Jmap
from benchmarks.timing import seconds

_PEERS = Path(__file__).with_name("peers")
USERS = "alice", "bob", "carol"


class Server:
    password = "secret"
    data = "."
    is_indexed = False
    archive = None
    """The IMAP folder that shows what was expunged from the folder Moved."""

    def __init__(self, folder):
        self.folder = folder

    def login(self, user):
        return user

    def disk(self):
        """The megabytes of its mail and indexes."""
        usage = subprocess.run(["du", "-sB1", self.folder / self.data], capture_output=True)
        return int(usage.stdout.split()[0]) / 1e6

    def _read_endpoints(self):
        self.endpoints = json.loads((self.folder / "endpoints.json").read_text())


class Jmapd(Server):
    archive = '"Recently Deleted"'
    is_indexed = True

    def __init__(self, folder, *options, workers=1):
        super().__init__(folder)
        self._workers = ("--workers", str(workers)) if workers > 1 else ()
        self._options = "--data", str(folder), *options

    def login(self, user):
        return f"{user}@example.test"

    def __enter__(self):
        jmapd = sys.executable, "-m", "jmapd"
        for user in USERS:
            add = *jmapd, "user", "add", self.login(user), "--password-stdin", *self._options
            subprocess.run(add, input=self.password, text=True, check=True, capture_output=True)
        serve = *jmapd, "serve", "--any-ports", "--keep-deleted", "30d", *self._options
        self._log = (self.folder / "log").open("w+")
        self.process = subprocess.Popen(
            [*serve, *self._workers], stdout=self._log, stderr=self._log
        )
        while not (self.folder / "endpoints.json").exists():
            if self.process.poll() is not None:
                raise RuntimeError((self.folder / "log").read_text())
            time.sleep(0.05)
        self._read_endpoints()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        with self._log:
            self._log.seek(0)
            sys.stderr.writelines(line for line in self._log if re.search(" (WARN|ERROR)", line))

    def memory(self, field="VmRSS"):
        """In megabytes. VmHWM is the most that it has been."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6

    def fill(self, client, service, members):
        """Store cards or events, by name, in one collection of that service. Give its URL."""
        url = f"/dav/{service}/{self.login('alice')}/default/"
        for name, data in members.items():
            client.put(url + name, data)
        return url

    def restore(self):
        """As its owner would, over JMAP."""
        jmap, using = Jmap(self), ["urn:jmapd:recovery"]
        most = jmap.session["capabilities"]["urn:ietf:params:jmap:core"]["maxObjectsInSet"]
        query = "ArchivedItem/query", {"limit": most}

        def work():
            while ids := jmap.request(query, using=using)[0]["ids"]:
                update = {id_: {"status": "requestRestore"} for id_ in ids}
                [answer] = jmap.request(("ArchivedItem/set", {"update": update}), using=using)
                assert len(answer["updated"]) == len(ids)

        return seconds(work)


class Radicale(Server):
    """With its default settings, but for a file of passwords."""

    _TAGS = {"contacts": "VADDRESSBOOK", "calendars": "VCALENDAR"}

    def __enter__(self):
        self.folder.mkdir()
        (users := self.folder / "users").write_text(f"alice:{self.password}\n")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.endpoints = {"http": (port := free.getsockname()[1])}
        settings = {
            "config": "",
            "server-hosts": f"127.0.0.1:{port}",
            "auth-type": "htpasswd",
            "auth-htpasswd-filename": users,
            "auth-htpasswd-encryption": "plain",
            "storage-filesystem-folder": self.folder,
            "logging-level": "error",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self.process = subprocess.Popen([sys.executable, "-m", "radicale", *options])
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return self
            time.sleep(0.05)
        raise RuntimeError("Radicale did not start")

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def fill(self, client, service, members):
        """As files, since each PUT reads the whole collection. The first request caches them."""
        folder = self.folder / "collection-root" / "alice" / service
        folder.mkdir(parents=True)
        (folder / ".Radicale.props").write_text(json.dumps({"tag": self._TAGS[service]}))
        for name, data in members.items():
            (folder / name).write_bytes(data)
        return f"/alice/{service}/"


class Peer(Server):
    script = ""
    data = "data"

    def _run(self, verb, *arguments):
        command = _PEERS / self.script, verb, self.folder, *arguments
        environment = os.environ | {"FTS": str(int(self.is_indexed))}
        return subprocess.run(
            command, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def __enter__(self):
        self._run("start")
        self._read_endpoints()
        return self

    def __exit__(self, *_):
        self._run("stop")


class Dovecot(Peer):
    script = "dovecot.sh"

    archive = "EXPUNGED/Moved"

    def restore(self):
        return seconds(lambda: self._run("restore", "alice"))


class Cyrus(Peer):
    script = "cyrus.sh"

    def restore(self):
        """The time in unexpunge alone, without that of choosing what to restore."""
        return sum(map(float, re.findall(r"in ([\d.]+) s", self._run("restore", "alice"))))


class IndexedCyrus(Cyrus):
    is_indexed = True
