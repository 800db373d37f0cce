"""An S3 bucket as the object store. Credentials come from the usual AWS_* variables."""

import logging
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from storage.blobs.objects import LISTING_PAGE, Listed
from storage.clock import SECOND
from storage.errors import Damaged, SetupError, Unavailable

log = logging.getLogger(__name__)

_OPTIONS = {"endpoint", "region"}
_ONE_REQUEST = 5 * 1024 * 1024
"""A stream goes as a multipart upload: three requests at least, and stray parts if it is cut."""
_CODE = re.compile(r"<Code>(\w+)</Code>")


def _unavailable(verb: str, error: Exception) -> Unavailable:
    """Of S3's answer only the code is logged, since the rest can quote the access key."""
    code = _CODE.search(str(error))
    log.error("The S3 bucket cannot be %s: %s", verb, code[1] if code else "it does not answer")
    return Unavailable(f"The S3 bucket cannot be {verb} just now")


class BucketStore:
    def __init__(self, url: str) -> None:
        """`url` is `s3://bucket/prefix`, with `?endpoint=URL` and `region=NAME` if needed."""
        parts = urlsplit(url)
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        if not parts.hostname or "@" in parts.netloc or options.keys() - _OPTIONS:
            raise SetupError(
                "An S3 store is written s3://bucket/prefix?endpoint=URL&region=NAME, "
                "with its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        self._bucket = S3Store(
            parts.netloc,
            prefix=parts.path.strip("/") or None,
            client_options={"allow_http": True},
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
            **options,
        )

    async def put(self, name: str, chunks: AsyncIterable[bytes]) -> None:
        failures: list[Exception] = []
        rest, start, size = aiter(chunks), [], 0
        async for chunk in rest:
            start.append(chunk)
            if (size := size + len(chunk)) > _ONE_REQUEST:
                break

        async def watched() -> AsyncIterator[bytes]:
            while start:
                yield start.pop(0)
            # obstore would wrap the source's own error, such as a size limit, in one of its own.
            try:
                async for chunk in rest:
                    yield chunk
            except Exception as error:
                failures.append(error)
                raise

        try:
            if size > _ONE_REQUEST:
                await self._bucket.put_async(name, watched(), max_concurrency=2)
            else:
                await self._bucket.put_async(name, b"".join(start), use_multipart=False)
        except Exception as error:
            if failures:
                raise failures[0] from None
            raise _unavailable("written", error) from error

    async def get(self, name: str, start: int, end: int) -> bytes:
        try:
            return bytes(await self._bucket.get_range_async(name, start=start, end=end))
        except FileNotFoundError as error:
            if "<Code>NoSuchBucket</Code>" in str(error):
                raise _unavailable("read", error) from None
            raise Damaged(f"The object {name} is missing from the S3 bucket") from None
        except BaseError as error:
            raise _unavailable("read", error) from error

    async def list_objects(self, prefix: str) -> AsyncIterator[list[Listed]]:
        try:
            async for page in self._bucket.list_async(prefix, chunk_size=LISTING_PAGE):
                yield [
                    Listed(o["path"], o["size"], int(o["last_modified"].timestamp() * SECOND))
                    for o in page
                ]
        except (BaseError, OSError) as error:
            raise _unavailable("listed", error) from error

    async def delete_object(self, name: str) -> None:
        try:
            with suppress(FileNotFoundError):
                await self._bucket.delete_async(name)
        except BaseError as error:
            raise _unavailable("written", error) from error
