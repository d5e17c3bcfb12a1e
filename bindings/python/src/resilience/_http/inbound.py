"""What every server's middleware shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import starmap
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar

from .._abi import (
    END_INNER_DEADLINE,
    END_NOT_STARTED,
    END_TIMED_OUT,
    NEVER,
    QUICK_PERMIT,
    QUICK_REFUSED,
    QUICK_RULES_CHANGED,
)
from .._call import Inbound, Keys, Priority, describe, form_of, key_bytes, priority_number
from .._context import CHAIN, Chain
from .._convert import utf8
from .._engine import Engine
from .._errors import EngineClosed, EngineError, Rejected, Timeout, unstarted_in
from .._events import logger
from .._guard import Guard
from .._hooks import hook
from .._native import begin_request_quick, engine_version, wide
from .._permit import Permit
from . import protocol
from .guards import Guards
from .protocol import ClientKeys, HeaderStyle, Response, problem_response
from .routes import EXEMPT, Resources, Routes
from .visit import TURNED_AWAY_KEY, Visit

Request = TypeVar("Request")

_Way: TypeAlias = tuple[Guard, object, Chain, object]
"""A request's guard, its call's form, the chain of the calls that serve it, and the version of the
rules that these were chosen under."""

FIRST_GATE_KEY = "resilience.first_gate"
_SENDER_KEY = "resilience.quota_sender"

_MAX_WAYS = 4096
_ANY_VERSION = wide(NEVER)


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
def _form_and_chain(
    origin: str | None, resource: str, priority: Priority | None, inbound: Inbound
) -> tuple[object, Chain]:
    names, rank = (utf8("origin", origin or ""), resource.encode()), priority_number(priority)
    return form_of(*names, inbound, rank), Chain(*names, rank, None)


def _refusal_for_no_room(resource: str, error: EngineError) -> Rejected:
    """Refuses a request whose resource found no room, which must not skip its rules."""
    if error.kind not in ("capacity", "busy"):
        raise error
    return Rejected(resource, "capacity", None, None, None)


def _all_but_last(names: tuple[str, ...]) -> Resources:
    return names[0] if len(names) == 2 else names[:-1]


@contextmanager
def _after(first: Visit, visit: Visit) -> Iterator[None]:
    """A block that admits `visit`, once `first`, its earlier visit, has been admitted."""
    visit.deadline = first.chain.deadline
    try:
        yield
    except BaseException:
        first.refund()
        raise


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
        templates = self._templates if self._takes_all_routes else None
        self._routes = Routes(engine, routes, exempt, templates)
        self._engine, self._default = engine, default
        self._guards = Guards(engine)
        for name in filter(None, [*self._routes.names(), default]):
            self._guards.get(name)
        self._resource = hook("resource", resource)
        self._key = hook("key", key) or self._client_key
        self._origin = hook("origin", origin)
        self._priority = hook("priority", priority)
        self._respond = hook("respond", respond)
        self._header_style = protocol.header_style(quota_headers)
        self._clients = ClientKeys(trusted_proxies)
        self._asgi_header = forwarded_header.lower().encode()
        self._wsgi_header = "HTTP_" + forwarded_header.upper().replace("-", "_")
        self._has_lacked_an_address = False
        # By method and template, for the requests whose way depends on nothing else.
        self._ways: dict[tuple[str, str | None], _Way] = {}
        self._exempt_paths = self._routes.exempt_paths
        self._exempt_starts = self._routes.exempt_starts

    def _addresses(self, request: Request, /) -> tuple[str, str]:
        """The peer's address, and the forwarded header."""
        raise NotImplementedError

    def _shared(self, request: Request, /) -> MutableMapping[str, Any]:
        """The `environ` or `scope`, which every middleware on a request's way sees."""
        return {}

    def _join(self, visit: Visit, request: Request) -> bool:
        """Meets any middleware of ours further out. True if system rules are yet to count it."""
        shared = visit.shared = self._shared(request)
        first = shared.setdefault(FIRST_GATE_KEY, self)
        if self._header_style:
            if first is self:
                shared.pop(_SENDER_KEY, None)
            if (sender := shared.setdefault(_SENDER_KEY, visit)) is not visit:
                visit.sender = sender
        if first is self:
            return True
        # Something between the two may try the request again.
        shared.pop(TURNED_AWAY_KEY, None)
        if first._engine is not self._engine:
            return True
        visit.inbound = "again"
        return False

    def _templates(self) -> Iterable[str]:
        """The framework's own routes."""
        return ()

    def _client_key(self, request: Request, /) -> bytes | None:
        """A request's default key."""
        key = self._clients.of(*self._addresses(request))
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
        """A request's resource, or None if it is not guarded. It keeps the way for the next."""
        # The answer depends on the rules, which any process may have changed.
        version = engine_version(self._engine._handle)
        if not self._takes_all_routes and self._resource is None:
            self._routes.warn_of_unlisted(version)
        name = self._routes.of_template(method.upper(), template, version)
        self._ways.pop((method, template), None)
        has_hooks = self._resource or self._origin or self._priority
        if not has_hooks and (guard := self._guards.known(name)):
            if len(self._ways) >= _MAX_WAYS:
                self._ways.clear()
            form, chain = _form_and_chain(None, guard.resource, None, True)
            self._ways[method, template] = guard, form, chain, wide(version)
        if (name := self._routes.find(method.upper(), path, name)) == EXEMPT:
            return None
        if self._resource is not None and (chosen := self._resource(request)):
            utf8("what resource gives", chosen)
            return chosen
        return name or self._default

    def _known_way(self, method: str, path: str, template: str | None) -> _Way | None:
        may_be_exempt = path in self._exempt_paths or path.startswith(self._exempt_starts)
        return None if may_be_exempt else self._ways.get((method, template))

    def _way_to(self, guard: Guard, request: Request, inbound: Inbound) -> _Way:
        origin, priority = self._origin, self._priority
        form, chain = _form_and_chain(
            origin and origin(request), guard.resource, priority and priority(request), inbound
        )
        return guard, form, chain, _ANY_VERSION

    def _ask(self, visit: Visit, way: _Way, request: Request) -> Permit | bool:
        """Asks for admission, and gives the permit if that needs more attention.

        Otherwise it tells whether the request is in. If not, the rules have outdated the way.
        """
        guard, form, chain, version = way
        if type(key := self._key(request)) is bytes:
            data: bytes | None = key
        elif isinstance(key, tuple):
            names, data = (chain.origin, chain.entrance), None
            form = describe(*names, key, 1, visit.inbound, chain.priority, NEVER)
        else:
            data = None if key is None else key_bytes(key)
        if visit.deadline is not None:
            chain = chain.under(visit.deadline)
        permit = Permit(guard)
        asked = guard._handle, form, data, len(data) if data else 0, version
        # This is `keeping_answer`, without its frame.
        (answer,) = starmap(begin_request_quick, (asked,))
        if answer == QUICK_RULES_CHANGED:
            return False
        permit._answer = answer
        if answer < QUICK_REFUSED:
            permit._live[0] = answer & QUICK_PERMIT
        if answer > QUICK_PERMIT or self._header_style:
            return visit.prepare(permit, chain, key)
        visit.permit, visit.chain, visit.key = permit, chain, key
        CHAIN.set(chain)
        return True

    def _begin(
        self, visit: Visit, request: Request, method: str, path: str, template: str | None
    ) -> None:
        """Admits a request and sets its context, which the caller restores. Raises `Rejected`."""
        way = self._known_way(method, path, template)
        is_first = way and self._join(visit, request)
        try:
            if asked := way and is_first and self._ask(visit, way, request):
                self._take_turn(visit, asked)
            elif resource := self._name(request, method, path, template):
                if not way:
                    self._join(visit, request)
                self._begin_as(resource, visit, request)
        except BaseException:
            self._leave(visit)
            raise

    def _leave(self, visit: Visit) -> None:
        """Has any middleware of ours further out refund a request that this one has not let in."""
        shared, visit.shared = visit.shared, None
        if shared and shared.get(FIRST_GATE_KEY) is not self:
            shared[TURNED_AWAY_KEY] = True

    def _begin_as(self, resource: Resources, visit: Visit, request: Request) -> None:
        if isinstance(resource, tuple):
            self._begin_as(_all_but_last(resource), first := visit.add_earlier(), request)
            with _after(first, visit):
                return self._begin_as(resource[-1], visit, request)
        try:
            guard = self._guards.get(resource)
        except EngineError as error:
            raise _refusal_for_no_room(resource, error) from error
        way = self._way_to(guard, request, visit.inbound)
        self._take_turn(visit, self._ask(visit, way, request))

    def _take_turn(self, visit: Visit, asked: Permit | bool) -> None:
        if isinstance(asked, Permit):
            is_queued = asked._is_queued()
            asked._take_turn(asked._details)
            self._let_in(visit, asked, is_queued)

    async def _begin_async(
        self, visit: Visit, request: Request, method: str, path: str, template: str | None
    ) -> None:
        """Like `_begin`."""
        way = self._known_way(method, path, template)
        is_first = way and self._join(visit, request)
        try:
            if asked := way and is_first and self._ask(visit, way, request):
                await self._take_turn_async(visit, asked)
            elif resource := self._name(request, method, path, template):
                if not way:
                    self._join(visit, request)
                await self._begin_async_as(resource, visit, request)
        except BaseException:
            self._leave(visit)
            raise

    async def _begin_async_as(self, resource: Resources, visit: Visit, request: Request) -> None:
        if isinstance(resource, tuple):
            await self._begin_async_as(
                _all_but_last(resource), first := visit.add_earlier(), request
            )
            with _after(first, visit):
                return await self._begin_async_as(resource[-1], visit, request)
        try:
            guard = self._guards.known(resource) or await self._guards.get_async(resource)
        except EngineError as error:
            raise _refusal_for_no_room(resource, error) from error
        way = self._way_to(guard, request, visit.inbound)
        await self._take_turn_async(visit, self._ask(visit, way, request))

    async def _take_turn_async(self, visit: Visit, asked: Permit | bool) -> None:
        if isinstance(asked, Permit):
            is_queued = asked._is_queued()
            await asked._take_turn_async(asked._details)
            self._let_in(visit, asked, is_queued)

    def _let_in(self, visit: Visit, permit: Permit, was_queued: bool) -> None:
        # To serve a client that has given up would keep the others waiting until they do too.
        if (was_queued or permit._wait_ns) and visit.has_left():
            permit._report(END_NOT_STARTED)
            reason = "bulkhead" if was_queued else "limit"
            raise Rejected(permit._guard.resource, reason, None, None, None)
        visit.admit(permit)
        if self._header_style:
            call = permit._guard, permit._chain, permit._details
            visit.offer_quota(*protocol.quota_headers(self._header_style, *call))

    def _enter(
        self, visit: Visit, request: Request, method: str, path: str, template: str | None
    ) -> Response | None:
        """Like `_begin`, but gives the answer to a request that is not admitted."""
        try:
            self._begin(visit, request, method, path, template)
        except (Rejected, EngineClosed) as error:
            return self._turn_away(visit, error)
        return None

    def _turn_away(self, visit: Visit, error: Rejected | EngineClosed) -> Response:
        if isinstance(error, Rejected):
            return self._refuse(visit, error)
        return _with_length(protocol.closed_response())

    def _refuse(self, visit: Visit, rejected: Rejected) -> Response:
        status, headers, body = self._respond(rejected)
        if self._header_style and hasattr(rejected, "_source"):
            guard, chain, details, _ = rejected._source
            quota = protocol.quota_headers(self._header_style, guard, chain, details, rejected)
            visit.offer_quota(*quota)
        return _with_length(Response(status, [*headers, *visit.take_quota()], body))

    def _answer_for(self, visit: Visit, error: BaseException | None) -> Response | None:
        """The answer for an error that came out of a handler, if the error is one of ours."""
        inner = None if error is None else unstarted_in(error)
        if isinstance(inner, Rejected):
            visit.ending = inner._as_ending()
            return self._refuse(visit, inner)
        if isinstance(error, Timeout) and visit.is_overdue():
            visit.ending = END_TIMED_OUT
            return _with_length(protocol.timeout_response())
        if inner is not None:
            visit.ending = END_INNER_DEADLINE
        return None


def _with_length(response: Response) -> Response:
    status, headers, body = response
    return Response(status, [*headers, ("Content-Length", str(len(body)))], body)
