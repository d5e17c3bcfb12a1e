"""The least that any binding on ctypes could cost: crossings that do nothing but read the clock."""

import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any

from timing import Measure, mean

_read_clock = ctypes.PyDLL(os.environ["RESILIENCE_LIBRARY"]).rsl_now_ns
_read_clock.restype = ctypes.c_uint64
# The function ignores its arguments, which are there for what passing them costs.
_handle = ctypes.c_void_p.from_param(1)


def one_crossing() -> Measure:
    """A bare call into the library."""
    return mean("cross(handle)", cross=_read_clock, handle=_handle)


def keyed_crossing(keys: Iterator[str]) -> Measure:
    """A bare call with the next key."""
    statement = "key = next(keys).encode(); cross(handle, key, len(key))"
    return mean(statement, cross=_read_clock, handle=_handle, keys=keys)


def decorated(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that crosses before the work and after it."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _read_clock(_handle)
        result = function(*args, **kwargs) if kwargs else function(*args)
        _read_clock(_handle, 1)
        return result

    return wrapper


class Block:
    """A context manager that crosses before its block and after it, and has no permit."""

    def __enter__(self) -> None:
        _read_clock(_handle)

    def __exit__(self, kind: object, error: object, _: object) -> None:
        _read_clock(_handle, 1)

    async def __aenter__(self) -> None:
        _read_clock(_handle)

    async def __aexit__(self, kind: object, error: object, _: object) -> None:
        _read_clock(_handle, 1)
