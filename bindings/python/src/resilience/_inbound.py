"""What the WSGI and the ASGI middleware share."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import Generic, NamedTuple, TypeVar

from . import _abi, _native
from ._call import Form, Keys
from ._context import Chain, Deadline
from ._convert import to_ns, utf8
from ._engine import Engine
from ._errors import EngineError, Rejected
from ._guard import Guard
from ._guards import Guards
from ._permit import Permit
from ._routes import Routes

App = TypeVar("App")
Request = TypeVar("Request")

_is_failure = lru_cache(maxsize=128)(_native.http_is_failure)


class Response(NamedTuple):
    """The answer to a refused request. The middleware adds Content-Length."""

    status: int
    headers: Sequence[tuple[str, str]]
    body: bytes


def problem_response(rejected: Rejected) -> Response:
    """The default answer: 429, 403 or 503, with Retry-After and a problem document (RFC 9457)."""
    status = _native.http_status(_abi.REASONS.index(rejected.reason) + 1)
    headers = [("Content-Type", "application/problem+json")]
    if rejected.retry_after is not None:
        seconds = _native.http_retry_after_seconds(to_ns("retry_after", rejected.retry_after))
        headers.append(("Retry-After", str(seconds)))
    problem = {"title": HTTPStatus(status).phrase, "status": status, "reason": rejected.reason}
    if rejected.message is not None:
        problem["detail"] = rejected.message
    return Response(status, headers, json.dumps(problem).encode())


@lru_cache(maxsize=1024)
def _way_in(origin: str | None, resource: str) -> tuple[Form, Chain]:
    """The form of a request's own call, and the chain of the calls made to serve it."""
    names = utf8("origin", origin or ""), resource.encode()
    return Form(*names, inbound=True), Chain(*names, None)


class Visit:
    """An admitted request."""

    __slots__ = ("chain", "permit", "status")

    def __init__(self, permit: Permit, chain: Chain) -> None:
        self.permit = permit
        self.status = 0
        if permit._timeout_ns:
            chain = chain.under(Deadline(permit._guard.engine, permit._rule_remaining_ns(), None))
        self.chain = chain

    def end(self, outcome: int) -> None:
        """Ends it, unless it has ended. A status that counts against a server is a failure."""
        if not self.permit._live:
            return
        if self.chain.deadline is not None:
            self.chain.deadline.lift()
        if outcome == _abi.SUCCESS and _is_failure(self.status):
            outcome = _abi.FAILURE
        self.permit._end(outcome)


class Gate(Generic[App, Request]):
    """Guards each request as an inbound call. A request is a WSGI `environ` or an ASGI `scope`.

    Args:
        app: The application.
        engine: The engine, which should be shared if the server has several workers.
        routes: Routes such as "/orders/{id}" or "POST /login". Each is a resource of that name.
        exempt: Routes that are not guarded, such as a health check.
        default: The resource of every other request, or None to leave those unguarded.
        resource: Names a request's resource itself. If it gives None, the routes decide.
        key: Gives a request's key or keys. The default is the address of the peer.
        origin: Gives a request's origin, which the calls made to serve it inherit.
        respond: Makes the answer to a refused request.
    """

    def __init__(
        self,
        app: App,
        engine: Engine,
        *,
        routes: Iterable[str] = (),
        exempt: Iterable[str] = (),
        default: str | None = "http",
        resource: Callable[[Request], str | None] | None = None,
        key: Callable[[Request], Keys] | None = None,
        origin: Callable[[Request], str | None] | None = None,
        respond: Callable[[Rejected], Response] = problem_response,
    ) -> None:
        if isinstance(routes, str) or isinstance(exempt, str):
            raise TypeError("routes and exempt are lists of routes, not one str")
        self.app = app
        guards: dict[str, Guard | None] = dict.fromkeys(exempt)
        guards |= {route: engine.guard(route) for route in routes if route not in guards}
        self._routes = Routes(guards, None if default is None else engine.guard(default))
        self._guards = Guards(engine)
        self._resource = resource
        self._key = key or self._peer_address
        self._origin = origin
        self._respond = respond

    @staticmethod
    def _peer_address(request: Request, /) -> str:
        raise NotImplementedError

    def _admit(self, guard: Guard, request: Request) -> Visit | Response:
        form, chain = _way_in(self._origin and self._origin(request), guard.resource)
        answer = form.ask(_native.enter_call_quick, guard._handle, self._key(request))
        if answer >= _abi.QUICK_REFUSED:
            return self._refuse(guard._rejection(answer))
        return Visit(Permit(guard, answer), chain)

    def _refuse(self, rejected: Rejected) -> Response:
        status, headers, body = self._respond(rejected)
        return Response(status, [*headers, ("Content-Length", str(len(body)))], body)

    def _refuse_unguarded(self, resource: str, error: EngineError) -> Response:
        """Answers a request whose resource found no room, which must not skip its rules."""
        if error.kind not in ("capacity", "busy"):
            raise error
        return self._refuse(Rejected(resource, "capacity", None, None, None))
