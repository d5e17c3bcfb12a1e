"""An admitted call."""

from __future__ import annotations

from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Self

from . import _native
from ._abi import (
    FAILURE,
    NEUTRAL,
    NEVER,
    QUICK_EVENTS,
    QUICK_PERMIT,
    QUICK_REFUSED,
    QUICK_RULES_CHANGED,
    QUICK_TIMEOUT,
    QUICK_WAIT,
    SUCCESS,
    TIMEOUT,
)
from ._context import remaining_ns
from ._convert import checked, to_seconds
from ._errors import StalePermit

if TYPE_CHECKING:
    from ._aio import Alarm
    from ._guard import Guard


def outcome_of(error: BaseException | None) -> int:
    """How a block ended. Cancellation and interrupts say nothing of the dependency."""
    if error is None:
        return SUCCESS
    return FAILURE if isinstance(error, Exception) else NEUTRAL


class Permit:
    """The right to make one call. End it once, from any thread; one that is dropped is cancelled.

    As a context manager it sleeps for `wait`, and ends with the block unless it has ended before.
    """

    __slots__ = (
        "_alarm",
        "_earlier",
        "_frame",
        "_guard",
        "_live",
        "_outer",
        "_start_ns",
        "_timeout_ns",
        "_wait_ns",
    )
    # These three belong to `_blocks`.
    _frame: FrameType | None
    _outer: Permit | None
    _earlier: Permit | None
    _alarm: Alarm | None

    def __init__(self, guard: Guard, answer: int) -> None:
        if answer >= QUICK_REFUSED:
            self._live = []
            raise guard._rejection(answer)
        # A short permit must be ended exactly once. Of threads that race, one pops it. `time_out`
        # leaves the whole permit here, negated: with no GIL, only that can end while it runs.
        self._live = [answer & QUICK_PERMIT]
        self._guard = guard
        self._wait_ns = self._timeout_ns = 0
        if answer > QUICK_PERMIT:
            try:
                self._read_flags(answer)
            except BaseException:
                self._end(NEUTRAL)
                raise

    def _read_flags(self, answer: int) -> None:
        guard, short = self._guard, answer & QUICK_PERMIT
        if answer & QUICK_WAIT:
            self._wait_ns = checked(_native.wait_quick(guard._handle, short))
        if answer & QUICK_TIMEOUT:
            self._timeout_ns = checked(_native.timeout_quick(guard._handle, short))
            self._start_ns = guard.engine._now_ns() + self._wait_ns
        if answer & QUICK_RULES_CHANGED:
            guard._read_advice()
        if answer & QUICK_EVENTS:
            guard.engine._log_events()

    @property
    def wait(self) -> float:
        """Seconds to wait before starting the work. Zero unless a limit has a `max_wait`."""
        return self._wait_ns / 1e9

    @property
    def timeout(self) -> float | None:
        """Seconds that the work may take after the wait, if a rule says."""
        return self._timeout_ns / 1e9 if self._timeout_ns else None

    @property
    def remaining(self) -> float | None:
        """Seconds until the timeout or the caller's deadline, whichever is first, or None."""
        return to_seconds(self._remaining_ns())

    def succeed(self) -> None:
        """The call worked. If it overran its timeout, it counts as timed out."""
        self._end_once(SUCCESS)

    def fail(self) -> None:
        """The call failed."""
        self._end_once(FAILURE)

    def cancel(self) -> None:
        """The call was not made, or its end says nothing of the dependency."""
        self._end_once(NEUTRAL)

    def time_out(self) -> None:
        """Counts a timeout while the work goes on. The call keeps its seats until it is ended."""
        guard = self._guard
        try:
            held = self._live[0]
            whole = -held if held < 0 else _native.lengthen_quick(guard._handle, held)
            if whole <= 0:
                return
            # This fails if it has ended meanwhile, when the short permit may name a later call.
            self._live[0] = -whole
        except IndexError:
            return
        _native.guard_time_out(guard._handle, whole)
        guard.engine._log_events()

    def __enter__(self) -> Self:
        if self._wait_ns:
            try:
                self._guard.engine._sleep(self._wait_ns)
            except BaseException:
                self._end(NEUTRAL)
                raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._end(outcome_of(error))

    async def __aenter__(self) -> Self:
        self._alarm = None
        if self._wait_ns or self._remaining_ns() != NEVER:
            from ._aio import Alarm, take_turn

            await take_turn(self)
            self._alarm = await Alarm(self).__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        alarm, self._alarm = self._alarm, None
        try:
            if alarm is not None:
                await alarm.__aexit__(kind, error, None)
        finally:
            self._end(outcome_of(error))

    def __del__(self) -> None:
        if self._live:
            self._end(NEUTRAL)

    def __reduce__(self) -> str:
        raise TypeError("a Permit cannot be copied or pickled")

    def _rule_remaining_ns(self) -> int:
        if not self._timeout_ns:
            return NEVER
        return max(self._start_ns + self._timeout_ns - self._guard.engine._now_ns(), 0)

    def _remaining_ns(self) -> int:
        return min(self._rule_remaining_ns(), remaining_ns())

    def _late_outcome(self) -> int:
        """A caller that is more impatient than the rule says nothing of the dependency."""
        return TIMEOUT if self._rule_remaining_ns() == 0 else NEUTRAL

    def _end(self, outcome: int) -> bool:
        """Ends the call, unless it has ended already."""
        try:
            held = self._live.pop()
        except IndexError:
            return False
        if held > 0:
            self._guard._end(held, outcome)
        else:
            self._guard._end_whole(-held, outcome)
        return True

    def _end_once(self, outcome: int) -> None:
        if not self._end(outcome):
            raise StalePermit(f"this permit of {self._guard.resource!r} has already ended")
