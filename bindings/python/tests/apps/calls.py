"""The protected calls of the test servers. They give their sockets no timeout, so they can hang."""

import asyncio
import os
from http.client import HTTPConnection

import resilience

engine = resilience.Engine(os.environ["RULES"], shared=os.environ["SEGMENT"])
PORT = int(os.environ["PORT"])


def name_of(cause):
    return getattr(cause, "reason", type(cause).__name__)


def fetch(path):
    connection = HTTPConnection("127.0.0.1", PORT)
    connection.request("GET", path)
    response = connection.getresponse()
    if response.status != 200:
        raise ConnectionError
    return response.read().decode()


async def fetch_async(path):
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
    try:
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return (await reader.read())[-2:].decode()
    finally:
        writer.close()


def protected(function):
    """`function` under the guard of each dependency."""
    return {
        name: engine.guard(name).protect(fallback=name_of)(function) for name in ("ill", "well")
    }
