"""The manual clock."""

from . import _native
from ._convert import Owner, checked, to_ns


class ManualClock(Owner):
    """A clock that starts at zero and moves only when told to. An engine's sleeps move it on."""

    __slots__ = ()

    def __init__(self) -> None:
        self._own(_native.clock_new(), _native.clock_free)

    @property
    def now(self) -> float:
        """The time in seconds."""
        return checked(_native.clock_now_ns(self._handle)) / 1e9

    def set(self, seconds: float) -> None:
        """Sets the time, forwards or back."""
        checked(_native.clock_set(self._handle, to_ns("the time", seconds)))

    def advance(self, seconds: float) -> None:
        """Moves the time on."""
        self._advance_ns(to_ns("the step", seconds))

    def _advance_ns(self, step_ns: int) -> None:
        checked(_native.clock_advance(self._handle, step_ns))
