"""Finds a framework's application under the middleware that wraps it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

_MAX_LAYERS = 64


def _layers(app: object) -> Iterator[Any]:
    """An application, and what it wraps by the names that middleware gives to that."""
    for _ in range(_MAX_LAYERS):
        yield app
        names = "__self__", "app", "wsgi_app", "application", "__wrapped__"
        inner = (getattr(app, name, None) for name in names)
        if (app := next(filter(callable, inner), None)) is None:
            return


def find_layer(app: object, module: str, name: str) -> Any:
    """The first layer of an application that is of the class `module.name`, or None."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind and next((layer for layer in _layers(app) if isinstance(layer, kind)), None)
