"""Sends HTTP requests at random times, whatever becomes of earlier ones, as a crowd does."""

import asyncio
import random
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Literal, NamedTuple


class Answer(NamedTuple):
    """What became of one request."""

    word: Literal["ok", "refused", "late"]
    seconds: float
    body: bytes = b""


class Client:
    """Opens a connection whenever none is idle, and drops one whose request is late."""

    def __init__(self, port: int, deadline_seconds: float, keeps_alive: bool = False) -> None:
        self.port, self.deadline_seconds, self.keeps_alive = port, deadline_seconds, keeps_alive
        self.idle: deque[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = deque()

    async def ask(self) -> Answer:
        """Sends one request."""
        start = time.monotonic()
        try:
            async with asyncio.timeout(self.deadline_seconds):
                head, body = await self._exchange()
        except (TimeoutError, ConnectionError, asyncio.IncompleteReadError):
            return Answer("late", self.deadline_seconds)
        is_ok = head.startswith(b"HTTP/1.1 200")
        return Answer("ok" if is_ok else "refused", time.monotonic() - start, body)

    async def _exchange(self) -> tuple[bytes, bytes]:
        if self.idle:
            reader, writer = self.idle.popleft()
        else:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with ExitStack() as unless_kept:
            unless_kept.callback(writer.close)
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            if self.keeps_alive:
                unless_kept.pop_all()
                self.idle.append((reader, writer))
        return head, body

    def close(self) -> None:
        """Closes the idle connections."""
        for _, writer in self.idle:
            writer.close()


async def offer(client: Client, rates: list[float], report: Callable[[Answer], None]) -> None:
    """Sends each of `rates`, in requests a second, for one second."""
    dice, start, elapsed = random.Random(1), time.monotonic(), 0.0

    async def ask_and_report() -> None:
        report(await client.ask())

    async with asyncio.TaskGroup() as requests:
        while elapsed < len(rates):
            await asyncio.sleep(start + elapsed - time.monotonic())
            requests.create_task(ask_and_report())
            elapsed += dice.expovariate(rates[int(elapsed)])
