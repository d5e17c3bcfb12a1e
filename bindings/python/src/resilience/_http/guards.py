"""The guards of resources that are named as requests come."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._engine import Engine
from .._guard import Guard

_MAX_GUARDS = 4096


class Guards:
    """A bounded cache of guards. Forgetting one loses nothing, since the engine has its state."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_name: dict[str, Guard] = {}
        self.known: Callable[[Any], Guard | None] = self._by_name.get

    def get(self, resource: str) -> Guard:
        """The guard of a resource."""
        guard = self._by_name.get(resource)
        if guard is None:
            if len(self._by_name) >= _MAX_GUARDS:
                self._by_name.clear()
            guard = self._by_name[resource] = self._engine.guard(resource)
        return guard

    async def get_async(self, resource: str) -> Guard:
        """Like `get`. Making a guard may wait for a reload, so that is done off the event loop."""
        if guard := self._by_name.get(resource):
            return guard
        if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
            made: Guard = await asyncio.to_thread(self.get, resource)
            return made
        return self.get(resource)
