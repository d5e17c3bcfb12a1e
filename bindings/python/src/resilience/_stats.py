"""One resource's statistics."""

from __future__ import annotations

from types import SimpleNamespace

from . import _abi
from ._convert import to_seconds

STATES = {_abi.STATE_CLOSED: "closed", _abi.STATE_HALF_OPEN: "half_open", _abi.STATE_OPEN: "open"}
FORCES = {"auto": _abi.FORCE_AUTO, "open": _abi.FORCE_OPEN, "closed": _abi.FORCE_CLOSED}


class Stats(SimpleNamespace):
    """What a resource has seen, over all the processes of its engine. Times are in seconds."""

    admitted: int
    refused: int
    refused_by: dict[str, int]
    succeeded: int
    failed: int
    cancelled: int
    timed_out: int
    in_flight: int
    auto_max: int
    shadowed: int
    retries: int
    retries_denied: int
    fallbacks: int
    recovered: int
    breaker: str | None
    forced: str
    breaker_opened: int
    breaker_half_opened: int
    breaker_closed: int
    recent_admitted: int
    recent_refused: int
    recent_succeeded: int
    recent_failed: int
    total_time: float
    mean: float | None
    p50: float | None
    p90: float | None
    p99: float | None
    p999: float | None


def read_stats(native: _abi.Stats) -> Stats:
    """Converts an `rsl_stats`."""
    fields = {field[0]: getattr(native, field[0]) for field in native._fields_[1:]}
    refused_by = {reason: fields.pop(f"refused_{reason}") for reason in _abi.REASONS}
    for name in [name for name in fields if name.endswith("_ns")]:
        fields[name.removesuffix("_ns")] = to_seconds(fields.pop(name))
    fields["breaker"] = STATES.get(native.breaker)
    fields["forced"] = next(name for name, force in FORCES.items() if force == native.forced)
    return Stats(**fields, refused=sum(refused_by.values()), refused_by=refused_by)
