"""Starts a streamed body before its headers go out, so that a refusal in it can be answered."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, suppress
from itertools import chain, islice

FIRST_CHUNK_WAIT_S = 0.25
"""How long headers wait for the first chunk. A quiet event stream's client must still get them."""


def _raising(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error


def start(chunks: Iterator[bytes]) -> tuple[Iterator[bytes], Exception | None]:
    """Makes the first chunk. Gives the whole body, and the error that came in that one's place."""
    try:
        return chain(list(islice(chunks, 1)), chunks), None
    except Exception as error:
        return _raising(error), error


class AsyncStream:
    """An async body in a task of its own, since a wait for a chunk cannot be left and resumed.

    One task makes every chunk, so timeouts and context variables may span them.
    """

    def __init__(self, chunks: AsyncGenerator[bytes, None]) -> None:
        self._made: asyncio.Queue[bytes | BaseException | None] = asyncio.Queue()
        self._has_begun = asyncio.Event()
        self._error: BaseException | None = None
        self._task = asyncio.create_task(self._make(chunks))
        # Django cancels the request's task when the client leaves, and then closes no response.
        if request := asyncio.current_task():
            request.add_done_callback(lambda done: done.cancelled() and self._task.cancel())

    async def _make(self, chunks: AsyncGenerator[bytes, None]) -> None:
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    self._made.put_nowait(chunk)
                    self._has_begun.set()
                    await self._made.join()
        except (Exception, asyncio.CancelledError) as error:
            self._error = error
        finally:
            self._made.put_nowait(self._error)
            self._has_begun.set()

    async def early_error(self) -> BaseException | None:
        """The error that came in place of the first chunk, if one came soon."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_CHUNK_WAIT_S):
                    await self._has_begun.wait()
        except BaseException:
            self._task.cancel()
            raise
        return self._error

    async def chunks(self) -> AsyncIterator[bytes]:
        """The whole body. A chunk is made only when the one before has been taken."""
        try:
            while isinstance(made := await self._made.get(), bytes):
                yield made
                self._made.task_done()
            if made is not None:
                raise made
        finally:
            self._task.cancel()

    def close(self) -> None:
        """Stops it, from any thread."""
        if not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
