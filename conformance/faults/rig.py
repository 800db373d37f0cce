"""A server with its stores and accounts, the clients that work on it, and the check."""

import json
import re
import shutil
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from random import Random

from conformance.faults import bucket, document_work, mail_work, recovery_work
from conformance.faults.clients import ALICE, BOB, CUT, PATIENCE, Account, Later, Wrong
from conformance.faults.content import OBJECT
from conformance.faults.disk import CannotRun, small_disk
from conformance.faults.job import Job
from conformance.faults.postgres import cluster
from conformance.faults.record import Record
from conformance.faults.relay import Relay
from conformance.faults.server import forked_server
from conformance.faults.survey import Survey

WEIGHTS = mail_work.WEIGHTS | document_work.WEIGHTS | recovery_work.WEIGHTS
CLIENTS = 4
_PAUSE = 61 * 60_000
"""The server's clock jumps this far after a fault, so that leases end and orphans are of age."""
_OPTIONS = "--keep-deleted", "3650d", "--keep-sent", "1h", "--disk-reserve", "off"
TRACEBACK = re.compile(r"^.*\n *Traceback .*(?:\n .*)*", re.MULTILINE)
_MAKE_BOOK = (
    '<mkcol xmlns="DAV:"><set><prop><resourcetype><collection/><addressbook'
    ' xmlns="urn:ietf:params:xml:ns:carddav"/></resourcetype></prop></set></mkcol>'
)


class Crowd:
    """Clients that work side by side until told to stop."""

    def __init__(self, rig, **conditions):
        self._done = 0
        self._progress = threading.Condition()
        self._turnstile = threading.Lock()
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self._work, args=[rig, Random(rig.random.random()), conditions])
            for _ in range(CLIENTS)
        ]

    def _work(self, rig, random, conditions):
        while not self.stopping.is_set():
            with self._turnstile:
                [work] = random.choices(list(WEIGHTS), WEIGHTS.values())
            if Job(rig, random, **conditions).do(work):
                with self._progress:
                    self._done += 1
                    self._progress.notify()

    def paused(self):
        """A context in which no job begins."""
        return self._turnstile

    def wait(self, jobs, seconds=PATIENCE):
        """For so many more jobs to end. Counting them makes a round the same on a slow machine."""
        with self._progress:
            goal = self._done + jobs
            self._progress.wait_for(lambda: self._done >= goal, seconds)


class Rig(ExitStack):
    def __init__(self, folder, seed):
        super().__init__()
        self.random, self.record = Random(seed), Record()
        self.disk = folder / "disk"
        self.cluster = self.bucket = None
        self.accounts = {}

    def assemble(self, folder, postgres, small):
        self.disk.mkdir()
        if small:
            self.enter_context(small_disk(self.disk))
        relay = self.enter_context(Relay())
        options = [*_OPTIONS, "--relay", f"smtp://127.0.0.1:{relay.port}", "--admin", ALICE]
        if postgres:
            self.cluster = self.enter_context(cluster(self.disk / "pg", folder / "postgres.log"))
            self.bucket = self.enter_context(bucket.bucket(Random(self.random.random())))
            options += ["--database", self.cluster.url, "--blobs", self.bucket.url]
        self.data = self.disk / "data"
        self.server = self.enter_context(
            forked_server(folder, self.data, options, bucket.VARIABLES)
        )
        self._survey = Survey(self.record, self.accounts, relay)

    def furnish(self):
        server = self.server
        server.start()
        server.kill()
        server.command("user", "add", BOB, "--random-password")
        for address in ALICE, BOB:
            made = server.command("user", "app-password", "add", address, "faults", "--json")
            self.accounts[address] = Account(server, address, json.loads(made)["password"])
        server.start()
        for account in self.accounts.values():
            [account.id] = account.json("GET", "/jmap/session")["accounts"]
            account.call("Mailbox/set", create={n: {"name": n} for n in mail_work.FOLDERS[1:]})
            for box in account.call("Mailbox/get")["list"]:
                account.mailboxes[box["name"].replace("Inbox", mail_work.INBOX)] = box["id"]
        alice, url = self.accounts[ALICE], document_work.collection_url
        for place in document_work.COLLECTIONS:
            alice.http("MKCOL", url("file", place))
            alice.http("MKCOL", url("card", place), _MAKE_BOOK, {"Content-Type": "text/xml"})
            alice.http("MKCALENDAR", url("event", place))

    @contextmanager
    def working(self, **conditions):
        crowd = Crowd(self, **conditions)
        for thread in crowd.threads:
            thread.start()
        try:
            yield crowd
        finally:
            crowd.stopping.set()
            for thread in crowd.threads:
                thread.join()

    def do(self, work):
        return Job(self, self.random).do(work)

    def last_write(self):
        """When the database last wrote to its log."""
        logs = (self.disk / "pg/pg_wal").glob("0*") if self.cluster else self.data.glob("*-wal")
        with suppress(FileNotFoundError):
            return max(log.stat().st_mtime_ns for log in logs)

    def check(self):
        """Let the server finish what it was left with, and look. Return the problems, once."""
        self.server.advance(_PAUSE)
        alice, deadline = self.accounts[ALICE], time.monotonic() + PATIENCE
        try:
            while True:
                try:
                    self._settle(deadline)
                    # The database and the blob store must both take something new.
                    alice.upload(self.random.randbytes(OBJECT))
                    # Orphans go first, so that the survey would miss what went with them.
                    alice.http("POST", "/api/maintenance/reconcile?collect=1")
                    self._survey.check()
                    break
                except (Later, *CUT) as error:
                    # It is to carry on by itself once its stores are back.
                    if self.server.has_ended() or time.monotonic() > deadline:
                        raise Wrong(f"The server has not recovered: {error!r}") from None
                    time.sleep(0.2)
        except Wrong as error:
            self.record.problems.append(f"The check failed: {error}")
        for trace in TRACEBACK.findall(self.server.news()):
            # A parsing process says this if the server was killed while starting it.
            if "pickle.load(from_parent)" not in trace:
                self.record.problems.append(f"The server logged: {trace}")
        problems, self.record.problems = self.record.problems, []
        return problems

    def _settle(self, deadline):
        """Wait until no task is left, but for those that are meant for much later."""
        while True:
            now = time.time() * 1000 + self.server.ahead
            tasks = self.accounts[ALICE].call("x:Task/get")["list"]
            dues = [datetime.fromisoformat(t["due"]) for t in tasks if "due" in t]
            wait = min((due.timestamp() * 1000 - now for due in dues), default=_PAUSE)
            if wait > _PAUSE / 2:
                return
            if time.monotonic() > deadline:
                raise Wrong(f"Tasks do not finish: {tasks}")
            # Never while one is due, since it may be running, and would lose its lease.
            self.server.advance(max(int(wait), 0))
            time.sleep(0.1)


@contextmanager
def fresh_rig(seed, *, postgres=False, small=False):
    """With `postgres` comes a bucket. With `small`, all but the bucket is on a small disk."""
    folder = Path(tempfile.mkdtemp(prefix="jmapd-faults-"))
    folder.chmod(0o711)  # for PostgreSQL's user
    print(f"The logs are in {folder}, which stays unless all is well.", file=sys.stderr)
    try:
        with Rig(folder, seed) as rig:
            rig.assemble(folder, postgres, small)
            rig.furnish()
            yield rig
    except CannotRun:
        shutil.rmtree(folder)
        raise
    if not rig.record.counts["problems"]:
        shutil.rmtree(folder)
