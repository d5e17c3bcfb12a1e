"""What every server's middleware shares."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Generic, TypedDict, TypeVar

from .._abi import (
    END_IGNORED,
    END_INNER_REFUSAL,
    END_NOT_STARTED,
    FAILURE,
    QUICK_EVENTS,
    QUICK_PERMIT,
    QUICK_REFUSED,
)
from .._call import Form, Keys, Priority, priority_number
from .._context import CHAIN, Chain, Deadline, current_chain
from .._convert import utf8
from .._engine import Engine
from .._errors import EngineClosed, EngineError, Rejected, Timeout, refusal_in
from .._events import logger
from .._guard import Guard
from .._hooks import hook
from .._native import begin_call_quick, exit_quick
from .._permit import Permit, ending_of, hold
from . import protocol
from .guards import Guards
from .protocol import ClientKeys, HeaderStyle, Response, outcome_of_status, problem_response
from .routes import EXEMPT, Resources, Routes

Request = TypeVar("Request")

# Writing more than this may have to wait for the client, who may leave meanwhile.
LONGEST_LAST_CHUNK = 65536


class Options(TypedDict, Generic[Request], total=False):
    """The options of a middleware, which `Gate` explains."""

    routes: Iterable[str]
    exempt: Iterable[str]
    default: str | None
    resource: Callable[[Request], str | None] | None
    key: Callable[[Request], Keys] | None
    origin: Callable[[Request], str | None] | None
    priority: Callable[[Request], Priority | None] | None
    trusted_proxies: Iterable[str]
    forwarded_header: str
    quota_headers: HeaderStyle | None
    respond: Callable[[Rejected], Response]


@lru_cache(maxsize=1024)
def _way_in(
    origin: str | None, resource: str, priority: Priority | None, is_inbound: bool
) -> tuple[Form, Chain]:
    """The form of a request's own call, and the chain of the calls made to serve it."""
    names, rank = (utf8("origin", origin or ""), resource.encode()), priority_number(priority)
    return Form(*names, is_inbound, rank), Chain(*names, rank, None)


def _refusal_for_no_room(resource: str, error: EngineError) -> Rejected:
    """Refuses a request whose resource found no room, which must not skip its rules."""
    if error.kind not in ("capacity", "busy"):
        raise error
    return Rejected(resource, "capacity", None, None, None)


class Visit:
    """One request, from before its route is known until its response ends."""

    __slots__ = (
        "chain",
        "deadline",
        "ending",
        "error",
        "guard",
        "headers",
        "is_inbound",
        "of_method",
        "outcome_of",
        "permit",
        "short",
        "status",
        "unsent",
    )
    guard: Guard

    def __init__(self) -> None:
        self.chain = current_chain()
        # It stays None if the request is exempt or refused, or has a `short` permit of `guard`.
        self.permit: Permit | None = None
        self.short = 0
        # The client's own, if the protocol carries one.
        self.deadline: Deadline | None = None
        # The same request as a call of "POST /login", if a rule names that beside "/login".
        self.of_method: Visit | None = None
        self.is_inbound = True
        self.status = 0
        # The bytes of its Content-Length that are yet to come. Negative with none.
        self.unsent = -1
        self.outcome_of: Callable[[int], int] = outcome_of_status
        # What happened, if the status does not tell it.
        self.ending: int | None = None
        # The error behind a 500, if the framework has told of it.
        self.error: BaseException | None = None
        # What the middleware adds to the response.
        self.headers: Iterable[tuple[str, str]] = ()

    def admit(self, permit: Permit) -> None:
        """Takes its permit, whose timeout is the deadline of the calls made to serve it."""
        self.permit = permit
        if permit._timeout_ns:
            deadline = Deadline(permit._guard.engine, permit._rule_remaining_ns(), self.deadline)
            self.chain = self.chain.under(deadline)
            CHAIN.set(self.chain)
            permit._warn_of_idle_timeout("a handler, but only the guarded calls that it makes")

    def add_method(self) -> Visit:
        """Gives it a visit of its method's resource, which system rules must not count again."""
        other = self.of_method = Visit()
        other.is_inbound, other.deadline, other.outcome_of = False, self.deadline, self.outcome_of
        return other

    def take_error(self) -> BaseException | None:
        """The error that the response is being made for."""
        error, self.error = self.error, None
        return error or sys.exception()

    def end(self, error: BaseException | None = None) -> None:
        """Ends it, unless it has ended."""
        if (other := self.of_method) is not None:
            other.status, other.ending = self.status, self.ending
            other.end(error)
        if short := self.short:
            guard = self.guard
            if self.ending is None and error is None:
                outcome, self.short = self.outcome_of(self.status), 0
                if (answer := exit_quick(guard._handle, short, outcome)) >= QUICK_EVENTS:
                    guard._ended(answer)
                return
            self.permit, self.short = hold(Permit(guard), short), 0
        if (permit := self.permit) is None or not permit._live:
            return
        if self.chain.deadline is not None:
            for deadline in filter(None, (self.chain.deadline, self.deadline)):
                deadline.at_ns = None
        if self.ending is not None:
            permit._report(self.ending)
        elif error is not None:
            permit._report(ending_of(error))
        else:
            permit._end(self.outcome_of(self.status))

    def cut_short(self) -> None:
        """Ends a response that its client did not wait for. A failure stays one."""
        if self.short or (self.permit is not None and self.permit._live):
            if self.ending is None and self.outcome_of(self.status) != FAILURE:
                self.ending = END_IGNORED
            self.end()

    def expect(self, length: str | bytes) -> None:
        """Takes the response's Content-Length."""
        try:
            self.unsent = int(length)
        except ValueError:
            self.unsent = -1

    def completes(self, chunk: bytes) -> bool:
        """Counts a chunk, and tells whether the client will have the whole response with it."""
        self.unsent -= len(chunk)
        return not self.unsent and len(chunk) <= LONGEST_LAST_CHUNK

    def chunks(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """A body, made in the request's context. The visit ends with it."""
        chunks = None
        while True:
            token = CHAIN.set(self.chain)
            try:
                if chunks is None:
                    chunks = iter(body)
                chunk = next(chunks, None)
            except BaseException as error:
                self.end(error)
                raise
            finally:
                CHAIN.reset(token)
            if chunk is None:
                return self.end()
            if self.completes(chunk):
                # First, so that a client that has its response finds the seat free.
                self.end()
            yield chunk


@contextmanager
def _after(first: Visit, visit: Visit) -> Iterator[None]:
    """A block that admits `visit`, once `first`, the visit of its method, has been admitted."""
    visit.deadline = first.chain.deadline
    try:
        yield
    except BaseException:
        first.ending = END_NOT_STARTED
        first.end()
        raise
    visit.headers = first.headers or visit.headers


class Gate(Generic[Request]):
    """Guards each request as an inbound call.

    Args:
        engine: The engine, which should be shared if the server has several workers.
        routes: Routes such as "/orders/{id}" or "POST /login". Each is a resource of that name.
        exempt: Routes that are not guarded, such as a health check. An exemption always wins.
        default: The resource of every other request, or None to leave those unguarded.
        resource: Names a request's resource itself. If it gives None, the routes decide.
        key: Gives a request's key or keys. The default is the client's address.
        origin: Gives a request's origin, which the calls made to serve it inherit.
        priority: Gives a request's priority, which those calls inherit too.
        trusted_proxies: The addresses and networks whose forwarded header names the client.
        forwarded_header: That header.
        quota_headers: Tells clients their quota: "ietf" (RateLimit), "legacy" (X-) or "both".
        respond: Makes the answer to a refused request.
    """

    # Whether each of the framework's routes is a resource, with no need to list it.
    _takes_all_routes = False
    # If so, a plain admission needs no `Permit`, whose finaliser would end one that is dropped.
    _ends_every_visit = False

    def __init__(
        self,
        engine: Engine,
        *,
        routes: Iterable[str] = (),
        exempt: Iterable[str] = (),
        default: str | None = "http",
        resource: Callable[[Request], str | None] | None = None,
        key: Callable[[Request], Keys] | None = None,
        origin: Callable[[Request], str | None] | None = None,
        priority: Callable[[Request], Priority | None] | None = None,
        trusted_proxies: Iterable[str] = (),
        forwarded_header: str = "X-Forwarded-For",
        quota_headers: HeaderStyle | None = None,
        respond: Callable[[Rejected], Response] = problem_response,
    ) -> None:
        if not isinstance(engine, Engine):
            raise TypeError(f"engine must be a resilience.Engine, not {type(engine).__name__}")
        self._routes = Routes(engine, routes, exempt, self._takes_all_routes)
        self._engine, self._default = engine, default
        self._guards = Guards(engine)
        for name in filter(None, [*self._routes.names(), default]):
            self._guards.get(name)
        self._resource = hook("resource", resource)
        self._key = hook("key", key)
        self._origin = hook("origin", origin)
        self._priority = hook("priority", priority)
        self._respond = hook("respond", respond)
        self._header_style = protocol.header_style(quota_headers)
        self._clients = ClientKeys(trusted_proxies)
        self._asgi_header = forwarded_header.lower().encode()
        self._wsgi_header = "HTTP_" + forwarded_header.upper().replace("-", "_")
        self._has_lacked_an_address = False

    def _addresses(self, request: Request, /) -> tuple[str, str]:
        """The peer's address, and the forwarded header."""
        raise NotImplementedError

    def _new_client_key(self, addresses: tuple[str, str]) -> Keys:
        key = self._clients.of(*addresses)
        if key is None and not self._has_lacked_an_address:
            self._has_lacked_an_address = True
            logger().warning(
                "a request has no client address, so rules with per = 'key' skip it: have the "
                "proxy send %s, or give the middleware a key function",
                self._asgi_header.decode(),
            )
        return key

    def _name(
        self, request: Request, method: str, path: str, template: str | None
    ) -> Resources | None:
        """A request's resource, or None if it is not guarded."""
        name = self._routes.find(method, path, template)
        if name == EXEMPT:
            return None
        if self._resource is not None and (chosen := self._resource(request)):
            utf8("what resource gives", chosen)
            return chosen
        return name or self._default

    def _try_to_begin(self, visit: Visit, guard: Guard, request: Request) -> Permit | None:
        """Asks for a request's admission, and gives its permit if that needs more attention."""
        origin, priority = self._origin, self._priority
        form, chain = _way_in(
            origin and origin(request),
            guard.resource,
            priority and priority(request),
            visit.is_inbound,
        )
        key: Keys
        if self._key is not None:
            key = self._key(request)
        elif not (key := self._clients.known(addresses := self._addresses(request))):
            key = self._new_client_key(addresses)
        permit = None if self._ends_every_visit else Permit(guard)
        chain = visit.chain = chain if visit.deadline is None else chain.under(visit.deadline)
        CHAIN.set(chain)
        answer = form.ask(begin_call_quick, guard._handle, key)
        is_plain = answer <= QUICK_PERMIT and not self._header_style
        if permit is None:
            if is_plain:
                visit.guard, visit.short = guard, answer
                return None
            permit = Permit(guard)
        permit._answer = answer
        if answer < QUICK_REFUSED:
            permit._live[0] = answer & QUICK_PERMIT
        if is_plain:
            visit.permit = permit
            return None
        permit._call = chain, (None, key, 1, visit.is_inbound, 0)
        return permit

    def _begin(self, visit: Visit, resource: Resources, request: Request) -> None:
        """Admits a request and sets its context, which the caller restores. Raises `Rejected`."""
        if isinstance(resource, tuple):
            self._begin(first := visit.add_method(), resource[0], request)
            with _after(first, visit):
                return self._begin(visit, resource[1], request)
        try:
            guard = self._guards.known(resource) or self._guards.get(resource)
        except EngineError as error:
            raise _refusal_for_no_room(resource, error) from error
        if permit := self._try_to_begin(visit, guard, request):
            permit._take_turn(permit._call[1])
            self._let_in(visit, permit)

    def _begin_async(
        self, visit: Visit, resource: Resources, request: Request
    ) -> Awaitable[None] | None:
        """Like `_begin`. It gives something to await unless the request is admitted at once."""
        if isinstance(resource, tuple):
            return self._begin_both(visit, resource, request)
        if (guard := self._guards.known(resource)) is None:
            return self._begin_with_new_guard(visit, resource, request)
        permit = self._try_to_begin(visit, guard, request)
        return None if permit is None else self._take_turn_async(visit, permit)

    async def _begin_both(self, visit: Visit, resources: tuple[str, str], request: Request) -> None:
        await self._begin_with_new_guard(first := visit.add_method(), resources[0], request)
        with _after(first, visit):
            await self._begin_with_new_guard(visit, resources[1], request)

    async def _begin_with_new_guard(self, visit: Visit, resource: str, request: Request) -> None:
        try:
            guard = await self._guards.get_async(resource)
        except EngineError as error:
            raise _refusal_for_no_room(resource, error) from error
        if permit := self._try_to_begin(visit, guard, request):
            await self._take_turn_async(visit, permit)

    async def _take_turn_async(self, visit: Visit, permit: Permit) -> None:
        await permit._take_turn_async(permit._call[1])
        self._let_in(visit, permit)

    def _let_in(self, visit: Visit, permit: Permit) -> None:
        visit.admit(permit)
        if self._header_style:
            visit.headers = protocol.quota_headers(self._header_style, permit._guard, *permit._call)

    def _enter(self, visit: Visit, resource: Resources, request: Request) -> Response | None:
        """Like `_begin`, but gives the answer to a request that is not admitted."""
        try:
            self._begin(visit, resource, request)
        except (Rejected, EngineClosed) as error:
            return self._turn_away(error)
        return None

    def _turn_away(self, error: Rejected | EngineClosed) -> Response:
        if isinstance(error, Rejected):
            return self._refuse(error)
        return _with_length(protocol.closed_response())

    def _refuse(self, rejected: Rejected) -> Response:
        status, headers, body = self._respond(rejected)
        if self._header_style and hasattr(rejected, "_source"):
            guard, chain, details, _ = rejected._source
            quota = protocol.quota_headers(self._header_style, guard, chain, details, rejected)
            headers = [*headers, *quota]
        return _with_length(Response(status, headers, body))

    def _answer_for(self, visit: Visit, error: BaseException | None) -> Response | None:
        """The answer for an error that came out of a handler, if the error is one of ours."""
        if error is not None and (rejected := refusal_in(error)):
            visit.ending, visit.headers = END_INNER_REFUSAL, ()
            return self._refuse(rejected)
        for permit in (visit.permit, visit.of_method and visit.of_method.permit):
            if isinstance(error, Timeout) and permit and permit._rule_remaining_ns() == 0:
                visit.ending = permit._late_ending()
                return _with_length(protocol.timeout_response())
        return None


def _with_length(response: Response) -> Response:
    status, headers, body = response
    return Response(status, [*headers, ("Content-Length", str(len(body)))], body)
