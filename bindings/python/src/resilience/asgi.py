"""ASGI middleware, on asyncio. For FastAPI and Starlette, `resilience.starlette` needs no routes.

app = resilience.asgi.Middleware(app, engine, routes=["/search"])
"""

from __future__ import annotations

from itertools import starmap
from typing import Unpack

from ._abi import QUICK_PERMIT, QUICK_RULES_CHANGED
from ._context import CHAIN, Chain, current_chain
from ._engine import Engine
from ._errors import EngineClosed, Rejected
from ._http import errors, routers
from ._http.exchange import CYCLE, Application, Exchange, Receive, Scope, Usual, cycle_of
from ._http.inbound import FIRST_GATE_KEY, Gate, Options
from ._http.protocol import Response, problem_response
from ._http.starlette_router import starlette_layer
from ._http.streams import Message, Send
from ._native import begin_request_quick
from ._permit import Permit, hold

__all__ = [
    "Application",
    "Message",
    "Middleware",
    "Receive",
    "Response",
    "Scope",
    "Send",
    "problem_response",
]


class Middleware(Gate[Scope]):
    """Guards each request until its body ends, and each WebSocket's handshake.

    Its functions are given the `scope`. If the application is of Starlette, FastAPI or Django, that
    is asked which of `routes` a request is for.
    """

    def __init__(self, app: Application, engine: Engine, **options: Unpack[Options[Scope]]) -> None:
        super().__init__(engine, **options)
        self.app = app
        needs_routes = self._takes_all_routes or not self._routes.is_empty
        self._router = routers.asgi_router(app if needs_routes else None)
        # Whether a framework looks for the visit in the scope, to tell it of errors.
        self._shares_visit = errors.watch_django()
        if not self._takes_all_routes and (starlette := starlette_layer(app)):
            errors.watch_starlette(starlette)
            self._shares_visit = True
        has_options = options.get("key") or self._header_style
        self._usual_ways = {} if has_options else self._ways
        self._peer_key = self._clients.of_peer

    def _addresses(self, scope: Scope, /) -> tuple[str, str]:
        client, wanted, forwarded = scope.get("client"), self._asgi_header, ""
        for name, value in scope.get("headers", ()):
            if name == wanted:
                forwarded += ("," if forwarded else "") + value.decode("latin-1")
        return client[0] if client else "", forwarded

    def _shared(self, scope: Scope, /) -> Scope:
        return scope

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # These lines serve the usual request, as `_serve` would in twice the time.
        if scope["type"] != "http":
            return await self._serve(scope, receive, send)
        # Calling an attribute costs more than reading it and calling a variable.
        router, peer_key, app = self._router, self._peer_key, self.app
        starts = self._exempt_starts
        path, template = router(scope)
        way, client = self._usual_ways.get((scope["method"], template)), scope.get("client")
        if way is None or path in self._exempt_paths or (starts and path.startswith(starts)):
            return await self._serve(scope, receive, send, (path, template))
        key = None if client is None else peer_key(client[0])
        if key is None and (key := self._client_key(scope)) is None:
            return await self._serve(scope, receive, send, (path, template))
        first: object = scope.setdefault(FIRST_GATE_KEY, self)
        if first is not self:
            return await self._serve(scope, receive, send, (path, template))
        guard, form, chain, version = way
        usual, outer = Usual(), current_chain()
        usual.request, usual.server_send, usual.guard = (self, scope, receive, chain), send, guard
        usual.head = usual.full = None
        usual.cycle = CYCLE.get() or getattr(receive, "__self__", None) or cycle_of(receive, send)
        (answer,) = starmap(begin_request_quick, ((guard._handle, form, key, len(key), version),))
        if answer > QUICK_PERMIT:
            asked = None
            if answer != QUICK_RULES_CHANGED:
                asked = hold(Permit(guard), answer), chain, key
            return await self._serve(scope, receive, send, (path, template), asked)
        try:
            usual.short = answer
            CHAIN.set(chain)
            if self._shares_visit:
                scope[errors.VISIT_KEY] = usual
            await app(scope, usual.receive, usual.send)
            if usual.full:
                await usual.full.release_head()
        except BaseException as error:
            if not await usual.exchange().answers(error):
                raise
        finally:
            if usual.short or usual.full or self._shares_visit:
                usual.exchange().close()
            # The collector closes an abandoned coroutine from whatever context it runs in.
            if current_chain() is chain:
                CHAIN.set(outer)

    async def _serve(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        route: tuple[str, str | None] | None = None,
        asked: tuple[Permit, Chain, bytes] | None = None,
    ) -> None:
        """Serves any request. Its route, and the answer to it, are given if they are known."""
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        visit = Exchange(self, scope, receive, send)
        outer = visit.chain
        if self._shares_visit:
            scope[errors.VISIT_KEY] = visit
        try:
            try:
                if asked:
                    await self._take_turn_async(visit, visit.prepare(*asked))
                else:
                    method, route = scope.get("method", "GET"), route or self._router(scope)
                    await self._begin_async(visit, scope, method, *route)
            except (Rejected, EngineClosed) as error:
                return await visit.answer(self._turn_away(visit, error))
            await self.app(scope, visit.receive, visit.send)
            await visit.release_head()
        except BaseException as error:
            if not await visit.answers(error):
                raise
        finally:
            visit.close()
            if current_chain() is visit.chain:
                CHAIN.set(outer)
