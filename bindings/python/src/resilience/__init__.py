"""Rate limits, circuit breakers, bulkheads, timeouts, retries and fallbacks.

    engine = resilience.Engine("rules.toml", shared="shop")

    @engine.guard("payments")
    def charge(): ...

The modules `flask`, `django`, `starlette`, `wsgi` and `asgi` guard servers, `httpx`, `requests` and
`aiohttp` guard clients, and `grpc` guards both.
"""

from ._clock import ManualClock
from ._context import context, remaining
from ._engine import PROMETHEUS_CONTENT_TYPE, Engine, remove_segment
from ._errors import (
    BadResult,
    EngineClosed,
    EngineError,
    GaveUp,
    Rejected,
    RuleError,
    StalePermit,
    Timeout,
)
from ._events import Event
from ._guard import Guard
from ._native import VERSION
from ._permit import Permit
from ._quota import Quota
from ._rules import Rule
from ._stats import Stats
from ._watcher import Watcher

__version__ = VERSION
__all__ = [
    "PROMETHEUS_CONTENT_TYPE",
    "BadResult",
    "Engine",
    "EngineClosed",
    "EngineError",
    "Event",
    "GaveUp",
    "Guard",
    "ManualClock",
    "Permit",
    "Quota",
    "Rejected",
    "Rule",
    "RuleError",
    "StalePermit",
    "Stats",
    "Timeout",
    "Watcher",
    "context",
    "remaining",
    "remove_segment",
]
