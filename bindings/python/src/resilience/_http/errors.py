"""Sees a handler's error where a framework makes a response of it before a middleware can."""

from __future__ import annotations

import sys
from collections.abc import Callable, MutableMapping
from typing import Any

from .._abi import END_IGNORED
from .._errors import Rejected
from .protocol import Response

VISIT_KEY = "resilience.visit"
"""Where an `environ` or a `scope` has its request's visit."""


def flask_response(app: Any, response: Response) -> Any:
    """A response in Flask's form."""
    return app.response_class(response.body, response.status, list(response.headers))


def watch_flask(app: Any) -> None:
    """Has an application answer a refusal as one, unless it has an answer of its own for it."""
    from flask import request
    from werkzeug.exceptions import HTTPException

    handle: Callable[[Exception], object] = app.handle_user_exception

    def handle_user_exception(error: Exception) -> object:
        visit = request.environ.get(VISIT_KEY)
        response = visit and visit.answer_for(error)
        if response is None or isinstance(error, HTTPException):
            return handle(error)
        for scope in (None, *request.blueprints):
            handled = app.error_handler_spec.get(scope, {}).get(None, {})
            if type(error) in handled or (Rejected in handled and isinstance(error, Rejected)):
                return handle(error)
        return flask_response(app, response)

    app.handle_user_exception = handle_user_exception


def watch_starlette(app: Any) -> None:
    """Has a router tell of a stream that breaks or waits for a seat.

    An `@app.middleware` runs the stream in another task, and closes a broken one as if whole.
    """
    # It costs the import of asyncio.
    from .streams import WATCHER_KEY, watch_queues

    router = getattr(app, "router", app)
    inner = router.middleware_stack

    async def watched(scope: Any, receive: Any, send: Any) -> None:
        has_begun = False

        async def note(message: Any) -> None:
            nonlocal has_begun
            if not has_begun:
                has_begun, scope[WATCHER_KEY] = True, watch_queues()
            await send(message)

        try:
            await inner(scope, receive, note)
        except Exception as error:
            if has_begun and (visit := scope.get(VISIT_KEY)) is not None:
                visit.break_off(error)
            raise

    if getattr(inner, "__code__", None) is not watched.__code__:
        router.middleware_stack = watched


def has_client_left(error: BaseException | None) -> bool:
    """Whether an error of Django's says that the client went away in the middle of its body."""
    return isinstance(error, sys.modules["django.http"].UnreadablePostError)


def _note_django_error(request: Any = None, **_: object) -> None:
    source: MutableMapping[str, Any] = getattr(request, "scope", getattr(request, "META", {}))
    if (visit := source.get(VISIT_KEY)) is not None:
        error = sys.exception()
        visit.note_error(error, END_IGNORED if has_client_left(error) else None)


def watch_django() -> bool:
    """Has Django leave the error behind each 500 with the request's visit. False if not in use."""
    if signals := sys.modules.get("django.core.signals"):
        signals.got_request_exception.connect(_note_django_error)
    return signals is not None
