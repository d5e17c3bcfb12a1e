"""Guards a Starlette or FastAPI application. Each route is a resource, such as "/orders/{id}".

resilience.starlette.protect(app, engine)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Unpack, cast

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection

from . import asgi
from ._engine import Engine
from ._hooks import hook
from ._http.exchange import CYCLE, cycle_of
from ._http.inbound import Options
from ._http.protocol import Response, problem_response
from ._http.starlette_router import templates

__all__ = ["Response", "problem_response", "protect"]


class _Innermost(asgi.Middleware):
    _takes_all_routes = True
    router: Any

    def _templates(self) -> Iterator[str]:
        return templates(self.router.routes)


def _of_scope(function: Callable[[HTTPConnection], Any]) -> Callable[[asgi.Scope], Any]:
    return lambda scope: function(HTTPConnection(scope))


async def _see_server(
    app: asgi.Application, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send
) -> None:
    CYCLE.set(cycle_of(receive, send))
    try:
        await app(scope, receive, send)
    finally:
        CYCLE.set(None)


def protect(app: Starlette, engine: Engine, **options: Unpack[Options[HTTPConnection]]) -> None:
    """Guards each request just before it is routed, and so inside all other middleware.

    The options are those of `resilience.asgi.Middleware`. Its functions are given the connection.
    """
    if app.middleware_stack is not None or hasattr(app.state, "resilience"):
        raise RuntimeError("an application is protected once, and before it starts")
    settings: dict[str, Any] = dict(options)
    for name in ("resource", "key", "origin", "priority"):
        if (function := hook(name, settings.get(name))) is not None:
            settings[name] = _of_scope(function)
    middleware = app.state.resilience = _Innermost(app.router, engine, **settings)
    middleware.router = app.router

    def wrap(inner: asgi.Application, /) -> asgi.Application:
        middleware.app = inner
        # A method is quicker to call than an object.
        return middleware.__call__

    build = app.build_middleware_stack

    def build_with_view_of_server() -> asgi.Application:
        # The outermost layer stays Starlette's own, since tracers look for it there.
        stack: Any = build()
        if len(app.user_middleware) > 1 or getattr(app, "max_body_size", None):
            stack.app = partial(_see_server, stack.app)
        return cast("asgi.Application", stack)

    app.user_middleware.append(Middleware(wrap))
    app.build_middleware_stack = build_with_view_of_server  # type: ignore[method-assign]
