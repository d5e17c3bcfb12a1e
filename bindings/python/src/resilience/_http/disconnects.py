"""Tells whether a WSGI request's client has left. A server finds that out only by writing."""

from __future__ import annotations

import select
import time
from collections.abc import Mapping
from typing import Any

from .visit import Visit

# Looking drops the GIL, which would cost a quick request more than its handler does.
_SHORTEST_WAIT_SECONDS = 0.01


class WsgiVisit(Visit):
    """A visit that can tell it, under waitress and gunicorn."""

    def __init__(self, environ: Mapping[str, Any]) -> None:
        Visit.__init__(self)
        channel = getattr(environ.get("waitress.client_disconnected"), "__self__", None)
        self._connection = getattr(channel, "socket", None) or environ.get("gunicorn.socket")
        self._start = time.monotonic()

    def has_left(self) -> bool:
        if self._connection is None or time.monotonic() - self._start < _SHORTEST_WAIT_SECONDS:
            return False
        if (descriptor := self._connection.fileno()) < 0:
            return True
        if not hasattr(select, "POLLRDHUP"):
            return False
        poll = select.poll()
        poll.register(descriptor, select.POLLRDHUP)
        return any(events & select.POLLRDHUP for _, events in poll.poll(0))
