"""The guard of one resource, through which its calls go."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import byref, c_uint64, sizeof
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from . import _abi, _blocks, _native
from ._abi import NEVER, QUICK_PERMIT, QUICK_REFUSED
from ._call import Keys, Priority, key_bytes, priority_number
from ._context import NO_CHAIN, Scope, current_chain, remaining_ns
from ._convert import checked, invoke, pause_to_ns, to_ns, to_seconds, whole
from ._errors import GaveUp
from ._native import allow_bytes_quick, allow_like_quick, enter_like_quick
from ._permit import Permit
from ._protect.policy import Errors, Policy, RetryAfter
from ._quota import Quota
from ._resource import REFUSED_WITH_EVENTS, Resource
from ._stats import FORCES, Stats, read_stats

P = ParamSpec("P")
R = TypeVar("R")

_GIVE_UP_REASONS = {
    _abi.GAVE_UP_ATTEMPTS: "attempts",
    _abi.GAVE_UP_DEADLINE: "deadline",
    _abi.GAVE_UP_BUDGET: "budget",
}


def _decorate(policy: Policy, function: Callable[P, R]) -> Callable[P, R]:
    # It costs the import of `inspect`, which a program with no decorators is spared.
    from ._protect.decorate import decorate

    return decorate(policy, function)


class Guard(Resource):
    """The way in to one resource: a decorator, a context manager, and a source of permits."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Guard of {self.resource!r}>"

    def allow(
        self,
        origin: str | None = None,
        key: Keys = None,
        cost: int = 1,
        inbound: bool = False,
        priority: Priority | None = None,
    ) -> bool:
        """Enters and succeeds in one step. True only if the call may go now."""
        if origin is not None or cost != 1 or inbound or priority is not None:
            rank = priority_number(priority)
            answer = self._ask(allow_like_quick, (origin, key, cost, inbound, rank))
        elif key is None and current_chain() is NO_CHAIN:
            for answer in self._allows:  # noqa: B007
                break
        elif type(key) is str and key.isascii() and current_chain() is NO_CHAIN:
            answer = allow_bytes_quick(self._handle, key.encode(), len(key))
        elif isinstance(key, tuple):
            answer = self._ask(allow_like_quick, (None, key, 1, False, 0))
        else:
            data = None if key is None else key_bytes(key)
            form, length = current_chain().form, len(data) if data else 0
            answer = allow_like_quick(self._handle, form, data, length, 1)
        if not answer:
            return True
        if QUICK_REFUSED <= answer < REFUSED_WITH_EVENTS:
            return False
        self._attend(answer)
        return answer < QUICK_REFUSED

    def enter(
        self,
        origin: str | None = None,
        key: Keys = None,
        cost: int = 1,
        inbound: bool = False,
        priority: Priority | None = None,
    ) -> Permit:
        """Asks to make a call, and never waits: see `Permit.wait`. Raises `Rejected`.

        Args:
            origin: Who is calling, in place of the origin of the `context`.
            key: What keyed rules divide calls by: a str, bytes, an int or a UUID, or a tuple.
            cost: How many calls it counts as in rate limits.
            inbound: Whether it comes from outside, so that system rules apply.
            priority: Its rank under overload. The calls in the permit's block inherit it.
        """
        permit, rank = Permit(self), 0
        if priority is not None:
            rank = priority_number(priority)
            permit._scope = Scope(self.engine, NEVER, rank)
        details = permit._details = origin, key, cost, inbound, rank
        permit._chain = current_chain()
        answer = permit._answer = self._ask(enter_like_quick, details)
        if answer < QUICK_REFUSED:
            permit._live[0] = answer & QUICK_PERMIT
        if answer > QUICK_PERMIT:
            permit._read_answer()
        return permit

    def __call__(self, function: Callable[P, R], /) -> Callable[P, R]:
        """Protects a function, a coroutine function or a generator function."""
        return _decorate(Policy(self), function)

    def protect(
        self,
        *,
        fallback: Callable[..., Any] | None = None,
        fallback_takes_arguments: bool = False,
        retry_on: Errors = (),
        retry_after: RetryAfter | None = None,
        fail_on: Errors = Exception,
        ignore: Errors = (),
        is_failure: Callable[[Any], bool] | None = None,
        origin: Callable[..., str | None] | None = None,
        key: Callable[..., Keys] | None = None,
        cost: Callable[..., int] | None = None,
        priority: Priority | Callable[..., Priority | None] | None = None,
        within: float | None = None,
        pooled: bool = False,
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Makes a decorator: fallback ( retry ( admission ( timeout ( the work ) ) ) ).

        Args:
            fallback: Gets the cause of a refusal, timeout or failure, and gives the result.
            fallback_takes_arguments: The fallback also gets the call's arguments, after the cause.
            retry_on: The errors after which the work is safe to repeat, if a retry rule says so.
            retry_after: Reads the server's pause from such an error: seconds, or a header's text.
            fail_on: The errors that count as failures. Any other is treated as ignored.
            ignore: Errors that count for nothing, and go straight to the caller.
            is_failure: Tests a result. One that it accepts is a failure, caused by `BadResult`.
            origin: Takes the origin from the call's arguments.
            key: Takes the key, or a tuple of keys, from the call's arguments.
            cost: Takes the cost from the call's arguments.
            priority: The call's rank under overload, or a function of its arguments that gives it.
            within: Seconds for the whole call, with its waits and retries.
            pooled: The work may run on another thread, so that its caller can leave at a timeout.

        `retry_on`, `fail_on` and `ignore` each take a class, a tuple or a function of the error.
        """
        policy = Policy(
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
            priority=priority,
            within=within,
            pooled=pooled,
        )
        return partial(_decorate, policy)

    if TYPE_CHECKING:

        def __enter__(self) -> Permit: ...
        async def __aenter__(self) -> Permit: ...
        def __exit__(
            self, kind: object, error: BaseException | None, _: TracebackType | None
        ) -> None: ...
        async def __aexit__(
            self, kind: object, error: BaseException | None, _: TracebackType | None
        ) -> None: ...
    else:
        __enter__, __aenter__ = _blocks.enter, _blocks.enter_async
        __exit__ = __aexit__ = _blocks.EXIT

    def retry(
        self, attempts: int, retry_after: float | None = None, remaining: float | None = None
    ) -> float:
        """The seconds to pause before repeating a call that has failed `attempts` times.

        `retry_after` is what the server asked for, and `remaining` the time until the caller's
        deadline. Raises `GaveUp`. This is for a retry loop of your own: `protect` has one.
        """
        left_ns = remaining_ns() if remaining is None else to_ns("remaining", remaining)
        facts = whole("attempts", attempts), pause_to_ns(retry_after), left_ns
        pause_ns = c_uint64()
        if status := checked(_native.guard_retry(self._handle, *facts, byref(pause_ns))):
            raise GaveUp(_GIVE_UP_REASONS[status])
        return pause_ns.value / 1e9

    def quota(self, origin: str | None = None, key: Keys = None) -> Quota | None:
        """What a key has left of its tightest limit, or None with no limit. It takes nothing."""
        return self._quota(current_chain(), (origin, key, 1, False, 0))

    def reset(self, origin: str | None = None, key: Keys = None) -> bool:
        """Forgets what a key or an origin owes. False if no limit divides calls by it."""
        call = self._describe(current_chain(), (origin, key, 1, False, 0))
        return not checked(_native.guard_reset(self._handle, call))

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
