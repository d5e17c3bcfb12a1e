"""Tells which route Starlette or FastAPI will choose. They route only as they serve."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any, TypeAlias

from .layers import find_layer

Scope: TypeAlias = MutableMapping[str, Any]
_Choice: TypeAlias = tuple[str, Iterable[str], str | None]
"""A route's expression, its methods if it has any, and its template unless it must be asked."""

_ASK: _Choice = "", (), None
_LITERAL_START = re.compile(r"^[\w/]*(?![?*{])")
_GROUP_NAME = re.compile(r"\(\?P<\w+>")
_GROUP_REFERENCE = re.compile(r"\\\d|\(\?P=|\(\?\(")


def starlette_layer(app: object) -> Any:
    """The Starlette application or router in an application, or None."""
    return find_layer(app, "starlette.applications", "Starlette") or find_layer(
        app, "starlette.routing", "Router"
    )


def asgi_path(scope: Scope) -> str:
    """The path without the application's root."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and f"{path}/".startswith(f"{root}/") else path


class StarletteRouter:
    """Asking every route would double the cost of routing, so their own expressions are joined.

    The routes themselves are asked about whatever that leaves open: mounts, hosts, WebSockets,
    classes with a `matches` of their own, and paths that nothing takes.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._router = getattr(app, "router", app)
        self._root = getattr(app, "root_path", None)
        # The application's lists of routes, copies that show a change, and a matcher by method.
        self._index: tuple[list[Any], list[Any], dict[str | None, Any]] = [None], [], {}

    def ask(self, scope: Scope) -> tuple[str, str | None]:
        """The path that routes are matched against, and the chosen route's template if any."""
        path = scope["path"]
        if self._root or scope.get("root_path"):
            path = asgi_path(scope := _rooted(self._app, scope))
        lists, copies, matchers = self._index
        if lists != copies or lists[0] is not self._router.routes:
            matchers = self._read_routes()
        if (matcher := matchers.get(scope.get("method"))) is not None:
            by_path, by_parent, match, templates = matcher
            if path in by_path:
                template = by_path[path]
            else:
                parent, slash, last = path.rpartition("/")
                is_child = parent in by_parent and slash and last
                template = by_parent[parent] if is_child else templates[match(path).lastindex]
            if template is not None:
                return path, template
        return path, _template(self._router.routes, scope)

    def _read_routes(self) -> dict[str | None, Any]:
        routes = self._router.routes
        lists = [routes, *(router.routes for router in _included_routers(routes))]
        copies, choices = list(map(list, lists)), list(_choices(routes))
        methods = {"GET"}.union(*(methods for _, methods, _ in choices))
        self._index = lists, copies, {method: _matcher(choices, method) for method in methods}
        return self._index[2]


def _matcher(choices: list[_Choice], method: str) -> tuple[object, ...]:
    """Templates by path and by its parent, a `match` for the rest, and templates by its group."""
    taken = [choice for choice in [*choices, _ASK] if not choice[1] or method in choice[1]]
    joined: Any = re.compile("|".join(f"{each[0]}(?P<_{at}>)" for at, each in enumerate(taken)))
    templates = {at: each[2] for at, each in zip(joined.groupindex.values(), taken, strict=True)}
    by_path, by_parent = {}, {}
    starts: list[str] = []
    for expression, _, template in taken:
        closed = rf"{expression[:-1]}\Z" if expression.endswith("$") else expression
        if template and closed == rf"{re.escape(template)}\Z":
            # Older releases end with `$`, which takes a newline too.
            for path in (template, f"{template}\n"):
                by_path[path] = templates[joined.match(path).lastindex]
            continue
        # "/orders/{id}" has every child of "/orders", unless a route before it could take one.
        parent = (template or "").rpartition("/")[0]
        stem = f"{parent}/"
        is_first = not any(stem.startswith(start) or start.startswith(stem) for start in starts)
        if is_first and closed == rf"{re.escape(stem)}(?:[^/]+)\Z":
            by_parent[parent] = template
        starts.append(_LITERAL_START.findall(expression)[0])
    return by_path, by_parent, joined.match, templates


def _is_stock(route: Any) -> bool:
    return route.matches.__module__ in ("starlette.routing", "fastapi.routing")


def _included_routers(routes: Iterable[Any]) -> Iterator[Any]:
    for route in routes:
        if hasattr(route, "original_router"):
            yield route.original_router
            yield from _included_routers(route.original_router.routes)


def _choices(routes: Iterable[Any]) -> Iterator[_Choice]:
    """What each route makes of an HTTP request, in the router's order."""
    for route in routes:
        if not all(map(_is_stock, _included_routers([route]))):
            yield _ASK
        for each in _flattened(route) if hasattr(route, "original_router") else [route]:
            own = getattr(each, "original_route", each)
            regex = getattr(each, "path_regex", None) if _is_stock(own) else None
            if not regex or regex.flags != re.UNICODE or _GROUP_REFERENCE.search(regex.pattern):
                yield _ASK
                continue
            expression = _GROUP_NAME.sub("(?:", regex.pattern.removeprefix("^"))
            if hasattr(own, "methods"):
                yield expression, each.methods or (), each.path
            else:
                yield expression, (), None


def _flattened(route: Any) -> Iterable[Any]:
    """The routes that FastAPI keeps under an included router, with their whole paths."""
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None)
    return flatten([route]) if flatten and hasattr(route, "original_router") else ()


def templates(routes: Iterable[Any], prefix: str = "") -> Iterator[str]:
    """Every route's template."""
    for route in routes:
        path = prefix + (getattr(route, "path", None) or "")
        if included := _flattened(route):
            yield from templates(included, prefix)
        elif hasattr(route, "routes") and (app := starlette_layer(route.app)):
            yield from templates(app.routes, path)
        else:
            yield path


def _rooted(app: Any, scope: Scope) -> Scope:
    root = getattr(app, "root_path", None)
    return {**scope, "root_path": root} if root and root != scope.get("root_path") else scope


def _template(routes: Iterable[Any], scope: Scope) -> str | None:
    for_head = None
    for route in routes:
        match, child_scope = route.matches(scope)
        if match.name == "NONE":
            continue
        if match.name == "FULL":
            return _template_within(route, scope, child_scope)
        # FastAPI gives HEAD to the first handler of GET, if no route takes it.
        if for_head is None and scope.get("method") == "HEAD":
            for_head = _template([route], {**scope, "method": "GET"})
    return for_head


def _template_within(route: Any, scope: Scope, child: Scope) -> str | None:
    if included := _flattened(route):
        return _template(included, scope)
    path: str | None = getattr(route, "path", None)
    if not hasattr(route, "routes"):
        return path
    # It is a mount or a host.
    if (app := starlette_layer(route.app)) is None:
        return f"{path or ''}/{{path:path}}"
    inner = _template(app.routes, _rooted(app, {**scope, **child}))
    return inner and f"{path or ''}{inner}"
