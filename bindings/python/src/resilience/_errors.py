"""Every exception of the package. Each keeps its fields in `args`, so that it can be pickled."""

from __future__ import annotations

from functools import cached_property
from typing import Any, cast

from ._abi import END_INNER_REFUSAL, REASONS
from ._native import why_no_retry_time
from ._quota import Quota


class Rejected(Exception):
    """A rule refused the call: `Rejected(resource, reason, retry_after, rule, message)`."""

    # It has no `__init__`, which would cost as much as the rest of a refusal.

    # The guard, and what it needs to read the quota. Only a refusal that a guard made has it.
    __slots__ = ("_source",)
    _source: tuple[Any, ...]

    @property
    def resource(self) -> str:
        """The resource that was called."""
        return cast("str", self.args[0])

    @property
    def reason(self) -> str:
        """One of "access", "system", "breaker", "bulkhead", "limit", "capacity" and "throttle"."""
        return cast("str", self.args[1])

    @property
    def retry_after(self) -> float | None:
        """Seconds until another try may pass, or None if no time can be given."""
        return cast("float | None", self.args[2])

    @property
    def rule(self) -> str | None:
        """The rule's name. None for an operator's force or a full table."""
        return cast("str | None", self.args[3])

    @property
    def message(self) -> str | None:
        """The rule's own message, if it has one."""
        return cast("str | None", self.args[4])

    @cached_property
    def quota(self) -> Quota | None:
        """That of the limit that refused, or else of the tightest. None with no limit."""
        guard, *call = getattr(self, "_source", (None,))
        return cast("Quota | None", guard and guard._refused_quota(*call))

    def _as_ending(self) -> int:
        """How work ended that let it escape. The library is told whose it is, for that report."""
        if source := getattr(self, "_source", None):
            source[0]._recall_refusal(source[-1])
        return END_INNER_REFUSAL

    def __reduce__(self) -> Any:
        return type(self), self.args, {**vars(self), "quota": self.quota}

    def __str__(self) -> str:
        rule = f" by rule {self.rule!r}" if self.rule else ""
        message = f": {self.message}" if self.message else ""
        wait = self.retry_after
        retry = "" if wait is None else f"; retry after {wait:{'.3g' if wait < 100 else '.0f'}} s"
        if wait is None and self.reason in REASONS:
            why = why_no_retry_time(REASONS.index(self.reason) + 1).decode()
            retry = why and f"; {why}"
        return f"{self.resource!r} was refused{rule} ({self.reason}){message}{retry}"


class Timeout(TimeoutError):
    """A timeout rule's time, or the caller's deadline, ran out."""

    _has_begun = True


def unstarted_in(error: BaseException) -> Rejected | Timeout | None:
    """Why a call never began, if an error is that, was raised from it, or is a group of such."""
    cause: BaseException | None = error
    # Causes can form a circle.
    for _ in range(16):
        if cause is None or isinstance(cause, Rejected):
            return cause
        if isinstance(cause, Timeout) and not cause._has_begun:
            return cause
        if isinstance(cause, BaseExceptionGroup):
            found = [unstarted_in(member) for member in cause.exceptions]
            return found[0] if all(found) else None
        cause = cause.__cause__
    return None


class BadResult(Exception):
    """The cause that a fallback gets when `is_failure` has turned a result down."""

    @property
    def result(self) -> Any:
        """What the function returned."""
        return self.args[0]


class GaveUp(Exception):
    """`Guard.retry` allows no further attempt."""

    @property
    def reason(self) -> str:
        """One of "attempts", "deadline" and "budget"."""
        return cast("str", self.args[0])


class RuleError(ValueError):
    """The rules were not accepted, and nothing has changed."""

    def __init__(self, message: str, file: str, line: int | None, cause: str) -> None:
        super().__init__(message, file, line, cause)
        self.file = file
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return str(self.args[0])


class EngineError(RuntimeError):
    """The engine cannot do what was asked. `kind` is "capacity", "segment", "busy" and so on."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message, kind)
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[0])


class EngineClosed(EngineError):
    """The engine has been closed."""


class StalePermit(RuntimeError):
    """The permit has already ended. Nothing was counted."""
