"""Asks the framework inside a middleware which route it will give a request to.

No framework is imported here: an application of one has done that already.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, TypeAlias

Request: TypeAlias = MutableMapping[str, Any]
Router: TypeAlias = Callable[[Request], tuple[str, str | None]]
"""Gives the path that routes are matched against, and the chosen route's template if any."""

_MAX_LAYERS = 64
_MAX_KNOWN_PATHS = 4096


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


def wsgi_path(environ: Request) -> str:
    """WSGI gives the path's bytes as Latin-1."""
    path: str = environ.get("PATH_INFO") or "/"
    return path if path.isascii() else path.encode("latin-1").decode(errors="replace")


def asgi_path(scope: Request) -> str:
    """The path without the application's root."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and f"{path}/".startswith(f"{root}/") else path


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
    if starlette := _starlette_layer(app):
        return _StarletteRouter(starlette).ask
    if find_layer(app, "django.core.handlers.asgi", "ASGIHandler"):
        prefix_of = sys.modules["django.core.handlers.asgi"].get_script_prefix
        return lambda scope: _ask_django(scope["path"].removeprefix(prefix_of(scope)))
    return lambda scope: (asgi_path(scope), None)


def _starlette_layer(app: object) -> Any:
    return find_layer(app, "starlette.applications", "Starlette") or find_layer(
        app, "starlette.routing", "Router"
    )


def _flattened(route: Any) -> Iterable[Any]:
    """A route, or those that FastAPI keeps under an included router, with their whole paths."""
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None)
    return flatten([route]) if flatten and hasattr(route, "original_router") else ()


class _StarletteRouter:
    """Starlette routes only as it serves, so this asks each route as its router does."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._router = getattr(app, "router", app)
        self._root = getattr(app, "root_path", None)
        self._known: dict[object, str] = {}

    def ask(self, scope: Request) -> tuple[str, str | None]:
        if self._root:
            scope = _rooted(self._app, scope)
        path = asgi_path(scope) if scope.get("root_path") else scope["path"]
        routes = self._router.routes
        request = scope.get("method"), path, len(routes)
        template = self._known.get(request)
        if template is None:
            tried: list[Any] = []
            template = _template(routes, scope, tried)
            if template == path and all(map(_goes_by_path, tried)):
                if len(self._known) >= _MAX_KNOWN_PATHS:
                    self._known.clear()
                self._known[request] = path
        return path, template


def _rooted(app: Any, scope: Request) -> Request:
    root = getattr(app, "root_path", None)
    return {**scope, "root_path": root} if root and root != scope.get("root_path") else scope


def _goes_by_path(route: Any) -> bool:
    """Whether a route's answer for a method and a path is always the same."""
    is_stock = route.matches.__module__ in ("starlette.routing", "fastapi.routing")
    return is_stock and not hasattr(route, "host") and not hasattr(route, "original_router")


def _template(routes: Iterable[Any], scope: Request, tried: list[Any]) -> str | None:
    for_head = None
    for route in routes:
        tried.append(route)
        match, child_scope = route.matches(scope)
        if match.name == "NONE":
            continue
        if match.name == "FULL":
            return _template_within(route, scope, child_scope, tried)
        # FastAPI gives HEAD to the first handler of GET, if no route takes it.
        if for_head is None and scope.get("method") == "HEAD":
            for_head = _template([route], {**scope, "method": "GET"}, tried)
    return for_head


def _template_within(route: Any, scope: Request, child: Request, tried: list[Any]) -> str | None:
    if included := _flattened(route):
        return _template(included, scope, tried)
    path: str | None = getattr(route, "path", None)
    if not hasattr(route, "routes"):
        return path
    # It is a mount or a host.
    if (app := _starlette_layer(route.app)) is None:
        return f"{path or ''}/{{path:path}}"
    inner = _template(app.routes, _rooted(app, {**scope, **child}), tried)
    return inner and f"{path or ''}{inner}"
