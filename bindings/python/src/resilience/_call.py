"""Describes a call to the library: its origin, entrance, keys, cost and priority."""

from __future__ import annotations

import sys
from ctypes import Structure, addressof, byref, c_void_p, sizeof
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _abi

if TYPE_CHECKING:
    from uuid import UUID

Key: TypeAlias = "str | bytes | int | UUID"
Keys: TypeAlias = "Key | tuple[Key | None, ...] | None"
Priority: TypeAlias = Literal["critical", "high", "normal", "low"]

Inbound: TypeAlias = bool | Literal["again"]
"""It is "again" for a request's later resources, since system rules count only its first."""

Details: TypeAlias = "tuple[str | None, Keys, int, Inbound, int]"
"""A call's origin, keys, cost, whether it is inbound, and its `rsl_priority`."""
NO_DETAILS: Details = (None, None, 1, False, _abi.PRIORITY_INHERITED)


def priority_number(priority: Priority | None) -> int:
    """A priority as an `rsl_priority`."""
    if priority is None:
        return _abi.PRIORITY_INHERITED
    if priority not in _abi.PRIORITIES:
        raise ValueError(f"a priority is one of {_abi.PRIORITIES}, not {priority!r}")
    return _abi.PRIORITIES.index(priority) + 1


def key_bytes(key: Key) -> bytes:
    """A key as bytes. A number or a UUID is the same key as its text."""
    if isinstance(key, str):
        try:
            return key.encode()
        except UnicodeEncodeError:
            return key.encode("utf-8", "surrogatepass")
    if isinstance(key, int):
        return b"%d" % key
    if isinstance(key, bytes):
        return key
    # Whoever has a UUID has paid for the import.
    if (uuid := sys.modules.get("uuid")) and isinstance(key, uuid.UUID):
        return str(key).encode()
    raise TypeError(f"a key must be a str, bytes, an int or a UUID, not {type(key).__name__}")


def _key_fields(key: Key | None) -> Any:
    """An `rsl_key` as a tuple, from which ctypes fills an array more quickly."""
    if key is None:
        return _abi.KEY_ABSENT, 0, None, 0
    data = key_bytes(key)
    return _abi.KEY_BYTES, 0, data, len(data)


class _OneKeyCall(Structure):
    """An `rsl_call` and its key in one block, which is quicker to fill in than two."""

    _fields_ = (
        *((name, c_void_p if name == "keys" else kind) for name, kind in _abi.Call._fields_),
        *_abi.Key._fields_,
    )


_KEY_OFFSET = sizeof(_abi.Call)


@lru_cache(maxsize=1024)
def _blank(origin: bytes, entrance: bytes, inbound: Inbound, priority: int) -> _OneKeyCall:
    names = origin, len(origin), entrance, len(entrance)
    direction = _abi.DIRECTION_INBOUND_AGAIN if inbound == "again" else 0
    details = None, 0, bool(inbound), priority, direction, _abi.KEY_BYTES
    return _OneKeyCall(sizeof(_abi.Call), 1, _abi.NEVER, *names, *details)


@lru_cache(maxsize=1024)
def form_of(origin: bytes, entrance: bytes, inbound: Inbound, priority: int) -> object:
    """An `rsl_call *` that is kept for the `_like_quick` functions, which add a key and a cost."""
    return byref(_blank(origin, entrance, inbound, priority))


def describe(
    origin: bytes,
    entrance: bytes,
    key: Keys,
    cost: int,
    inbound: Inbound,
    priority: int,
    max_wait_ns: int,
) -> object:
    """An `rsl_call *`, which keeps its text and keys alive."""
    blank = _blank(origin, entrance, inbound, priority)
    call = _OneKeyCall.from_buffer_copy(blank)
    call.blank = blank
    if cost != 1 or max_wait_ns != _abi.NEVER:
        call.cost, call.max_wait_ns = cost, max_wait_ns
    if isinstance(key, tuple):
        call.many = (_abi.Key * len(key))(*map(_key_fields, key))
        call.keys, call.key_count = addressof(call.many), len(key)
    elif key is not None:
        data = call.text__data = key_bytes(key)
        call.keys, call.key_count, call.text__length = addressof(call) + _KEY_OFFSET, 1, len(data)
    return byref(call)
