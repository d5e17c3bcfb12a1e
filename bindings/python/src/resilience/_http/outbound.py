"""What every client's adapter shares."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Generic, TypeVar, cast

from .. import _abi, _native
from .._abi import END_CANCELLED, END_NOT_STARTED, END_RAISED, END_TIMED_OUT, NEVER
from .._call import Details, Keys
from .._convert import text
from .._engine import Engine
from .._errors import BadResult, Rejected, Timeout
from .._hooks import hook
from .._permit import Permit, on_asyncio
from .._resource import Resource
from .guards import Guards
from .protocol import OUTCOMES, retry_after_ns

Request = TypeVar("Request")
Response = TypeVar("Response")

ENDINGS = {
    _abi.FAILURE: END_RAISED,
    _abi.NEUTRAL: _abi.END_DECLINED,
    _abi.TIMEOUT: END_TIMED_OUT,
}
"""An answer that is no success, as an `RSL_END_` fact."""


class Attempt(Permit):
    """A permit whose time runs only while the server is waited for, and not our pool or reader."""

    __slots__ = ("_since_ns", "_spent_ns", "_tether", "is_queued", "number", "outcome")

    def __init__(self, guard: Resource, number: int) -> None:
        super().__init__(guard)
        self.number = number
        self.is_queued = False
        # How it counts if its response is read to the end, or closed.
        self.outcome = _abi.SUCCESS
        self._spent_ns = 0
        self._since_ns: int | None = None
        self._tether: weakref.finalize[[], object] | None = None

    def begin(self, details: Details, cause: Exception | None) -> None:
        """Waits for admission. A refusal carries the last attempt's error."""
        try:
            self._take_turn(details)
        except (Rejected, Timeout) as refusal:
            raise refusal from cause
        self._since_ns = self._guard.engine._now_ns()

    async def begin_async(self, details: Details, cause: Exception | None) -> None:
        """Like `begin`."""
        try:
            await self._take_turn_async(details)
        except (Rejected, Timeout) as refusal:
            raise refusal from cause
        self._since_ns = self._guard.engine._now_ns()

    def elapsed_ns(self) -> int:
        """The server's time so far."""
        since_ns = self._since_ns
        return self._spent_ns + (0 if since_ns is None else self._guard.engine._now_ns() - since_ns)

    def rest(self) -> None:
        """Stops its time."""
        if self._since_ns is not None:
            self._spent_ns, self._since_ns = self.elapsed_ns(), None
            self._pause()

    def resume(self) -> None:
        """Lets its time run on."""
        if self._since_ns is None:
            self._since_ns = self._guard.engine._now_ns()
            self._resume()

    def join_pool(self) -> None:
        """It waits for one of the client's connections."""
        self.is_queued = True
        self.rest()

    def leave_pool(self) -> None:
        """It has a connection."""
        self.is_queued = False
        self.resume()

    def restart(self) -> None:
        """All of its time so far was our own."""
        self._spent_ns, self._since_ns = 0, None
        self._start_work()
        self.leave_pool()

    def bound(self, seconds: float | None) -> float | None:
        """A socket's timeout, cut to the time that is left. Zero would make it non-blocking."""
        if (left := self.remaining) is None:
            return seconds
        return max(left if seconds is None else min(seconds, left), 1e-6)

    def end_with(self, body: object) -> None:
        """Ends it if a body is dropped. A client's pool may hold the attempt itself for ever."""
        # The callback of a plain weak reference is skipped if that is collected with the body.
        self._tether = weakref.finalize(body, self._dropped)
        self._tether.atexit = False

    def _dropped(self) -> None:
        """A bad status needs no body to be believed, but a good one does."""
        if self.outcome == _abi.SUCCESS:
            self.report(_abi.END_IGNORED)
        else:
            self.finish()

    def _untie(self) -> None:
        tether, self._tether = self._tether, None
        if tether is not None:
            tether.detach()

    def finish(self) -> None:
        """The response has been read or closed."""
        self._untie()
        self._end(self.outcome)

    def report(self, facts: int, retry_after_ns: int = 0) -> int | None:
        """Says what happened, and gives the pause before another attempt, if there is to be one."""
        self._untie()
        answer = self._report(facts, self.number, retry_after_ns)
        return answer >> _abi.NEXT_PAUSE_SHIFT if answer & _abi.NEXT_RETRY else None

    def _rule_remaining_ns(self) -> int:
        return max(self._timeout_ns - self.elapsed_ns(), 0) if self._timeout_ns else NEVER


def at_once(steps: Coroutine[Any, Any, Response]) -> Response:
    """The result of a coroutine that has nothing to wait for."""
    try:
        steps.send(None)
    except StopIteration as end:
        return cast("Response", end.value)
    raise RuntimeError(f"{steps!r} waits, where there is no event loop to wait on")


SENDING: ContextVar[Attempt | None] = ContextVar("resilience.attempt", default=None)
"""The attempt that the client's sockets are working for."""


class Client(Generic[Request, Response]):
    """Sends each request as often as the rules and its method allow.

    An adapter gives the methods that say what its client's requests, responses and errors are.
    """

    def __init__(
        self,
        engine: Engine,
        resource: Callable[[Request], str],
        key: Callable[[Request], Keys] | None,
    ) -> None:
        self._guards = Guards(engine)
        self._resource = hook("resource", resource)
        self._key = hook("key", key)

    def _replayable_method(self, request: Request) -> str:
        """The request's method, or "" if its body can be sent only once."""
        raise NotImplementedError

    def _ending_of(self, error: Exception) -> int:
        """What one of the client's errors says of the server, as an `RSL_END_` fact."""
        raise NotImplementedError

    def _is_final(self, error: BaseException) -> bool:
        """Whether the client will send nothing more of a request after this error."""
        return False

    def _timeout_error(self, message: str, request: Request) -> Exception:
        """An error that is both a `Timeout` and the client's own."""
        raise NotImplementedError

    def _head(self, response: Response) -> tuple[int, Callable[[str, str], str]]:
        """The status, and the `get` of the headers."""
        raise NotImplementedError

    def _hold(self, attempt: Attempt, request: Request, response: Response) -> None:
        """Has the attempt finish with the response's body."""
        raise NotImplementedError

    def _discard(self, response: Response) -> None:
        raise NotImplementedError

    async def _discard_async(self, response: Response) -> None:
        self._discard(response)

    def _send(self, request: Request, send: Callable[[Attempt], Response]) -> Response:
        guard = self._guards.get(self._resource(request))
        return at_once(self._attempts(guard, request, send, None))

    async def _send_async(
        self, request: Request, send: Callable[[Attempt], Awaitable[Response]]
    ) -> Response:
        guard = await self._guards.get_async(self._resource(request))
        return await self._attempts(guard, request, send, on_asyncio())

    async def _attempts(
        self, guard: Resource, request: Request, send: Callable[[Attempt], Any], aio: Any
    ) -> Response:
        """All attempts of a request. With no `aio` it blocks, and never suspends."""
        attempt, cause, details = Attempt(guard, 1), None, self._details(request)
        while True:
            await attempt.begin_async(details, cause) if aio else attempt.begin(details, cause)
            try:
                with self._watching(attempt, request), aio.Alarm(attempt) if aio else nullcontext():
                    response: Response = await send(attempt) if aio else send(attempt)
            except BaseException as error:
                if (pause_ns := self._after_error(attempt, request, error)) is None:
                    raise
                cause = error if isinstance(error, Exception) else None
            else:
                if (pause_ns := self._after_response(attempt, request, response)) is None:
                    return response
                await self._discard_async(response) if aio else self._discard(response)
                attempt.finish()
                cause = BadResult(response)
            await aio.sleep(guard.engine, pause_ns) if aio else guard.engine._sleep(pause_ns)
            attempt = Attempt(guard, attempt.number + 1)

    def _details(self, request: Request) -> Details:
        return None, self._key and self._key(request), 1, False, 0

    @contextmanager
    def _watching(self, attempt: Attempt, request: Request) -> Iterator[None]:
        """Makes a `Timeout` of an error that came of the time's running out."""
        token = SENDING.set(attempt)
        try:
            yield
        except Exception as error:
            is_late = attempt._remaining_ns() == 0
            if is_late and (
                isinstance(error, Timeout) or self._ending_of(error) != _abi.END_IGNORED
            ):
                raise self._timeout_error(str(attempt._guard._timeout()), request) from error
            raise
        finally:
            SENDING.reset(token)

    @contextmanager
    def _reading(self, attempt: Attempt, request: Request) -> Iterator[None]:
        """One read of a response's body."""
        attempt.resume()
        try:
            with self._watching(attempt, request):
                if attempt._live and attempt._remaining_ns() == 0:
                    raise attempt._guard._timeout()
                yield
        except BaseException as error:
            attempt.report(self._facts_of(attempt, error))
            raise
        attempt.rest()

    def _facts_of(self, attempt: Attempt, error: BaseException) -> int:
        if attempt.is_queued:
            return END_NOT_STARTED
        if not isinstance(error, Exception):
            return END_CANCELLED
        return attempt._late_ending() if isinstance(error, Timeout) else self._ending_of(error)

    def _safety(self, request: Request) -> int:
        is_safe = _native.http_is_idempotent(text("method", self._replayable_method(request)))
        return _abi.SAFE_TO_RETRY if is_safe else 0

    def _after_error(self, attempt: Attempt, request: Request, error: BaseException) -> int | None:
        safety = 0 if self._is_final(error) else self._safety(request)
        return attempt.report(self._facts_of(attempt, error) | safety)

    def _after_response(self, attempt: Attempt, request: Request, response: Response) -> int | None:
        status, header = self._head(response)
        attempt.outcome, pause_ns = OUTCOMES[status], None
        if attempt.outcome != _abi.SUCCESS:
            asked_ns = retry_after_ns(header("Retry-After", ""), header("Date", ""))
            if _native.http_is_overload(status):
                attempt.push_back(asked_ns / 1e9)
            if _native.http_is_retryable(status):
                # It is asked with no permit, since this one lasts until the body ends.
                facts = ENDINGS[attempt.outcome] | self._safety(request)
                pause_ns = Attempt(attempt._guard, attempt.number).report(facts, asked_ns)
        if pause_ns is None:
            self._hold(attempt, request, response)
            attempt.rest()
        return pause_ns
