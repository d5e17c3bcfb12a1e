"""Guards the calls that a gRPC server is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypedDict, Unpack, cast
from urllib.parse import unquote

import grpc

from .. import _native
from .._abi import END_CLIENT_LEFT, END_DEADLINE, END_IGNORED, END_INNER_DEADLINE
from .._call import Keys, Priority
from .._context import CHAIN, Deadline
from .._engine import Engine
from .._errors import EngineClosed, Rejected, Timeout, unstarted_in
from .._hooks import Function
from .._http.inbound import Gate
from .._http.visit import Visit
from .._http.waits import Messages
from ._status import code_of, number_of, trailers_of, values_in

# A call with no deadline has one that is centuries off.
_NO_DEADLINE_SECONDS = 1e9
# The client's clock and ours start apart by the request's time on the way.
_DEADLINE_SLACK_SECONDS = 0.005

Status = tuple[grpc.StatusCode, str]
Counters = dict[object, object]
"""For each engine, the interceptor that has shown one call to its system rules. It is also the
call's `Visit.shared`."""
_COUNTERS: ContextVar[Counters] = ContextVar("resilience.grpc")


@contextmanager
def shared_counters() -> Iterator[Counters]:
    """Gives the same counters to each of our interceptors that wraps a handler in the block."""
    counters = _COUNTERS.get({})
    token = _COUNTERS.set(counters)
    try:
        yield counters
    finally:
        _COUNTERS.reset(token)


class Options(TypedDict, total=False):
    """The options of a server's interceptor. Its functions are given the call's context."""

    exempt: Iterable[str]
    resource: Callable[[Any], str | None] | None
    key: Callable[[Any], Keys] | None
    origin: Callable[[Any], str | None] | None
    priority: Callable[[Any], Priority | None] | None
    trusted_proxies: Iterable[str]
    forwarded_header: str


class _Recorder:
    """Keeps the code for a plain handler under `grpc.aio`, whose context cannot give it back."""

    def __init__(self, context: Any) -> None:
        self._context, self._code = context, None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def code(self) -> Any:
        return self._code

    def set_code(self, code: Any) -> None:
        self._code = code
        self._context.set_code(code)

    def abort(self, code: Any, *details: Any, **named: Any) -> None:
        self._code = code
        self._context.abort(code, *details, **named)


class Served(Visit):
    """One call, from before its admission until its handler ends."""

    def __init__(self, engine: Engine, context: Any, counters: Counters) -> None:
        super().__init__()
        self.counters = counters
        self.context = context if hasattr(context, "code") else _Recorder(context)
        self.outcome_of = _native.grpc_outcome
        self.has_answered = False
        seconds = context.time_remaining()
        if seconds is not None and seconds < _NO_DEADLINE_SECONDS:
            self.deadline = Deadline(engine, engine._after(round(seconds * 1e9)), None)

    def has_left(self) -> bool:
        """A coroutine's context cannot tell, but then its task is cancelled."""
        is_active = getattr(self.context, "is_active", None)
        return is_active is not None and not is_active()

    def settle(self, error: BaseException | None) -> Status | None:
        """Ends the call, and gives the status for an error of ours that came out of its handler."""
        status, inner, context = None, None, self.context
        self.status = number_of(context.code())
        if isinstance(error, Exception) and not self.status:
            self.status = number_of(grpc.StatusCode.UNKNOWN)
            if isinstance(inner := unstarted_in(error), Rejected):
                self.ending, status = inner._as_ending(), (code_of(inner), _words(inner))
                context.set_trailing_metadata(trailers_of(inner))
            elif isinstance(error, EngineClosed):
                status = grpc.StatusCode.UNAVAILABLE, "the server is closing"
            elif isinstance(error, Timeout):
                status = grpc.StatusCode.DEADLINE_EXCEEDED, "the call ran out of time"
                self.status = number_of(status[0])
        if self.ending is None:
            self.ending = self._how_caller_left(error)
        if self.ending is None and inner is not None:
            self.ending = END_INNER_DEADLINE
        self.end()
        return status

    def _how_caller_left(self, error: BaseException | None) -> int | None:
        context = self.context
        is_late = self.deadline is not None and context.time_remaining() <= _DEADLINE_SLACK_SECONDS
        is_cancelled = not isinstance(error, Exception | None) or self.has_left()
        if not (is_late or is_cancelled):
            return None
        # A stream that was flowing was not what its caller waited for.
        return END_IGNORED if self.has_answered else END_DEADLINE if is_late else END_CLIENT_LEFT


def _words(rejected: Rejected) -> str:
    """What a client is told, which names no rule or inner resource."""
    return rejected.message or f"refused ({rejected.reason})"


def with_behaviour(handler: Any, wrap: Callable[[Function, bool, bool], Function]) -> Any:
    """A method's handler, with its function wrapped."""
    sides = handler.request_streaming, handler.response_streaming
    kind = "_".join("stream" if is_streaming else "unary" for is_streaming in sides)
    return getattr(grpc, f"{kind}_rpc_method_handler")(
        wrap(getattr(handler, kind), *sides),
        request_deserializer=handler.request_deserializer,
        response_serializer=handler.response_serializer,
    )


class Server(Gate[Any]):
    """What the blocking and the async interceptor share."""

    _takes_all_routes = True

    def __init__(self, engine: Engine, **options: Unpack[Options]) -> None:
        super().__init__(engine, default=None, **options)

    def _addresses(self, context: Any, /) -> tuple[str, str]:
        peer = unquote(context.peer()).removeprefix("ipv4:").removeprefix("ipv6:")
        return peer, ",".join(values_in(context.invocation_metadata(), self._asgi_header.decode()))

    def _join(self, visit: Visit, request: Any) -> bool:
        counters = visit.shared = cast(Served, visit).counters
        is_first = counters.setdefault(self._engine, self) is self
        visit.inbound = is_first or "again"
        return is_first

    def _wrap(
        self,
        method: str,
        counters: Counters,
        behave: Function,
        takes_stream: bool,
        gives_stream: bool,
    ) -> Any:
        def begin(call: Served) -> None:
            # Its time may be the caller's, who has yet to send what the handler waits for.
            call.has_answered = takes_stream
            self._begin(call, call.context, "POST", method, method)

        def unary(request: Any, context: Any) -> Any:
            call = Served(self._engine, context, counters)
            outer = call.chain
            try:
                begin(call)
                response = behave(
                    Messages(call, request) if takes_stream else request, call.context
                )
            except BaseException as error:
                if (status := call.settle(error)) is None:
                    raise
                return context.abort(*status)
            finally:
                CHAIN.set(outer)
            call.settle(None)
            return response

        def stream(request: Any, context: Any) -> Iterator[Any]:
            call, responses = Served(self._engine, context, counters), None
            try:
                while True:
                    token = CHAIN.set(call.chain)
                    try:
                        if responses is None:
                            begin(call)
                            request = Messages(call, request) if takes_stream else request
                            responses = iter(behave(request, call.context))
                        response = next(responses, call)
                    finally:
                        CHAIN.reset(token)
                    if response is call:
                        break
                    call.has_answered = True
                    call.pause()
                    yield response
                    call.resume()
            except BaseException as error:
                if (status := call.settle(error)) is None:
                    raise
                context.abort(*status)
            else:
                call.settle(None)

        return stream if gives_stream else unary


class ServerInterceptor(Server, grpc.ServerInterceptor):
    """Guards each call as an inbound one, with the client's deadline as that of the calls within.

    It takes these options of the middleware: `exempt`, `resource`, `key`, `origin`, `priority`,
    `trusted_proxies` and `forwarded_header`. Its functions are given the call's context.
    """

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        """Wraps the handler of one call."""
        with shared_counters() as counters:
            handler = continuation(details)
        return handler and with_behaviour(handler, partial(self._wrap, details.method, counters))
