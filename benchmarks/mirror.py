"""Mirroring an Inbox from Dovecot, beside mbsync pulling it, as a Markdown table."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from benchmarks.clients import Imap
from benchmarks.corpus import make_corpus
from benchmarks.servers import Dovecot
from benchmarks.timing import seconds

_MBSYNC = """\
IMAPStore far
Host 127.0.0.1
Port {port}
User alice
Pass {password}
SSLType None
AuthMechs LOGIN

MaildirStore near
Inbox {folder}/INBOX

Channel inbox
Far :far:
Near :near:
Sync Pull
Create Near
CopyArrivalDate yes
SyncState *
"""


def by_mbsync(dovecot, folder, count):
    values = {"port": dovecot.endpoints["imap"], "password": dovecot.password, "folder": folder}
    (settings := folder / "mbsyncrc").write_text(_MBSYNC.format(**values))
    command = "mbsync", "--config", settings, "--all"
    taken = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    assert len(list(folder.glob("INBOX/*/*"))) == count
    return taken


def by_jmapd(dovecot, folder, count):
    """From the start of the process until every message is durable and searchable."""

    def jmapd(*words):
        command = sys.executable, "-m", "jmapd", *words, "--data", folder / "data", "--json"
        done = subprocess.run(command, input=dovecot.password, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    names = "alice@example.org", "alice@example.test", "--connect-anywhere"
    login = "--imap", f"imap+plain://127.0.0.1:{dovecot.endpoints['imap']}", "--username", "alice"
    jmapd("user", "add", names[0], "--password-stdin")
    jmapd("connect", "add", *names, *login, "--mirror", "--password-stdin")
    taken = seconds(lambda: jmapd("connect", "check", *names))
    assert jmapd("connect", "list", names[0])[0]["progress"]["done"] == count
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    times = {by_mbsync: [], by_jmapd: []}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        with Dovecot(Path(scratch, "dovecot")) as dovecot:
            client, corpus = Imap(dovecot), make_corpus(options.messages)
            while some := list(islice(corpus, 500)):
                client.append("INBOX", some)
            for _ in range(options.rounds):
                for pull, taken in times.items():
                    with tempfile.TemporaryDirectory(dir=scratch) as folder:
                        taken.append(pull(dovecot, Path(folder), options.messages))
    theirs, ours = map(statistics.median, times.values())
    print("| Messages | mbsync | jmapd | Times as fast |\n|---|---|---|---|")
    print(f"| {options.messages:,} | {theirs:.1f} s | {ours:.1f} s | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
