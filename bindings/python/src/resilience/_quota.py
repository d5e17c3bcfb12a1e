"""How much of a limit is left."""

from __future__ import annotations

from typing import NamedTuple


class Quota(NamedTuple):
    """The figures of one limit, for one key."""

    limit: int
    remaining: int
    reset_after: float
    """Seconds until all of it is back."""
