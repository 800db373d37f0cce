"""What is timed over JMAP. Each workload yields (work, seconds), and checks answers."""

from itertools import islice
from statistics import median

from benchmarks.clients import Jmap
from benchmarks.corpus import NEEDLE, field, message_id
from benchmarks.targets import Work
from benchmarks.timing import repeated, seconds, typical

_NEWEST = {"sort": [{"property": "receivedAt", "isAscending": False}], "limit": 50}
_LIST_PROPERTIES = [
    *("threadId", "mailboxIds", "keywords", "from", "subject", "receivedAt", "size"),
    *("hasAttachment", "preview"),
]


def inbox_page(jmap):
    """The calls with which a client lists the inbox."""
    [inbox] = jmap.request(("Mailbox/query", {"filter": {"role": "inbox"}}))[0]["ids"]
    page = {"filter": {"inMailbox": inbox}, "collapseThreads": True, "calculateTotal": True}
    found = {"resultOf": "0", "name": "Email/query", "path": "/ids"}
    get = "Email/get", {"#ids": found, "properties": _LIST_PROPERTIES}
    return ("Email/query", page | _NEWEST), get


def _newest_of_threads(corpus):
    seen = set()
    for message in reversed(corpus):
        if (subject := field(message, "Subject").removeprefix("Re: ")) not in seen:
            seen.add(subject)
            yield field(message, "Subject"), len(message)


def reading(server, corpus):
    jmap = Jmap(server)
    calls, newest = inbox_page(jmap), list(islice(_newest_of_threads(corpus), 50))

    def is_newest(answers):
        shown = {each["id"]: (each["subject"], each["size"]) for each in answers[1]["list"]}
        return [shown[id_] for id_ in answers[0]["ids"]] == newest

    yield Work.PAGE, typical(lambda: jmap.request(*calls), 51, is_newest)

    listed = jmap.request(*calls)[1]
    update = {email["id"]: {"keywords/$flagged": True} for email in listed["list"][:10]}
    jmap.request(("Email/set", {"update": update}))
    changes = "Email/changes", {"sinceState": listed["state"]}

    def are_updated(answers):
        return sorted(answers[0]["updated"]) == sorted(update)

    yield Work.CHANGES, typical(lambda: jmap.request(changes), 51, are_updated)

    search = "Email/query", {"filter": {"text": NEEDLE}} | _NEWEST
    ids = jmap.request(search)[0]["ids"]
    [got] = jmap.request(("Email/get", {"ids": ids, "properties": ["messageId"]}))
    named = {each["id"]: each["messageId"][0] for each in got["list"]}
    hits = [message_id(each) for each in reversed(corpus) if NEEDLE.encode() in each]
    assert [named[id_] for id_ in ids] == hits
    yield Work.JMAP_SEARCH, typical(lambda: jmap.request(search), 51, lambda a: a[0]["ids"] == ids)


def destroying(server):
    jmap = Jmap(server)

    def destroy():
        ids = jmap.request(("Email/query", _NEWEST | {"limit": 500}))[0]["ids"]
        took = seconds(lambda: jmap.request(("Email/set", {"destroy": ids})))
        [got] = jmap.request(("Email/get", {"ids": ids, "properties": ["id"]}))
        assert len(got["notFound"]) == 500
        return took

    yield Work.DESTROY, median(repeated(destroy, 3))
