"""Describes a call to the library: its origin, entrance, keys and cost."""

from __future__ import annotations

from collections.abc import Callable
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
) -> _abi.Call:
    """An `rsl_call`, which keeps its text and keys alive."""
    if key is None:
        keys, count = None, 0
    elif isinstance(key, tuple):
        keys, count = (_abi.Key * len(key))(*map(_key_fields, key)), len(key)
    else:
        keys, count = _OneKey(_key_fields(key)), 1
    names = origin, len(origin), entrance, len(entrance)
    return _abi.Call(_CALL_SIZE, cost, max_wait_ns, *names, keys, count, bool(inbound))


class Form:
    """Calls that differ only in their keys. Filling in a struct costs more than deciding a call."""

    __slots__ = ("_entrance", "_inbound", "_keyless", "_origin", "_spare")

    def __init__(self, origin: bytes, entrance: bytes, inbound: bool) -> None:
        self._origin, self._entrance, self._inbound = origin, entrance, inbound
        self._keyless: object = None
        # Structs with room for one key. A thread takes one out for as long as it uses it.
        self._spare: list[tuple[object, _abi.Key]] = []

    def ask(self, decide: Callable[..., int], guard: object, key: Keys) -> int:
        """The answer of a `_call_quick` function."""
        if key is None:
            if self._keyless is None:
                self._keyless = byref(self._describe(None))
            return decide(guard, self._keyless)
        if isinstance(key, tuple):
            return decide(guard, byref(self._describe(key)))
        data = key_bytes(key)
        try:
            spare = self._spare.pop()
        except IndexError:
            call = self._describe(b"")
            spare = byref(call), call.keys[0]
        pointer, place = spare
        place.text__data, place.text__length = data, len(data)
        answer = decide(guard, pointer)
        self._spare.append(spare)
        return answer

    def _describe(self, key: Keys) -> _abi.Call:
        return describe(self._origin, self._entrance, key, 1, self._inbound)
