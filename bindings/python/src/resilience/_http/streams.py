"""Holds a stream's head back for its first chunk, so that a refusal before that can be answered."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any, TypeAlias

from .._permit import QUEUE_WATCHER, QueueWatcher

Message: TypeAlias = MutableMapping[str, Any]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

# A quiet stream's client must still get its head, and that of an event stream acts on it.
FIRST_CHUNK_WAIT_S, FIRST_EVENT_WAIT_S = 2.0, 0.25


def encoded(headers: Any) -> list[tuple[bytes, bytes]]:
    """Headers in ASGI's form."""
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]


WATCHER_KEY = "resilience.watcher"
"""Where a `scope` has the watcher of its stream, if that runs in another task than our `send`."""


def watch_queues() -> QueueWatcher:
    """Watches the current context's waits for a seat."""
    QUEUE_WATCHER.set(watcher := QueueWatcher())
    return watcher


class HeldHead:
    """An ASGI response's first message. The wait goes on while the stream waits for a seat."""

    _sending: asyncio.Task[None] | None = None

    def __init__(self, head: Message, send: Send, watcher: QueueWatcher | None = None) -> None:
        self._head: Message | None = head
        self._send = send
        headers = head["headers"] = list(head.get("headers", ()))
        has_events = any(value.startswith(b"text/event-stream") for _, value in headers)
        self._wait(FIRST_EVENT_WAIT_S if has_events else FIRST_CHUNK_WAIT_S)
        self._watcher = watcher or watch_queues()

    def _wait(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._end_wait)

    def _end_wait(self) -> None:
        async def send(head: Message) -> None:
            # The application hears of a client that has left when it next sends.
            with suppress(OSError):
                await self._send(head)

        watcher = self._watcher
        if permit := watcher.waiter and watcher.waiter():
            # One more wait lets a refusal that has just been made come out.
            if not permit._is_queued():
                watcher.waiter = None
            self._wait(FIRST_EVENT_WAIT_S)
        elif head := self.take():
            self._sending = asyncio.create_task(send(head))

    def take(self) -> Message | None:
        """Withdraws the head, unless it has gone out."""
        self._timer.cancel()
        head, self._head = self._head, None
        return head

    async def release(self) -> None:
        """Sends the head, or waits until it has been sent."""
        if head := self.take():
            await self._send(head)
        elif self._sending:
            await self._sending
