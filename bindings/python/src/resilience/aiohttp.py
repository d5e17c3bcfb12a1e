"""Guards the requests of an `aiohttp.ClientSession`, and retries those that are safe to repeat.

session = resilience.aiohttp.protect(aiohttp.ClientSession(), engine)
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias
from weakref import WeakMethod

import aiohttp
from aiohttp import ClientRequest, ClientResponse, StreamReader

from . import _errors
from ._abi import END_IGNORED, END_RAISED, END_TIMED_OUT
from ._call import Keys
from ._engine import Engine
from ._http.outbound import SENDING, Attempt, Client
from ._http.protocol import host_resource

__all__ = ["Timeout", "protect"]

_Send: TypeAlias = Callable[[ClientRequest], Awaitable[ClientResponse]]

_READS = {"read", "readany", "readchunk", "readexactly", "readline", "readuntil"}
_ITERATORS = {"iter_any", "iter_chunked", "iter_chunks"}
_SERVERS_FAULTS = (
    aiohttp.ClientConnectionError,
    aiohttp.ClientPayloadError,
    aiohttp.ClientResponseError,
)


class Timeout(aiohttp.ServerTimeoutError, _errors.Timeout):
    """A timeout rule's time, or the caller's deadline, ran out. It is an aiohttp error too."""


def _resource_of(request: ClientRequest) -> str:
    scheme = request.url.scheme.replace("ws", "http")
    return host_resource(scheme, request.url.raw_authority)


class _Middleware(Client[ClientRequest, ClientResponse]):
    def for_one_request(self) -> Callable[[ClientRequest, _Send], Awaitable[ClientResponse]]:
        """A middleware. aiohttp calls it again after a lost connection, as a retry of its own."""
        spent: dict[object, Exception] = {}

        async def middleware(request: ClientRequest, send: _Send) -> ClientResponse:
            if request.url in spent:
                raise spent.pop(request.url)
            attempts = 0

            def send_once(attempt: Attempt) -> Awaitable[ClientResponse]:
                nonlocal attempts
                attempts = attempt.number
                return send(request)

            try:
                return await self._send_async(request, send_once)
            except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
                # A retry rule has had its say, and a second run would double its attempts.
                if attempts > 1:
                    spent[request.url] = error
                raise

        return middleware

    def _is_final(self, error: BaseException) -> bool:
        # It is the end of `ClientTimeout.total`, which covers every attempt.
        return type(error) is TimeoutError

    def _replayable_method(self, request: ClientRequest) -> str:
        return request.method if isinstance(request.body, bytes | aiohttp.BytesPayload) else ""

    def _ending_of(self, error: Exception) -> int:
        if isinstance(error, TimeoutError):
            return END_TIMED_OUT
        return END_RAISED if isinstance(error, _SERVERS_FAULTS) else END_IGNORED

    def _timeout_error(self, message: str, request: ClientRequest) -> Exception:
        return Timeout(message)

    def _head(self, response: ClientResponse) -> tuple[int, Callable[[str, str], str]]:
        return response.status, response.headers.get

    def _discard(self, response: ClientResponse) -> None:
        response.release()

    def _hold(self, attempt: Attempt, request: ClientRequest, response: ClientResponse) -> None:
        content, connection = response.content, response.connection

        def finish() -> None:
            # aiohttp decodes a body as it arrives, and may give up before anybody reads.
            if isinstance(content.exception(), aiohttp.ClientPayloadError):
                attempt.report(END_RAISED)
            attempt.finish()

        if content.is_eof() or connection is None or response.status == 101:
            return finish()
        body = _Content(self, attempt, request, response)
        _loosen(response)
        attempt.end_with(body)
        content.on_eof(attempt.finish)
        connection.add_callback(finish)
        connection.add_callback(body.let_go)
        response.content = body  # type: ignore[assignment]


def _loosen(response: ClientResponse) -> None:
    """Lets a response that is dropped be collected. Its connection holds it by one callback."""
    callbacks, held = response.content._eof_callbacks, WeakMethod(response._response_eof)

    def end() -> None:
        if (own := held()) is not None:
            own()

    callbacks[:] = [end if each == response._response_eof else each for each in callbacks]


class _Content:
    """A response's body, whose reads are the attempt's time."""

    def __init__(
        self,
        client: _Middleware,
        attempt: Attempt,
        request: ClientRequest,
        response: ClientResponse,
    ) -> None:
        self._client, self._attempt, self._request = client, attempt, request
        self._content = response.content
        # A reader may keep only the body, and a response that is collected closes its connection.
        self._response: ClientResponse | None = response

    def let_go(self) -> None:
        """Breaks the cycle with the response, once that has given up its connection."""
        self._response = None

    def __aiter__(self) -> Any:
        return aiohttp.streams.AsyncStreamIterator(self.readline)

    def __getattr__(self, name: str) -> Any:
        if name in _ITERATORS:
            return getattr(StreamReader, name).__get__(self)
        member = getattr(self._content, name)
        if name not in _READS:
            return member

        async def read(*args: Any, **kwargs: Any) -> Any:
            with self._client._reading(self._attempt, self._request), self._attempt._new_alarm():
                return await member(*args, **kwargs)

        return read


def _on_pool(step: Callable[[Attempt], None]) -> Callable[..., Awaitable[None]]:
    async def note(*_: object) -> None:
        if (attempt := SENDING.get()) is not None:
            step(attempt)

    return note


def protect(
    session: aiohttp.ClientSession,
    engine: Engine,
    *,
    resource: Callable[[ClientRequest], str] = _resource_of,
    key: Callable[[ClientRequest], Keys] | None = None,
) -> aiohttp.ClientSession:
    """Guards every request of a session, and gives it back. A refusal raises `Rejected`.

    Args:
        session: The session.
        engine: The engine.
        resource: Names a request's resource. The default is "host", or "host:port".
        key: Gives a request's key or keys.
    """
    if "_request" in vars(session):
        raise RuntimeError("this session is protected already")
    ours, send, own = _Middleware(engine, resource, key), session._request, session._middlewares

    # A request's own `middlewares` take the place of the session's.
    def request(*args: Any, middlewares: Any = None, **kwargs: Any) -> Any:
        chain = *(own or () if middlewares is None else middlewares), ours.for_one_request()
        return send(*args, middlewares=chain, **kwargs)

    pool = aiohttp.TraceConfig()
    pool.on_connection_queued_start.append(_on_pool(Attempt.join_pool))
    pool.on_connection_queued_end.append(_on_pool(Attempt.leave_pool))
    pool.freeze()
    vars(session).update(_request=request, _trace_configs=[*session.trace_configs, pool])
    return session
