"""Starting the next pieces of work while the result of one is in use."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Coroutine, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


async def in_turn(work: Iterator[Coroutine[None, None, T]], ahead: int) -> AsyncGenerator[T, None]:
    """The results in order. Closing it cancels what was started and not taken."""
    started = deque(map(asyncio.create_task, islice(work, ahead)))
    try:
        while started:
            result = await started.popleft()
            started.extend(map(asyncio.create_task, islice(work, 1)))
            yield result
    finally:
        for task in started:
            task.cancel()
        if started:
            await asyncio.gather(*started, return_exceptions=True)
