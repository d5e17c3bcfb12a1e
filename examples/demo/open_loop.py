"""Sends HTTP requests at random times, whatever becomes of earlier ones, as a crowd does."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import closing
from typing import Literal, NamedTuple


class Answer(NamedTuple):
    """What became of one request."""

    word: Literal["ok", "refused", "late"]
    seconds: float


async def ask(port: int, deadline_seconds: float) -> Answer:
    """One request on a connection of its own, which is dropped at the deadline."""
    start = time.monotonic()
    try:
        async with asyncio.timeout(deadline_seconds):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with closing(writer):
                writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
                response = await reader.read()
    except (TimeoutError, ConnectionError):
        return Answer("late", deadline_seconds)
    is_ok = response.startswith(b"HTTP/1.1 200")
    return Answer("ok" if is_ok else "refused", time.monotonic() - start)


async def offer(
    port: int, rates: list[float], deadline_seconds: float, report: Callable[[Answer], None]
) -> None:
    """Sends each of `rates`, in requests a second, for one second."""
    dice, start, elapsed = random.Random(1), time.monotonic(), 0.0

    async def ask_and_report() -> None:
        report(await ask(port, deadline_seconds))

    async with asyncio.TaskGroup() as requests:
        while elapsed < len(rates):
            await asyncio.sleep(start + elapsed - time.monotonic())
            requests.create_task(ask_and_report())
            elapsed += dice.expovariate(rates[int(elapsed)])
