"""Ways to ask that give OK, or the refusal as text."""

import random
import socket
from contextlib import suppress

from conformance.limits.page import CUT, OK
from tests.harness.imap import connect
from tests.harness.user import MethodError, basic

NOISE = random.Random(0).randbytes(8 * 1024**2)
"""More than the buffers of a connection hold."""
_BATCH = 2000


def whole_if(condition):
    return OK if condition else CUT


def names(count, prefix="a"):
    return [f"{prefix}{number}" for number in range(count)]


def set_of(items):
    return dict.fromkeys(items, True)


def status(answer):
    return OK if answer.status < 300 else f"{answer.status} {answer.body.decode()}"


def called(user, name, /, **arguments):
    try:
        done = user.call(name, **arguments)
    except MethodError as error:
        return str(error)
    failed = done.get("notCreated") or done.get("notUpdated")
    return str(failed) if failed else OK


def created(user, type_, /, **values):
    return called(user, f"{type_}/set", create={"new": values})


def updated(user, type_, id_, patch):
    return called(user, f"{type_}/set", update={id_: patch})


def queried(user, type_, filter_):
    return called(user, f"{type_}/query", filter=filter_)


def create_all(user, type_, records):
    ids = []
    for at in range(0, len(records), _BATCH):
        done = user.call(f"{type_}/set", create=dict(enumerate(records[at : at + _BATCH])))
        assert not done["notCreated"], done["notCreated"]
        ids += [each["id"] for each in done["created"].values()]
    return ids


def last_created(user, type_, records):
    """All but the last must be taken."""
    create_all(user, type_, records[:-1])
    return created(user, type_, **records[-1])


def imap(user, *pieces, before=()):
    wire = connect(user, *before)
    with suppress(ConnectionError):
        return OK if (lines := wire.ask(*pieces))[-1].startswith("OK") else "\n".join(lines)
    return "\n".join(wire.answer())


def dial(server, port, window=None, source=None):
    """A small `window` makes the server notice sooner that nothing is read."""
    client = socket.socket()
    client.settimeout(60)
    client.bind((source or "127.0.0.1", 0))
    if window:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    client.connect(("127.0.0.1", server.endpoints[port]))
    return client


def head(user, method, path, **fields):
    """The beginning of an HTTP request."""
    fields = {"Host": "localhost", "Authorization": basic(user.address, user.password)} | fields
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode()


def declared(user, method, path, size):
    """The answer to a body that is announced and never sent."""
    with dial(user.server, "http") as client:
        client.sendall(head(user, method, path, Content_Length=size))
        return client.recv(4096).decode()
