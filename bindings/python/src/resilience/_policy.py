"""What `Guard.protect` was told, and the steps that every kind of function shares."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, cast

from . import _native
from ._abi import FAILURE, NEUTRAL, SUCCESS
from ._call import Keys
from ._context import remaining_ns
from ._convert import to_ns
from ._errors import BadResult, GaveUp, Rejected

if TYPE_CHECKING:
    from ._guard import Guard
    from ._permit import Permit

P = ParamSpec("P")
R = TypeVar("R")
Errors: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[..., Any]


class Miss:
    """An attempt that gave no value, with the cause that a retry or a fallback may answer."""

    __slots__ = ("cause",)

    def __init__(self, cause: Exception) -> None:
        self.cause = cause

    def take(self) -> Exception:
        """Gives the cause up. Its traceback holds the frames that hold this: a cycle."""
        cause = self.cause
        del self.cause
        return cause


def _errors(name: str, errors: Errors) -> Errors:
    for error in errors if isinstance(errors, tuple) else (errors,):
        if not (isinstance(error, type) and issubclass(error, BaseException)):
            raise TypeError(f"{name} must be an exception class or a tuple of them, not {errors!r}")
    return errors


def _function(name: str, function: Callable[..., R] | None) -> Callable[..., R] | None:
    if function is not None and not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}")
    return function


class Policy:
    """How the calls of a function are protected. `Guard.protect` explains the arguments."""

    def __init__(
        self,
        guard: Guard,
        *,
        fallback: Function | None = None,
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
    ) -> None:
        self.guard = guard
        self.fallback = _function("fallback", fallback)
        self.fallback_takes_arguments = fallback_takes_arguments
        self.retry_on = _errors("retry_on", retry_on)
        self.retry_after = _function("retry_after", retry_after)
        self.fail_on = _errors("fail_on", fail_on)
        self.ignore = _errors("ignore", ignore)
        self.is_failure = _function("is_failure", is_failure)
        self.origin = _function("origin", origin)
        self.key = _function("key", key)
        self.cost = _function("cost", cost)
        self.within_ns = None if within is None else to_ns("within", within)
        self.reads_arguments = not (origin is None and key is None and cost is None)
        # Whether a call that is admitted at once and returns is all there is to a success.
        self.is_direct = within is None and is_failure is None
        self.recovers = fallback is not None or retry_on != ()

    def apply(self, function: Callable[P, R]) -> Callable[P, R]:
        """Wraps a function in the way that its kind needs."""
        # Each of these costs an import that a program without that kind of function is spared.
        import inspect

        if isinstance(function, staticmethod | classmethod):
            return cast("Callable[P, R]", type(function)(self.apply(function.__func__)))
        if not callable(function):
            raise TypeError(f"only a function can be protected, not {function!r}")

        def is_kind(test: Callable[[object], bool], candidate: object = function) -> bool:
            return callable(candidate) and (test(candidate) or test(type(candidate).__call__))

        if is_kind(inspect.iscoroutinefunction):
            from ._coroutines import protect_coroutine as protect
        elif is_kind(inspect.isasyncgenfunction):
            from ._generators import protect_async_generator as protect
        elif is_kind(inspect.iscoroutinefunction, self.fallback):
            raise TypeError("an async fallback needs an async function")
        elif is_kind(inspect.isgeneratorfunction):
            from ._generators import protect_generator as protect
        else:
            from ._functions import protect_function as protect
        return cast("Callable[P, R]", functools.wraps(function)(protect(self, function)))

    def ask(self, args: Args, kwargs: Kwargs) -> int:
        """The library's answer to a call with these arguments."""
        origin, key, cost = self.origin, self.key, self.cost
        return self.guard._ask(
            None if origin is None else origin(*args, **kwargs),
            None if key is None else key(*args, **kwargs),
            1 if cost is None else cost(*args, **kwargs),
            False,
        )

    def outcome_of(self, error: BaseException) -> int:
        """Whether an error counts. Cancellation and interrupts never do."""
        if not isinstance(error, Exception) or isinstance(error, self.ignore):
            return NEUTRAL
        return FAILURE if self.fail_on is Exception or isinstance(error, self.fail_on) else NEUTRAL

    def raised(self, permit: Permit, error: BaseException) -> Miss | None:
        """Ends an attempt that raised. None means that the error goes straight to the caller."""
        outcome = self.outcome_of(error)
        permit._end(outcome)
        return Miss(error) if outcome == FAILURE and isinstance(error, Exception) else None

    def returned(self, permit: Permit, result: object) -> object:
        """Ends an attempt that returned, and gives its result or a `Miss`."""
        outcome = NEUTRAL
        try:
            outcome = FAILURE if self.is_failure and self.is_failure(result) else SUCCESS
        finally:
            permit._end(outcome)
        return result if outcome == SUCCESS else Miss(BadResult(result))

    def pause_ns_after(self, cause: Exception, attempts: int) -> int | None:
        """The pause before another attempt, if there is to be one."""
        if not isinstance(cause, self.retry_on) or isinstance(cause, Rejected):
            return None
        asked = None if self.retry_after is None else self.retry_after(cause)
        try:
            return self.guard._retry(attempts, asked, remaining_ns())
        except GaveUp:
            return None

    def give_up(self, miss: Miss, args: Args, kwargs: Kwargs) -> Any:
        """The end of a call whose last attempt gave no value."""
        if self.fallback is not None:
            _native.guard_count_fallback(self.guard._handle)
            if self.fallback_takes_arguments:
                return self.fallback(miss.take(), *args, **kwargs)
            return self.fallback(miss.take())
        # One with a traceback was raised by the work, and is no verdict of `is_failure`.
        if isinstance(miss.cause, BadResult) and miss.cause.__traceback__ is None:
            return miss.cause.result
        raise miss.take()
