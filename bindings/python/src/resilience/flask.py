"""Guards a Flask application. Each of its routes is a resource, such as "/orders/<int:id>".

resilience.flask.protect(app, engine)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Unpack, cast

import flask

from ._engine import Engine
from ._http import errors
from ._http.inbound import Options
from ._http.protocol import Response, problem_response
from .wsgi import _Wrapper

__all__ = ["Response", "problem_response", "protect"]

_current_request = cast("Any", flask.request)._get_current_object


class _Extension(_Wrapper[flask.Request]):
    _takes_all_routes = True
    preprocess: Callable[..., object]

    def _addresses(self, request: flask.Request, /) -> tuple[str, str]:
        return request.remote_addr or "", request.environ.get(self._wsgi_header, "")

    def _shared(self, request: flask.Request, /) -> dict[str, Any]:
        return request.environ

    def _templates(self) -> Iterator[str]:
        return (rule.rule for rule in flask.current_app.url_map.iter_rules())

    def _is_in_memory(self, body: Any) -> bool:
        # Werkzeug hides a list in an iterator, whose last callback closes the response.
        try:
            return type(body._callbacks[-1].__self__.response) is list
        except (AttributeError, IndexError):
            return False

    def admit(self, *context: object) -> object:
        """Stands in for `Flask.preprocess_request`."""
        request = _current_request()
        # A request context that a test has made comes with no visit.
        if (visit := request.environ.get(errors.VISIT_KEY)) is not None:
            template = request.url_rule and request.url_rule.rule
            if refusal := self._enter(visit, request, request.method, request.path, template):
                return errors.flask_response(flask.current_app, refusal)
        return self.preprocess(*context)


def protect(app: flask.Flask, engine: Engine, **options: Unpack[Options[flask.Request]]) -> None:
    """Guards each request once Flask has routed it, and before every `before_request` function.

    The options are those of `resilience.wsgi.Middleware`. Its functions are given the request.
    """
    if "resilience" in app.extensions:
        raise RuntimeError(f"{app!r} is protected already")
    extension = app.extensions["resilience"] = _Extension(engine, **options)
    extension.app = app.wsgi_app
    app.wsgi_app = extension  # type: ignore[method-assign]
    extension.preprocess = app.preprocess_request
    vars(app)["preprocess_request"] = extension.admit
    errors.watch_flask(app)
