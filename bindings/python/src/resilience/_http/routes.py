"""Names a request by its route, so that clients cannot make up resources."""

from __future__ import annotations

import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from .._engine import Engine
from .._errors import EngineError
from .._events import logger
from .protocol import MethodRules

EXEMPT = ""
"""In place of a resource's name, for a request that passes no rules."""

Resources: TypeAlias = str | tuple[str, ...]
"""A request's resource, or several with its entrance last: ("POST /login", "/login")."""

# Starlette's `{name:converter}`, and Flask's and Django's `<converter:name>`.
_PLACEHOLDER = re.compile(r"(\{[^{}]*\}|<[^<>]*>)")
_ROUTE = re.compile(r"(?:([A-Z]+) )?(/.*)")
_RESOURCES_IN_TOML = re.compile(r"^(?:resources?|entrance) = .*/.*$", re.MULTILINE)


def _converter(placeholder: str) -> str:
    inside = placeholder[1:-1]
    name = inside.partition(":")[2] if placeholder[0] == "{" else inside.rpartition(":")[0]
    return "" if name in ("str", "string") else name


def _tidy(path: str) -> str:
    """A path without what routers overlook: spare slashes, dots, and a newline at the end."""
    return posixpath.normpath("/" + path.removesuffix("\n").lstrip("/"))


class _Template(NamedTuple):
    texts: tuple[str, ...]
    converters: tuple[str, ...]

    @classmethod
    def of(cls, template: str) -> _Template:
        parts = _PLACEHOLDER.split(template)
        return cls(tuple(parts[::2]), tuple(map(_converter, parts[1::2])))

    def stands_for(self, other: _Template, even_for_paths: bool = False) -> bool:
        """Whether it is the same route in another spelling. `{id}` stands for `<int:id>` too."""
        pairs = zip(self.converters, other.converters, strict=True)
        return self.texts == other.texts and all(
            a == b or (not a and (even_for_paths or b != "path")) for a, b in pairs
        )

    def expression(self) -> str:
        holes = (".*" if converter == "path" else "[^/]+" for converter in self.converters)
        return "".join(re.escape(text) + next(holes, "") for text in self.texts)


class _Route:
    def __init__(self, name: str) -> None:
        match = _ROUTE.fullmatch(name)
        if match is None:
            raise ValueError(f'a route is like "/orders/{{id}}" or "POST /login", not {name!r}')
        self.name, self.text = name, match[2]
        # Frameworks give HEAD to the handler of GET.
        self.methods = {None: (), "GET": ("GET", "HEAD")}.get(match[1], (match[1],))
        self.template = _Template.of(self.text)

    def encloses(self, template: str) -> bool:
        """Whether it is a subtree, such as "/api/", that a route lies in."""
        own, other = (_PLACEHOLDER.sub("{}", text) for text in (self.text, f"{template}/"))
        return own != "/" and own.endswith("/") and other.startswith(own)

    def takes(self, method: str) -> bool:
        return not self.methods or method in self.methods


def _matcher(routes: list[_Route], spell: Callable[[str], str] = str) -> Callable[..., str | None]:
    """A function from a method and a path to the name of the first route that matches."""
    choices = (
        f"((?:{'|'.join(route.methods) or '[^ ]*'}) {_Template.of(spell(route.text)).expression()})"
        for route in routes
    )
    match = re.compile("|".join(choices) or "(?!)", re.DOTALL).fullmatch

    def find(method: str, path: str) -> str | None:
        found = match(f"{method} {spell(path)}") if routes else None
        return found and routes[(found.lastindex or 0) - 1].name

    return find


class Routes:
    """The routes that a middleware was given, and all of a framework's if it gives `templates`."""

    def __init__(
        self,
        engine: Engine,
        listed: Iterable[str],
        exempt: Iterable[str],
        templates: Callable[[], Iterable[str]] | None,
    ) -> None:
        if isinstance(listed, str) or isinstance(exempt, str):
            raise TypeError("routes and exempt are lists of routes, not one str")
        self._exempt = list(map(_Route, exempt))
        self._listed = sorted(
            map(_Route, listed), key=lambda route: bool(route.template.converters)
        )
        self._engine, self._templates = engine, templates
        self._ruled: tuple[int, list[_Route]] = -1, []
        self._entrances: set[str] = set()
        self._told: set[str] = set()
        self._method_rules = MethodRules(engine)
        self._find_exempt = _matcher(self._exempt)
        # One with `{id}` may be the route of another handler than a request's. These cannot be.
        plain = [route for route in self._exempt if {*route.template.converters} <= {"path"}]
        self._find_plainly_exempt = _matcher(plain)
        # Only these paths, and those with these starts, can be exempt within a route that is not.
        self.exempt_paths = {route.text for route in plain}
        self.exempt_starts = tuple(r.template.texts[0] for r in plain if r.template.converters)
        self._find_listed = _matcher(self._listed)
        self._find_tidied = _matcher(self._listed, _tidy)
        self.of_template = lru_cache(maxsize=4096)(self._name_of_template)
        self.is_empty = not (self._exempt or self._listed)

    def names(self) -> list[str]:
        """The resources of the listed routes."""
        return [route.name for route in self._listed]

    def warn_of_unlisted(self, version: int) -> None:
        """Names, once each, the routes that have rules and that no request is a call to."""
        if version == self._ruled[0]:
            return
        ruled = {route.name for route in self._routes_in_rules(version)}
        if unlisted := ruled - self._told - {route.name for route in self._listed}:
            self._told |= unlisted
            logger().warning(
                "the middleware does not apply the rules on %s: list them in its `routes`",
                sorted(unlisted),
            )

    def find(self, method: str, path: str, name: Resources | None) -> Resources | None:
        """A request's resource, `EXEMPT` or None. `name` is what `of_template` gave."""
        if self.is_empty:
            return name
        if name == EXEMPT:
            return EXEMPT
        find_exempt = self._find_exempt if name is None else self._find_plainly_exempt
        if self._exempt and find_exempt(method, path) and "/../" not in f"{path}/":
            return EXEMPT
        return name or self._find_listed(method, path) or self._find_tidied(method, path)

    def _name_of_template(
        self, method: str, template: str | None, version: int
    ) -> Resources | None:
        """The resource of the route that a framework chose, under one version of the rules."""
        if template is None:
            return None
        parts = _Template.of(template)
        tests: list[Callable[[_Route], bool]] = [
            lambda route: route.text == template,
            lambda route: route.template == parts,
            lambda route: route.template.stands_for(parts),
        ]
        for is_same in tests:
            if any(route.takes(method) and is_same(route) for route in self._exempt):
                return EXEMPT
            for route in self._listed:
                if route.takes(method) and is_same(route):
                    return route.name
        if self._templates is None:
            return None
        ruled = [route for route in self._routes_in_rules(version) if route.takes(method)]
        others = {r.text for r in ruled if r.template.stands_for(parts, even_for_paths=True)}
        others.discard(template)
        subtrees = [route for route in ruled if route.encloses(template)]
        # A name in the rules that is itself one of the routes means only that one.
        routes = set(self._templates()) if others or subtrees else set()
        others -= routes
        earlier = sorted(others & {route.name for route in ruled})
        for name in (*sorted(others), template):
            if of_method := self._method_rules.resource(method, name):
                earlier.insert(0, of_method)
        earlier += sorted(route.name for route in subtrees if route.text not in routes)
        names = sorted(dict.fromkeys([*earlier, template]), key=self._rank_as_entrance)
        return tuple(names) if earlier else template

    def _rank_as_entrance(self, name: str) -> int:
        """The highest is the entrance. A name with a method also passes the rules for its route."""
        return 0 if name not in self._entrances else 1 if name.startswith("/") else 2

    def _routes_in_rules(self, version: int) -> list[_Route]:
        """The names in the rules that look like routes."""
        with suppress(EngineError):
            if version != self._ruled[0]:
                names: list[str] = []
                entrances: set[str] = set()
                # Parsing all of a large rule set would hold up the request.
                for line in _RESOURCES_IN_TOML.findall(self._engine.rules_text()):
                    ((key, value),) = tomllib.loads(line).items()
                    if key == "entrance":
                        entrances.add(value)
                    names += [value] if isinstance(value, str) else value
                self._entrances = entrances
                self._ruled = version, [_Route(n) for n in names if _ROUTE.fullmatch(n)]
        return self._ruled[1]
