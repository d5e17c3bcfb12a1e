"""Describes a call to the library: its origin, entrance, keys and cost."""

from __future__ import annotations

from ctypes import byref, sizeof
from typing import Any, TypeAlias

from . import _abi

Key: TypeAlias = str | bytes | int
Keys: TypeAlias = Key | tuple[Key | None, ...] | None

_CALL_SIZE = sizeof(_abi.Call)
_OneKey = _abi.Key * 1


def key_bytes(key: Key) -> bytes:
    """A key as bytes. The library takes a number and its decimal text for one key."""
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if isinstance(key, int):
        return b"%d" % key
    if isinstance(key, bytes):
        return key
    raise TypeError(f"a key must be a str, bytes or an int, not {type(key).__name__}")


def _key_fields(key: Key | None) -> Any:
    """An `rsl_key` as a tuple, from which ctypes fills an array more quickly."""
    if key is None:
        return _abi.KEY_ABSENT, 0, None, 0
    data = key_bytes(key)
    return _abi.KEY_BYTES, 0, data, len(data)


def describe(
    origin: bytes,
    entrance: bytes,
    key: Keys = None,
    cost: int = 1,
    inbound: bool = False,
    max_wait_ns: int = _abi.NEVER,
) -> object:
    """A pointer to an `rsl_call`, which keeps its text and keys alive."""
    if key is None:
        keys, count = None, 0
    elif isinstance(key, tuple):
        keys, count = (_abi.Key * len(key))(*map(_key_fields, key)), len(key)
    else:
        keys, count = _OneKey(_key_fields(key)), 1
    return byref(
        _abi.Call(
            _CALL_SIZE,
            cost,
            max_wait_ns,
            origin,
            len(origin),
            entrance,
            len(entrance),
            keys,
            count,
            bool(inbound),
        )
    )
