"""Guards the calls that a gRPC client makes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import grpc

from .. import _abi, _native
from .._abi import END_CANCELLED, END_DEADLINE, END_IGNORED, END_TIMED_OUT, NEVER
from .._call import Details, Keys
from .._context import Scope, remaining_ns
from .._convert import pause_to_ns
from .._engine import Engine
from .._errors import Rejected, Timeout
from .._hooks import Function, hook
from .._http.guards import Guards
from .._http.outbound import ENDINGS, Attempt
from ._future import Repeated
from ._status import PUSHBACK, code_of, number_of, trailers_of, values_in

# gRPC's timers are not ours, so this share of a time counts as all of it.
_NEARLY_ALL = 0.9
# gRPC gives this, as UNKNOWN, when the caller's own iterator raises.
_OWN_STREAM_FAILED = "Exception iterating requests!"


class Sent(Attempt):
    """One attempt of a call."""

    __slots__ = ("_allowed_ns", "_is_callers_time", "_sent_ns")

    def time_allowed(self) -> float | None:
        """The attempt's timeout, for gRPC to keep and to tell the server."""
        self._sent_ns, self._allowed_ns = self._guard.engine._now_ns(), self._remaining_ns()
        self._is_callers_time = remaining_ns() < self._rule_remaining_ns()
        return self.remaining

    def settle(self, code: grpc.StatusCode, trailers: Any, may_retry: bool = False) -> int | None:
        """Ends it with a status, and gives the pause before another attempt, if any."""
        number = number_of(code)
        if (outcome := _native.grpc_outcome(number)) == _abi.SUCCESS:
            self.finish()
            return None
        facts = END_CANCELLED if code is grpc.StatusCode.CANCELLED else ENDINGS[outcome]
        if facts == END_TIMED_OUT:
            facts = self._whose_time()
        facts |= _abi.PUSHED_BACK if _native.grpc_is_overload(number) else 0
        asked = values_in(trailers, PUSHBACK)
        # Anything but a number of milliseconds asks for no retry.
        is_number = bool(asked) and asked[0].isascii() and asked[0].isdigit()
        if may_retry and (is_number or not asked) and _native.grpc_is_retryable(number, is_number):
            facts |= _abi.SAFE_TO_RETRY
        return self.report(facts, pause_to_ns(float(asked[0]) / 1000) if is_number else 0)

    def requests(self, source: Any) -> Iterator[Any]:
        """The caller's requests, which it makes in time of its own."""
        self.rest()
        for request in source:
            self.resume()
            yield request
            self.rest()
        self.resume()

    def _whose_time(self) -> int:
        nearly_ns = self._allowed_ns * _NEARLY_ALL
        if self._guard.engine._now_ns() - self._sent_ns < nearly_ns:
            return END_TIMED_OUT
        if self.elapsed_ns() < nearly_ns:
            return END_IGNORED
        return END_DEADLINE if self._is_callers_time else END_TIMED_OUT


class Client:
    """What the blocking and the async interceptors share."""

    def __init__(
        self,
        engine: Engine,
        *,
        resource: Callable[[Any], str] | None = None,
        key: Callable[[Any], Keys] | None = None,
    ) -> None:
        self._engine, self._guards = engine, Guards(engine)
        self._resource, self._key = hook("resource", resource), hook("key", key)

    def _resource_of(self, details: Any) -> str:
        name: str | bytes = self._resource(details) if self._resource else details.method
        return name.decode() if isinstance(name, bytes) else name

    def _details(self, details: Any) -> Details:
        return None, self._key and self._key(details), 1, False, 0

    def _scope(self, details: Any) -> Scope:
        """The call's own timeout is the deadline of all its waits and attempts."""
        timeout = details.timeout
        after_ns = NEVER if timeout is None else pause_to_ns(timeout)
        return Scope(self._engine, self._engine._after(after_ns))


class _Unsent(grpc.RpcError):
    """A call that never went out, with what interceptors and callers ask of one that failed."""

    def details(self) -> str:
        return str(self)

    def initial_metadata(self) -> Any:
        return ()

    trailing_metadata = initial_metadata

    def done(self) -> bool:
        return True

    def cancelled(self) -> bool:
        return False

    cancel = running = is_active = cancelled

    def result(self, timeout: float | None = None) -> NoReturn:
        raise self

    def exception(self, timeout: float | None = None) -> Exception:
        return self

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        callback(self)


class _Refused(Rejected, _Unsent):
    def code(self) -> grpc.StatusCode:
        return code_of(self)

    def trailing_metadata(self) -> Any:
        return trailers_of(self)


class _Late(Timeout, _Unsent):
    _has_begun = False

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.DEADLINE_EXCEEDED


class _CallDetails(NamedTuple):
    method: str
    timeout: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None
    compression: Any


def _settle(attempt: Sent, call: Any, may_retry: bool = False) -> int | None:
    if not attempt._live:
        return None
    if call is None:
        return attempt.report(END_CANCELLED)
    # An error in making the call, such as a request that cannot be serialised, is our own.
    if not call.cancelled() and not isinstance(call.exception(), grpc.RpcError | None):
        return attempt.report(END_IGNORED)
    if call.details() == _OWN_STREAM_FAILED and not call.debug_error_string():
        return attempt.report(END_IGNORED)
    return attempt.settle(call.code(), call.trailing_metadata(), may_retry)


class _Ongoing:
    """A future or a stream of responses. Its seat is free by the time that its end is seen."""

    def __init__(self, call: Any, attempt: Sent) -> None:
        self._call, self._attempt = call, attempt
        # gRPC cancels a call that is dropped, which a callback that held it would prevent.
        held = weakref.ref(call)
        if not call.add_callback(lambda: _settle(attempt, held())):
            _settle(attempt, call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def __iter__(self) -> _Ongoing:
        return self

    def __next__(self) -> Any:
        self._attempt.resume()
        response = self._waiting(next, self._call)
        self._attempt.rest()
        return response

    def result(self, timeout: float | None = None) -> Any:
        return self._waiting(self._call.result, timeout)

    def exception(self, timeout: float | None = None) -> Any:
        return self._waiting(self._call.exception, timeout)

    def _waiting(self, wait: Function, argument: object) -> Any:
        try:
            return wait(argument)
        finally:
            if self._call.done():
                _settle(self._attempt, self._call)


for _interface in (grpc.Call, grpc.Future):
    _interface.register(_Ongoing)
    _interface.register(Repeated)


class _Attempts:
    """The attempts of one call. Its deadline outlasts its caller's block, as a future does."""

    sent: Sent
    kept: object = None
    is_upload = False
    """Whether only its request is a stream. A source in a duplex call may wait for the server."""

    def __init__(self, client: Client, send: Function, details: Any, request: Any) -> None:
        self._guard = client._guards.get(client._resource_of(details))
        self._facts, self._send, self._request = client._details(details), send, request
        fields = (getattr(details, name, None) for name in _CallDetails._fields)
        self._details, self._number = _CallDetails._make(fields), 0
        engine = self._guard.engine
        self._scope = Scope(engine, engine._after(client._scope(details).run(remaining_ns)))

    def settle(self, call: Any) -> int | None:
        return self._scope.run(_settle, self.sent, call, True)

    def pause(self, pause_ns: int) -> None:
        self._guard.engine._sleep(pause_ns)

    def again(self, call: Any) -> Any:
        return self._scope.run(self._attempt, None if call is None else call.exception())

    def _attempt(self, cause: Exception | None) -> Any:
        self._number += 1
        sent = self.sent = Sent(self._guard, self._number)
        try:
            sent.begin(self._facts, cause)
        except Rejected as rejected:
            refused = _Refused(*rejected.args)
            refused._source = rejected._source
            raise refused from cause
        except Timeout as late:
            raise _Late(*late.args) from cause
        try:
            request = sent.requests(self._request) if self.is_upload else self._request
            return self._send(self._details._replace(timeout=sent.time_allowed()), request)
        except BaseException as error:
            sent.report(END_IGNORED if isinstance(error, Exception) else END_CANCELLED)
            raise


class ClientInterceptor(
    Client,
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """Guards each call, and gives it the time that is left as its deadline.

    A refusal is both a `resilience.Rejected` and a `grpc.RpcError`. Under a retry rule, a
    unary call is made again after UNAVAILABLE or a server's pushback.

    Args:
        engine: The engine.
        resource: Names a call's resource, given its details. The default is its method.
        key: Gives a call's key or keys, given its details.
    """

    def intercept_unary_unary(self, continuation: Function, details: Any, request: Any) -> Any:
        """Makes a call with one request and one response."""
        attempts = _Attempts(self, continuation, details, request)
        call = attempts.again(None)
        while call.done():
            if (pause_ns := attempts.settle(call)) is None:
                return call
            attempts.pause(pause_ns)
            call = attempts.again(call)
        return Repeated(attempts, call)

    def intercept_unary_stream(self, continuation: Function, details: Any, request: Any) -> Any:
        """Makes a call with a stream of responses."""
        return _start_stream(_Attempts(self, continuation, details, request))

    def intercept_stream_unary(self, continuation: Function, details: Any, requests: Any) -> Any:
        """Makes a call with a stream of requests."""
        attempts = _Attempts(self, continuation, details, requests)
        attempts.is_upload = True
        return _start_stream(attempts)

    intercept_stream_stream: Any = intercept_unary_stream


def _start_stream(attempts: _Attempts) -> Any:
    """A stream cannot be repeated."""
    if (call := attempts.again(None)).done():
        _settle(attempts.sent, call)
        return call
    if not attempts.is_upload:
        # Its caller has yet to ask for a response.
        attempts.sent.rest()
    return _Ongoing(call, attempts.sent)
