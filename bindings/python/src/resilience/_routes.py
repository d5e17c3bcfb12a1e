"""Names a request by its route, so that clients cannot make up resources."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

# Starlette's `{name:converter}`, and Flask's and Django's `<converter:name>`.
_PLACEHOLDER = re.compile(r"(\{[^{}]*\}|<[^<>]*>)")
_ROUTE = re.compile(r"(?:([A-Z]+) )?(/.*)")


def _expression(route: str) -> str:
    match = _ROUTE.fullmatch(route)
    if match is None:
        raise ValueError(f'a route is like "/orders/{{id}}" or "POST /login", not {route!r}')
    method, template = match.groups()
    parts = _PLACEHOLDER.split(template)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (
        ".*" if part.startswith("<path:") or part.endswith(":path}") else "[^/]+"
        for part in parts[1::2]
    )
    # Frameworks give HEAD to the handler of GET.
    methods = {None: "[^ ]*", "GET": "(?:GET|HEAD)"}.get(method, method)
    return f"({methods} {''.join(parts)})"


class Routes(Generic[T]):
    """Finds what belongs to a route. Routes with no placeholder come first, then all in order."""

    def __init__(self, routes: Mapping[str, T], default: T) -> None:
        ordered = sorted(routes, key=lambda route: bool(_PLACEHOLDER.search(route)))
        self._values = [default, *(routes[route] for route in ordered)]
        # No spelling that reaches a route's handler may miss its rules. Starlette's own `$` lets
        # one newline through at the end, and Flask drops extra slashes at the start.
        choices = "|".join(map(_expression, ordered)) or "(?!)"
        self._match = re.compile(f"(?:{choices})$", re.DOTALL).match
        # Most requests are for a route with no placeholder, and a dict finds those more quickly.
        paths = (route[route.index("/") :] for route in ordered if not _PLACEHOLDER.search(route))
        self._known: dict[tuple[str, str], T] = {}
        self._known = {(m, path): self.find(m, path) for path in paths for m in ("GET", "POST")}

    def find(self, method: str, path: str) -> T:
        """The value of the first route that matches, or the default."""
        if known := self._known.get((method, path)):
            return known
        match = self._match(f"{method.upper()} /{path.lstrip('/')}")
        return self._values[(match and match.lastindex) or 0]
