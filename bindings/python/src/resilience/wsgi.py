"""WSGI middleware, for Flask, Django and the like.

app.wsgi_app = resilience.wsgi.Middleware(app.wsgi_app, engine, routes=["/search"])
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from http.client import responses
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._abi import NEUTRAL, SUCCESS
from ._context import CHAIN
from ._errors import EngineError
from ._inbound import Gate, Response, Visit, problem_response
from ._permit import outcome_of

__all__ = ["Middleware", "Response", "problem_response"]


class _Body:
    """A response's body, which holds the permit, and is made in the request's context."""

    __slots__ = ("_body", "_chunks", "_visit")

    def __init__(self, body: Iterable[bytes], visit: Visit) -> None:
        self._body = body
        self._chunks: Iterator[bytes] = iter(body)
        self._visit = visit

    def __iter__(self) -> Iterator[bytes]:
        visit = self._visit
        while True:
            token = CHAIN.set(visit.chain)
            try:
                chunk = next(self._chunks, None)
            except BaseException as error:
                visit.end(outcome_of(error))
                raise
            finally:
                CHAIN.reset(token)
            if chunk is None:
                return visit.end(SUCCESS)
            yield chunk

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            # If the body has not ended by now, the client has gone.
            self._visit.end(NEUTRAL)


def _send(response: Response, start_response: StartResponse) -> list[bytes]:
    status = response.status
    start_response(f"{status} {responses.get(status, 'Refused')}", list(response.headers))
    return [response.body]


class Middleware(Gate[WSGIApplication, WSGIEnvironment]):
    """Guards each request to a WSGI application until its body ends."""

    @staticmethod
    def _peer_address(environ: WSGIEnvironment, /) -> str:
        return environ.get("REMOTE_ADDR") or ""

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if resource := self._resource and self._resource(environ):
            try:
                guard = self._guards.get(resource)
            except EngineError as error:
                return _send(self._refuse_unguarded(resource, error), start_response)
        else:
            # WSGI gives the path's bytes as Latin-1.
            path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace")
            found = self._routes.find(environ["REQUEST_METHOD"], path)
            if found is None:
                return self.app(environ, start_response)
            guard = found
        visit = self._admit(guard, environ)
        if not isinstance(visit, Visit):
            return _send(visit, start_response)

        def note_status(status: str, *args: Any, **kwargs: Any) -> Any:
            visit.status = int(status[:3])
            return start_response(status, *args, **kwargs)

        if visit.permit._wait_ns:
            visit.permit.__enter__()
        token = CHAIN.set(visit.chain)
        try:
            return _Body(self.app(environ, note_status), visit)
        except BaseException as error:
            visit.end(outcome_of(error))
            raise
        finally:
            CHAIN.reset(token)
