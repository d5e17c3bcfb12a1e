"""Carries values and errors across the ABI. Integers are checked, since ctypes cuts them short."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable
from ctypes import POINTER, byref, c_void_p
from functools import partial
from typing import Any, TypeAlias

from . import _abi, _native
from ._errors import EngineClosed, EngineError, RuleError

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

MAX_U32 = 2**32 - 1
_MAX_SECONDS = 9e9
_ERROR_KINDS = {
    _abi.ERROR_CAPACITY: "capacity",
    _abi.ERROR_SEGMENT: "segment",
    _abi.ERROR_CONFLICT: "conflict",
    _abi.ERROR_BUSY: "busy",
    _abi.ERROR_READ_ONLY: "read_only",
    _abi.ERROR_DAMAGED: "damaged",
    _abi.ERROR_PROCESSES: "processes",
}


def whole(name: str, value: int, maximum: int = MAX_U32) -> int:
    """`value`, if it is an integer from zero to `maximum`."""
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not 0 <= value <= maximum:
        raise ValueError(f"{name} must be from 0 to {maximum}, not {value}")
    return value


def to_ns(name: str, seconds: float) -> int:
    """A time in seconds as nanoseconds."""
    if not isinstance(seconds, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {type(seconds).__name__}")
    if not 0 <= seconds <= _MAX_SECONDS:
        raise ValueError(f"{name} must be from 0 to {_MAX_SECONDS:.0e} seconds, not {seconds}")
    return round(seconds * 1_000_000_000)


def pause_to_ns(seconds: float | None) -> int:
    """The pause that a server asked for, or zero. Its word can be anything, even years or NaN."""
    if not isinstance(seconds, int | float | None):
        raise TypeError(f"retry_after must be a number of seconds, not {type(seconds).__name__}")
    return round(min(seconds, 1e9) * 1e9) if seconds and seconds > 0 else 0


def asked_ns(answer: object) -> int:
    """The pause in what a `retry_after` function gave: seconds, a timedelta or a header's text."""
    if isinstance(answer, str):
        data = answer.encode("latin-1", "replace")
        return int(_native.http_retry_after_ns(data, len(data), b"", 0))
    seconds: Any = answer.total_seconds() if hasattr(answer, "total_seconds") else answer
    return pause_to_ns(seconds)


def to_seconds(time_ns: int) -> float | None:
    """A time from the library, or None for `RSL_NEVER`."""
    return None if time_ns == _abi.NEVER else time_ns / 1e9


def utf8(name: str, value: str) -> bytes:
    """Encodes any string. The library turns a lone surrogate down where it needs valid text."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value.encode("utf-8", "surrogatepass")


def text(name: str, value: str) -> _abi.Text:
    """A string as an `rsl_text`."""
    data = utf8(name, value)
    return _abi.Text(data, len(data))


def path(value: Path) -> _abi.Text:
    """A file's path as an `rsl_text`."""
    data = os.fsencode(value)
    return _abi.Text(data, len(data))


def array(kind: type[ctypes.Structure], items: Iterable[Any]) -> ctypes.Array[Any]:
    """A C array, which keeps alive whatever its items point to."""
    listed = list(items)
    return (kind * len(listed))(*listed)


def inline_text(struct: ctypes.Structure, field: str) -> str:
    """A struct's array of chars, read by its length since it may hold a NUL."""
    start = ctypes.addressof(struct) + getattr(type(struct), field).offset
    return ctypes.string_at(start, getattr(struct, f"{field}_length")).decode(errors="replace")


def _decode(string: _abi.String) -> str:
    return ctypes.string_at(string.data, string.length).decode() if string.length else ""


def error_of(status: int, message: str | None = None) -> Exception:
    """The exception for a negative status."""
    if status == _abi.ERROR_CLOSED:
        return EngineClosed(_native.status_message(status).decode(), "closed")
    message = message or _native.status_message(status).decode()
    if status == _abi.ERROR_INVALID:
        return ValueError(message)
    return EngineError(message, _ERROR_KINDS.get(status, "internal"))


def checked(answer: int) -> int:
    """`answer`, unless it is a negative status."""
    if answer < 0:
        raise error_of(answer)
    return answer


def invoke(function: Callable[..., int], *arguments: object) -> None:
    """Calls a function whose last argument is an `rsl_error **`, and raises its error."""
    place = POINTER(_abi.Error)()
    status = function(*arguments, byref(place))
    if status >= 0:
        return
    try:
        error = place.contents
        message = _decode(error.message)
        if status == _abi.ERROR_RULES:
            raise RuleError(message, _decode(error.file), error.line or None, _decode(error.cause))
        raise error_of(status, message)
    finally:
        _native.error_free(place)


def invoke_for_text(function: Callable[..., int], *arguments: object) -> str:
    """Like `invoke`, for a function that writes an `rsl_string`."""
    string = _abi.String()
    try:
        invoke(function, *arguments, byref(string))
        return _decode(string)
    finally:
        _native.string_free(byref(string))


def invoke_for_handle(function: Callable[..., int], *arguments: object) -> object:
    """Like `invoke`, for a function that writes a handle."""
    handle = c_void_p()
    invoke(function, *arguments, byref(handle))
    # This is the form that ctypes passes without making a new object for each call.
    return c_void_p.from_param(handle.value)


class _Finaliser:
    """Calls its `__del__` when it goes."""

    __slots__ = ("__del__",)
    __del__: Callable[[], object]


_hide_from_collector = ctypes.pythonapi["PyObject_GC_UnTrack"]
_hide_from_collector.argtypes, _hide_from_collector.restype = (ctypes.py_object,), None


class Owner:
    """The owner of a native handle, which is freed only when no thread can reach it."""

    __slots__ = ("_finaliser", "_handle")

    def _own(self, handle: object, free: Callable[[object], None]) -> None:
        # No Python code runs in it, where a signal handler's exception would be lost.
        finaliser = _Finaliser()
        finaliser.__del__ = partial(free, handle)
        # The collector would run it before other garbage, such as a suspended generator, has
        # ended its calls. So it goes only with its owner's memory.
        _hide_from_collector(finaliser)
        self._handle, self._finaliser = handle, finaliser

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; open another")
