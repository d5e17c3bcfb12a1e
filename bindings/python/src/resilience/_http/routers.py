"""Asks the framework inside a middleware which route it will give a request to.

A framework is imported only if the application is one of its own.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, MutableMapping
from typing import Any, TypeAlias

from .layers import find_layer
from .starlette_router import StarletteRouter, asgi_path, starlette_layer

Request: TypeAlias = MutableMapping[str, Any]
Router: TypeAlias = Callable[[Request], tuple[str, str | None]]
"""Gives the path that routes are matched against, and the chosen route's template if any."""


def wsgi_path(environ: Request) -> str:
    """WSGI gives the path's bytes as Latin-1."""
    path: str = environ.get("PATH_INFO") or "/"
    return path if path.isascii() else path.encode("latin-1").decode(errors="replace")


def _ask_flask(app: Any, environ: Request) -> tuple[str, str | None]:
    try:
        adapter = app.create_url_adapter(app.request_class(environ, populate_request=False))
        return wsgi_path(environ), adapter.match(return_rule=True)[0].rule
    except Exception:
        # It is a 404, a redirect, or a converter that works only inside a request.
        return wsgi_path(environ), None


def wsgi_router(app: object) -> Router:
    """The router of a WSGI application."""
    if flask := find_layer(app, "flask", "Flask"):
        return lambda environ: _ask_flask(flask, environ)
    if find_layer(app, "django.core.handlers.wsgi", "WSGIHandler"):
        from .django_router import ask

        path_of = sys.modules["django.core.handlers.wsgi"].get_path_info
        return lambda environ: ask(path_of(environ) or "/")
    return lambda environ: (wsgi_path(environ), None)


def asgi_router(app: object) -> Router:
    """The router of an ASGI application."""
    if starlette := starlette_layer(app):
        return StarletteRouter(starlette).ask
    if find_layer(app, "django.core.handlers.asgi", "ASGIHandler"):
        from .django_router import ask

        prefix_of = sys.modules["django.core.handlers.asgi"].get_script_prefix
        return lambda scope: ask(scope["path"].removeprefix(prefix_of(scope)))
    return lambda scope: (asgi_path(scope), None)
