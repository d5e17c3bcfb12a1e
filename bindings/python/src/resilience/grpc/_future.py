"""The future of a unary call that a retry rule may repeat."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Protocol

import grpc


class Attempts(Protocol):
    """One call's attempts."""

    kept: object

    def settle(self, call: Any) -> int | None:
        """Ends the attempt under way, and gives the pause before another, if any."""

    def pause(self, pause_ns: int) -> None:
        """Sleeps."""

    def again(self, call: Any) -> Any:
        """Makes the attempt after that of `call`, and gives its call."""


def _on_end(attempts: Attempts, held: Callable[[], Repeated | None]) -> None:
    if (future := held()) is None:
        attempts.settle(None)
    else:
        future._settle()


class Repeated:
    """It is done after the last attempt, whose seat is free by then."""

    def __init__(self, attempts: Attempts, call: Any) -> None:
        self._attempts, self._context = attempts, copy_context()
        self._last: futures.Future[Any] = futures.Future()
        self._follow(call)

    def _follow(self, call: Any) -> None:
        self._call = call
        if self._last.cancelled():
            call.cancel()
        # gRPC cancels a call that is dropped, which a callback that held it would prevent.
        attempts, held = self._attempts, weakref.ref(self)
        if call.done() or not call.add_callback(lambda: _on_end(attempts, held)):
            self._settle()

    def _settle(self) -> None:
        pause_ns = self._attempts.settle(self._call)
        if pause_ns is None or self._last.cancelled():
            with suppress(futures.InvalidStateError):
                self._last.set_result(self._call)
        else:
            # This is the channel's thread, which other calls need.
            repeat = self._repeat, pause_ns
            threading.Thread(target=self._context.copy().run, args=repeat, daemon=True).start()

    def _repeat(self, pause_ns: int) -> None:
        try:
            self._attempts.pause(pause_ns)
            if not self._last.cancelled():
                self._follow(self._attempts.again(self._call))
        except Exception as error:
            with suppress(futures.InvalidStateError):
                self._last.set_exception(error)

    def _outcome(self, timeout: float | None = None) -> Any:
        """The last call, or the error that kept it from going out, which stands in for one."""
        try:
            return self._last.exception(timeout) or self._last.result()
        except futures.CancelledError:
            raise grpc.FutureCancelledError from None
        except TimeoutError:
            raise grpc.FutureTimeoutError from None

    def __getattr__(self, name: str) -> Any:
        if name not in ("code", "details", "initial_metadata", "trailing_metadata"):
            return getattr(self._call, name)
        return lambda: getattr(self._call if self.cancelled() else self._outcome(), name)()

    def result(self, timeout: float | None = None) -> Any:
        self._outcome(timeout)
        return self._last.result().result()

    def exception(self, timeout: float | None = None) -> Any:
        outcome = self._outcome(timeout)
        return self._last.exception() or outcome.exception()

    def cancel(self) -> bool:
        if is_cancelled := not self._last.done() and self._last.cancel():
            self._call.cancel()
        return is_cancelled

    def cancelled(self) -> bool:
        return self._last.cancelled()

    def done(self) -> bool:
        return self._last.done()

    def running(self) -> bool:
        return not self._last.done()

    is_active = running

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        # As with gRPC's own future, a callback keeps the call from being dropped.
        self._attempts.kept = self
        self._last.add_done_callback(lambda _: callback(self))

    def add_callback(self, callback: Callable[[], object]) -> bool:
        if is_running := self.running():
            self.add_done_callback(lambda _: callback())
        return is_running
