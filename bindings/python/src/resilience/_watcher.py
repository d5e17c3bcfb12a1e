"""Follows a rule file."""

from __future__ import annotations

import threading
from typing import Self

from . import _native
from ._convert import invoke
from ._errors import EngineClosed, EngineError, RuleError
from ._events import logger
from ._runtime import Runtime

_POLL_SECONDS = 0.2


class Watcher:
    """Reloads a file after each change, until it or its engine is closed. See `Engine.watch`."""

    def __init__(self, engine: Runtime, handle: object) -> None:
        self._is_closed = threading.Event()
        # The library has no callbacks, so a thread brings its reports to `logging`.
        self._thread = threading.Thread(
            target=self._report, args=(engine, handle), name="resilience-watcher", daemon=True
        )
        self._thread.start()

    def _report(self, engine: Runtime, handle: object) -> None:
        try:
            while not self._is_closed.wait(_POLL_SECONDS) and not engine._is_closed:
                try:
                    invoke(_native.watcher_poll, handle)
                except EngineClosed:
                    return
                except (RuleError, EngineError) as error:
                    logger().error("the rules stay as they were: %r", str(error))
                engine._log_events()
        finally:
            _native.watcher_free(handle)

    def close(self) -> None:
        """Stops watching. In a forked child, which has no watcher, it does nothing."""
        if self._thread.is_alive():
            self._is_closed.set()
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
