"""Breaker transitions and reloads, and their way to `logging`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING

from . import _abi
from ._convert import inline_text
from ._stats import STATES

if TYPE_CHECKING:
    from logging import Logger

_KINDS = {_abi.EVENT_BREAKER: "breaker", _abi.EVENT_RELOAD: "reload"}


class Event(SimpleNamespace):
    """A breaker's change of state or a reload, in any process of the engine."""

    number: int
    time: float
    """Seconds on the engine's clock."""
    kind: str
    """Either "breaker" or "reload"."""
    resource: str | None
    rule: str | None
    before: str | None
    after: str | None
    version: int | None
    """After a reload, the engine's version."""


def read_event(native: _abi.Event) -> Event:
    """Converts an `rsl_event`."""
    return Event(
        number=native.number,
        time=native.time_ns / 1e9,
        kind=_KINDS[native.kind],
        resource=inline_text(native, "resource") or None,
        rule=inline_text(native, "rule") or None,
        before=STATES.get(native.before),
        after=STATES.get(native.after),
        version=native.version or None,
    )


def logger() -> Logger:
    """The package's logger. `logging` takes longer to import than all the rest, so it waits."""
    import logging

    return logging.getLogger("resilience")


def log(event: Event) -> None:
    """Logs a breaker that opens as a warning, and any other event as information."""
    extra = {"event": event}
    if event.kind == "reload":
        logger().info("rules reloaded: version %s", event.version, extra=extra)
    else:
        write = logger().warning if event.after == "open" else logger().info
        cause = f" ({event.rule})" if event.rule and event.rule.startswith("force:") else ""
        change = f"{event.before} -> {event.after}{cause}"
        write("breaker of %r: %s", event.resource, change, extra=extra)
