"""The ports "imap", which offers STARTTLS, and "imaps"."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from jmapd.front import Front, Guest, Protocol, Serve
from jmapd.imap.connection import Connection
from jmapd.imap.conversation import converse
from jmapd.imap.session import Bye, Session
from jmapd.imap.view import UidLists
from jmapd.lines import door_of


@asynccontextmanager
async def _open(front: Front) -> AsyncIterator[Serve]:
    uid_lists = UidLists()

    async def serve(guest: Guest) -> None:
        await guest.connect(connection := Connection(guest))
        with closing(door_of(guest)) as door, closing(connection):
            await converse(Session(front, connection, door, uid_lists))

    yield serve


PROTOCOL = Protocol("imap", "imaps", _open, lambda text: Bye(text, "LIMIT").line)
