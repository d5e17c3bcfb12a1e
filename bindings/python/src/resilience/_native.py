"""Loads the library, and declares the functions that the package calls."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from ._abi import ABI_VERSION, Text

_PATH = os.environ.get("RESILIENCE_LIBRARY") or os.path.join(
    os.path.dirname(__file__), "libresilience.so"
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


QUICK_ERROR = 2**63
"""An unsigned answer from here up is a negative status."""

enter_quick = _quick("guard_enter_quick")
enter_bytes_quick = _quick("guard_enter_bytes_quick")
enter_call_quick = _quick("guard_enter_call_quick")
allow_quick = _quick("guard_allow_quick")
allow_bytes_quick = _quick("guard_allow_bytes_quick")
allow_call_quick = _quick("guard_allow_call_quick")
exit_quick = _quick("guard_exit_quick")
succeed_quick = _quick("guard_succeed_quick")
wait_quick = _quick("guard_wait_quick", c_int64)
timeout_quick = _quick("guard_timeout_quick", c_int64)
lengthen_quick = _quick("guard_lengthen_quick", c_int64)
guard_count_fallback = _quick("guard_count_fallback", c_int32)
engine_version = _quick("engine_version", c_int64)
engine_now_ns = _quick("engine_now_ns", c_int64)
http_is_failure = _quick("http_is_failure", c_int32)
http_is_retryable = _quick("http_is_retryable", c_int32)
http_status = _quick("http_status", c_int32)

_ptr = c_void_p
status_message = _declare(_holding, "status_message", c_char_p, c_int32)
string_free = _declare(_holding, "string_free", None, _ptr)
error_free = _declare(_holding, "error_free", None, _ptr)
clock_new = _declare(_holding, "clock_new", _ptr)
clock_free = _declare(_holding, "clock_free", None, _ptr)
clock_set = _declare(_holding, "clock_set", c_int32, _ptr, c_uint64)
clock_advance = _declare(_holding, "clock_advance", c_int32, _ptr, c_uint64)
clock_now_ns = _declare(_holding, "clock_now_ns", c_int64, _ptr)
engine_free = _declare(_holding, "engine_free", None, _ptr)
engine_event = _declare(_holding, "engine_event", c_int32, _ptr, c_uint64, _ptr)
engine_take_event = _declare(_holding, "engine_take_event", c_int32, _ptr, _ptr)
guard_free = _declare(_holding, "guard_free", None, _ptr)
guard_advice = _declare(_holding, "guard_advice", c_int32, _ptr, _ptr)
guard_label = _declare(_holding, "guard_label", c_int32, _ptr, c_uint32, _ptr)
guard_exit = _declare(_holding, "guard_exit", c_int32, _ptr, c_uint64, c_int32, _ptr)
guard_time_out = _declare(_holding, "guard_time_out", c_int32, _ptr, c_uint64)
guard_retry = _declare(_holding, "guard_retry", c_int32, _ptr, c_uint32, c_uint64, c_uint64, _ptr)
watcher_poll = _declare(_holding, "watcher_poll", c_int32, _ptr, _ptr)
http_retry_after_seconds = _declare(_holding, "http_retry_after_seconds", c_uint64, c_uint64)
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
rules_build = _fallible("rules_build", _ptr, c_size_t, _ptr)
guard_force = _fallible("guard_force", _ptr, c_int32)
guard_stats = _fallible("guard_stats", _ptr, _ptr)
guard_quantile = _fallible("guard_quantile", _ptr, c_double, _ptr)

VERSION: str = _declare(_holding, "version", c_char_p)().decode()
