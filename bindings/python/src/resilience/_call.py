"""Describes a call to the library: its origin, entrance, keys, cost and priority."""

from __future__ import annotations

import sys
from collections.abc import Callable
from ctypes import byref, sizeof
from itertools import starmap
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _abi
from ._native import keeping_answer

if TYPE_CHECKING:
    from uuid import UUID

Key: TypeAlias = "str | bytes | int | UUID"
Keys: TypeAlias = "Key | tuple[Key | None, ...] | None"
Priority: TypeAlias = Literal["critical", "high", "normal", "low"]

Details: TypeAlias = "tuple[str | None, Keys, int, bool, int]"
"""A call's origin, keys, cost, whether it is inbound, and its `rsl_priority`."""
NO_DETAILS: Details = (None, None, 1, False, _abi.PRIORITY_INHERITED)

_CALL_SIZE = sizeof(_abi.Call)
_OneKey = _abi.Key * 1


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


def describe(
    origin: bytes,
    entrance: bytes,
    key: Keys,
    cost: int,
    inbound: bool,
    priority: int,
    max_wait_ns: int = _abi.NEVER,
) -> _abi.Call:
    """An `rsl_call`, which keeps its text and keys alive."""
    if key is None:
        keys, count = None, 0
    elif isinstance(key, tuple):
        keys, count = (_abi.Key * len(key))(*map(_key_fields, key)), len(key)
    else:
        keys, count = _OneKey(_key_fields(key)), 1
    names = origin, len(origin), entrance, len(entrance)
    return _abi.Call(_CALL_SIZE, cost, max_wait_ns, *names, keys, count, bool(inbound), priority)


class Form:
    """Calls that differ only in their keys. Filling in a struct costs more than deciding a call."""

    __slots__ = ("_entrance", "_inbound", "_keyless", "_origin", "_priority", "_spare")

    def __init__(self, origin: bytes, entrance: bytes, inbound: bool, priority: int) -> None:
        self._origin, self._entrance = origin, entrance
        self._inbound, self._priority = inbound, priority
        self._keyless: object = None
        # Each is a call, its one key, and that key's bytes. A thread takes one out to use it.
        self._spare: list[list[Any]] = []

    def ask(self, decide: Callable[..., int], guard: object, key: Keys) -> int:
        """The answer of a `_call_quick` function, kept as `keeping_answer` keeps it."""
        if key is None:
            if self._keyless is None:
                self._keyless = byref(self._describe(None))
            return keeping_answer(decide, guard, self._keyless)
        if isinstance(key, tuple):
            return keeping_answer(decide, guard, byref(self._describe(key)))
        data = key if type(key) is bytes else key_bytes(key)
        try:
            spare = self._spare.pop()
        except IndexError:
            call = self._describe(b"")
            spare = [byref(call), call.keys[0], None]
        if spare[2] is not data:
            spare[1].text__data, spare[1].text__length, spare[2] = data, len(data), data
        (answer,) = starmap(decide, ((guard, spare[0]),))
        self._spare += (spare,)
        return answer

    def _describe(self, key: Keys) -> _abi.Call:
        return describe(self._origin, self._entrance, key, 1, self._inbound, self._priority)
