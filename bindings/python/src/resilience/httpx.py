"""Guards the requests of an httpx client, and retries those that are safe to repeat.

client = resilience.httpx.protect(httpx.Client(), engine)
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar, cast

import httpx

from . import _errors
from ._abi import END_IGNORED, END_NOT_STARTED, END_RAISED, END_TIMED_OUT
from ._call import Keys
from ._context import remaining
from ._engine import Engine
from ._http.outbound import SENDING, Attempt, Client
from ._http.protocol import host_resource

__all__ = ["AsyncTransport", "Timeout", "Transport", "protect"]

AnyClient = TypeVar("AnyClient", httpx.Client, httpx.AsyncClient)

_NEW_STREAMS = (".connect_tcp.complete", ".connect_unix_socket.complete", ".start_tls.complete")


class Timeout(httpx.TimeoutException, _errors.Timeout):
    """A timeout rule's time, or the caller's deadline, ran out. It is an httpx error too."""


def _resource_of(request: httpx.Request) -> str:
    return host_resource(request.url.scheme, request.url.netloc.decode())


def _bounded(operation: Callable[[Any, float | None], Any]) -> Callable[..., Any]:
    """A connection's `read` or `write`. httpx would give each the whole timeout anew."""

    def bounded(argument: Any, timeout: float | None = None) -> Any:
        attempt = SENDING.get()
        return operation(argument, timeout if attempt is None else attempt.bound(timeout))

    return bounded


@contextmanager
def _extended(request: httpx.Request, **extensions: object) -> Iterator[None]:
    """Extends a request for one attempt. Redirects and retries start from its own extensions."""
    own = request.extensions
    request.extensions = {**own, **extensions}
    try:
        yield
    finally:
        request.extensions = own


class _Client(Client[httpx.Request, httpx.Response]):
    def _replayable_method(self, request: httpx.Request) -> str:
        return request.method if isinstance(request.stream, httpx.ByteStream) else ""

    def _ending_of(self, error: Exception) -> int:
        if isinstance(error, httpx.PoolTimeout):
            return END_NOT_STARTED
        if isinstance(error, httpx.TimeoutException):
            return END_TIMED_OUT
        is_ours = isinstance(error, httpx.LocalProtocolError | httpx.UnsupportedProtocol)
        return (
            END_RAISED if isinstance(error, httpx.TransportError) and not is_ours else END_IGNORED
        )

    def _timeout_error(self, message: str, request: httpx.Request) -> Exception:
        return Timeout(message, request=request)

    def _head(self, response: httpx.Response) -> tuple[int, Callable[[str, str], str]]:
        return response.status_code, response.headers.get

    def _hold(self, attempt: Attempt, request: httpx.Request, response: httpx.Response) -> None:
        if response.is_closed:
            return attempt.finish()
        decoder = None
        if "Content-Encoding" in response.headers:
            decoder = _Decoder(response._get_content_decoder(), attempt)
            vars(response)["_decoder"] = decoder
        response.stream = _Body(self, attempt, request, response.stream, decoder)
        attempt.end_with(response.stream)

    def _discard(self, response: httpx.Response) -> None:
        response.close()

    async def _discard_async(self, response: httpx.Response) -> None:
        await response.aclose()


class _Decoder:
    """Counts a body that cannot be decoded. httpx finds that out above its transport."""

    def __init__(self, decoder: Any, attempt: Attempt) -> None:
        self._decoder, self._attempt = decoder, attempt
        self._rest: bytes | None = None

    def decode(self, data: bytes) -> bytes:
        try:
            return cast("bytes", self._decoder.decode(data))
        except httpx.DecodingError:
            self._attempt.report(END_RAISED)
            raise

    def finish(self) -> None:
        """Takes the body's end. httpx flushes only after it has closed the response."""
        try:
            self._rest = self._decoder.flush()
        except httpx.DecodingError:
            self._attempt.report(END_RAISED)

    def flush(self) -> bytes:
        return self._decoder.flush() if self._rest is None else self._rest


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A response's body, which holds the permit until it is read or closed."""

    def __init__(
        self,
        client: _Client,
        attempt: Attempt,
        request: httpx.Request,
        stream: Any,
        decoder: _Decoder | None,
    ) -> None:
        self._client, self._attempt, self._request = client, attempt, request
        self._stream, self._decoder = stream, decoder

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._stream)
        while True:
            with self._client._reading(self._attempt, self._request):
                chunk = next(chunks, None)
            if chunk is None:
                break
            yield chunk
        if self._decoder is not None:
            self._decoder.finish()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        while True:
            with self._client._reading(self._attempt, self._request), self._attempt._new_alarm():
                chunk = await anext(chunks, None)
            if chunk is None:
                break
            yield chunk
        if self._decoder is not None:
            self._decoder.finish()

    def close(self) -> None:
        self._attempt.finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._attempt.finish()
        await self._stream.aclose()


class Transport(_Client, httpx.BaseTransport):
    """Guards the requests that it is given. A refusal raises `resilience.Rejected`.

    Args:
        engine: The engine.
        transport: What sends the requests. The default does as a plain client would.
        resource: Names a request's resource. The default is "host", or "host:port".
        key: Gives a request's key or keys.
    """

    def __init__(
        self,
        engine: Engine,
        transport: httpx.BaseTransport | None = None,
        *,
        resource: Callable[[httpx.Request], str] = _resource_of,
        key: Callable[[httpx.Request], Keys] | None = None,
    ) -> None:
        super().__init__(engine, resource, key)
        # Only a client knows which proxies the environment names.
        self._within = transport or httpx.Client()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Sends a request, as often as the rules and its method allow."""
        within = self._within
        if isinstance(within, httpx.Client):
            within = within._transport_for_url(request.url)
        return self._send(request, lambda attempt: self._attempt(attempt, request, within))

    def _attempt(
        self, attempt: Attempt, request: httpx.Request, within: httpx.BaseTransport
    ) -> httpx.Response:
        own_trace, has_connection = request.extensions.get("trace"), False

        def trace(event: str, info: dict[str, Any]) -> Any:
            nonlocal has_connection
            if not has_connection:
                has_connection = True
                attempt.restart()
            if event.endswith(_NEW_STREAMS):
                stream = info["return_value"]
                stream.read, stream.write = _bounded(stream.read), _bounded(stream.write)
            return own_trace and own_trace(event, info)

        given = request.extensions.get("timeout", {})
        timeout = {phase: attempt.bound(given.get(phase)) for phase in ("connect", "read", "write")}
        waits = (seconds for seconds in (given.get("pool"), remaining()) if seconds is not None)
        timeout["pool"] = min(waits, default=None)
        if type(within).handle_request is httpx.HTTPTransport.handle_request:
            attempt.join_pool()
        with _extended(request, timeout=timeout, trace=trace):
            return within.handle_request(request)

    def __enter__(self) -> Self:
        self._within.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._within.__exit__(*exception)

    def close(self) -> None:
        """Closes the transport within."""
        self._within.close()


class AsyncTransport(_Client, httpx.AsyncBaseTransport):
    """Like `Transport`, for an `httpx.AsyncClient` on asyncio."""

    def __init__(
        self,
        engine: Engine,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        resource: Callable[[httpx.Request], str] = _resource_of,
        key: Callable[[httpx.Request], Keys] | None = None,
    ) -> None:
        super().__init__(engine, resource, key)
        self._within = transport or httpx.AsyncClient()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Sends a request, as often as the rules and its method allow."""
        within = self._within
        if isinstance(within, httpx.AsyncClient):
            within = within._transport_for_url(request.url)
        return await self._send_async(request, lambda each: self._attempt(each, request, within))

    async def _attempt(
        self, attempt: Attempt, request: httpx.Request, within: httpx.AsyncBaseTransport
    ) -> httpx.Response:
        own_trace, has_connection = request.extensions.get("trace"), False

        async def trace(event: str, info: dict[str, Any]) -> None:
            nonlocal has_connection
            if not has_connection:
                has_connection = True
                attempt.restart()
            if own_trace:
                await own_trace(event, info)

        if type(within).handle_async_request is httpx.AsyncHTTPTransport.handle_async_request:
            attempt.join_pool()
        with _extended(request, trace=trace):
            return await within.handle_async_request(request)

    async def __aenter__(self) -> Self:
        await self._within.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self._within.__aexit__(*exception)

    async def aclose(self) -> None:
        """Closes the transport within."""
        await self._within.aclose()


def protect(
    client: AnyClient,
    engine: Engine,
    *,
    resource: Callable[[httpx.Request], str] = _resource_of,
    key: Callable[[httpx.Request], Keys] | None = None,
) -> AnyClient:
    """Guards every request of a client, through any proxy or mount, and gives the client back."""
    if not isinstance(client, httpx.Client | httpx.AsyncClient):
        raise TypeError(f"only an httpx client can be protected, not {type(client).__name__}")
    kind = cast("Any", Transport if isinstance(client, httpx.Client) else AsyncTransport)

    def guarded(transport: object) -> Any:
        if isinstance(transport, _Client):
            raise RuntimeError("this client is protected already")
        return transport and kind(engine, transport, resource=resource, key=key)

    mounts = {pattern: guarded(transport) for pattern, transport in client._mounts.items()}
    client._transport, client._mounts = guarded(client._transport), mounts
    return client
