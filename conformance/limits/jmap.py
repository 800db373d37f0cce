"""HTTP, and the core of JMAP."""

import json
import select
from contextlib import ExitStack

from conformance.limits.asking import (
    NOISE,
    called,
    create_all,
    declared,
    dial,
    head,
    names,
    queried,
    status,
    updated,
    whole_if,
)
from conformance.limits.page import CUT, OK, Section
from tests.harness.messages import message
from tests.harness.pages import Browser
from tests.harness.push import WebSocket

http = Section("HTTP")
_JSON_TYPE = "application/json"
_JSON = {"Content-Type": _JSON_TYPE}


@http("The request's URL", 400, step=16)
def _(user, size):
    return status(user.http("GET", "/jmap/session?".ljust(size - 15, "a")))


@http("The request's URL", 400, step=16)
def _(user, size):
    return status(user.http("GET", "/jmap/session", None, {"A": "a" * (size - 15)}))


@http("Header fields", 400, at=False)
def _(user, count):
    return status(user.http("GET", "/jmap/session", None, dict.fromkeys(names(count - 3), "b")))


def _at_once(path):
    def attempt(user, count):
        """A request is under way for as long as its body is awaited."""
        start = head(user, "POST", path.format(user), Content_Length=9, Content_Type=_JSON_TYPE)
        with ExitStack() as stack:
            clients = [stack.enter_context(dial(user.server, "http")) for _ in range(count)]
            for client in clients:
                client.sendall(start)
            answered, _, _ = select.select(clients, [], [], 60)
            refusal = answered[0].recv(4096).decode()
            clients.remove(answered[0])
            for client in clients:
                client.sendall(bytes(9))
            assert all(b" 429 " not in client.recv(16) for client in clients)
        return refusal

    return attempt


http("JMAP and DAV", 429, _at_once("/jmap/"), at=False)
http("Uploads of one", 429, _at_once("/jmap/upload/{.account_id}/"), at=False)


@http("Exports", 429, at=False)
def _(user, count):
    """An export that nobody reads stays under way, if the sockets cannot hold it."""
    user.http("PUT", f"/dav/files/{user.address}/a", NOISE)
    with ExitStack() as stack:
        for _ in range(count - 1):
            client = stack.enter_context(dial(user.server, "http", window=4096))
            client.sendall(head(user, "GET", "/api/export"))
            assert client.recv(12) == b"HTTP/1.1 200"
        return status(user.http("GET", "/api/export"))


def _upload(user, size):
    return status(user.http("POST", f"/jmap/upload/{user.account_id}/", bytes(size)))


http(
    "An upload", 413, lambda u, n: declared(u, "POST", f"/jmap/upload/{u.account_id}/", n), at=False
)


@http("Uploads not yet", 413, lowered=("capabilities.blobs.uploads.MAX_UNUSED", 2))
def _(user, count):
    return [_upload(user, 1) for _ in range(count)][-1]


@http("Bytes of uploads", 413, lowered=("capabilities.blobs.uploads.MAX_UNUSED_BYTES", 100))
def _(user, size):
    user.upload(bytes(50))
    return _upload(user, size - 50)


@http("A body under", 413)
def _(user, size):
    body = '{"limit": 1}'.ljust(size)
    return status(user.server.admin.http("POST", "/api/maintenance/reseal", body, _JSON))


@http("A form", 413, at=False)
def _(user, size):
    return status(Browser(user.server).request("POST", "/web/sign-in", "a" * size).answer)


def _preview(user, media_type, body, page):
    user.call("Email/set", destroy=[user.add_email(message(body=body, content_type=media_type))])
    [item] = user.archived()
    shown = Browser(user.server).sign_in(user).open(f"/deleted/{item['id']}{page}")
    assert shown.status == 200
    return whole_if(b"only the beginning" not in shown.answer.body)


http("Tags", CUT, lambda u, n: _preview(u, "text/html", "<br>" * n, "/body"), costly=True)
http("HTML in", CUT, lambda u, n: _preview(u, "text/html", "a" * n, "/body"), costly=True)
http("Text in", CUT, lambda u, n: _preview(u, "text/plain", "a" * n, ""))

jmap = Section("JMAP")


def _request(user, calls, size=0):
    body = json.dumps({"using": ["urn:ietf:params:jmap:core"], "methodCalls": calls})
    return user.http("POST", "/jmap/", body.ljust(size), _JSON)


jmap("A request", 413, lambda u, n: status(_request(u, [], n)))


@jmap("A request", "closed", at=False)
def _(user, size):
    with WebSocket(user) as socket:
        socket._socket.sendall(b"\x81\xff" + (2 * size).to_bytes(8) + bytes(4))
        return "closed" if socket.next() == 1009 else OK


jmap("Calls", "limit", lambda u, n: status(_request(u, [["Core/echo", {}, "0"]] * n)))


@jmap("What a request's result", "requestTooLarge", step=2)
def _(user, size):
    reference = {"resultOf": "0", "name": "Core/echo", "path": "/a"}
    first, second = {"a": "a" * (size // 2 - 2)}, {"#a": reference, "#b": reference}
    answer = _request(user, [["Core/echo", first, "0"], ["Core/echo", second, "1"]])
    return answer.json()["methodResponses"][1][1].get("type", OK)


TOO_LARGE = "requestTooLarge"
jmap("Records in a `/get`", TOO_LARGE, lambda u, n: called(u, "Email/get", ids=names(n)))
jmap("Records in a `/set`", TOO_LARGE, lambda u, n: called(u, "Email/set", destroy=names(n)))


@jmap("Properties", TOO_LARGE)
def _(user, count):
    return called(user, "Email/get", ids=[], properties=names(count, "header:a"))


@jmap("Levels of a path", "invalidPatch", at=False)
def _(user, depth):
    answer = updated(user, "Mailbox", user.mailbox("Inbox"), {"/".join(["shareWith"] * depth): 1})
    assert "levels deep" in answer
    return answer


def _blob(user, *sources):
    return called(user, "Blob/upload", create={"new": {"data": sources}})


@jmap("Headers, bodies", TOO_LARGE, at=False)
def _(user, size):
    return called(user, "Blob/get", ids=[user.upload(bytes(size))], properties=["data:asText"])


jmap(
    "Ids from a `/query`", CUT, lambda u, n: whole_if("limit" not in u.call("Email/query", limit=n))
)


@jmap("Ids from `/changes`", CUT, lowered=("capabilities.core.limits.MAX_CHANGES", 2))
def _(user, count):
    state = user.call("Mailbox/get", ids=[])["state"]
    create_all(user, "Mailbox", [{"name": name} for name in names(count)])
    return whole_if(not user.call("Mailbox/changes", sinceState=state)["hasMoreChanges"])


UNSUPPORTED = "unsupportedFilter"


@jmap("Levels of a filter", UNSUPPORTED)
def _(user, depth):
    filter_ = {"minSize": 1}
    for _ in range(depth - 1):
        filter_ = {"operator": "NOT", "conditions": [filter_]}
    return queried(user, "Email", filter_)


def any_of(conditions):
    return {"operator": "OR", "conditions": conditions}


jmap(
    "Conditions", UNSUPPORTED, lambda u, n: queried(u, "Email", any_of([{"minSize": 1}] * (n - 2)))
)
for _type, _field in [
    *(("Email", "subject"), ("ContactCard", "name")),
    *(("CalendarEvent", "title"), ("FileNode", "text")),
]:

    @jmap("Terms", UNSUPPORTED)
    def _(user, count, type_=_type, field=_field):
        texts = [" ".join(names(count)[at::5]) for at in range(5)]
        return queried(user, type_, any_of([{field: text} for text in texts]))


@jmap("Comparators", "unsupportedSort")
def _(user, count):
    return called(user, "Email/query", sort=[{"property": "size"}] * count)


@jmap("A blob made", "tooLarge", at=False)
def _(user, size):
    mebibyte = {"blobId": user.upload(bytes(2**20))}
    return _blob(user, *[mebibyte] * (size >> 20), {"data:asText": "a" * (size % 2**20)})


jmap("Sources", "tooLarge", lambda u, n: _blob(u, *[{"data:asText": "a"}] * n))


@jmap("Read by one", TOO_LARGE, lowered=("capabilities.blobs.reading.MAX_READ", 100))
def _(user, size):
    return called(user, "Blob/get", ids=[user.upload(bytes(size))], properties=["digest:sha-256"])


@jmap("Activities", TOO_LARGE, at=False)
def _(user, count):
    return called(user, "Activity/set", update={id_: {"undone": True} for id_ in names(count)})
