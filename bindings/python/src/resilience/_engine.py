"""The engine: a set of rules and their state."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from ctypes import Array, byref, sizeof
from typing import Any, Self, TypeAlias

from . import _abi, _events, _native
from ._clock import ManualClock
from ._context import RelativeScope
from ._convert import (
    Path,
    array,
    checked,
    invoke,
    invoke_for_handle,
    invoke_for_text,
    path,
    to_ns,
    whole,
)
from ._convert import text as to_text
from ._events import Event
from ._guard import Guard
from ._rules import Rule, from_toml, to_toml
from ._runtime import Runtime
from ._watcher import Watcher

PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Rules: TypeAlias = Path | Iterable[Path] | Iterable[Rule]


def _files_or_toml(rules: Rules) -> Array[Any] | str:
    listed: list[Any] = [rules] if isinstance(rules, str | bytes | os.PathLike) else list(rules)
    if all(isinstance(item, Rule) for item in listed):
        return to_toml(listed)
    return array(_abi.Text, map(path, listed))


def _segment_options(shared: Path | None, group: int | None) -> _abi.Options:
    options = _abi.Options(sizeof(_abi.Options))
    if shared is not None:
        # A `pathlib.Path` drops the "./" that tells a path from a name.
        options.shared = path(
            os.path.abspath(shared) if isinstance(shared, os.PathLike) else shared
        )
    if group is not None:
        options.flags = _abi.OPEN_GROUP
        options.group = whole("group", group)
    return options


def remove_segment(shared: Path, *, group: int | None = None) -> None:
    """Deletes a shared segment. It is an `EngineError` if a process is attached to it."""
    invoke(_native.segment_remove, byref(_segment_options(shared, group)))


class Engine(Runtime):
    """A set of rules and their state. Any thread may use it, and so may a forked child.

    Args:
        rules: A rule file, several that are read as one set, or a list of `Rule`.
        shared: A segment's name, or a path, through which processes share the engine.
        clock: A manual clock for the engine and its sleeps.
        text: Rules as text, in place of `rules`.
        source: The source that the rules belong to.
        format: "toml", "hystrix", "sentinel" or one of Sentinel's kinds.
        capacities: Sizes of tables, such as `{"keys": 1_000_000}`.
        group: The id of a group whose users may share the segment.
        attach_only: Fail if the segment does not exist yet.
        read_only: Open a segment only to read its statistics, rules and events.
        seed: Fixes hashes and jitter, which makes a test repeatable.
        lock_timeout: Seconds that opening, loading and making a guard wait for another writer.
    """

    __slots__ = ()

    def __init__(
        self,
        rules: Rules | None = None,
        shared: Path | None = None,
        clock: ManualClock | None = None,
        *,
        text: str | None = None,
        source: str = "default",
        format: str = "auto",
        capacities: Mapping[str, int] | None = None,
        group: int | None = None,
        attach_only: bool = False,
        read_only: bool = False,
        seed: int | None = None,
        lock_timeout: float = 5.0,
    ) -> None:
        if rules is not None and text is not None:
            raise TypeError("give an engine rules or text, not both")
        if not isinstance(clock, ManualClock | None):
            raise TypeError(f"clock must be a ManualClock, not {type(clock).__name__}")
        options = _segment_options(shared, group)
        given = text if rules is None else _files_or_toml(rules)
        if isinstance(given, Array):
            options.files, options.file_count = given, len(given)
        elif given is not None:
            options.text = to_text("text", given)
        options.source, options.format = to_text("source", source), to_text("format", format)
        options.clock = clock and clock._handle
        # Zero would ask for the default.
        options.lock_timeout_ns = max(to_ns("lock_timeout", lock_timeout), 1)
        options.flags |= _abi.OPEN_ATTACH_ONLY if attach_only else 0
        options.flags |= _abi.OPEN_READ_ONLY if read_only else 0
        if seed is not None:
            options.flags |= _abi.OPEN_SEED
            options.seed = whole("seed", seed, 2**64 - 1)
        for name, size in (capacities or {}).items():
            if name not in _abi.CAPACITIES:
                raise ValueError(f"{name!r} is not one of the capacities {_abi.CAPACITIES}")
            setattr(options, name, whole(name, size))
        self._clock = clock
        self._is_closed = False
        self._own(invoke_for_handle(_native.engine_open, byref(options)), _native.engine_free)

    def guard(self, resource: str) -> Guard:
        """Makes the guard of a resource. Keep it: making one costs far more than a call."""
        return Guard(self, resource)

    def load(self, rules: Rules, source: str = "default", *, format: str = "auto") -> None:
        """Replaces one source's rules, keeping state. A `RuleError` changes nothing."""
        given = _files_or_toml(rules)
        if isinstance(given, str):
            self.load_text(given, source, format="toml")
        else:
            self._load(_native.engine_load_files, source, format, given, len(given))

    def load_text(self, text: str, source: str = "default", *, format: str = "auto") -> None:
        """Like `load`, from text. "[]" clears the source."""
        self._load(_native.engine_load_text, source, format, to_text("text", text))

    def _load(self, load: Any, source: str, format: str, *rules: object) -> None:
        invoke(load, self._handle, to_text("source", source), *rules, to_text("format", format))
        self._log_events()

    def watch(self, file: Path, source: str = "default", *, format: str = "auto") -> Watcher:
        """Loads a file now and after each change. A bad change is logged, and changes nothing."""
        arguments = to_text("source", source), path(file), to_text("format", format)
        return Watcher(self, invoke_for_handle(_native.engine_watch, self._handle, *arguments))

    def rules(self, source: str | None = None) -> list[Rule]:
        """The rules in force, by kind: those of one source, or of all."""
        return from_toml(self.rules_text(source))

    def rules_text(self, source: str | None = None) -> str:
        """The rules in force, as TOML."""
        return invoke_for_text(_native.engine_rules, self._handle, to_text("source", source or ""))

    def sources(self) -> list[str]:
        """The names of the sources that have been loaded."""
        names = invoke_for_text(_native.engine_sources, self._handle)
        return names.split("\0") if names else []

    @property
    def version(self) -> int:
        """How many times the rules have changed, in any process."""
        return checked(_native.engine_version(self._handle))

    def deadline(self, seconds: float) -> AbstractContextManager[None]:
        """A block in which no wait, attempt or retry is begun that would end after `seconds`."""
        return RelativeScope(self, to_ns("a deadline", seconds))

    def stats(self) -> dict[str, Any]:
        """What every resource and rule has seen, as `resilience stats --json` prints it."""
        import json

        stats: dict[str, Any] = json.loads(invoke_for_text(_native.engine_stats_json, self._handle))
        return stats

    def prometheus(self) -> str:
        """The statistics as Prometheus text. Serve it as `PROMETHEUS_CONTENT_TYPE`."""
        return invoke_for_text(_native.engine_stats_prometheus, self._handle)

    def events(self, first: int = 0) -> list[Event]:
        """The events from number `first` on, of the last 256."""
        events, native = [], _abi.Event()
        first = whole("first", first, 2**63)
        while checked(_native.engine_event(self._handle, first, byref(native))) == 0:
            events.append(_events.read_event(native))
            first = native.number + 1
        return events

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._is_closed

    def close(self) -> None:
        """Gives up the engine's memory. Calls under way finish; new ones raise `EngineClosed`."""
        self._is_closed = True
        _native.engine_close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
