"""Sends two servers three times what they can serve. One has a bulkhead with max = "auto"."""

import asyncio
import statistics
import time
from contextlib import closing, suppress
from functools import partial

from open_loop import Answer, Client, offer

import resilience

WORKERS, WORK_SECONDS, DEADLINE_SECONDS = 5, 0.1, 1.0
RATES = 3 * [30.0] + 6 * [150.0] + 4 * [30.0]
RULES = '[[bulkhead]]\nresource = "guarded"\nmax = "auto"'
HEADING = """
Two servers can each answer 50 requests a second, in 100 ms, and get 150 for a while. Their callers
give up after 1 s. One has no rule. The other has max = "auto", and is told nothing of its capacity.

             no rule:                        max = "auto":
time  sent      ok refused  late  median       ok refused  late  median  max"""


async def answer(
    guard: resilience.Guard,
    workers: asyncio.Semaphore,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Serves one request, even if its caller has gone."""
    with closing(writer), suppress(asyncio.CancelledError, asyncio.IncompleteReadError, OSError):
        await reader.readuntil(b"\r\n\r\n")
        try:
            with guard.enter():
                async with workers:
                    await asyncio.sleep(WORK_SECONDS)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        except resilience.Rejected:
            writer.write(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")


async def serve_and_call(guard: resilience.Guard, answers: list[Answer]) -> None:
    """Runs one server and its callers."""
    handler = partial(answer, guard, asyncio.Semaphore(WORKERS))
    server = await asyncio.start_server(handler, "127.0.0.1", 0)
    with closing(server):
        client = Client(server.sockets[0].getsockname()[1], DEADLINE_SECONDS)
        await offer(client, RATES, answers.append)


def columns(answers: list[Answer]) -> str:
    """One server's part of a row, from the answers since the last."""
    counts = [sum(answer.word == word for answer in answers) for word in ("ok", "refused", "late")]
    times = [answer.seconds for answer in answers if answer.word == "ok"]
    median = f"{statistics.median(times) * 1000:.0f}ms" if times else "."
    answers.clear()
    return "{:>8}{:>8}{:>6}{:>8}".format(*(count or "." for count in counts), median)


async def main() -> None:
    """Prints a row for each second."""
    print(HEADING, flush=True)
    with resilience.Engine(text=RULES) as engine:
        plain, guarded = engine.guard("plain"), engine.guard("guarded")
        answers: list[list[Answer]] = [[], []]
        async with asyncio.TaskGroup() as servers:
            servers.create_task(serve_and_call(plain, answers[0]))
            servers.create_task(serve_and_call(guarded, answers[1]))
            start = time.monotonic()
            for second, rate in enumerate(RATES, 1):
                await asyncio.sleep(start + second - time.monotonic())
                row = " ".join(map(columns, answers))
                print(f"{second:>2} s{rate:>6.0f}{row}{guarded.stats().auto_max:>5}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
