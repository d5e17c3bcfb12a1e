"""Tells which route Django chooses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import Resolver404, get_resolver, get_urlconf, resolve
from django.utils import translation


def template_of(match: Any) -> str:
    """The route of a `ResolverMatch`, which is the same in every language of `i18n_patterns`."""
    route: str = match.route.removeprefix("^").removesuffix("$")
    if is_language_prefix_patterns_used(get_urlconf() or settings.ROOT_URLCONF)[0]:
        route = route.removeprefix(f"{translation.get_language()}/")
    return "/" + route


def templates(resolver: Any = None, prefix: str = "/") -> Iterator[str]:
    """Every route of the project."""
    for each in (resolver or get_resolver(get_urlconf())).url_patterns:
        is_language = hasattr(each.pattern, "language_prefix")
        route = prefix + ("" if is_language else str(each.pattern).removeprefix("^"))
        yield from templates(each, route) if hasattr(each, "url_patterns") else [route]


def ask(path: str) -> tuple[str, str | None]:
    """The path, and the template of the route that Django will choose for it, if any."""
    with translation.override(
        translation.get_language_from_path(path) or translation.get_language()
    ):
        try:
            return path, template_of(resolve(path))
        except Resolver404:
            return path, None
