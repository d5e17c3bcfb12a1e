"""Loads the library, and declares the functions that the package calls."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from itertools import starmap
from types import SimpleNamespace
from typing import Any

from ._abi import ABI_VERSION, NEVER, Text

_FILE_NAMES = {"darwin": "libresilience.dylib", "win32": "resilience.dll"}
_PATH = os.environ.get("RESILIENCE_LIBRARY") or os.path.join(
    os.path.dirname(__file__), _FILE_NAMES.get(sys.platform, "libresilience.so")
)
try:
    # A call that drops the GIL can wait 5 ms to get it back, so only those that may block drop it.
    _holding = ctypes.PyDLL(_PATH)
    _blocking = ctypes.CDLL(_PATH)
    _found_version = _holding.rsl_abi_version()
except (OSError, AttributeError) as error:
    raise ImportError(
        f"cannot load libresilience, which RESILIENCE_LIBRARY may name: {error}"
    ) from error
if _found_version != ABI_VERSION:
    raise ImportError(f"{_PATH} has ABI version {_found_version}; this package needs {ABI_VERSION}")


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    function = library[f"rsl_{name}"]
    function.restype = result
    function.argtypes = arguments
    return function


def _quick(name: str, result: Any = c_uint64) -> Callable[..., int]:
    """A function with no `argtypes`, which would double its cost: it takes pointers and C ints.

    An `rsl_quick` is read as unsigned, so that one comparison finds flags, refusals and errors.
    """
    function = _holding[f"rsl_{name}"]
    function.restype = result
    return function


def keeping_answer(function: Callable[..., int], *arguments: object) -> int:
    """Calls the library for something that must be given back, such as a permit.

    CPython runs signal handlers as a Python function begins, as a loop goes round, and after a
    call into C, whose result is lost if a handler raises. It runs none while it steps an
    iterator, assigns, or returns to a Python function. So the answer reaches the caller's variable,
    and code that makes no calls can hand it on. Nor does one come between such code and a call that
    gives the permit back.
    """
    (answer,) = starmap(function, (arguments,))
    return answer


wide = c_uint64.from_param
"""Passes 64 bits to a function that has no `argtypes`."""
NO_PAUSE, NO_DEADLINE = wide(0), wide(NEVER)

QUICK_ERROR = 2**63
"""An unsigned answer from here up is a negative status."""

enter_like_quick = _quick("guard_enter_like_quick")
begin_quick = _quick("guard_begin_quick")
begin_call_quick = _quick("guard_begin_call_quick")
begin_like_quick = _quick("guard_begin_like_quick")
begin_request_quick = _quick("guard_begin_request_quick")
give_up_quick = _quick("guard_give_up_quick")
end_attempt_quick = _quick("guard_end_attempt_quick")
end_attempt = _quick("guard_end_attempt")
allow_quick = _quick("guard_allow_quick")
allow_bytes_quick = _quick("guard_allow_bytes_quick")
allow_like_quick = _quick("guard_allow_like_quick")
exit_quick = _quick("guard_exit_quick")
succeed_quick = _quick("guard_succeed_quick")
wait_quick = _quick("guard_wait_quick", c_int64)
timeout_quick = _quick("guard_timeout_quick", c_int64)
lengthen_quick = _quick("guard_lengthen_quick", c_int64)
engine_take_event = _quick("engine_take_event", c_int32)
guard_exit = _quick("guard_exit", c_int32)
guard_start_work = _quick("guard_start_work", c_int32)
guard_pause = _quick("guard_pause", c_int32)
guard_resume = _quick("guard_resume", c_int32)
guard_charge = _quick("guard_charge", c_int32)
guard_quota = _quick("guard_quota", c_int32)
guard_should_warn = _quick("guard_should_warn", c_int32)
engine_version = _quick("engine_version", c_int64)
engine_now_ns = _quick("engine_now_ns", c_int64)
http_outcome = _quick("http_outcome", c_int32)
http_is_overload = _quick("http_is_overload", c_int32)
http_is_retryable = _quick("http_is_retryable", c_int32)
grpc_code = _quick("grpc_code", c_int32)
grpc_outcome = _quick("grpc_outcome", c_int32)
grpc_is_overload = _quick("grpc_is_overload", c_int32)
grpc_is_retryable = _quick("grpc_is_retryable", c_int32)

_ptr = c_void_p
_bytes = c_char_p, c_size_t
_popped = SimpleNamespace(from_param=list.pop)
give_up_from_list = _declare(_holding, "guard_give_up_quick", c_uint64, _ptr, _popped)
status_message = _declare(_holding, "status_message", c_char_p, c_int32)
why_no_retry_time = _declare(_holding, "why_no_retry_time", c_char_p, c_int32)
string_free = _declare(_holding, "string_free", None, _ptr)
error_free = _declare(_holding, "error_free", None, _ptr)
clock_new = _declare(_holding, "clock_new", _ptr)
clock_free = _declare(_holding, "clock_free", None, _ptr)
clock_set = _declare(_holding, "clock_set", c_int32, _ptr, c_uint64)
clock_advance = _declare(_holding, "clock_advance", c_int32, _ptr, c_uint64)
clock_now_ns = _declare(_holding, "clock_now_ns", c_int64, _ptr)
engine_free = _declare(_holding, "engine_free", None, _ptr)
engine_event = _declare(_holding, "engine_event", c_int32, _ptr, c_uint64, _ptr)
guard_free = _declare(_holding, "guard_free", None, _ptr)
guard_label = _declare(_holding, "guard_label", c_int32, _ptr, c_uint32, _ptr)
guard_time_out = _declare(_holding, "guard_time_out", c_int32, _ptr, c_uint64)
guard_recall_refusal = _declare(_holding, "guard_recall_refusal", c_int32, _ptr, c_uint32)
guard_push_back = _declare(_holding, "guard_push_back", c_int32, _ptr, c_uint64, c_uint64)
join_queue = _declare(_holding, "guard_join_queue", c_int64, _ptr, _ptr, c_uint64, _ptr)
await_seat = _declare(_blocking, "guard_await_seat", c_uint64, _ptr, c_int64, c_uint64)
look_for_seat = _declare(_holding, "guard_await_seat", c_uint64, _ptr, c_int64, c_uint64)
leave_queue = _declare(_holding, "guard_leave_queue", c_int32, _ptr, c_int64)
notifier_new = _declare(_holding, "notifier_new", c_int32, _ptr)
notifier_free = _declare(_holding, "notifier_free", None, _ptr)
notifier_fd = _declare(_holding, "notifier_fd", c_int32, _ptr)
notifier_take = _declare(_holding, "notifier_take", c_int64, _ptr, c_uint64)
notifier_wait = _declare(_blocking, "notifier_take", c_int64, _ptr, c_uint64)
guard_reset = _declare(_holding, "guard_reset", c_int32, _ptr, _ptr)
guard_quota_headers = _declare(
    _holding, "guard_quota_headers", c_int32, _ptr, _ptr, c_uint32, c_uint64, c_uint32, _ptr
)
guard_retry = _declare(_holding, "guard_retry", c_int32, _ptr, c_uint32, c_uint64, c_uint64, _ptr)
watcher_poll = _declare(_holding, "watcher_poll", c_int32, _ptr, _ptr)
http_client_key = _declare(_holding, "http_client_key", c_int32, _ptr, *_bytes, *_bytes, _ptr)
http_host = _declare(_holding, "http_host", c_int32, *_bytes, *_bytes, _ptr)
http_refusal = _declare(_holding, "http_refusal", c_int32, c_int32, c_uint64, *_bytes, _ptr)
http_timed_out = _declare(_holding, "http_timed_out", c_int32, _ptr)
http_retry_after_ns = _declare(_holding, "http_retry_after_ns", c_uint64, *_bytes, *_bytes)
http_proxies_free = _declare(_holding, "http_proxies_free", None, _ptr)
http_routes_find = _declare(_blocking, "http_routes_find", c_int32, _ptr, _ptr, *_bytes, _ptr)
http_routes_free = _declare(_holding, "http_routes_free", None, _ptr)
http_is_idempotent = _declare(_holding, "http_is_idempotent", c_int32, Text)
watcher_free = _declare(_blocking, "watcher_free", None, _ptr)
engine_close = _declare(_blocking, "engine_close", c_int32, _ptr)


def _fallible(name: str, *arguments: Any) -> Callable[..., int]:
    """A function off the call path, whose last argument is an `rsl_error **`."""
    return _declare(_blocking, name, c_int32, *arguments, _ptr)


engine_open = _fallible("engine_open", _ptr, _ptr)
engine_load_files = _fallible("engine_load_files", _ptr, Text, _ptr, c_size_t, Text)
engine_load_text = _fallible("engine_load_text", _ptr, Text, Text, Text)
engine_rules = _fallible("engine_rules", _ptr, Text, _ptr)
engine_sources = _fallible("engine_sources", _ptr, _ptr)
engine_guard = _fallible("engine_guard", _ptr, Text, _ptr)
engine_watch = _fallible("engine_watch", _ptr, Text, Text, Text, _ptr)
engine_stats_json = _fallible("engine_stats_json", _ptr, _ptr)
engine_stats_prometheus = _fallible("engine_stats_prometheus", _ptr, _ptr)
segment_remove = _fallible("segment_remove", _ptr)
http_proxies_new = _fallible("http_proxies_new", Text, _ptr)
http_routes_new = _fallible("http_routes_new", _ptr, Text, _ptr)
rules_build = _fallible("rules_build", _ptr, c_size_t, _ptr)
guard_force = _fallible("guard_force", _ptr, c_int32)
guard_stats = _fallible("guard_stats", _ptr, _ptr)
guard_quantile = _fallible("guard_quantile", _ptr, c_double, _ptr)

VERSION: str = _declare(_holding, "version", c_char_p)().decode()
