"""Transports for httpx that guard each request, and retry those that are safe to repeat.

client = httpx.Client(transport=resilience.httpx.Transport(engine))
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import cast

import httpx

from . import _aio, _errors
from ._engine import Engine
from ._guards import Guards
from ._outbound import Attempts, end_in_error, host_resource, outcome_of_status, shorter
from ._permit import Permit

__all__ = ["AsyncTransport", "Timeout", "Transport"]

_OWN_FAULTS = (httpx.LocalProtocolError, httpx.UnsupportedProtocol, httpx.PoolTimeout)


class Timeout(httpx.TimeoutException, _errors.Timeout):
    """A timeout rule's time, or the caller's deadline, ran out. It is an httpx error too."""


def _is_servers_fault(error: BaseException) -> bool:
    is_transport_error = isinstance(error, httpx.TransportError | _errors.Timeout)
    return is_transport_error and not isinstance(error, _OWN_FAULTS)


@contextmanager
def _ending_on_error(permit: Permit) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if end_in_error(permit, _is_servers_fault(error)):
            raise Timeout(str(permit._guard._timeout())) from error
        raise


def _resource_of(request: httpx.Request) -> str:
    return host_resource(request.url.host, request.url.port)


def _bounded(request: httpx.Request, permit: Permit) -> httpx.Request:
    """The request with its timeouts cut to the permit's. Redirects and retries keep their own."""
    if (remaining := permit.remaining) is None:
        return request
    given = request.extensions.get("timeout", {})
    phases = ("connect", "read", "write", "pool")
    timeout = {phase: shorter(given.get(phase), remaining) for phase in phases}
    return httpx.Request(
        request.method,
        request.url,
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "timeout": timeout},
    )


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A response's body, which holds the permit until it is read or closed."""

    def __init__(self, response: httpx.Response, permit: Permit) -> None:
        self._stream = response.stream
        self._outcome = outcome_of_status(response.status_code)
        self._permit = permit

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(cast("httpx.SyncByteStream", self._stream))
        while True:
            with _ending_on_error(self._permit):
                chunk = next(chunks, None)
                # A socket's timeout does not bound a body that trickles.
                if chunk is not None and self._permit._remaining_ns() == 0:
                    raise self._permit._guard._timeout()
            if chunk is None:
                return
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(cast("httpx.AsyncByteStream", self._stream))
        while True:
            with _ending_on_error(self._permit):
                async with _aio.Alarm(self._permit):
                    chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    def close(self) -> None:
        self._permit._end(self._outcome)
        cast("httpx.SyncByteStream", self._stream).close()

    async def aclose(self) -> None:
        self._permit._end(self._outcome)
        await cast("httpx.AsyncByteStream", self._stream).aclose()


def _hold(response: httpx.Response, permit: Permit, attempts: Attempts) -> int | None:
    """Hands the permit to the response, and returns the pause if it is to be retried."""
    if response.is_closed:
        permit._end(outcome_of_status(response.status_code))
    else:
        response.stream = _Body(response, permit)
    retry_after = response.headers.get("Retry-After", "")
    return attempts.pause_ns_after_response(response.status_code, retry_after)


class Transport(httpx.BaseTransport):
    """Guards the requests of an `httpx.Client`. A refusal raises `resilience.Rejected`.

    Args:
        engine: The engine.
        transport: What sends the requests. TLS, proxies and pool limits are set on it.
        resource: Names a request's resource. The default is "host", or "host:port".
    """

    def __init__(
        self,
        engine: Engine,
        transport: httpx.BaseTransport | None = None,
        *,
        resource: Callable[[httpx.Request], str] = _resource_of,
    ) -> None:
        self._guards = Guards(engine)
        self._transport = transport or httpx.HTTPTransport()
        self._resource = resource

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Sends a request, as often as the rules and its method allow."""
        guard = self._guards.get(self._resource(request))
        attempts = Attempts(guard, request.method, isinstance(request.stream, httpx.ByteStream))
        while True:
            permit = guard.enter().__enter__()
            try:
                with _ending_on_error(permit):
                    response = self._transport.handle_request(_bounded(request, permit))
            except httpx.TransportError as error:
                pause_ns = attempts.pause_ns_after_error() if _is_servers_fault(error) else None
                if pause_ns is None:
                    raise
            else:
                if (pause_ns := _hold(response, permit, attempts)) is None:
                    return response
                response.close()
            guard.engine._sleep(pause_ns)

    def close(self) -> None:
        """Closes the transport within."""
        self._transport.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    """Like `Transport`, for an `httpx.AsyncClient` on asyncio."""

    def __init__(
        self,
        engine: Engine,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        resource: Callable[[httpx.Request], str] = _resource_of,
    ) -> None:
        self._guards = Guards(engine)
        self._transport = transport or httpx.AsyncHTTPTransport()
        self._resource = resource

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Sends a request, as often as the rules and its method allow."""
        guard = await self._guards.get_async(self._resource(request))
        attempts = Attempts(guard, request.method, isinstance(request.stream, httpx.ByteStream))
        while True:
            permit = guard.enter()
            await _aio.take_turn(permit)
            try:
                with _ending_on_error(permit):
                    async with _aio.Alarm(permit):
                        response = await self._transport.handle_async_request(request)
            except httpx.TransportError as error:
                pause_ns = attempts.pause_ns_after_error() if _is_servers_fault(error) else None
                if pause_ns is None:
                    raise
            else:
                if (pause_ns := _hold(response, permit, attempts)) is None:
                    return response
                await response.aclose()
            await _aio.sleep(guard.engine, pause_ns)

    async def aclose(self) -> None:
        """Closes the transport within."""
        await self._transport.aclose()
