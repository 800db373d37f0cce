"""DAV, and files over both protocols."""

import re

from conformance.limits.asking import (
    NOISE,
    called,
    create_all,
    created,
    declared,
    names,
    queried,
    status,
    whole_if,
)
from conformance.limits.page import CUT, OK, Section
from tests.harness import files
from tests.harness.contacts import book_url, store, vcard
from tests.harness.dav import document, prop, proppatch, sync_report

dav = Section("DAV")
INVALID = "invalidProperties"


def _found(user, inside, size=0):
    """What PROPFIND does not know, it passes over."""
    body = f'<propfind xmlns="DAV:"><allprop/>{inside}</propfind>'
    return status(user.http("PROPFIND", "/dav/", body.ljust(size), {"Depth": "0"}))


dav("An XML body", 413, lambda u, n: _found(u, "", n))
dav("Its elements", 413, lambda u, n: _found(u, "<a/>" * (n - 2)))
dav("Its depth", 400, lambda u, n: _found(u, "<a>" * (n - 1) + "</a>" * (n - 1)))
dav("An XML name", 400, lambda u, n: _found(u, f"<{'a' * n}/>"))
dav("An XML name", 400, lambda u, n: _found(u, f'<a xmlns="{"a:".ljust(n, "a")}"/>'))
dav("An XML name", 400, lambda u, n: _found(u, f'<a xml:lang="{"a" * n}"/>'))


@dav("Its different", 400, step=4)
def _(user, length):
    return _found(user, "".join(f'<a xmlns="{n:04x}"/>' for n in range(length // 4 - 1)))


@dav("Properties in", 400)
def _(user, count):
    body = document("D:propfind", prop(*names(count, "X:a")))
    return status(user.http("PROPFIND", "/dav/", body, {"Depth": "0"}))


dav("Lists in", 400, lambda u, n: status(files.put(u, "a", b"", {"If": "(Not <a:b>)" * n})))


def _within(answer, code):
    """A status that is given inside a multistatus."""
    return str(code) if f"HTTP/1.1 {code}".encode() in answer.body else status(answer)


def _annotated(user, path, size):
    files.put(user, path, b"")
    return _within(proppatch(user, files.url(user, path), f"<X:a>{'a' * size}</X:a>"), 507)


dav("Dead properties of one", 507, lambda u, n: _annotated(u, "a", n - 511), step=512)


def _report(user, name, content, url=None):
    return status(
        user.http("REPORT", url or book_url(user), document(name, content), {"Depth": "0"})
    )


@dav("Elements of a filter", 403)
def _(user, count):
    tests = '<CR:prop-filter name="FN"/>' * (count - 1)
    return _report(
        user, "CR:addressbook-query", f"{prop('D:getetag')}<CR:filter>{tests}</CR:filter>"
    )


@dav("URLs in", 413, at=False)
def _(user, count):
    hrefs = "".join(f"<D:href>{name}</D:href>" for name in names(count))
    return _report(user, "CR:addressbook-multiget", prop("D:getetag") + hrefs)


@dav("Changes in", 507, lowered=("jmapd.dav.sync.MAX_CHANGES", 2))
def _(user, count):
    for name in names(count):
        store(user, vcard(name), name)
    return _within(sync_report(user, book_url(user)), 507)


def _expanded(user, depth):
    step = '<D:property name="current-user-principal">'
    inner = step * depth + '<D:property name="displayname"/>' + "</D:property>" * depth
    return _report(user, "D:expand-property", inner, "/dav/")


dav(
    "Resources behind",
    507,
    lambda u, n: _expanded(u, (n - 1) // 2),
    lowered=("jmapd.dav.reports.MAX_REACHED", 5),
    step=2,
)
dav(
    "The answer to",
    507,
    lambda u, n: _expanded(u, n // 50),
    lowered=("jmapd.dav.reports.MAX_EXPANDED_SIZE", 1000),
    at=False,
)

nodes = Section("Files")
_DIRECTORY, _LINK = {"@type": "Directory"}, {"@type": "SymLink"}
nodes("A file", 413, lambda u, n: declared(u, "PUT", files.url(u, "a"), n), at=False)
nodes("A name", 400, lambda u, n: status(files.put(u, "a" * n, b"")))
nodes("A name", INVALID, lambda u, n: created(u, "FileNode", name="a" * n, **_DIRECTORY))


@nodes("Levels", INVALID)
def _(user, depth):
    chain = {
        n: {"name": "a", "parentId": f"#{n - 1}" if n else None} | _DIRECTORY for n in range(depth)
    }
    return called(user, "FileNode/set", create=chain)


nodes(
    "A link's",
    INVALID,
    lambda u, n: created(
        u, "FileNode", name="a", target=["a"] * (n // 2 - 1) + ["a" * (2 + n % 2)], **_LINK
    ),
)
nodes("A pattern", "unsupportedFilter", lambda u, n: queried(u, "FileNode", {"nameMatch": "?" * n}))


def _tree(user, count):
    [top] = create_all(user, "FileNode", [files.directory("d")])
    create_all(user, "FileNode", [files.directory(name, top) for name in names(count)])


@nodes(
    "Nodes under one that a request copies",
    413,
    lowered=("capabilities.files.changing.MAX_COPIED", 3),
    reachable=True,
)
def _(user, count):
    _tree(user, count)
    return status(files.copy(user, "d", "e"))


@nodes("Bytes that", 413, lowered=("capabilities.files.staging.MAX_BYTES", 200_000))
def _(user, size):
    files.store(user, {"d/": None, "d/a": NOISE[: size // 2], "d/b": NOISE[size // 2 : size]})
    return status(files.copy(user, "d", "e"))


@nodes(
    "Nodes under one that a request over",
    413,
    lowered=("capabilities.files.changing.MAX_REMOVED", 3),
)
def _(user, count):
    _tree(user, count)
    files.put(user, "e", b"")
    return status(files.move(user, "e", "d"))


@nodes("Nodes under all", "rateLimit", lowered=("capabilities.files.setting.MAX_WALKED", 3))
def _(user, count):
    _tree(user, count)
    copies = {name: {"id": files.id_at(user, "d"), "name": name} for name in "ef"}
    return called(user, "FileNode/copy", fromAccountId=user.account_id, create=copies)


def _lock(user, path="a", owner="", **headers):
    kind = "<D:lockscope><D:shared/></D:lockscope><D:locktype><D:write/></D:locktype>"
    body = document("D:lockinfo", f"{kind}<D:owner>{owner}</D:owner>")
    return user.http("LOCK", files.url(user, path), body, headers)


@nodes("Locks in", 507, lowered=("capabilities.files.locks.MAX_LOCKS", 3))
def _(user, count):
    return [status(_lock(user, name)) for name in names(count)][-1]


nodes("Shared locks", 507, lambda u, n: [status(_lock(u)) for _ in range(n)][-1], costly=True)
nodes("A lock's owner", 413, lambda u, n: status(_lock(u, owner="a" * (n - 511))), step=512)


@nodes("A lock's life", CUT, step=600)
def _(user, seconds):
    granted = re.search(rb"Second-(\d+)", _lock(user, Timeout=f"Second-{seconds}").body)
    return whole_if(int(granted[1]) > seconds - 600)


@nodes(
    "Dead properties in",
    507,
    lowered=("capabilities.files.changing.MAX_LARGE_DEAD", 20_000),
    step=1024,
)
def _(user, size):
    assert _annotated(user, "a", 10_000) == OK
    return _annotated(user, "b", size - 11_000)
