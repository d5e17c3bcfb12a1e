"""What `Guard.protect` was told."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from .._abi import END_CANCELLED, END_IGNORED, NEVER, PRIORITY_INHERITED
from .._call import NO_DETAILS, Details, Keys, Priority, priority_number
from .._convert import to_ns
from .._hooks import Function, hook, truth
from .._permit import ending_of
from .._resource import Resource

if TYPE_CHECKING:
    from datetime import timedelta

RetryAfter: TypeAlias = "Callable[[Any], float | timedelta | str | None]"
Errors: TypeAlias = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object]
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]


def _error_test(name: str, errors: Errors) -> Callable[[Exception], bool]:
    if callable(errors) and not isinstance(errors, type):
        predicate = hook(name, errors)
        return lambda error: truth(name, predicate(error))
    for kind in errors if isinstance(errors, tuple) else (errors,):
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(
                f"{name} must be an exception class, a tuple of them or a function of an error, "
                f"not {errors!r}"
            )
    return lambda error: isinstance(error, errors)


class Policy:
    """How the calls of a function are protected. `Guard.protect` explains the arguments."""

    def __init__(
        self,
        guard: Resource,
        *,
        fallback: Function | None = None,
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
    ) -> None:
        if fallback is not None and not callable(fallback):
            raise TypeError(f"fallback must be a function, not {fallback!r}")
        self.guard = guard
        self.fallback = fallback
        self.fallback_takes_arguments = fallback_takes_arguments
        self.retries = retry_on != ()
        self.is_safe_to_retry = _error_test("retry_on", retry_on)
        self.retry_after = hook("retry_after", retry_after)
        self._counts_all = fail_on is Exception and ignore == ()
        self._is_counted = _error_test("fail_on", fail_on)
        self._is_ignored = _error_test("ignore", ignore)
        self.is_failure = hook("is_failure", is_failure)
        self._origin, self._key = hook("origin", origin), hook("key", key)
        self._cost = hook("cost", cost)
        self._priority_of = hook("priority", priority) if callable(priority) else None
        self._priority = PRIORITY_INHERITED if callable(priority) else priority_number(priority)
        self.within_ns = NEVER if within is None else to_ns("within", within)
        self.pooled = pooled
        is_fixed = all(each is None for each in (origin, key, cost, self._priority_of))
        self._fixed_details = (*NO_DETAILS[:4], self._priority) if is_fixed else None
        # Whether a call that is admitted at once and returns is all there is to a success.
        self.is_direct = within is None and is_failure is None and not pooled
        self.is_bare = self.is_direct and is_fixed and not priority
        self.has_priority = bool(priority)
        has_hook = any(callable(each) and not isinstance(each, type) for each in (fail_on, ignore))
        # Whether its class tells all that there is to do about an error.
        self.has_plain_errors = not (self.retries or has_hook) and fallback is retry_after is None

    def details(self, args: Args, kwargs: Kwargs) -> Details:
        """What the rules may ask about a call with these arguments."""
        if self._fixed_details is not None:
            return self._fixed_details
        origin, key, cost, priority = self._origin, self._key, self._cost, self._priority_of
        return (
            None if origin is None else origin(*args, **kwargs),
            None if key is None else key(*args, **kwargs),
            1 if cost is None else cost(*args, **kwargs),
            False,
            self._priority if priority is None else priority_number(priority(*args, **kwargs)),
        )

    def ending_of(self, error: BaseException) -> int:
        """How work ended that raised `error`, as an `RSL_END_` fact."""
        if not isinstance(error, Exception):
            return END_CANCELLED
        if self._counts_all or (not self._is_ignored(error) and self._is_counted(error)):
            return ending_of(error)
        return END_IGNORED
