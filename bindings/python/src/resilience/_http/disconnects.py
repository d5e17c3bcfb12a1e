"""Tells whether a WSGI request's client has left. A server finds that out only by writing."""

from __future__ import annotations

import select
import time
from collections.abc import Callable, Mapping
from typing import Any

# Looking drops the GIL, which would cost a quick request more than its handler does.
_SHORTEST_WAIT_SECONDS = 0.01


def client_watch(environ: Mapping[str, Any]) -> Callable[[], bool] | None:
    """A function that tells it, under waitress and gunicorn."""
    channel = getattr(environ.get("waitress.client_disconnected"), "__self__", None)
    connection = getattr(channel, "socket", None) or environ.get("gunicorn.socket")
    if connection is None or not hasattr(select, "POLLRDHUP"):
        return None
    start = time.monotonic()

    def has_left() -> bool:
        if time.monotonic() - start < _SHORTEST_WAIT_SECONDS:
            return False
        if (descriptor := connection.fileno()) < 0:
            return True
        poll = select.poll()
        poll.register(descriptor, select.POLLRDHUP)
        return any(events & select.POLLRDHUP for _, events in poll.poll(0))

    return has_left
