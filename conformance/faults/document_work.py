"""Work on files, cards, events and scripts, over WebDAV, CardDAV, CalDAV, ManageSieve and JMAP."""

from conformance.faults.clients import ALICE
from conformance.faults.content import DOCUMENTS, digest
from conformance.faults.job import archived, expect, only
from conformance.faults.record import LIVE, VERSION, Copy

COLLECTIONS = "one", "two"
HOMES = {"file": "files", "card": "contacts", "event": "calendars"}
_TYPES = {"file": "application/octet-stream", "card": "text/vcard", "event": "text/calendar"}
_VERSIONS = 3


def collection_url(kind, place):
    return f"/dav/{HOMES[kind]}/{ALICE}/{place}/"


def _live(thing):
    return thing.having(LIVE)[0]


def _url(thing, place=None):
    return collection_url(thing.kind, place or _live(thing).place) + thing.name


def _take(job, kinds):
    return job.take(lambda thing: thing.kind in kinds and thing.having(LIVE))


def _written(job, kind, places):
    """A new thing or one to overwrite, its new bytes, and the copies that it then has."""
    if job.random.random() < 0.5:
        [thing] = job.new(kind, ALICE)
        place, versions = job.random.choice(places), []
    else:
        _, thing = job.take(
            lambda t: t.kind == kind and t.having(LIVE) and len(t.having(VERSION)) < _VERSIONS
        )
        place = _live(thing).place
        versions = [copy._replace(state=VERSION) for copy in thing.copies]
    data = DOCUMENTS[kind](job.random, thing.name, job.size())
    return thing, data, [Copy(LIVE, digest(data), place), *versions]


def _put(job, kind):
    thing, data, copies = _written(job, kind, COLLECTIONS)
    headers = {"Content-Type": _TYPES[kind]}
    with job.changing({thing: copies}):
        job.accounts[ALICE].http("PUT", _url(thing, copies[0].place), data, headers)


def webdav_put(job):
    _put(job, "file")


def carddav_put(job):
    _put(job, "card")


def caldav_put(job):
    _put(job, "event")


def webdav_copy(job):
    account, source = _take(job, ["file"])
    [thing], place = job.new("file", ALICE), job.random.choice(COLLECTIONS)
    with job.changing({thing: [_live(source)._replace(place=place)]}):
        account.http("COPY", _url(source), None, {"Destination": _url(thing, place)})


def dav_move(job):
    account, thing = _take(job, HOMES)
    [place] = set(COLLECTIONS) - {_live(thing).place}
    headers = {"Destination": _url(thing, place), "User-Agent": job.client}
    with job.undoably({thing: [_live(thing)._replace(place=place), *thing.having(VERSION)]}):
        account.http("MOVE", _url(thing), None, headers)


def dav_delete(job):
    account, thing = _take(job, HOMES)
    with job.undoably({thing: archived(thing.copies)}):
        account.http("DELETE", _url(thing), None, {"User-Agent": job.client})


def dav_read(job):
    account, thing = _take(job, HOMES)
    expect("what GET gave", digest(account.http("GET", _url(thing)).body), _live(thing).content)


def jmap_overwrite(job):
    account, thing = job.take(lambda t: t.kind == "file" and t.having(LIVE) == list(t.copies))
    data, old = DOCUMENTS["file"](job.random, thing.name, job.size()), _live(thing)
    new = old._replace(content=digest(data))
    id_ = only(account.call("FileNode/query", filter={"name": thing.name})["ids"])
    patch = {"blobId": account.upload(data)}
    undone = [old, new._replace(state=VERSION)]
    with job.undoably({thing: [new, old._replace(state=VERSION)]}, undone):
        account.call("FileNode/set", job.client, update={id_: patch})


def sieve_put(job):
    thing, data, copies = _written(job, "script", [""])
    with job.accounts[ALICE].managesieve() as ask, job.changing({thing: copies}):
        ask(f'PUTSCRIPT "{thing.name}"', data.decode())


def sieve_delete(job):
    account, thing = _take(job, ["script"])
    with account.managesieve() as ask, job.changing({thing: archived(thing.copies)}):
        ask(f'DELETESCRIPT "{thing.name}"')


WEIGHTS = {
    webdav_put: 4,
    carddav_put: 3,
    caldav_put: 3,
    webdav_copy: 1,
    jmap_overwrite: 2,
    dav_move: 2,
    dav_delete: 6,
    dav_read: 2,
    sieve_put: 3,
    sieve_delete: 2,
}
