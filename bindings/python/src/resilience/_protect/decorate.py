"""Chooses the wrapper that a function needs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from .._hooks import is_kind
from .deferred import wraps_coroutine_function
from .functions import protect_function
from .generators import protect_async_generator, protect_generator
from .policy import Policy

P = ParamSpec("P")
R = TypeVar("R")


def decorate(policy: Policy, function: Callable[P, R]) -> Callable[P, R]:
    """Wraps a function, and keeps its kind."""
    if isinstance(function, staticmethod | classmethod):
        return cast("Callable[P, R]", type(function)(decorate(policy, function.__func__)))
    if not callable(function):
        raise TypeError(f"only a function can be protected, not {function!r}")
    has_async_fallback = is_kind(inspect.iscoroutinefunction, policy.fallback)
    if is_kind(inspect.iscoroutinefunction, function):
        # It costs the import of asyncio.
        from .coroutines import protect_coroutine

        protected = protect_coroutine(policy, function)
    elif has_async_fallback and not wraps_coroutine_function(function):
        raise TypeError("an async fallback needs an async function")
    elif is_kind(inspect.isasyncgenfunction, function):
        protected = protect_async_generator(policy, function)
    elif is_kind(inspect.isgeneratorfunction, function):
        protected = protect_generator(policy, function)
    else:
        protected = protect_function(policy, function)
    return cast("Callable[P, R]", functools.wraps(function)(protected))
