"""The guard of one resource, through which its calls go."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ctypes import byref, c_uint64, sizeof
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeAlias, TypeVar

from . import _abi, _blocks, _native
from ._abi import NEVER, QUICK_EVENTS, QUICK_PERMIT, QUICK_REFUSED, SUCCESS
from ._call import Keys, describe, key_bytes
from ._context import NO_CHAIN, current_chain, remaining_ns
from ._convert import (
    Owner,
    checked,
    error_of,
    inline_text,
    invoke,
    invoke_for_handle,
    text,
    to_ns,
    to_seconds,
    utf8,
    whole,
)
from ._errors import EngineError, GaveUp, Rejected, Timeout
from ._native import (
    QUICK_ERROR,
    allow_bytes_quick,
    allow_call_quick,
    allow_quick,
    enter_bytes_quick,
    enter_call_quick,
    enter_quick,
    exit_quick,
)
from ._permit import Permit, outcome_of
from ._policy import Errors, Policy
from ._stats import FORCES, Stats, read_stats

if TYPE_CHECKING:
    from ._engine import Engine

P = ParamSpec("P")
R = TypeVar("R")

_GIVE_UP_REASONS = {
    _abi.GAVE_UP_ATTEMPTS: "attempts",
    _abi.GAVE_UP_DEADLINE: "deadline",
    _abi.GAVE_UP_BUDGET: "budget",
}
# The fields of a refusal, which the header gives with RSL_QUICK_REFUSED.
_POWER_SHIFT, _REASON_SHIFT, _RULE_SHIFT = 22, 26, 29
_DIGITS_MASK, _NO_TIME_POWER = 2**_POWER_SHIFT - 1, 15
_REFUSED_WITH_EVENTS = QUICK_REFUSED | QUICK_EVENTS
# All of a refusal but its digits: the reason, the digits in a second, the rule and its message.
_Refusal: TypeAlias = tuple[str, float | None, str | None, str | None]
_MAX_REFUSALS = 128


class Guard(Owner):
    """The way in to one resource: a decorator, a context manager, and a source of permits."""

    __slots__ = ("__weakref__", "_advice", "_plain_max", "_refusals", "engine", "resource")
    _free = _native.guard_free

    def __init__(self, engine: Engine, resource: str) -> None:
        self.engine = engine
        self.resource = resource
        self._refusals: dict[int, _Refusal] = {}
        self._advice: _abi.Advice | None = None
        # An answer up to this is a permit for work that simply runs on its caller's thread.
        self._plain_max = 0
        name = text("a resource's name", resource)
        self._handle = invoke_for_handle(_native.engine_guard, engine._handle, name)

    def __repr__(self) -> str:
        return f"<Guard of {self.resource!r}>"

    def allow(
        self, origin: str | None = None, key: Keys = None, cost: int = 1, inbound: bool = False
    ) -> bool:
        """Enters and succeeds in one step. True only if the call may go now."""
        if origin is not None or cost != 1 or inbound or current_chain() is not NO_CHAIN:
            answer = self._ask_in_full(allow_call_quick, origin, key, cost, inbound, NEVER)
        elif key is None:
            answer = allow_quick(self._handle)
        elif type(key) is str and key.isascii():
            answer = allow_bytes_quick(self._handle, key.encode(), len(key))
        elif isinstance(key, tuple):
            answer = NO_CHAIN.form.ask(allow_call_quick, self._handle, key)
        else:
            data = key_bytes(key)
            answer = allow_bytes_quick(self._handle, data, len(data))
        if not answer:
            return True
        if QUICK_REFUSED <= answer < _REFUSED_WITH_EVENTS:
            return False
        self._attend(answer)
        return answer < QUICK_REFUSED

    def enter(
        self, origin: str | None = None, key: Keys = None, cost: int = 1, inbound: bool = False
    ) -> Permit:
        """Asks to make a call, and never sleeps: see `Permit.wait`. Raises `Rejected`.

        Args:
            origin: Who is calling, in place of the origin of the `context`.
            key: What keyed rules divide calls by: a str, bytes or an int, or a tuple of them.
            cost: How many calls it counts as in rate limits.
            inbound: Whether it comes from outside, so that system rules apply.
        """
        return Permit(self, self._ask(origin, key, cost, inbound))

    def __call__(self, function: Callable[P, R], /) -> Callable[P, R]:
        """Protects a function, a coroutine function or a generator function."""
        return Policy(self).apply(function)

    def protect(
        self,
        *,
        fallback: Callable[..., Any] | None = None,
        fallback_takes_arguments: bool = False,
        retry_on: Errors = (),
        retry_after: Callable[[Any], float | None] | None = None,
        fail_on: Errors = Exception,
        ignore: Errors = (),
        is_failure: Callable[[Any], bool] | None = None,
        origin: Callable[..., str | None] | None = None,
        key: Callable[..., Keys] | None = None,
        cost: Callable[..., int] | None = None,
        within: float | None = None,
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Makes a decorator: fallback ( retry ( admission ( timeout ( the work ) ) ) ).

        Args:
            fallback: Gets the cause of a refusal, timeout or failure, and gives the result.
            fallback_takes_arguments: The fallback also gets the call's arguments, after the cause.
            retry_on: The errors after which the work is safe to repeat, if a retry rule says so.
            retry_after: Reads from such an error the seconds that the server asked to be given.
            fail_on: The errors that count as failures. Any other is treated as ignored.
            ignore: Errors that count for nothing, and go straight to the caller.
            is_failure: Tests a result. One that it accepts is a failure, caused by `BadResult`.
            origin: Takes the origin from the call's arguments.
            key: Takes the key, or a tuple of keys, from the call's arguments.
            cost: Takes the cost from the call's arguments.
            within: Seconds for the whole call, with its waits and retries.
        """
        return Policy(
            self,
            fallback=fallback,
            fallback_takes_arguments=fallback_takes_arguments,
            retry_on=retry_on,
            retry_after=retry_after,
            fail_on=fail_on,
            ignore=ignore,
            is_failure=is_failure,
            origin=origin,
            key=key,
            cost=cost,
            within=within,
        ).apply

    def __enter__(self) -> Permit:
        permit = Permit(self, self._ask(None, None, 1, False))
        return _blocks.begin(sys._getframe(1), permit.__enter__() if permit._wait_ns else permit)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        _blocks.end(sys._getframe(1), self)._end(SUCCESS if error is None else outcome_of(error))

    def __aenter__(self) -> Awaitable[Permit]:
        return _blocks.begin_async(sys._getframe(1), self)

    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> Awaitable[None]:
        return _blocks.end(sys._getframe(1), self).__aexit__(kind, error, None)

    def retry(
        self, attempts: int, retry_after: float | None = None, remaining: float | None = None
    ) -> float:
        """The seconds to pause before repeating a call that has failed `attempts` times.

        `retry_after` is what the server asked for, and `remaining` the time until the caller's
        deadline. Raises `GaveUp`. This is for a retry loop of your own: `protect` has one.
        """
        left_ns = remaining_ns() if remaining is None else to_ns("remaining", remaining)
        return self._retry(whole("attempts", attempts), retry_after, left_ns) / 1e9

    def force(self, state: Literal["open", "closed", "auto"]) -> None:
        """Holds the resource's breakers open or closed for every process, or lets them go."""
        if state not in FORCES:
            raise ValueError(f"a breaker is forced to one of {tuple(FORCES)}, not {state!r}")
        invoke(_native.guard_force, self._handle, FORCES[state])

    def stats(self) -> Stats:
        """What the resource has seen."""
        native = _abi.Stats(sizeof(_abi.Stats))
        invoke(_native.guard_stats, self._handle, byref(native))
        return read_stats(native)

    def quantile(self, quantile: float) -> float | None:
        """A quantile, from 0 to 1, of the response times in seconds. None if no call has ended."""
        time_ns = c_uint64()
        invoke(_native.guard_quantile, self._handle, float(quantile), byref(time_ns))
        return to_seconds(time_ns.value)

    def _ask(self, origin: str | None, key: Keys, cost: int, inbound: bool) -> int:
        """The library's answer to a call in the current context."""
        chain = current_chain()
        if chain is NO_CHAIN and origin is None and cost == 1 and not inbound:
            if key is None:
                return enter_quick(self._handle)
            if not isinstance(key, tuple):
                data = key_bytes(key)
                return enter_bytes_quick(self._handle, data, len(data))
        left_ns = NEVER if chain.deadline is None else chain.deadline.remaining_ns()
        if left_ns == 0:
            raise self._timeout()
        # A wait must leave some time for the work.
        max_wait_ns = NEVER if left_ns == NEVER else left_ns - 1
        return self._ask_in_full(enter_call_quick, origin, key, cost, inbound, max_wait_ns)

    def _ask_in_full(
        self,
        decide: Callable[..., int],
        origin: str | None,
        key: Keys,
        cost: int,
        inbound: bool,
        max_wait_ns: int,
    ) -> int:
        chain = current_chain()
        if origin is None and cost == 1 and not inbound and max_wait_ns == NEVER:
            return chain.form.ask(decide, self._handle, key)
        name = chain.origin if origin is None else utf8("origin", origin)
        call = describe(name, chain.entrance, key, whole("cost", cost), inbound, max_wait_ns)
        return decide(self._handle, byref(call))

    def _attend(self, answer: int) -> None:
        """Raises the error in an answer, or logs the events that it tells of."""
        if answer >= QUICK_ERROR:
            raise error_of(answer - 2**64)
        self.engine._log_events()

    def _rejection(self, answer: int) -> Rejected:
        """The exception for an answer from `QUICK_REFUSED` up."""
        refusal = self._refusals.get(answer >> _POWER_SHIFT) or self._read_refusal(answer)
        reason, per_second, rule, message = refusal
        seconds = per_second and (answer & _DIGITS_MASK) / per_second
        return Rejected(self.resource, reason, seconds, rule, message)

    def _read_refusal(self, answer: int) -> _Refusal:
        if answer >= _REFUSED_WITH_EVENTS:
            self._attend(answer)
            answer -= QUICK_EVENTS
        label = _abi.Label()
        _native.guard_label(self._handle, answer - QUICK_REFUSED >> _RULE_SHIFT, byref(label))
        power = answer >> _POWER_SHIFT & 15
        refusal = (
            _abi.REASONS[(answer >> _REASON_SHIFT & 7) - 1],
            None if power == _NO_TIME_POWER else 1e9 / 10**power,
            inline_text(label, "name") or None,
            inline_text(label, "message") or None,
        )
        if len(self._refusals) >= _MAX_REFUSALS:
            self._refusals.clear()
        self._refusals[answer >> _POWER_SHIFT] = refusal
        return refusal

    def _timeout(self) -> Timeout:
        return Timeout(f"the call of {self.resource!r} ran out of time")

    def _read_advice(self) -> _abi.Advice:
        while True:
            # Reading clears the library's flag, so until it is stored other threads read too.
            self._plain_max, self._advice = 0, None
            advice = _abi.Advice()
            checked(_native.guard_advice(self._handle, byref(advice)))
            self._advice, self._plain_max = advice, 0 if advice.pool_threads else QUICK_PERMIT
            # A thread that was held up must not leave its old advice in place of newer.
            if advice.version == self.engine.version:
                return advice

    def _end(self, permit: int, outcome: int) -> None:
        answer = exit_quick(self._handle, permit, outcome)
        if answer < QUICK_EVENTS:
            return
        if answer == _abi.ERROR_NULL + 2**64:
            # The collector reached this guard before the abandoned call that it is now ending.
            with suppress(EngineError):
                Guard(self.engine, self.resource)._end(permit, outcome)
        else:
            self._ended(answer)

    def _end_whole(self, permit: int, outcome: int) -> None:
        status = _native.guard_exit(self._handle, permit, outcome, None)
        if status == _abi.ERROR_NULL:
            with suppress(EngineError):
                Guard(self.engine, self.resource)._end_whole(permit, outcome)
        elif status == 0:
            self.engine._log_events()

    def _ended(self, answer: int) -> None:
        # An error here means a closed engine or a forked child. The work's result still stands.
        if QUICK_EVENTS <= answer < QUICK_ERROR:
            self.engine._log_events()

    def _retry(self, attempts: int, retry_after: float | None, left_ns: int) -> int:
        # A server's word can be anything. One that asks for years gets the longest pause there is.
        asked_ns = round(min(retry_after, 1e9) * 1e9) if retry_after and retry_after > 0 else 0
        pause_ns = c_uint64()
        status = _native.guard_retry(self._handle, attempts, asked_ns, left_ns, byref(pause_ns))
        if checked(status):
            raise GaveUp(_GIVE_UP_REASONS[status])
        return pause_ns.value
