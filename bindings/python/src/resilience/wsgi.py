"""WSGI middleware. For Flask and Django, `resilience.flask` and `resilience.django` need no routes.

app = resilience.wsgi.Middleware(app, engine, routes=["/search"])
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sized
from http.client import responses
from typing import Any, Unpack, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._abi import END_CLIENT_LEFT
from ._context import CHAIN
from ._engine import Engine
from ._http import errors, routers
from ._http.disconnects import WsgiVisit
from ._http.inbound import Gate, Options, Request
from ._http.layers import find_layer
from ._http.protocol import Response, problem_response
from ._http.visit import LONGEST_LAST_CHUNK, Visit
from ._http.waits import Upload, has_upload

__all__ = ["Middleware", "Response", "problem_response"]


class _Body:
    """A response's body, which holds the permit, and is made in the request's context."""

    __slots__ = ("_body", "_chunks", "_visit")

    def __init__(self, body: Iterable[bytes], chunks: Iterator[bytes], visit: Visit) -> None:
        self._body, self._chunks, self._visit = body, chunks, visit

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def close(self) -> None:
        try:
            _close(self._body)
        finally:
            # If the body has not ended by now, the client has gone.
            self._visit.cut_short()


class _SizedBody(_Body):
    """A server gives a body of one chunk its Content-Length."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(cast("Sized", self._body))


def _close(body: object) -> None:
    if hasattr(body, "close"):
        body.close()


def _hold_file(file: Any, visit: Visit) -> None:
    """Ends the visit when a file is closed. The server must get that object, for `sendfile`."""
    close = getattr(file, "close", int)

    def close_both() -> None:
        try:
            close()
        finally:
            visit.cut_short() if isinstance(sys.exception(), OSError) else visit.end()

    try:
        file.close = close_both
        visit.pause()
    except AttributeError:
        visit.end()


def _is_file(body: object, environ: WSGIEnvironment) -> bool:
    wrapper = environ.get("wsgi.file_wrapper")
    # uWSGI's wrapper is a function, which gives back the file itself.
    return isinstance(body, wrapper) if isinstance(wrapper, type) else hasattr(body, "fileno")


class _Exchange(WsgiVisit):
    """A visit that stands between the application and the server's `start_response`."""

    _replacement: Response | None = None

    def __init__(self, gate: _Wrapper[Any], environ: WSGIEnvironment, start: StartResponse) -> None:
        WsgiVisit.__init__(self, environ)
        self._gate, self._start_response = gate, start

    def answer_for(self, error: BaseException) -> Response | None:
        return self._gate._answer_for(self, error)

    def start_response(self, status: str, headers: Any, *error: Any, **named: Any) -> Any:
        self.status = int(status[:3])
        if self.status >= 500:
            answer = self._gate._answer_for(self, self.take_error())
            if answer is not None and self.status == 500:
                self._replacement = answer
                self.send(answer, *error, **named)
                return len
        if self.ending is None and self.has_left():
            self.ending = END_CLIENT_LEFT
        for name, value in headers:
            if name.lower() == "content-length":
                self.expect(value)
        headers = [*headers, *self.headers] if self.headers else headers
        if error or named:
            return self._start_response(status, headers, *error, **named)
        return self._start_response(status, headers)

    def send(self, response: Response, *error: Any, **named: Any) -> list[bytes]:
        line = f"{response.status} {responses.get(response.status, 'Refused')}"
        server: Any = getattr(self._start_response, "__self__", None)
        if type(server).__module__ == "gunicorn.http.wsgi" and not server.headers_sent:
            # It would add these headers to those of the response that they replace.
            server.headers.clear()
        self._start_response(line, list(response.headers), *error, **named)
        return [response.body]

    def serve(self, app: WSGIApplication, environ: WSGIEnvironment) -> Iterable[bytes]:
        try:
            body = app(environ, self.start_response)
        except BaseException as error:
            return self._answer_or_raise(error)
        if self._replacement is not None:
            _close(body)
            self.end()
            return [self._replacement.body]
        if self.permit is None and self.status:
            return body
        if 0 <= self.unsent <= LONGEST_LAST_CHUNK and self._gate._is_in_memory(body):
            self.end()
            return body
        if _is_file(body, environ):
            _hold_file(body, self)
            return body
        chunks = self.chunks(body if self.unsent >= 0 else self._late_chunks(body))
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, chunks, self)

    def _late_chunks(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """A body that may be a generator. Until its first chunk, the response can be replaced."""
        chunks = iter(body)
        try:
            first = next(chunks, b"")
        except Exception as error:
            yield from self._answer_or_raise(error)
            return
        yield first if self._replacement is None else self._replacement.body
        if self._replacement is None:
            yield from chunks

    def _answer_or_raise(self, error: BaseException) -> list[bytes]:
        try:
            if (answer := self._gate._answer_for(self, error)) is None:
                raise
            return self.send(answer, *([sys.exc_info()] if self.status else []))
        finally:
            self.end(error)


class _Wrapper(Gate[Request]):
    """Holds each request's permit until its body ends."""

    app: WSGIApplication

    def _admit(self, visit: Visit, environ: WSGIEnvironment) -> Response | None:
        """Admits a request before the application sees it, unless that is done inside it."""
        return None

    def _is_in_memory(self, body: Iterable[bytes]) -> bool:
        """Whether the framework is known to have made all of a body already."""
        return False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        visit = environ[errors.VISIT_KEY] = _Exchange(self, environ, start_response)
        outer = visit.chain
        if has_upload(environ):
            environ["wsgi.input"] = Upload(visit, environ["wsgi.input"])
        try:
            if (refusal := self._admit(visit, environ)) is not None:
                return visit.send(refusal)
            return visit.serve(self.app, environ)
        finally:
            CHAIN.set(outer)


class Middleware(_Wrapper[WSGIEnvironment]):
    """Guards each request to a WSGI application. Its functions are given the `environ`.

    If the application is of Flask or Django, that is asked which of `routes` a request is for.
    """

    def __init__(
        self, app: WSGIApplication, engine: Engine, **options: Unpack[Options[WSGIEnvironment]]
    ) -> None:
        super().__init__(engine, **options)
        self.app = app
        self._router = routers.wsgi_router(None if self._routes.is_empty else app)
        if flask := find_layer(app, "flask", "Flask"):
            errors.watch_flask(flask)
        errors.watch_django()

    def _addresses(self, environ: WSGIEnvironment, /) -> tuple[str, str]:
        return environ.get("REMOTE_ADDR") or "", environ.get(self._wsgi_header, "")

    def _shared(self, environ: WSGIEnvironment, /) -> WSGIEnvironment:
        return environ

    def _admit(self, visit: Visit, environ: WSGIEnvironment) -> Response | None:
        path, template = self._router(environ)
        return self._enter(visit, environ, environ["REQUEST_METHOD"], path, template)
