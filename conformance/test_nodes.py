"""Three nodes, each with its own data folder, on one PostgreSQL database and one bucket."""

import asyncio
import base64
import json
import poplib
import queue
import random
import shutil
import smtplib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from capabilities.accounts.throttle import MAX_FAILURES
from jmapd.config import Config
from storage.db import postgres
from tests.harness import files, imap, smtp
from tests.harness.bucket import empty_bucket
from tests.harness.cluster import Cable, Cluster, until
from tests.harness.directory import change, destroy
from tests.harness.messages import message
from tests.harness.outside import database, postgres_admin
from tests.harness.pages import Browser
from tests.harness.process import InProcess
from tests.harness.push import PATIENCE, EventSource, PushService, WebSocket
from tests.harness.sending import delivered, inbox, letter, running_sink, send
from tests.harness.server import TestServer
from tests.harness.signing_in import EVERYWHERE, accepted_by, sessions_that_end, signs_in, using
from tests.harness.user import PASSWORD, basic, http_request

NO_TASKS = "LOCK TABLE tasks IN SHARE MODE"
NO_FILING = "SELECT FROM mailboxes FOR UPDATE"


@pytest.fixture(scope="module")
def sink():
    with running_sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory, sink):
    options = "--keep-deleted", "30d", "--push-anywhere", "--relay", f"smtp://127.0.0.1:{sink.port}"
    with (
        database("postgres") as url,
        empty_bucket() as (blobs, objects, _),
        Cluster(tmp_path_factory.mktemp("nodes"), url, blobs, *options) as cluster,
    ):
        cluster.start()
        cluster.objects = objects
        cluster.admins = cluster.new_user("--admin")
        yield cluster


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    assert not [node.log for node in _cluster.nodes if "Traceback" in node.log]


def large(subject, words=""):
    """A message that is kept in the bucket."""
    noise = base64.encodebytes(random.Random(subject).randbytes(80_000)).replace(b"\n", b"\r\n")
    return message(subject, f"{words}\r\n".encode() + noise)


def deliver(user, raw):
    smtp.send(user.server, raw, user.address, port="lmtp")


def received(user):
    return [smtp.without_trace(raw) for raw in inbox(user)]


def state(user, type_="Email"):
    return user.call(f"{type_}/get", ids=[])["state"]


def found(user, text):
    return user.call("Email/query", filter={"text": text})["ids"]


def idling(user):
    wire = imap.connect(user, "SELECT INBOX")
    wire.send("t IDLE\r\n")
    assert wire.line().startswith("+")
    return wire


def hears(wire, text):
    return any(text in line for line in iter(wire.line, ""))


def subscribe(user, service):
    wanted = {"deviceClientId": "phone", "url": service.url, "types": ["Email"]}
    id_ = user.call("PushSubscription/set", create={"new": wanted})["created"]["new"]["id"]
    code = service.next().json()["verificationCode"]
    assert user.call("PushSubscription/set", update={id_: {"verificationCode": code}})["updated"]


@contextmanager
def dead(node):
    node.kill()
    try:
        yield
    finally:
        node.launch()
        node.wait_until_ready()


def test_nodes_that_start_together_make_one_admin_and_offer_one_session(cluster):
    users = cluster.nodes[2].jmapd.json("user", "list")
    assert [each["address"] for each in users].count("admin@example.org") == 1
    behind_a_balancer = {"Host": "mail.example.org"}
    first, *rest = (u.http("GET", "/jmap/session", None, behind_a_balancer) for u in cluster.admins)
    assert [each.json() for each in rest] == [first.json()] * 2


def test_a_node_joins_only_with_the_master_key_and_the_bucket_of_the_others(cluster, tmp_path):
    new = InProcess(tmp_path / "new", ["jmapd"])
    join = "upgrade", "--database", cluster.database
    key, blobs = ("--master-key", cluster.master_key), ("--blobs", cluster.blobs)
    assert "master key" in new.refusal(*join, *blobs)
    for elsewhere in (), ("--blobs", cluster.blobs.replace("/jmapd?", "/other?")):
        assert cluster.blobs.partition("?")[0] in new.refusal(*join, *key, *elsewhere)
    new.run(*join, *key, *blobs)


@pytest.mark.parametrize("writer", range(3))
def test_a_change_on_one_node_is_pushed_from_the_others(cluster, writer):
    users = cluster.new_user()
    here, left, right = (users[(writer + step) % 3] for step in range(3))
    wires = [idling(left), idling(right)]
    with EventSource(left, "types=Email&closeafter=no&ping=0") as events, WebSocket(right) as web:
        web.send({"@type": "WebSocketPushEnable", "dataTypes": ["Email"]})
        web.echo()
        deliver(here, message())
        news = {here.account_id: {"Email": state(here)}}
        assert (events.changed(), web.next()["changed"]) == (news, news)
    assert all(hears(wire, "* 1 EXISTS") for wire in wires)
    [id_] = left.call("Email/query")["ids"]
    here.call("Email/set", update={id_: {"keywords/$flagged": True}})
    assert all(hears(wire, "\\Flagged") for wire in wires)
    here.call("Email/set", destroy=[id_])
    assert all(hears(wire, "* 1 EXPUNGE") for wire in wires)


def test_a_push_subscription_is_told_of_each_change_once(cluster):
    users = cluster.new_user()
    with PushService() as service:
        subscribe(users[0], service)
        for user in users:
            deliver(user, message())
            # A repeat of the push before would come first.
            assert service.next().json()["changed"] == {user.account_id: {"Email": state(user)}}
        assert service.posts.empty()


def test_each_send_is_relayed_once(cluster, sink):
    users = cluster.new_user()
    address = users[0].address

    def send_some(user):
        to = [f"{user.server.name}{number}@example.net" for number in range(3)]
        return {each: send(user, letter(each, from_=address)) for each in to}

    # The tasks pile up, and then every node's worker goes for them at once.
    cluster.sql("INSERT INTO pauses VALUES ('', 'test', 0, NULL, 1000000)")
    with ThreadPoolExecutor(3) as pool:
        sends = {to: id_ for some in pool.map(send_some, users) for to, id_ in some.items()}
    sink.messages.clear()
    with cluster.stalling(NO_TASKS):
        cluster.sql("DELETE FROM pauses WHERE holder = 'test'")
        until(lambda: len(cluster.stalled("UPDATE tasks")) == 3)
    until(lambda: not cluster.sql("SELECT id FROM tasks"))
    assert sorted(to for each in sink.messages for to in each.recipients) == sorted(sends)
    assert all(delivered(users[1], id_) == {to: "unknown"} for to, id_ in sends.items())


def test_a_schedule_that_every_node_finds_due_runs_once(cluster):
    its = "name = 'expungeSchedule'"
    until(lambda: cluster.sql(f"SELECT name FROM schedules WHERE {its}"))
    [(before,)] = cluster.sql("SELECT nextval('tasks_id_seq')")
    with cluster.stalling(NO_TASKS):
        cluster.sql(f"UPDATE schedules SET last_run = 1 WHERE {its}")
        until(lambda: len(cluster.stalled("INSERT INTO schedules")) == 2)
    until(lambda: cluster.sql(f"SELECT name FROM schedules WHERE {its} AND last_run > 1"))
    until(lambda: not cluster.stalled("schedules") and not cluster.sql("SELECT id FROM tasks"))
    assert cluster.sql("SELECT nextval('tasks_id_seq')") == [(before + 2,)]


def test_a_changed_password_ends_on_every_node_with_its_connections(cluster):
    one, two, three = cluster.new_user()
    with sessions_that_end(two), sessions_that_end(three):
        one.server.jmapd.run(
            "user", "passwd", one.address, "--password-stdin", stdin=b"a new horse"
        )
    for node in cluster.nodes:
        assert not signs_in(node, one.address, PASSWORD)
        assert signs_in(node, one.address, "a new horse")


def test_a_revoked_app_password_ends_on_every_node_with_its_connections(cluster):
    one, two, three = cluster.new_user()
    key = one.call("x:AppPassword/set", create={"k": {"description": "Phone"}})["created"]["k"]
    assert accepted_by(three.server, one.address, key["secret"]) == EVERYWHERE
    staying = imap.connect(two)
    with sessions_that_end(using(two, key["secret"])):
        destroy(one, "x:AppPassword", key["id"])
    assert not any(signs_in(node, one.address, key["secret"]) for node in cluster.nodes)
    assert staying.ok("NOOP") == []


def test_a_suspension_holds_on_every_node_and_ends_its_connections(cluster):
    one, two, three = cluster.new_user()
    with sessions_that_end(one), sessions_that_end(two):
        change(cluster.admins[2], "x:Account", one.account_id, isSuspended=True)
    assert accepted_by(two.server, one.address, PASSWORD) == set()
    change(cluster.admins[0], "x:Account", one.account_id, isSuspended=False)
    assert signs_in(three.server, one.address, PASSWORD)


def test_wrong_passwords_are_counted_over_all_nodes(cluster):
    address = cluster.new_user()[0].address
    for attempt in range(MAX_FAILURES):
        assert not signs_in(cluster.nodes[attempt % 3], address, "guess")
    right = {"Authorization": basic(address, PASSWORD)}
    answers = [http_request(node, "GET", "/jmap/session", None, right) for node in cluster.nodes]
    assert [each.status for each in answers] == [429] * 3


def test_a_web_session_goes_from_node_to_node_and_ends_on_all(cluster):
    one, two, three = cluster.nodes
    user = cluster.new_user()[0]
    browser = Browser(one).open("/sign-in")
    browser.server = two
    assert browser.submit("sign-in", address=user.address, password=PASSWORD).url == "/web/deleted"
    browser.server, cookies = three, dict(browser.cookies)
    assert browser.open("/settings").url == "/web/settings"
    browser.server = one
    assert browser.submit("sign-out").said == "You are signed out."
    for browser.server in cluster.nodes:
        browser.cookies = dict(cookies)
        assert "/sign-in" in browser.open("/settings").url


def test_retention_holds_on_every_node_at_once(cluster):
    one, two, three = cluster.new_user()
    lost, kept = (one.add_email(message(subject)) for subject in ("Lost", "Kept"))
    for admin, keep, user, id_ in (0, None, two, lost), (1, 86_400_000, three, kept):
        change(cluster.admins[admin], "x:DataRetention", "singleton", archiveDeletedItemsFor=keep)
        assert user.call("Email/set", destroy=[id_])["destroyed"] == [id_]
    assert [each["subject"] for each in one.archived()] == ["Kept"]


def test_a_quota_holds_against_every_node_at_once(cluster):
    users = cluster.new_user()
    users[0].server.jmapd.run("user", "quota", users[0].address, "--messages", "2")
    wires = [imap.connect(user) for user in users for _ in range(2)]
    with ThreadPoolExecutor(len(wires)) as pool:
        answers = pool.map(lambda wire: wire.fails("APPEND INBOX ", message()), wires)
        assert [each for each in answers if not each.startswith("OK")] == ["NO [OVERQUOTA]"] * 4
    assert len(inbox(users[1])) == 2


def test_a_hold_stops_destruction_on_every_node(cluster):
    users = cluster.new_user()
    users[1].call("Email/set", destroy=[users[0].add_email(message())])
    [item] = users[2].archived()
    users[0].server.jmapd.run("hold", "place", users[0].address)
    for user in users:
        refused = user.call("ArchivedItem/set", destroy=[item["id"]])["notDestroyed"]
        assert refused[item["id"]]["holdId"]


def test_keys_are_rotated_resealed_and_replaced_under_running_nodes(cluster):
    one, two, three = users = cluster.new_user()
    raws = [large("Before", "aardvark"), large("After", "aardvark"), message("Last aardvark")]
    deliver(one, raws[0])
    assert cluster.admins[0].http("POST", "/api/keys/rotate").status == 200
    deliver(two, raws[1])
    assert sorted(received(three)) == sorted(raws[:2])
    three.server.jmapd.run("keys", "reseal")
    assert cluster.sql("SELECT DISTINCT generation FROM blobs") == [(2,)]

    one.server.jmapd.run("keys", "replace-master")
    until(lambda: all("master key was replaced" in user.server.log for user in (two, three)))
    for user in two, three:
        shutil.copy(cluster.master_key, user.server.data)
    one.server.jmapd.run("keys", "rotate")
    deliver(one, raws[2])
    for user in users:
        assert sorted(received(user)) == sorted(raws)
        assert len(found(user, "aardvark")) == 3


def test_what_one_node_took_is_read_and_found_on_the_others(cluster):
    one, two, three = cluster.new_user()
    raws, before = [message("Small", "quagga"), large("Large", "quagga")], len(cluster.objects())
    for count, raw in enumerate(raws, 1):
        email = {"blobId": one.upload(raw), "mailboxIds": {three.mailbox("Inbox"): True}}
        made = two.call("Email/import", emails={"new": email})["created"]["new"]
        assert three.download(made["blobId"]) == raw
        assert len(found(three, "quagga")) == count
    assert imap.connect(one, "SELECT INBOX").ok("SEARCH BODY quagga") == ["* SEARCH 1 2"]
    assert len(cluster.objects()) > before
    assert not any((node.data / "blobs").exists() for node in cluster.nodes)


def test_an_object_too_large_for_one_request_is_read_on_another_node(cluster):
    one, two, _ = cluster.new_user()
    data = random.Random(1).randbytes(6_000_000)
    assert two.download(one.upload(data)) == data


def test_deliveries_on_all_nodes_at_once_get_uids_of_their_own(cluster):
    users = cluster.new_user()
    since, raws = state(users[0]), [message(str(number)) for number in range(18)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(deliver, users * 6, raws))
    assert sorted(received(users[1])) == sorted(raws)
    assert len(users[2].call("Email/changes", sinceState=since)["created"]) == 18
    uids = imap.connect(users[0], "SELECT INBOX").ok("UID SEARCH ALL")
    assert uids == ["* SEARCH " + " ".join(map(str, range(1, 19)))]


def test_a_dav_lock_holds_on_every_node(cluster):
    one, two, three = cluster.new_user()
    files.store(one, {"plan.txt": b"First"})
    token = files.lock(one, "plan.txt").headers["Lock-Token"]
    assert files.lock(two, "plan.txt").status == 423
    assert files.put(two, "plan.txt", b"Unasked").status == 423
    assert files.put(three, "plan.txt", b"Second", {"If": f"({token})"}).status == 204
    assert two.http("UNLOCK", files.url(two, "plan.txt"), None, {"Lock-Token": token}).status == 204
    assert files.lock(three, "plan.txt").status == 200
    assert one.http("GET", files.url(one, "plan.txt")).body == b"Second"


def test_pop3_sessions_on_two_nodes_remove_a_message_once(cluster):
    one, two, three = cluster.new_user()
    for subject in "First", "Second":
        deliver(one, message(subject))

    def maildrop(user):
        client = poplib.POP3("127.0.0.1", user.server.endpoints["pop3"], PATIENCE)
        client.user(user.address)
        client.pass_(PASSWORD)
        return closing(client)

    with maildrop(two) as early, maildrop(three) as late:
        assert early.uidl()[1] == late.uidl()[1]
        early.dele(1)
        early.quit()
        with pytest.raises(poplib.error_proto, match="has left the Inbox"):
            late.retr(1)
        late.dele(1)
        late.quit()
    assert [each["subject"] for each in one.archived()] == ["First"]
    assert [each["subject"] for each in one.emails("subject")] == ["Second"]


def test_a_node_killed_in_mid_work_loses_nothing_and_the_others_take_over(cluster, sink):
    users = cluster.new_user()
    relaying, lets_go = queue.Queue(), threading.Event()

    async def hang(server, session, *_):
        relaying.put(session.host_name)
        await asyncio.to_thread(lets_go.wait, PATIENCE)
        return "451 Never mind"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sink, "handle_RCPT", hang)
        sink.messages.clear()
        send_id = send(users[0], letter("far@example.net", from_=users[0].address))
        name = relaying.get(timeout=PATIENCE)
    doomed, left, right = sorted(users, key=lambda user: user.server.name != name)
    acknowledged, cut_off = [message("Small okapi"), large("Large", "okapi")], large("Cut off")

    with PushService() as service, ThreadPoolExecutor(1) as pool:
        for raw in acknowledged:
            deliver(doomed, raw)
        subscribe(doomed, service)
        with cluster.stalling(NO_FILING):
            attempt = pool.submit(deliver, doomed, cut_off)
            until(lambda: name in cluster.stalled("UPDATE mailboxes"))
            doomed.server.kill()
        with dead(doomed.server):
            lets_go.set()
            assert isinstance(attempt.exception(), smtplib.SMTPServerDisconnected)
            assert sorted(received(left)) == sorted(acknowledged)
            assert len(found(right, "okapi")) == 2

            deliver(right, cut_off)
            assert service.next().json()["changed"] == {left.account_id: {"Email": state(left)}}

            # The lease has a minute to run.
            assert not sink.messages
            cluster.sql("UPDATE tasks SET leased_until = leased_until - 60000")
            until(lambda: delivered(left, send_id) == {"far@example.net": "unknown"})
    assert sorted(received(doomed)) == sorted([*acknowledged, cut_off])
    assert [each.recipients for each in sink.messages] == [["far@example.net"]]
    report = json.loads(left.server.jmapd.attempt("doctor", "--json")[1])
    verdicts = {each["check"]: each["severity"] for each in report["findings"]}
    assert (verdicts["missing_content"], verdicts["counters"]) == ("ok", "ok")


def test_a_node_that_stopped_hearing_catches_up_on_what_it_missed(cluster):
    one, two, _ = cluster.new_user()
    _, revoked, _ = cluster.new_user()
    name = cluster.database.rpartition("/")[2]
    listener = "application_name = 'two' AND datname = $1 AND query ~ '^(LISTEN|SELECT 1$)'"
    cut = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
    wire = idling(two)
    with EventSource(two, "types=Email&closeafter=no&ping=0") as events:
        with sessions_that_end(revoked):
            # Its pooled connections stay, and the one that listens cannot come back yet.
            postgres_admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            try:
                assert cluster.sql(f"{cut} WHERE {listener}", name) == [(True,)]
                until(lambda: imap.connect(one).fails("APPEND INBOX ", message()).startswith("OK"))
                change(cluster.admins[0], "x:Account", revoked.account_id, isSuspended=True)
            finally:
                postgres_admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert hears(wire, "* 1 EXISTS")
        assert events.changed() == {one.account_id: {"Email": state(one)}}
    deliver(one, message())
    assert hears(wire, "* 2 EXISTS")


def test_a_node_cut_off_in_a_transaction_holds_up_nobody_for_long(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 3)
    one, *_ = cluster.new_user()
    raws = [message("Cut off"), message("Elsewhere"), message("Afterwards")]
    with Cable(cluster.database) as cable, ThreadPoolExecutor(1) as pool:
        store = {"database": cable.url, "blobs": cluster.blobs, "master_key": cluster.master_key}
        fourth = TestServer(Config(data=tmp_path, any_ports=True, schedules=False, **store)).start()

        def attempt(raw):
            with smtp.connect(fourth, "lmtp") as client:
                return smtp.transact(client, raw, one.address)[0][0]

        try:
            with cluster.stalling(NO_FILING):
                answer = pool.submit(attempt, raws[0])
                until(lambda: cluster.stalled("UPDATE mailboxes"))
                cable.plugged.clear()
            # It has the account's lock, and PostgreSQL cannot know that it is gone.
            deliver(one, raws[1])
            assert answer.result(PATIENCE) == 451
            cable.plugged.set()
            until(lambda: smtp.rcpt_code(fourth, one.address) == 250)
            assert attempt(raws[2]) == 250
        finally:
            cable.plugged.set()
            fourth.stop()
    assert sorted(received(one)) == sorted(raws[1:])
