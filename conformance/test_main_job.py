"""Deliver, delete, restore: from the checkout, from each way to install, and as the README says."""

import re
import shutil
import smtplib
import socket
import subprocess
import sys
import sysconfig
import venv

import pytest

from jmapd.config import SETTINGS
from tests.harness.messages import message
from tests.harness.outside import program
from tests.harness.process import CHECKOUT, Client, Jmapd, Process, environment

ALICE = "alice@example.org"
# pip reads 0 here as "no isolation": it builds with the hatchling that is installed.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def main_job(jmapd, server):
    jmapd.add_user(ALICE)
    alice = Client(server, ALICE)
    with smtplib.SMTP("127.0.0.1", server.endpoints["smtp"], "client.example") as smtp:
        smtp.sendmail("bob@example.net", ALICE, message("Lease", message_id="<1@lease>"))
        smtp.sendmail("bob@example.net", ALICE, message("Re: Lease", in_reply_to="<1@lease>"))
    imap = alice.imap("INBOX")
    imap.store("1", "+FLAGS", r"(\Flagged \Seen)")
    imap.uid("MOVE", "2", "Archive")

    def look():
        emails = alice.emails("subject", "blobId", "mailboxIds", "keywords", "threadId")
        return {
            e["subject"]: (alice.download(e["blobId"]), e["mailboxIds"], e["keywords"])
            for e in emails
        }, {e["threadId"] for e in emails}

    before = look()
    assert (len(before[0]), len(before[1])) == (2, 1)
    [reply] = [e["id"] for e in alice.emails("subject") if e["subject"] == "Re: Lease"]
    alice.call("Email/set", destroy=[reply])
    imap.store("1", "+FLAGS", r"(\Deleted)")
    imap.expunge()
    assert alice.emails() == []

    items = alice.archived()
    assert sorted(item["subject"] for item in items) == ["Lease", "Re: Lease"]
    alice.call("ArchivedItem/set", update={i["id"]: {"status": "requestRestore"} for i in items})
    assert look() == before
    assert alice.archived() == []
    return alice


def test_mail_comes_back_as_it_was_and_a_command_shows_in_idle(tmp_path, empty_database):
    jmapd = Jmapd(tmp_path / "data")
    store = ["--database", empty_database, "--blobs", tmp_path / "large"] if empty_database else []
    with jmapd.serving("--keep-deleted", "30d", *store) as server:
        imap = main_job(jmapd, server).imap("INBOX")
        imap.store("1", "+FLAGS", r"(\Deleted)")
        imap.expunge()
        imap.send(b"i IDLE\r\n")
        assert imap.readline().startswith(b"+")

        jmapd.run("archive", "restore", ALICE, "--all")

        assert imap.readline() == b"* 1 EXISTS\r\n"


@pytest.fixture
def clone(tmp_path):
    """The working tree, committed to a repository of its own."""
    git = program("git")
    ignored = [line.strip("/") for line in (CHECKOUT / ".gitignore").read_text().split()]
    shutil.copytree(CHECKOUT, tmp_path / "clone", ignore=shutil.ignore_patterns(".git", *ignored))
    who = "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no"
    for step in (["init"], ["add", "."], [*who, "commit", "-m", "Everything"]):
        check(git, *step, cwd=tmp_path / "clone")
    return tmp_path / "clone"


def check(*command, **options):
    options = {"env": environment(**OFFLINE), "capture_output": True, "text": True} | options
    done = subprocess.run(command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def borrowing_venv(folder):
    """A new environment that sees our dependencies, but not our own install of jmapd."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_jmapd_does_the_main_job_away_from_the_checkout(way, clone, tmp_path):
    source = f"git+file://{clone}"
    if way == "wheel":
        check(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=clone)
        [source] = tmp_path.glob("*.whl")
    scripts = borrowing_venv(tmp_path / "venv")
    check(scripts / "python", "-m", "pip", "install", "--ignore-installed", source, cwd=tmp_path)
    shutil.rmtree(clone)

    jmapd = Jmapd(tmp_path / "data", [scripts / "jmapd"], cwd=tmp_path)
    with jmapd.serving("--keep-deleted", "30d") as server:
        main_job(jmapd, server)


def test_the_readme_gets_a_newcomer_to_a_restored_message(clone):
    program("curl")
    ports = [each.default for name, each in SETTINGS.items() if name.endswith("_port")]
    for port in filter(None, ports):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            pytest.skip(f"The README needs port {port}, which is in use")
    start, story = re.findall(r"```sh\n(.*?)```", (clone / "README.md").read_text(), re.S)[:2]
    (borrowing_venv(clone / ".venv") / "pip").touch()

    run = start.splitlines()[0]
    with Process(["bash", "-c", run], cwd=clone, env=environment(**OFFLINE)) as server:
        server.wait_for("jmapd is ready")
        assert "30 days" in server.output
        shown = check("bash", "-ec", story, cwd=clone, env=environment(no_proxy="*"))

    assert re.search(r"Keep me\n(.|\n)*Restored 1 (.|\n)*Subject: Keep me\n\nHello\n$", shown)


def test_the_demo_restores_its_mail_and_leaves_nothing_behind(tmp_path):
    real, temporary = tmp_path / "real", tmp_path / "temporary"
    temporary.mkdir()
    variables = environment(JMAPD_DATA=str(real), TMPDIR=str(temporary))
    with Process([sys.executable, "-m", "jmapd", "demo"], cwd=CHECKOUT, env=variables) as demo:
        demo.wait_for("stays up")
        assert len(re.findall(r"^([0-9a-f]{16})  \1  ", demo.output, re.M)) == 5
        demo.endpoints = {"http": int(re.search(r"http +127.0.0.1:(\d+)", demo.output)[1])}
        password = re.search(r"with the password (\w+)", demo.output)[1]
        assert len((alice := Client(demo, ALICE, password)).emails()) == 5
        assert len({item["@type"] for item in alice.archived()}) == 5
        assert f"127.0.0.1:{demo.endpoints['http']}/web/" in demo.output
        assert demo.stop() == 0
    assert list(temporary.iterdir()) == []
    assert not real.exists()
