"""What the adapters for httpx and requests share."""

from __future__ import annotations

import time
from email.utils import mktime_tz, parsedate_tz

from . import _native
from ._abi import FAILURE, NEUTRAL, SUCCESS
from ._context import remaining_ns
from ._convert import text
from ._errors import GaveUp
from ._guard import Guard
from ._permit import Permit


def host_resource(host: str, port: int | None) -> str:
    """The default name of a request's resource."""
    return host if port is None else f"{host}:{port}"


def shorter(timeout: float | None, remaining: float) -> float:
    """A socket's timeout, cut to the time that is left. Zero would make it non-blocking."""
    return max(remaining if timeout is None else min(timeout, remaining), 1e-6)


def outcome_of_status(status: int) -> int:
    """How a call ended whose response has been read."""
    return FAILURE if _native.http_is_failure(status) else SUCCESS


def end_in_error(permit: Permit, is_servers_fault: bool) -> bool:
    """Ends a call that raised, and tells whether that was because its time ran out."""
    is_late = is_servers_fault and permit._remaining_ns() == 0
    permit._end(permit._late_outcome() if is_late else FAILURE if is_servers_fault else NEUTRAL)
    return is_late


def _retry_after_seconds(header: str) -> float | None:
    if header.isascii() and header.strip().isdigit():
        return float(header)
    try:
        date = parsedate_tz(header)
        return None if date is None else mktime_tz(date) - time.time()
    except (ValueError, OverflowError):
        return None


class Attempts:
    """Decides whether one request is sent again."""

    def __init__(self, guard: Guard, method: str, is_body_replayable: bool) -> None:
        self._guard = guard
        self._is_safe = is_body_replayable and _native.http_is_idempotent(text("method", method))
        self._count = 0

    def pause_ns_after_error(self, retry_after: float | None = None) -> int | None:
        """The pause before another attempt, if there is to be one."""
        self._count += 1
        if not self._is_safe:
            return None
        try:
            return self._guard._retry(self._count, retry_after, remaining_ns())
        except GaveUp:
            return None

    def pause_ns_after_response(self, status: int, retry_after: str) -> int | None:
        """Like `pause_ns_after_error`, given a status and the text of Retry-After."""
        if not _native.http_is_retryable(status):
            return None
        return self.pause_ns_after_error(_retry_after_seconds(retry_after))
