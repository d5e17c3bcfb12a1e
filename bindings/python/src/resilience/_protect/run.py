"""One protected call. It tells the library what happened, and the library says what follows."""

from __future__ import annotations

from typing import Any, NoReturn

from .._abi import (
    END_CANCELLED,
    END_DEADLINE,
    END_INNER_DEADLINE,
    END_NOT_STARTED,
    END_RAISED,
    END_TIMED_OUT,
    HAS_FALLBACK,
    NEUTRAL,
    NEVER,
    NEXT_FALL_BACK,
    NEXT_PAUSE_SHIFT,
    NEXT_RETRY,
    SAFE_TO_RETRY,
    STILL_RUNNING,
    SUCCESS,
)
from .._call import Details
from .._context import Scope
from .._convert import asked_ns
from .._errors import BadResult
from .._hooks import Function, truth
from .._permit import Permit
from .policy import Args, Kwargs, Policy

MISSED = object()
"""What an attempt gives in place of a value. Its `Run` then has the cause."""


class Run:
    """The attempts of one call."""

    __slots__ = (
        "_attempts",
        "_cause",
        "_deadline_ns",
        "_next",
        "args",
        "details",
        "function",
        "kwargs",
        "may_retry",
        "permit",
        "policy",
    )

    def __init__(
        self, policy: Policy, function: Function, args: Args, kwargs: Kwargs, details: Details
    ) -> None:
        self.policy, self.function, self.args, self.kwargs = policy, function, args, kwargs
        self.details = details
        self.permit = Permit(policy.guard)
        self.may_retry = policy.retries
        self._attempts = 1
        self._cause: Exception | None = None
        within_ns = policy.within_ns
        self._deadline_ns = NEVER if within_ns == NEVER else policy.guard.engine._after(within_ns)

    def scope(self) -> Scope | None:
        """The deadline and the priority of the whole call, if it has either."""
        if self._deadline_ns == NEVER and not self.details[4]:
            return None
        return Scope(self.policy.guard.engine, self._deadline_ns, self.details[4])

    def returned(self, result: object) -> object:
        """Ends an attempt that returned, and gives its result or `MISSED`."""
        is_failure = self.policy.is_failure
        if is_failure is not None and truth("is_failure", is_failure(result)):
            return self.missed(END_RAISED, BadResult(result))
        self.finish()
        self._cause = None
        return result

    def finish(self) -> None:
        """Ends an attempt whose work went well."""
        self.permit._end(SUCCESS)

    def raised(self, error: Exception) -> object:
        """Ends an attempt whose work raised."""
        try:
            facts = self.policy.ending_of(error)
        except Exception:
            # A hook that trips over an error must not hide that error from the breaker.
            self.permit._report(END_RAISED)
            raise
        return self.missed(facts, error)

    def not_started(self, cause: Exception) -> object:
        """Ends an attempt that was refused, or had no time left."""
        cause.__cause__ = self._cause or cause.__cause__
        return self.missed(END_NOT_STARTED, cause)

    def missed(self, facts: int, cause: Exception) -> object:
        """Ends an attempt that gave no value."""
        policy, pause_ns = self.policy, 0
        if facts & ~STILL_RUNNING in (END_RAISED, END_TIMED_OUT, END_DEADLINE, END_INNER_DEADLINE):
            try:
                is_safe = self.may_retry and policy.is_safe_to_retry(cause)
                if policy.retry_after is not None and (is_safe or not policy.retries):
                    pause_ns = asked_ns(policy.retry_after(cause)) if facts == END_RAISED else 0
            except Exception:
                self.permit._report(facts)
                raise
            facts |= SAFE_TO_RETRY if is_safe else 0
        facts |= 0 if policy.fallback is None else HAS_FALLBACK
        self._next = self.permit._report(facts, self._attempts, pause_ns)
        self._cause = cause
        return MISSED

    def retry(self) -> int | None:
        """The pause before another attempt, if there is to be one."""
        if not self._next & NEXT_RETRY:
            return None
        self._attempts += 1
        self.permit = Permit(self.policy.guard)
        return self._next >> NEXT_PAUSE_SHIFT

    @property
    def falls_back(self) -> bool:
        """Whether `give_up` calls the fallback."""
        return bool(self._next & NEXT_FALL_BACK)

    def give_up(self) -> Any:
        """The end of a call whose last attempt gave no value."""
        policy, cause = self.policy, self._cause
        assert cause is not None
        try:
            if policy.fallback is not None and self.falls_back:
                if policy.fallback_takes_arguments:
                    return policy.fallback(cause, *self.args, **self.kwargs)
                return policy.fallback(cause)
            # One with a traceback was raised by the work, and is no verdict of `is_failure`.
            if isinstance(cause, BadResult) and cause.__traceback__ is None:
                return cause.result
            raise cause
        finally:
            # Its traceback holds the frames that hold it: a cycle.
            self._cause = cause = None

    def refuse(self, work: object, remedy: str) -> NoReturn:
        """Ends a call whose work came back in a form that cannot be followed."""
        self.permit._end(NEUTRAL)
        name, kind = getattr(self.function, "__qualname__", "the function"), type(work).__name__
        raise TypeError(f"{name} returned its work for later, as a {kind}: {remedy}")

    def abandon(self) -> None:
        """Ends a call that was cancelled or interrupted, or whose own hook raised."""
        self._cause = None
        self.permit._report(END_CANCELLED)
