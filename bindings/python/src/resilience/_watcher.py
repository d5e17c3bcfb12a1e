"""Follows a rule file."""

from __future__ import annotations

import os
import threading
from typing import Self

from . import _native
from ._convert import invoke
from ._errors import EngineError, RuleError
from ._events import logger
from ._runtime import Runtime

_POLL_SECONDS = 0.2


class Watcher:
    """Reloads a file after each change, until it or its engine is closed. See `Engine.watch`."""

    def __init__(self, engine: Runtime, handle: object) -> None:
        self._engine, self._handle = engine, handle
        self._start()

    def _start(self) -> None:
        self._is_closed = threading.Event()
        # The library has no callbacks, so a thread brings its reports to `logging`.
        self._thread = threading.Thread(target=self._report, name="resilience-watcher", daemon=True)
        _watchers.add(self)
        self._thread.start()

    def _report(self) -> None:
        try:
            while not self._is_closed.wait(_POLL_SECONDS) and not self._engine._is_closed:
                try:
                    invoke(_native.watcher_poll, self._handle)
                except (RuleError, EngineError) as error:
                    logger().error("the rules stay as they were: %r", str(error))
                self._engine._log_events()
        finally:
            _watchers.discard(self)
            _native.watcher_free(self._handle)

    def close(self) -> None:
        """Stops watching, in this process."""
        self._is_closed.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _watch_in_child() -> None:
    """No thread survives a fork. The library starts its own again at the first poll."""
    for watcher in list(_watchers):
        watcher._start()


_watchers: set[Watcher] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_in_child)
