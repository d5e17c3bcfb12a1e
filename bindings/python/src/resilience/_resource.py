"""What permits and protected calls need of their guard: the library's answers, and their sense."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from ctypes import byref
from functools import partial
from itertools import repeat, starmap
from operator import attrgetter
from typing import Any, TypeAlias

from . import _abi, _native
from ._abi import NEVER, QUICK_EVENTS, QUICK_REFUSED
from ._call import NO_DETAILS, Details, describe, form_of, key_bytes
from ._context import Chain, current_chain
from ._convert import Owner, checked, error_of, inline_text, invoke_for_handle, text, utf8, whole
from ._errors import EngineClosed, Rejected, Timeout
from ._events import logger
from ._native import QUICK_ERROR, allow_like_quick
from ._quota import Quota
from ._runtime import Runtime

# Each item is the form of the chain that is current then.
_FORMS = map(attrgetter("form"), starmap(current_chain, repeat(())))

# The fields of a refusal, which the header gives with RSL_QUICK_REFUSED.
_POWER_SHIFT, _REASON_SHIFT, _RULE_SHIFT = 22, 26, 29
_DIGITS_MASK, _NO_TIME_POWER = 2**_POWER_SHIFT - 1, 15
REFUSED_WITH_EVENTS = QUICK_REFUSED | QUICK_EVENTS
# All of a refusal but its digits: the reason, the digits in a second, the rule and its message.
_Refusal: TypeAlias = tuple[str, float | None, str | None, str | None]
_MAX_REFUSALS = 128


def limit_of(refusal: int) -> int:
    """The id of the rule in a refusal if that is a limit, or else zero."""
    is_limit = refusal >> _REASON_SHIFT & 7 == _abi.REFUSED_LIMIT
    return (refusal & ~REFUSED_WITH_EVENTS) >> _RULE_SHIFT if is_limit else 0


class Resource(Owner):
    """The base of `Guard`."""

    __slots__ = (
        "__weakref__",
        "_alarms",
        "_allows",
        "_begins",
        "_chained_begins",
        "_drop",
        "_has_warned",
        "_refusals",
        "engine",
        "resource",
    )

    def __init__(self, engine: Runtime, resource: str) -> None:
        self.engine = engine
        self.resource = resource
        self._has_warned = False
        self._alarms: Callable[[], Any] | None = None
        self._refusals: dict[int, _Refusal] = {}
        name = text("a resource's name", resource)
        self._own(invoke_for_handle(_native.engine_guard, engine._handle, name), _native.guard_free)
        self._drop = partial(_native.give_up_from_list, self._handle)
        # Each item is the answer to a call with no details: the first two outside any chain, and
        # the last in the current one. See `keeping_answer` for why they are iterated.
        handles = repeat((self._handle,))
        self._allows: Iterator[int] = starmap(_native.allow_quick, handles)
        self._begins: Iterator[int] = starmap(_native.begin_quick, handles)
        self._chained_begins: Iterator[int] = map(
            _native.begin_call_quick, repeat(self._handle), _FORMS
        )

    def _ask(self, decide: Callable[..., int], details: Details) -> int:
        """The answer of a `_like_quick` function to a call in the current context."""
        chain = current_chain()
        origin, key, cost, inbound, priority = details
        cost = 1 if cost == 1 else whole("cost", cost)
        # Allowing waits for nothing, so no deadline bears on it.
        if chain.deadline is not None and decide is not allow_like_quick:
            if (left_ns := chain.deadline.remaining_ns()) == 0 and not self.engine._is_closed:
                raise self._too_late()
            form, key = self._describe(chain, details, left_ns), None
        elif key is not None and isinstance(key, tuple):
            form, key = self._describe(chain, details), None
        elif origin is None and not (inbound or priority):
            form = chain.form
        else:
            name = chain.origin if origin is None else utf8("origin", origin)
            form = form_of(name, chain.entrance, inbound, priority or chain.priority)
        data = None if key is None else key_bytes(key)
        # This is `keeping_answer`, without its frame.
        (answer,) = starmap(decide, ((self._handle, form, data, len(data) if data else 0, cost),))
        return answer

    def _describe(self, chain: Chain, details: Details, left_ns: int = NEVER) -> object:
        origin, key, cost, inbound, priority = details
        return describe(
            chain.origin if origin is None else utf8("origin", origin),
            chain.entrance,
            key,
            1 if cost == 1 else whole("cost", cost),
            inbound,
            priority or chain.priority,
            # A wait must leave some time for the work.
            NEVER if left_ns == NEVER else max(left_ns - 1, 0),
        )

    def _attend(self, answer: int) -> None:
        """Raises the error in an answer, or logs the events that it tells of."""
        if answer >= QUICK_ERROR:
            raise error_of(answer - 2**64)
        self.engine._log_events()

    def _ended(self, answer: int) -> None:
        # An error here means a closed engine or a forked child. The work's result still stands.
        if QUICK_EVENTS <= answer < QUICK_ERROR:
            self.engine._log_events()

    def _rejection(self, answer: int, details: Details = NO_DETAILS) -> Rejected:
        """The exception for an answer from `QUICK_REFUSED` up."""
        refusal = self._refusals.get(answer >> _POWER_SHIFT) or self._read_refusal(answer)
        reason, per_second, rule, message = refusal
        seconds = per_second and (answer & _DIGITS_MASK) / per_second
        rejected = Rejected(self.resource, reason, seconds, rule, message)
        rejected._source = self, current_chain(), details, answer
        return rejected

    def _quota(self, chain: Chain, details: Details, rule: int = 0) -> Quota | None:
        call, quota = self._describe(chain, details), _abi.Quota()
        if checked(_native.guard_quota(self._handle, call, rule, byref(quota))):
            return None
        return Quota(quota.limit, quota.remaining, quota.reset_after_ns / 1e9)

    def _refused_quota(self, chain: Chain, details: Details, answer: int) -> Quota | None:
        try:
            return self._quota(chain, details, limit_of(answer))
        except EngineClosed:
            return None

    def _recall_refusal(self, answer: int) -> None:
        rule = (answer & ~QUICK_EVENTS) - QUICK_REFUSED >> _RULE_SHIFT
        _native.guard_recall_refusal(self._handle, rule)

    def _read_refusal(self, answer: int) -> _Refusal:
        if answer >= REFUSED_WITH_EVENTS:
            self._attend(answer)
            answer -= QUICK_EVENTS
        label = _abi.Label()
        _native.guard_label(self._handle, answer - QUICK_REFUSED >> _RULE_SHIFT, byref(label))
        power = answer >> _POWER_SHIFT & 15
        refusal = (
            _abi.REASONS[(answer >> _REASON_SHIFT & 7) - 1],
            None if power == _NO_TIME_POWER else 1e9 / 10**power,
            inline_text(label, "name") or None,
            inline_text(label, "message") or None,
        )
        if len(self._refusals) >= _MAX_REFUSALS:
            self._refusals.clear()
        self._refusals[answer >> _POWER_SHIFT] = refusal
        return refusal

    def _warn_of_idle_timeout(self, work_and_remedy: str) -> None:
        if not self._has_warned and _native.guard_should_warn(self._handle) > 0:
            logger().warning(
                "the timeout of %r cannot interrupt %s", self.resource, work_and_remedy
            )
        self._has_warned = True

    def _timeout(self) -> Timeout:
        return Timeout(f"the call of {self.resource!r} ran out of time")

    def _too_late(self) -> Timeout:
        """The timeout of a call whose work never began."""
        error = self._timeout()
        error._has_begun = False
        return error
