"""Stand-ins for the objects through which a handler waits for its client. They pause its time."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Mapping
from functools import partial
from typing import Any, Self

from .._hooks import Function
from .visit import Visit


def has_upload(environ: Mapping[str, Any]) -> bool:
    """Whether a WSGI request has a body."""
    return environ.get("CONTENT_LENGTH", "") not in ("", "0") or "HTTP_TRANSFER_ENCODING" in environ


def _wait(visit: Visit, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    visit.pause()
    try:
        return function(*args, **kwargs)
    finally:
        visit.resume()


async def wait_async(visit: Visit, function: Function, /, *args: Any) -> Any:
    """Awaits what a function gives, which is the client's to bring about."""
    visit.pause()
    try:
        return await function(*args)
    finally:
        visit.resume()


class _StandIn:
    def __init__(self, visit: Visit, inner: Any) -> None:
        self._visit, self._inner = visit, inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class Upload(_StandIn):
    """A request's body as a file, such as `wsgi.input`."""

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._inner, name)
        is_read = name in ("read", "read1", "readinto", "readline", "readlines")
        return partial(_wait, self._visit, member) if is_read else member

    # Libraries ask whether it is an `io.IOBase`.
    __class__ = property(lambda self: type(self._inner))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    def __enter__(self) -> Self:
        self._inner.__enter__()
        return self

    def __exit__(self, *exception: object) -> Any:
        return self._inner.__exit__(*exception)


class Messages(_StandIn):
    """The requests of a gRPC stream."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._inner = iter(self._inner)
        return _wait(self._visit, next, self._inner)


class AsyncMessages(_StandIn, AsyncIterator[Any]):
    """The same under `grpc.aio`."""

    def __anext__(self) -> Awaitable[Any]:
        self._inner = aiter(self._inner)
        return wait_async(self._visit, anext, self._inner)


class AsyncContext(_StandIn):
    """The context of a `grpc.aio` stream, through which its handler may read and write."""

    def read(self) -> Awaitable[Any]:
        """The next request."""
        return wait_async(self._visit, self._inner.read)

    def write(self, message: object) -> Awaitable[Any]:
        """Sends a response."""
        return wait_async(self._visit, self._inner.write, message)
