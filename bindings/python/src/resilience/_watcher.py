"""Follows a rule file."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Self

from . import _native
from ._convert import invoke
from ._errors import EngineClosed, EngineError, RuleError
from ._events import logger
from ._runtime import Runtime

_POLL_SECONDS = 0.2


class Watcher:
    """Reloads a file after each change, until it or its engine is closed. See `Engine.watch`."""

    def __init__(self, engine: Runtime, watch: Callable[[], object]) -> None:
        self._engine, self._watch = engine, watch
        self._start(watch())

    def _start(self, handle: object) -> None:
        self._is_closed = threading.Event()
        # The library has no callbacks, so a thread brings its reports to `logging`.
        self._thread = threading.Thread(
            target=self._report, args=(handle,), name="resilience-watcher", daemon=True
        )
        _watchers.add(self)
        self._thread.start()

    def _report(self, handle: object) -> None:
        """A forked child comes with no handle, and asks for one until the file can be loaded."""
        engine, told = self._engine, ""
        try:
            while not self._is_closed.wait(_POLL_SECONDS) and not engine._is_closed:
                try:
                    handle = handle or self._watch()
                    invoke(_native.watcher_poll, handle)
                except EngineClosed:
                    return
                except (RuleError, EngineError) as error:
                    if handle or str(error) != told:
                        logger().error("the rules stay as they were: %r", told := str(error))
                engine._log_events()
        finally:
            _watchers.discard(self)
            _native.watcher_free(handle)

    def close(self) -> None:
        """Stops watching, in this process."""
        self._is_closed.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _watch_in_child() -> None:
    """No thread survives a fork, and a preloading server's workers each have their own rules."""
    for watcher in list(_watchers):
        watcher._start(None)


_watchers: set[Watcher] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_in_child)
