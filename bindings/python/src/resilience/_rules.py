"""Rules as Python values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ctypes import Array
from typing import Any

from . import _abi, _native
from ._convert import array, invoke_for_text, text


class Rule:
    """One rule, with the kind and the keys that it has in a file. It is checked when it is loaded.

    Rule("limit", resource="search", rate="100/s", burst=20)
    """

    __slots__ = ("kind", "settings")

    def __init__(self, kind: str, /, **settings: Any) -> None:
        self.kind = kind
        self.settings = settings

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rule):
            return NotImplemented
        return (self.kind, self.settings) == (other.kind, other.settings)

    def __repr__(self) -> str:
        settings = "".join(f", {key}={value!r}" for key, value in self.settings.items())
        return f"Rule({self.kind!r}{settings})"


def _setting(key: str | int, value: object) -> _abi.Setting:
    name = text("a rule's key", str(key))
    if isinstance(value, str):
        return _abi.Setting(name, _abi.VALUE_TEXT, text=text(str(key), value))
    if isinstance(value, bool):
        return _abi.Setting(name, _abi.VALUE_FLAG, number=value)
    if isinstance(value, int | float):
        return _abi.Setting(name, _abi.VALUE_NUMBER, number=value)
    if isinstance(value, Mapping):
        entries = _settings(value)
        return _abi.Setting(name, _abi.VALUE_TABLE, entries=entries, count=len(entries))
    if isinstance(value, list | tuple):
        items = array(_abi.Text, (text(f"each of {key}", item) for item in value))
        return _abi.Setting(name, _abi.VALUE_LIST, items=items, count=len(items))
    kind = type(value).__name__
    raise TypeError(f"{key} must be a str, a number, a bool, a list or a dict, not {kind}")


def _settings(settings: Mapping[Any, object]) -> Array[Any]:
    given = (_setting(key, value) for key, value in settings.items() if value is not None)
    return array(_abi.Setting, given)


def _native_rule(rule: Rule) -> _abi.Rule:
    settings = _settings(rule.settings)
    return _abi.Rule(text("a rule's kind", rule.kind), settings, len(settings))


def to_toml(rules: Iterable[Rule]) -> str:
    """Checks rules, and writes them as a rule file."""
    native = array(_abi.Rule, map(_native_rule, rules))
    return invoke_for_text(_native.rules_build, native, len(native))


def from_toml(toml: str) -> list[Rule]:
    """The rules in text that the library wrote."""
    import tomllib

    if toml.strip() == "[]":
        return []
    return [
        Rule(kind, **settings)
        for kind, tables in tomllib.loads(toml).items()
        for settings in (tables if isinstance(tables, list) else [tables])
    ]
