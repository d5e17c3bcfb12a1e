"""Asks the framework inside a middleware which route it will give a request to.

No framework is imported here: an application of one has done that already.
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


def django_template(match: Any) -> str:
    """The route of a `ResolverMatch`, which is the same in every language of `i18n_patterns`."""
    from django.conf import settings
    from django.conf.urls.i18n import is_language_prefix_patterns_used
    from django.urls import get_urlconf
    from django.utils.translation import get_language

    route: str = match.route.removeprefix("^").removesuffix("$")
    if is_language_prefix_patterns_used(get_urlconf() or settings.ROOT_URLCONF)[0]:
        route = route.removeprefix(f"{get_language()}/")
    return "/" + route


def _ask_django(path: str) -> tuple[str, str | None]:
    from django.urls import Resolver404, resolve
    from django.utils import translation

    with translation.override(
        translation.get_language_from_path(path) or translation.get_language()
    ):
        try:
            return path, django_template(resolve(path))
        except Resolver404:
            return path, None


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
        path_of = sys.modules["django.core.handlers.wsgi"].get_path_info
        return lambda environ: _ask_django(path_of(environ) or "/")
    return lambda environ: (wsgi_path(environ), None)


def asgi_router(app: object) -> Router:
    """The router of an ASGI application."""
    if starlette := starlette_layer(app):
        return StarletteRouter(starlette).ask
    if find_layer(app, "django.core.handlers.asgi", "ASGIHandler"):
        prefix_of = sys.modules["django.core.handlers.asgi"].get_script_prefix
        return lambda scope: _ask_django(scope["path"].removeprefix(prefix_of(scope)))
    return lambda scope: (asgi_path(scope), None)
