"""Checks the functions that users hand in, so that one of the wrong kind never goes unnoticed."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from types import CoroutineType
from typing import Any, TypeAlias, TypeVar

Function: TypeAlias = Callable[..., Any]
Hook = TypeVar("Hook", bound=Function | None)


def is_kind(test: Callable[[object], bool], function: object) -> bool:
    """Whether one of `inspect`'s tests holds of a function, a callable object or a partial."""
    while isinstance(function, partial):
        function = function.func
    return callable(function) and (test(function) or test(type(function).__call__))


def hook(name: str, function: Hook) -> Hook:
    """`function`, if it is None or gives its answer when it is called."""
    if function is None:
        return function
    # It costs an import that a program with no hooks is spared.
    import inspect

    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}")
    tests = inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction
    if any(is_kind(test, function) for test in tests):
        raise TypeError(f"{name} must be a plain function, not an async one or a generator")
    return function


def discard(answer: object) -> None:
    """Closes a coroutine that nobody will await, which would otherwise add a warning."""
    if isinstance(answer, CoroutineType):
        answer.close()


def truth(name: str, answer: object) -> bool:
    """A predicate's answer. A coroutine or a generator would always be true."""
    if type(answer) is not bool and isinstance(answer, Awaitable | Generator | AsyncGenerator):
        discard(answer)
        raise TypeError(f"{name} must give its answer at once, not a {type(answer).__name__}")
    return bool(answer)
