"""What calls need of their engine: its clock and its events."""

from __future__ import annotations

import time
from ctypes import byref

from . import _abi, _events, _native
from ._clock import ManualClock
from ._convert import Owner


class Runtime(Owner):
    """The base of `Engine`."""

    __slots__ = ("__weakref__", "_clock", "_is_closed")
    _clock: ManualClock | None
    _is_closed: bool

    def _log_events(self) -> None:
        native = _abi.Event()
        while _native.engine_take_event(self._handle, byref(native)) == 0:
            _events.log(_events.read_event(native))

    def _now_ns(self) -> int:
        return _native.engine_now_ns(self._handle)

    def _after(self, duration_ns: int) -> int:
        """The time when a duration from now has passed, or `NEVER`."""
        return duration_ns if duration_ns == _abi.NEVER else self._now_ns() + duration_ns

    def _sleep(self, duration_ns: int) -> None:
        # Python's own sleep wakes for signals, and lets gevent switch.
        if self._clock is None:
            time.sleep(duration_ns / 1e9)
        else:
            self._clock._advance_ns(duration_ns)

    def _nap_seconds(self, remaining_ns: int) -> float:
        """How long to block before looking at a deadline again. A manual clock wakes nobody."""
        return remaining_ns / 1e9 if self._clock is None else 0.001
