"""An adapter for requests that guards each request, and retries those that are safe to repeat.

session.mount("https://", resilience.requests.Adapter(engine))
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter

from . import _errors
from ._engine import Engine
from ._guards import Guards
from ._outbound import Attempts, end_in_error, host_resource, outcome_of_status, shorter
from ._permit import Permit

__all__ = ["Adapter", "Timeout"]

_SERVERS_FAULTS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
)
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Timeout(requests.Timeout, _errors.Timeout):
    """A timeout rule's time, or the caller's deadline, ran out. It is a requests error too."""


def _resource_of(request: requests.PreparedRequest) -> str:
    url = urlsplit(request.url or "")
    port = None if url.port == _DEFAULT_PORTS.get(url.scheme) else url.port
    return host_resource(url.hostname or "", port)


def _bounded(timeout: Any, remaining: float | None) -> Any:
    if remaining is None:
        return timeout
    if isinstance(timeout, urllib3.Timeout):
        bounded = timeout.clone()
    else:
        connect, read = timeout if isinstance(timeout, tuple) else (timeout, timeout)
        bounded = urllib3.Timeout(connect=connect, read=read)
    bounded.total = shorter(
        bounded.total if isinstance(bounded.total, float | int) else None, remaining
    )
    return bounded


def _hold(response: requests.Response, permit: Permit) -> None:
    """Ends the permit when a streamed body has been read or closed, and so frees its connection."""
    raw, outcome = response.raw, outcome_of_status(response.status_code)
    release = raw.release_conn

    def release_both() -> None:
        # urllib3 also calls this while it raises the error of a body that broke off.
        if isinstance(sys.exception(), urllib3.exceptions.HTTPError):
            end_in_error(permit, is_servers_fault=True)
        permit._end(outcome)
        release()

    vars(raw)["release_conn"] = release_both


class Adapter(BaseAdapter):
    """Guards the requests of a `requests.Session`. A refusal raises `resilience.Rejected`.

    Args:
        engine: The engine.
        adapter: What sends the requests. Pool sizes are set on it.
        resource: Names a request's resource. The default is "host", or "host:port".
    """

    def __init__(
        self,
        engine: Engine,
        adapter: HTTPAdapter | None = None,
        *,
        resource: Callable[[requests.PreparedRequest], str] = _resource_of,
    ) -> None:
        super().__init__()
        self._guards = Guards(engine)
        self._adapter = adapter or HTTPAdapter()
        self._resource = resource

    def send(
        self,
        request: requests.PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> requests.Response:
        """Sends a request, as often as the rules and its method allow."""
        guard = self._guards.get(self._resource(request))
        is_replayable = isinstance(request.body, str | bytes | None)
        attempts = Attempts(guard, request.method or "", is_replayable)
        while True:
            permit = guard.enter().__enter__()
            try:
                response = self._attempt(permit, request, stream, timeout, verify, cert, proxies)
            except _SERVERS_FAULTS:
                if (pause_ns := attempts.pause_ns_after_error()) is None:
                    raise
            else:
                retry_after = response.headers.get("Retry-After", "")
                pause_ns = attempts.pause_ns_after_response(response.status_code, retry_after)
                if pause_ns is None:
                    return response
                response.close()
            guard.engine._sleep(pause_ns)

    def _attempt(
        self,
        permit: Permit,
        request: requests.PreparedRequest,
        stream: bool,
        timeout: Any,
        *settings: Any,
    ) -> requests.Response:
        try:
            timeout = _bounded(timeout, permit.remaining)
            response = self._adapter.send(request, stream, timeout, *settings)
            # Digest authentication sends its second request through this.
            vars(response)["connection"] = self
            if stream:
                _hold(response, permit)
            else:
                _ = response.content
                permit._end(outcome_of_status(response.status_code))
        except BaseException as error:
            if end_in_error(permit, isinstance(error, _SERVERS_FAULTS)):
                raise Timeout(str(permit._guard._timeout()), request=request) from error
            raise
        return response

    def close(self) -> None:
        """Closes the adapter within."""
        self._adapter.close()
