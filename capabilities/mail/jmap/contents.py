"""Opening stored messages, for what the stored summaries do not hold."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar, TypeVarTuple

import orjson

from capabilities.core import limits
from capabilities.core.call import Arguments, Call, too_much_content
from capabilities.core.records import Unsigned
from capabilities.core.wire import Json
from capabilities.mail.jmap.view import BODY, View, render
from capabilities.mail.mime.body import BODY_PROPERTIES, DEFAULT_BODY_PROPERTIES
from capabilities.mail.mime.headers import InvalidHeaderProperty, parse_header_property
from capabilities.mail.restoring import load_structures
from storage.blobs.store import Blob, load_blobs
from storage.db.tx import Tx
from storage.errors import Refusal
from storage.spool import Source, source_size
from storage.store import Store

T = TypeVar("T")
Args = TypeVarTuple("Args")

_BATCH = 64
_DONE_ON_THE_LOOP = 512 * 1024


class BodyArguments(Arguments):
    properties: list[str] | None = None
    body_properties: list[str] | None = None
    fetch_text_body_values: bool = False
    fetchHTMLBodyValues: bool = False  # noqa: N815
    fetch_all_body_values: bool = False
    max_body_value_bytes: Unsigned = 0


def is_header_property(name: str) -> bool:
    """Refuses a form that the field does not have, RFC 8621 §4.1.2."""
    if not name.startswith("header:"):
        return False
    try:
        parse_header_property(name)
    except InvalidHeaderProperty as error:
        raise Refusal("invalidArguments", str(error)) from None
    return True


def view_of(args: BodyArguments, properties: Collection[str]) -> View:
    asked = DEFAULT_BODY_PROPERTIES if args.body_properties is None else args.body_properties
    if len(asked) > limits.MAX_PROPERTIES:
        raise Refusal("requestTooLarge", f"At most {limits.MAX_PROPERTIES} properties at a time")
    for name in asked:
        if name not in BODY_PROPERTIES and not is_header_property(name):
            raise Refusal("invalidArguments", f"An EmailBodyPart has no property {name}")
    return View(
        tuple(name for name in properties if name in BODY or name.startswith("header")),
        tuple(asked),
        args.fetch_text_body_values,
        args.fetchHTMLBodyValues,
        args.fetch_all_body_values,
        args.max_body_value_bytes,
    )


async def stored_messages(
    store: Store, account_id: int, content_ids: Collection[int]
) -> AsyncIterator[tuple[int, Blob, bytes]]:
    """Each content with its blob and structure, but for any that has just been purged."""

    def load(tx: Tx, ids: Sequence[int]) -> list[tuple[int, Blob, bytes]]:
        blobs = load_blobs(tx, account_id, ids)
        rows = load_structures(tx, account_id, ids).items()
        return [(id_, blobs[id_], structure) for id_, structure in rows]

    ids = list(content_ids)
    for at in range(0, len(ids), _BATCH):
        for each in await store.db.read(load, ids[at : at + _BATCH]):
            yield each


@asynccontextmanager
async def opening_of(store: Store, blob: Blob, size: int) -> AsyncIterator[Source]:
    """A blob's first bytes, in a file if they are many."""
    with store.spool() as spool:
        async for chunk in store.blobs.stream(blob, 0, size):
            spool.write(chunk)
        yield spool.source()


async def compute(store: Store, cost: int, function: Callable[[*Args], T], *args: *Args) -> T:
    """Parse about `cost` bytes: here if that is quick, and otherwise in another process."""
    if cost > _DONE_ON_THE_LOOP:
        return await store.processes.run(function, *args)
    await asyncio.sleep(0)
    return function(*args)


async def viewed(call: Call, source: Source, structure: bytes, blob_id: str, view: View) -> Json:
    passes = 1 + sum(n.startswith("header:") for n in view.properties + view.body_properties) // 8
    cost = (source_size(source) + 8 * len(structure)) * passes
    record = await compute(call.services.store, cost, render, source, structure, blob_id, view)
    if record is None:
        raise too_much_content()
    call.count_content(len(orjson.dumps(record)))
    return record
