"""Every method and route, called on Alice's data by each kind of caller.

The tables give the answers to Alice, to Bob and to a server admin. From those follow the answers to
her tenant's admin, another tenant's admin, a member of a group that owns her data, and a sharee.
"""

import http.client
import json
import re

import pytest
from sqlalchemy import insert

from jmapd.dav.services import SERVICES
from jmapd.http.listener import ROUTES
from storage.tables.directory import group_members
from tests.harness import dav, files
from tests.harness.calendars import add_event
from tests.harness.directory import change, create
from tests.harness.messages import message
from tests.harness.user import basic, http_request

SECRET = "Quokka"

# What the owner, another user and an admin are answered.
OWNER = "ok", "accountNotFound", "accountNotFound"
COPY = "ok", "fromAccountNotFound", "fromAccountNotFound"
ARCHIVE = "ok", "forbidden", "ok"
ADMIN = "forbidden", "forbidden", "ok"
OWN = "ok", "forbidden", "forbidden"
ANYONE = "ok", "ok", "ok"

READ = "get changes query queryChanges"
METHODS = {
    "Core": {"echo": ANYONE},
    "Blob": {"upload get lookup": OWNER, "copy": COPY},
    "Mailbox": {f"{READ} set": OWNER},
    "Thread": {"get changes": OWNER},
    "Email": {f"{READ} set import parse": OWNER, "copy": COPY},
    "Calendar": {"get changes set": OWNER},
    "CalendarEvent": {f"{READ} set parse": OWNER, "copy": COPY},
    "CalendarEventNotification": {f"{READ} set": OWNER},
    "ParticipantIdentity": {"get changes set": OWNER},
    "SearchSnippet": {"get": OWNER},
    "ConnectedAccount": {"get changes set": OWNER, "authorize": ("connectionFailed", *OWNER[1:])},
    "Identity": {"get changes set": OWNER},
    "EmailSubmission": {f"{READ} set": OWNER},
    "VacationResponse": {"get set": OWNER},
    "SieveScript": {f"{READ} set validate": OWNER},
    "AddressBook": {"get changes set": OWNER},
    "ContactCard": {f"{READ} set": OWNER, "copy": COPY},
    "FileNode": {f"{READ} set": OWNER, "copy": COPY},
    "PushSubscription": {"get set": ANYONE},  # it names no account, and reaches only one's own
    "Quota": {READ: OWNER},
    "Principal": {f"{READ} set getAvailability": OWNER},
    "ShareNotification": {f"{READ} set": OWNER},
    "ArchivedItem": {f"{READ} set": ARCHIVE},
    "x:ArchivedItem": {f"{READ} set": ARCHIVE},
    "Activity": {"get set query changes": ARCHIVE},
    "Account": {"rewind": ARCHIVE},
    "x:AccountPassword": {"get set": OWN},
    "x:AppPassword": {"get set query": ARCHIVE},
    "x:ApiKey": {"get set query": ARCHIVE},
    "DeletedAccount": {"get set query changes": ADMIN},
    "inbuxa:DeletedAccount": {"get set": ADMIN},
    "AccountUsage": {"get query": ADMIN},
    "StorageReport": {"get": ADMIN},
    "inbuxa:AuditEvent": {"get query": ADMIN},
    "x:Account": {"get set query": ADMIN},
    "x:MailingList": {"get set query": ADMIN},
    "x:Domain": {"get set query": ADMIN},
    "x:Role": {"get set query": ADMIN},
    "x:Tenant": {"get set query": ADMIN},
    "LegalHold": {"get set query": ADMIN},
    "x:DataRetention": {"get set": ADMIN},
    "x:Task": {"get set query": ADMIN},
    "x:Action": {"get set": ADMIN, "query": ("forbidden", "forbidden", "invalidArguments")},
}
EXPECTED = {
    f"{type_}/{verb}": answers
    for type_, groups in METHODS.items()
    for verbs, answers in groups.items()
    for verb in verbs.split()
}

# Types and methods of ADMIN that a tenant's admin may call, and that show only that tenant.
TENANT_ADMINS_TOO = {
    "inbuxa:AuditEvent",
    *("x:Account", "x:MailingList", "x:Domain", "x:Role", "x:Tenant/get", "x:Tenant/query"),
    *("DeletedAccount", "inbuxa:DeletedAccount", "AccountUsage", "StorageReport"),
}
# Types and methods of OWNER that someone who shares one mail folder may call.
SHAREES_TOO = {"Blob", "Mailbox", "Thread", "Email", "SearchSnippet", "AddressBook", "ContactCard"}
SHAREES_TOO |= {"Calendar", "CalendarEvent", "CalendarEventNotification", "ParticipantIdentity"}
SHAREES_TOO |= {"FileNode"}
# The four answers of `further_answers`, for the types and methods that follow no rule.
UNSUPPORTED = "accountNotSupportedByMethod"
FURTHER = {
    "Principal": ("accountNotFound", "accountNotFound", UNSUPPORTED, UNSUPPORTED),
    "ShareNotification": ("accountNotFound", "accountNotFound", UNSUPPORTED, UNSUPPORTED),
    # Identities are the caller's own in every account, so hers are not theirs.
    "ParticipantIdentity/changes": ("accountNotFound",) * 2 + ("cannotCalculateChanges",) * 2,
    # The test server has no OAuth client.
    "ConnectedAccount/authorize": ("accountNotFound",) * 2 + ("connectionFailed", UNSUPPORTED),
    "x:AccountPassword": ("forbidden",) * 4,
    "x:AppPassword": ("ok", "accountNotFound", "forbidden", "forbidden"),
    "x:ApiKey": ("ok", "accountNotFound", "forbidden", "forbidden"),
    "x:Action": ("forbidden",) * 4,
    # RFC 8620 §6.1: an upload is open only to whoever made it.
    "SieveScript/validate": ("accountNotFound", "accountNotFound", "invalidArguments", UNSUPPORTED),
}


def further_answers(name):
    """To her tenant's admin, another tenant's admin, a group's member and a sharee."""
    owner, other, admin = answers = EXPECTED[name]
    names = {name, name.partition("/")[0]}
    if listed := names & FURTHER.keys():
        return FURTHER[max(listed)]
    if answers is ADMIN:
        tenants = admin if names & TENANT_ADMINS_TOO else "forbidden"
        return tenants, tenants, "forbidden", "forbidden"
    sharee = other
    if answers in (OWNER, COPY):
        sharee = "ok" if names & SHAREES_TOO else UNSUPPORTED
    if sharee == "ok" and name.lower().endswith("changes"):
        sharee = "cannotCalculateChanges"  # from her state, which is of more than the sharee sees
    return admin, other, owner, sharee


# The status for nobody, the owner, another user and an admin.
SIGNED_IN = 401, 200, 200, 200
ADMINS = 401, 403, 403, 200
PATHS = {
    "GET /.well-known/jmap": (307, 307, 307, 307),
    "GET /jmap/session": SIGNED_IN,
    "POST /jmap": SIGNED_IN,
    "POST /jmap/upload/{account}": (401, 201, 404, 404),
    "GET /jmap/download/{account}/{blob}/{name}": (401, 200, 404, 404),
    "PUT /jmap/write/{id}": (401, 200, 404, 404),
    "PATCH /jmap/write/{id}": (401, 415, 404, 404),
    "GET /jmap/eventsource": SIGNED_IN,
    "GET /jmap/ws": (401, 101, 101, 101),
    "POST /api/token": SIGNED_IN,
    "DELETE /api/token": (401, 400, 400, 400),  # it takes the token that it ends
    "GET /api/account": SIGNED_IN,
    "GET /api/export": (401, 200, 403, 200),
    "GET /api/backups": (*ADMINS[:3], 409),  # no folder is set for them
    "POST /api/backups": (*ADMINS[:3], 409),
    "POST /api/backups/verify": (*ADMINS[:3], 409),
    "POST /api/backups/restore": (*ADMINS[:3], 409),
    "POST /api/backups/release": ADMINS,
    "GET /api/keys": ADMINS,
    "POST /api/keys/rotate": ADMINS,
    "POST /api/keys/retire": (401, 403, 403, 409),  # her mail still needs the old key
    "POST /api/keys/replace-master": ADMINS,
    "POST /api/keys/export": ADMINS,
    "POST /api/maintenance/reseal": ADMINS,
    "POST /api/maintenance/reconcile": ADMINS,
    "GET /api/doctor": ADMINS,
    "GET /metrics": ADMINS,
    "GET /healthz": (200, 200, 200, 200),
    "GET /readyz": (200, 200, 200, 200),
    "GET /api/holds": ADMINS,
    "POST /api/holds": ADMINS,
    "POST /api/holds/{hold}/lift": (401, 403, 403, 404),
    "POST /api/lifts/{lift}/approve": (401, 403, 403, 404),
    "POST /api/lifts/{lift}/deny": (401, 403, 403, 404),
    "GET /api/sends": (401, 200, 404, 404),
    "GET /api/sends/{id}/submitted": (401, 200, 404, 404),
}
# Her tenant's admin, another tenant's and a sharee get what Bob does, and a group's member what she
# does. Here are the routes for which that is not so, with those four in the order of `further`.
FURTHER_STATUSES = {
    "GET /api/export": (200, 404, 403, 403),
    "POST /jmap/upload/{account}": (404, 404, 201, 201),
}
# What a route is sent, where it is not an empty object. {account} is Alice's id.
BODIES = {
    "POST /api/holds": '{"accountId": "a1"}',
    "POST /jmap": '{"using": [], "methodCalls": []}',
}
# What the owner is answered over DAV, at one of her items and at what holds it. So is a group's
# member. Everyone else is refused, as at a URL with nothing at it.
IN_ENTRIES = {
    "GET": (200, 405),
    "HEAD": (200, 405),
    "PROPFIND": (207, 207),
    "PROPPATCH": (207, 207),
    "REPORT": (207, 207),
    "ACL": (403, 403),
    "LOCK": (405, 405),
    "UNLOCK": (405, 405),
    "PUT": (204, 405),
    "MKCOL": (405, 405),
    "MKCALENDAR": (405, 405),
    "COPY": (412, 403),
    "MOVE": (412, 403),
    "DELETE": (412, 412),
}
DAV = {
    "principals": dict.fromkeys(IN_ENTRIES, (405, 405))
    | {"PROPFIND": (207, 207), "PROPPATCH": (403, 403), "REPORT": (207, 207), "ACL": (403, 403)},
    "contacts": IN_ENTRIES,
    "calendars": IN_ENTRIES,
    "files": IN_ENTRIES
    | {"GET": (200, 200), "HEAD": (200, 200), "PROPPATCH": (207, 403)}
    | {"LOCK": (400, 400), "UNLOCK": (409, 409), "COPY": (412, 412), "MOVE": (412, 412)},
}
DAV_BODIES = {
    "PROPPATCH": dav.document("D:propertyupdate", f"<D:set>{dav.prop('X:a')}</D:set>"),
    "REPORT": dav.document("D:expand-property", '<D:property name="displayname"/>'),
}
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Protocol": "jmap",
}


@pytest.fixture
def further(server, alice, bob, admin):
    """Put Alice and Bob in a tenant. Return its admin, another's, a member and a sharee."""
    names = "boss", "rival", "member", "sharee"
    boss, rival, member, sharee = (server.add_user(f"{name}@example.org") for name in names)
    acme, other = (create(admin, "x:Tenant", name=name) for name in ("Acme", "Other"))
    for user in alice, bob, boss, rival, member, sharee:
        role = {"@type": "Admin" if user in (boss, rival) else "User"}
        tenant = other if user is rival else acme
        change(admin, "x:Account", user.account_id, memberTenantId=tenant, roles=role)
    # Nobody signs in to a group, so Alice's account, which she can furnish, stands in for one.
    membership = insert(group_members).values(member_id=member.number, group_id=alice.number)
    server.write(lambda tx: tx.execute(membership))
    rights = {"mayReadItems": True, "mayAddItems": True}
    alice.add_mailbox("Open", shareWith={f"P{sharee.number}": rights})
    return boss, rival, member, sharee


def furnish(server, alice):
    """Give Alice one of everything, and return the ids by type."""
    inbox = alice.mailbox("Inbox")
    raw = message(SECRET, SECRET, from_=alice.address, to=alice.address)
    kept, doomed = alice.add_email(raw), alice.add_email(message(SECRET, SECRET))
    alice.call("Email/set", destroy=[doomed])
    [email] = alice.call("Email/get", ids=[kept])["list"]
    identity = alice.call("Identity/get")["list"][0]["id"]
    sent = alice.call(
        "EmailSubmission/set", create={"s": {"identityId": identity, "emailId": kept}}
    )
    script = alice.upload(f"# {SECRET}\r\nkeep;\r\n".encode())
    made = alice.call("SieveScript/set", create={"s": {"name": SECRET, "blobId": script}})
    book = create(alice, "AddressBook", name=SECRET)
    card = create(alice, "ContactCard", addressBookIds={book: True}, name={"full": SECRET})
    server.finish_tasks()
    [archived] = alice.archived()
    return {
        "inbox": inbox,
        "script": script,
        "Blob": [email["blobId"], archived["blobId"], script],
        "Mailbox": [alice.add_mailbox(SECRET)],
        "Thread": [email["threadId"]],
        "Email": [kept],
        "Identity": [identity],
        "EmailSubmission": [sent["created"]["s"]["id"]],
        "SieveScript": [made["created"]["s"]["id"]],
        "AddressBook": [book],
        "ContactCard": [card],
        "Calendar": [calendar := create(alice, "Calendar", name=SECRET)],
        "CalendarEvent": [add_event(alice, SECRET, calendar)],
        "FileNode": [files.add_file(alice, SECRET, SECRET.encode())],
        "ArchivedItem": [archived["id"]],
        "Activity": [archived["activityId"]],
        "x:ArchivedItem": [archived["id"]],
    }


def arguments(name, alice, hers):
    """A call that reads Alice's objects, or destroys them."""
    type_, verb = name.split("/")
    ids, blob = hers.get(type_, []), hers["Blob"][0]
    if verb in ("changes", "queryChanges"):
        reader = alice.server.user("admin@example.org") if EXPECTED[name] is ADMIN else alice
        state = reader.call(f"{type_}/get", ids=[])["state"]
        return {"sinceState" if verb == "changes" else "sinceQueryState": state}
    place = {"mailboxIds": {hers["inbox"]: True}}
    return {
        "inbuxa:AuditEvent/get": {"ids": ["L1"]},
        "Account/rewind": {"to": "2020-01-01T00:00:00Z", "dryRun": True},
        "Blob/upload": {"create": {"b": {"data": [{"blobId": blob}]}}},
        "ConnectedAccount/authorize": {"provider": "google"},
        "Blob/lookup": {"typeNames": ["Email"], "ids": ids},
        "Blob/copy": {"fromAccountId": alice.account_id, "blobIds": hers["Blob"]},
        "Email/copy": {"fromAccountId": alice.account_id, "create": {}},
        "ContactCard/copy": {"fromAccountId": alice.account_id, "create": {}},
        "CalendarEvent/copy": {"fromAccountId": alice.account_id, "create": {}},
        "CalendarEvent/parse": {"blobIds": [blob]},
        "Principal/getAvailability": {
            "id": f"P{alice.number}",
            "utcStart": "2030-03-01T00:00:00Z",
            "utcEnd": "2030-04-01T00:00:00Z",
            "showDetails": True,
        },
        "FileNode/copy": {"fromAccountId": alice.account_id, "create": {}},
        "Email/import": {"emails": {"e": {"blobId": blob, **place}}},
        "Email/parse": {"blobIds": [blob]},
        "SearchSnippet/get": {"emailIds": hers["Email"], "filter": {"text": "quokka"}},
        "SieveScript/validate": {"blobId": hers["script"]},
    }.get(name) or {"get": {"ids": ids or None}, "set": {"destroy": ids}}.get(verb, {})


def answer(user, name, given, account_id):
    account = {} if name.startswith("PushSubscription") else {"accountId": account_id}
    kind, response, _ = user.request((name, given | account))["methodResponses"][0]
    return (response["type"] if kind == "error" else "ok"), response


def pattern(route):
    return re.sub(r":[^}]*", "", route.path)


def name_of(route):
    return f"{route.method} {pattern(route).rstrip('/')}"


def test_the_tables_name_every_method_and_route(server):
    assert set(server.services.registry.methods) == set(EXPECTED)
    assert set(map(name_of, ROUTES)) == set(PATHS)
    assert {"principals", *(each.name for each in SERVICES)} == set(DAV)


def test_each_method_answers_each_caller_as_the_table_says(server, alice, bob, admin, further):
    hers = furnish(server, alice)
    # Alice copies into an account that is shared with her.
    boss, rival, _, sharee = further
    rights = {"shareWith": {f"P{alice.number}": {"mayReadItems": True, "mayAddItems": True}}}
    assert boss.call("Mailbox/set", update={boss.mailbox("Inbox"): rights})["updated"]

    def states():
        types = [name for name in EXPECTED if name.endswith("/changes")]
        types = [name for name in types if EXPECTED[name] is not ADMIN]
        return [alice.call(name.replace("changes", "get"), ids=[])["state"] for name in types]

    calls = {name: arguments(name, alice, hers) for name in EXPECTED}
    before, found = states(), {name: [] for name in EXPECTED}
    for name, given in calls.items():
        request = {"using": list(server.services.registry.adverts)}
        body = json.dumps(request | {"methodCalls": [[name, given, "0"]]})
        anonymous = http_request(
            server, "POST", "/jmap/", body, {"Content-Type": "application/json"}
        )
        assert anonymous.status == 401, name
        # Her ids are no more use to others in their own accounts than in hers.
        for user in bob, rival, sharee:
            for account_id in alice.account_id, user.account_id:
                assert SECRET not in json.dumps(answer(user, name, given, account_id)[1]), name
        for user in (bob, rival) if EXPECTED[name] is not COPY else ():
            missing = answer(user, name, given, "a999")
            assert answer(user, name, given, alice.account_id)[0] == missing[0], name
    assert states() == before

    for name, given in sorted(calls.items(), key=lambda call: call[0].endswith("/set")):
        for user in alice, bob, admin, *further:
            account = user if EXPECTED[name] is ADMIN else alice
            if EXPECTED[name] is COPY:
                account = boss if user is alice else user
            found[name].append(answer(user, name, given, account.account_id)[0])
    expected = {name: [*EXPECTED[name], *further_answers(name)] for name in EXPECTED}
    assert not (wrong := {n: found[n] for n in found if found[n] != expected[n]}), str(wrong)


def test_each_route_answers_each_caller_as_the_table_says(server, alice, bob, admin, further):
    hers = furnish(server, alice)
    [send] = alice.http("GET", "/api/sends").json()["list"]
    values = {"account": alice.account_id, "blob": hers["Blob"][0], "id": send["id"]}
    values |= {"hold": "h999", "lift": "l999"}
    query = f"?accountId={alice.account_id}"

    def status(route, user):
        headers = {"Authorization": basic(user.address, user.password)} if user else {}
        headers |= WEBSOCKET if "/ws" in route.path else {"Content-Type": "application/json"}
        its = {"id": hers["FileNode"][0]} if "/write/" in route.path else {}
        path = pattern(route).format(name="file", **values | its) + query
        path += "&types=*&closeafter=no&ping=0" * ("eventsource" in path)
        body = BODIES.get(name_of(route), "{}").replace("{account}", alice.account_id)
        connection = http.client.HTTPConnection("127.0.0.1", server.endpoints["http"], timeout=60)
        try:
            connection.request(
                route.method, path, body if route.method == "POST" else None, headers
            )
            return connection.getresponse().status
        finally:
            connection.close()

    for route in ROUTES:
        name = name_of(route)
        assert tuple(status(route, user) for user in (None, alice, bob, admin)) == PATHS[name], name
        _, owner, other, _ = PATHS[name]
        expected = FURTHER_STATUSES.get(name, (other, other, owner, other))
        assert tuple(status(route, user) for user in further) == expected, name


@pytest.mark.parametrize("service", DAV)
def test_each_dav_method_answers_each_caller_as_the_table_says(
    server, alice, bob, admin, further, service
):
    furnish(server, alice)
    boss, rival, member, sharee = further
    offered = alice.http("OPTIONS", "/dav/").headers["Allow"].split(", ")
    assert set(offered) == {"OPTIONS", *DAV[service]}
    # The last member of the last member of her home, as far as there are any.
    holder = item = dav.home(alice, service)
    while (inner := list(dav.propfind(alice, item, "D:getetag", depth=1))[-1]) != item:
        holder, item = item, inner
    before = alice.http("GET", item).body
    bodies = DAV_BODIES | {"PUT": before}

    def ask(user, method, url):
        headers = {"Destination": f"{holder}copy", "Lock-Token": "<urn:none>", "Depth": "0"}
        if method in ("COPY", "MOVE", "DELETE"):
            # Her own attempts must leave it there for the next, and others' must be in earnest.
            headers |= {"Depth": "infinity"} | ({"If-Match": '"no"'} if user in owners else {})
        return user.http(method, url, bodies.get(method), headers)

    owners = alice, member
    for method, expected in DAV[service].items():
        for url, status in zip((item, holder), expected, strict=True):
            assert http_request(server, method, url).status == 401
            assert [ask(user, method, url).status for user in owners] == [status] * 2, (method, url)
            for user in bob, admin, boss, rival, sharee:
                # Whoever shares a mail folder can find her principal, and so knows her account.
                if user is sharee and url == dav.home(alice, service):
                    continue
                refused = ask(user, method, url)
                missing = ask(user, method, f"{url.rstrip('/')}x")
                assert refused.status == missing.status >= 400, (method, url, user.address)
                assert SECRET.encode() not in refused.body
    assert alice.http("GET", item).body == before
