"""Keeps the time that a reader spends between items out of its call's time."""

from __future__ import annotations

from .. import _native
from .._abi import NEVER
from .._permit import Permit


class Stopwatch:
    """Stops and starts the time of an admitted call. This one leaves it running."""

    __slots__ = ()

    def rest(self) -> None:
        """The reader has the turn."""

    def resume(self) -> None:
        """The work has the turn."""


ALWAYS_RUNNING = Stopwatch()


class WorkTime(Stopwatch):
    """Runs only during the work, which began at `since_ns`, or else begins now."""

    __slots__ = ("_long", "_now_ns", "_permit", "_since_ns", "_spent_ns")

    def __init__(self, permit: Permit, since_ns: int | None = None) -> None:
        self._permit, self._long = permit, permit._lengthen()
        self._now_ns = permit._guard.engine._now_ns
        self._since_ns: int | None = self._now_ns() if since_ns is None else since_ns
        self._spent_ns = 0

    def rest(self) -> None:
        if self._since_ns is not None:
            self._spent_ns += self._now_ns() - self._since_ns
            self._since_ns = None
            self._set_elapsed(NEVER)

    def resume(self) -> None:
        if self._since_ns is None:
            self._since_ns = self._now_ns()
            self._set_elapsed(self._spent_ns)

    def _set_elapsed(self, elapsed_ns: int) -> None:
        if self._long:
            _native.guard_set_elapsed(self._permit._guard._handle, self._long, elapsed_ns)


def resting(permit: Permit) -> Stopwatch:
    """For a call whose function has returned. Only a timeout records when that began."""
    if not permit._timeout_ns:
        return ALWAYS_RUNNING
    stopwatch = WorkTime(permit, permit._due_ns - permit._timeout_ns)
    stopwatch.rest()
    return stopwatch
