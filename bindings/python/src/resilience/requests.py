"""Guards the requests of a `requests.Session`, and retries those that are safe to repeat.

session = resilience.requests.protect(requests.Session(), engine)
"""

from __future__ import annotations

import http.client
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from requests import PreparedRequest, Response
from requests.adapters import BaseAdapter, HTTPAdapter

from . import _errors
from ._abi import END_IGNORED, END_RAISED, END_TIMED_OUT
from ._call import Keys
from ._context import remaining
from ._engine import Engine
from ._http.outbound import SENDING, Attempt, Client
from ._http.protocol import host_resource

__all__ = ["Adapter", "Timeout", "protect"]

AnySession = TypeVar("AnySession", bound=requests.Session)

_SERVERS_FAULTS = (
    requests.ConnectionError,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
    requests.exceptions.RetryError,
    urllib3.exceptions.HTTPError,
)


class Timeout(requests.Timeout, _errors.Timeout):
    """A timeout rule's time, or the caller's deadline, ran out. It is a requests error too."""


class _BodyTimeout(Timeout, requests.ConnectionError):
    """requests makes a `ConnectionError` of a timeout in a streamed body, so callers catch that."""


def _resource_of(request: PreparedRequest) -> str:
    url = urlsplit(request.url or "")
    return host_resource(url.scheme, url.netloc)


class _BoundedResponse(http.client.HTTPResponse):
    """A response whose reads share the attempt's time. Each would get the whole timeout anew."""

    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        raw: Any = getattr(self.fp, "raw", None)
        if (attempt := SENDING.get()) is None or raw is None:
            return
        read, timeout, held = type(raw).readinto, sock.gettimeout(), weakref.ref(raw)

        def read_in_time(buffer: Any) -> Any:
            is_streamed = SENDING.get() is not attempt
            attempt.resume()
            try:
                if attempt._remaining_ns() == 0:
                    raise TimeoutError
                sock.settimeout(attempt.bound(timeout))
                return read(held(), buffer)
            finally:
                if is_streamed:
                    attempt.rest()

        raw.readinto = read_in_time


def _watch_pool(pool: Any) -> Any:
    """Keeps the wait for a connection out of the attempt's time, and bounds its responses."""
    if "_get_conn" not in vars(pool):
        take, held = type(pool)._get_conn, weakref.ref(pool)

        def take_connection(timeout: float | None = None) -> Any:
            if (attempt := SENDING.get()) is None:
                return take(held(), timeout)
            attempt.join_pool()
            connection = take(held(), remaining() if timeout is None else timeout)
            attempt.leave_pool()
            if getattr(connection, "response_class", None) is http.client.HTTPResponse:
                connection.response_class = _BoundedResponse
            return connection

        pool._get_conn = take_connection
    return pool


def _watch_adapter(adapter: Any) -> None:
    if isinstance(adapter, HTTPAdapter) and "get_connection_with_tls_context" not in vars(adapter):
        find = adapter.get_connection_with_tls_context
        vars(adapter)["get_connection_with_tls_context"] = lambda *args, **kwargs: _watch_pool(
            find(*args, **kwargs)
        )


def _bounded(timeout: Any, attempt: Attempt) -> Any:
    """A timeout in the form that it was given in."""
    if isinstance(timeout, tuple):
        return tuple(map(attempt.bound, timeout))
    if not isinstance(timeout, urllib3.Timeout):
        return attempt.bound(timeout)
    bounded = timeout.clone()
    bounded.total = attempt.bound(bounded.total if isinstance(bounded.total, float | int) else None)
    return bounded


class Adapter(Client[PreparedRequest, Response], BaseAdapter):
    """Guards the requests that it is given. A refusal raises `resilience.Rejected`.

    Args:
        engine: The engine.
        adapter: What sends the requests. Pool sizes are set on it.
        resource: Names a request's resource. The default is "host", or "host:port".
        key: Gives a request's key or keys.
    """

    def __init__(
        self,
        engine: Engine,
        adapter: BaseAdapter | None = None,
        *,
        resource: Callable[[PreparedRequest], str] = _resource_of,
        key: Callable[[PreparedRequest], Keys] | None = None,
    ) -> None:
        super().__init__(engine, resource, key)
        self._adapter = adapter or HTTPAdapter()
        _watch_adapter(self._adapter)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._adapter, name)

    def send(
        self,
        request: PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
        **options: Any,
    ) -> Response:
        """Sends a request, as often as the rules and its method allow."""
        options |= {"stream": stream, "verify": verify, "cert": cert, "proxies": proxies}

        def send_once(attempt: Attempt) -> Response:
            response = self._adapter.send(request, timeout=_bounded(timeout, attempt), **options)
            # Digest authentication sends its second request through this.
            vars(response)["connection"] = self
            if not stream:
                _ = response.content
            return response

        return self._send(request, send_once)

    def close(self) -> None:
        """Closes the adapter within."""
        self._adapter.close()

    def _replayable_method(self, request: PreparedRequest) -> str:
        return (request.method or "") if isinstance(request.body, str | bytes | None) else ""

    def _ending_of(self, error: Exception) -> int:
        # requests makes a ConnectionError of a timeout in the body.
        causes = error, *error.args[:1]
        timeouts = requests.Timeout, urllib3.exceptions.ReadTimeoutError
        if any(isinstance(cause, timeouts) for cause in causes):
            return END_TIMED_OUT
        return END_RAISED if isinstance(error, _SERVERS_FAULTS) else END_IGNORED

    def _timeout_error(self, message: str, request: PreparedRequest) -> Exception:
        return Timeout(message, request=request)

    def _head(self, response: Response) -> tuple[int, Callable[[str, str], str]]:
        return response.status_code, response.headers.get

    def _discard(self, response: Response) -> None:
        response.close()

    def _hold(self, attempt: Attempt, request: PreparedRequest, response: Response) -> None:
        raw = response.raw
        if not isinstance(raw, urllib3.HTTPResponse) or raw.connection is None:
            return attempt.finish()
        body = _Body(attempt, raw, self._ending_of)
        vars(raw).update(release_conn=body.release_conn, stream=body.stream)
        attempt.end_with(raw)


class _Body:
    """Two methods of a streamed response of urllib3's, which end its attempt."""

    def __init__(
        self, attempt: Attempt, raw: urllib3.HTTPResponse, ending_of: Callable[[Exception], int]
    ) -> None:
        self._attempt, self._ending_of = attempt, ending_of
        self._raw: Any = weakref.ref(raw)
        self._is_decoding = self._is_released = False

    def release_conn(self) -> None:
        # urllib3 also calls this while it raises the error of a body that broke off.
        attempt, raw = self._attempt, self._raw()
        if isinstance(error := sys.exception(), urllib3.exceptions.HTTPError):
            is_late = attempt._remaining_ns() == 0
            attempt.report(attempt._late_ending() if is_late else self._ending_of(error))
        self._is_released = True
        if not self._is_decoding:
            attempt.finish()
        type(raw).release_conn(raw)

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        raw = self._raw()
        return self._decoded(type(raw).stream(raw, *args, **kwargs))

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """urllib3 releases the connection before it decodes the last bytes."""
        while True:
            self._is_decoding = True
            try:
                chunk = next(chunks, None)
            except urllib3.exceptions.DecodeError:
                self._attempt.report(END_RAISED)
                raise
            except urllib3.exceptions.ReadTimeoutError as error:
                if self._attempt._remaining_ns() == 0:
                    raise _BodyTimeout(str(self._attempt._guard._timeout())) from error
                raise
            finally:
                self._is_decoding = False
                if self._is_released:
                    self._attempt.finish()
            if chunk is None:
                return
            yield chunk


def protect(
    session: AnySession,
    engine: Engine,
    *,
    resource: Callable[[PreparedRequest], str] = _resource_of,
    key: Callable[[PreparedRequest], Keys] | None = None,
) -> AnySession:
    """Guards every request of a session, whatever is mounted now or later, and gives it back."""
    if "get_adapter" in vars(session):
        raise RuntimeError("this session is protected already")
    find = session.get_adapter

    @lru_cache(maxsize=64)
    def guarded(adapter: BaseAdapter) -> Adapter:
        if isinstance(adapter, Adapter):
            return adapter
        return Adapter(engine, adapter, resource=resource, key=key)

    for adapter in session.adapters.values():
        guarded(adapter)
    vars(session)["get_adapter"] = lambda url: guarded(find(url))
    return session
