"""ASGI middleware, on asyncio. For FastAPI and Starlette, `resilience.starlette` needs no routes.

app = resilience.asgi.Middleware(app, engine, routes=["/search"])
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextvars import ContextVar
from typing import Any, TypeAlias, Unpack

from ._abi import END_CANCELLED, END_IGNORED
from ._context import CHAIN, current_chain
from ._engine import Engine
from ._errors import EngineClosed, Rejected
from ._http import errors, routers
from ._http.inbound import Gate, Options, Visit
from ._http.protocol import Response, problem_response

__all__ = ["Middleware", "Response", "problem_response"]

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Application: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_CYCLE: ContextVar[object] = ContextVar("resilience.cycle", default=None)
"""What `_cycle_of` gave further out, where `receive` and `send` were still the server's."""
_STARTS = {"http.response.start", "websocket.http.response.start"}
_BODIES = {
    "http.response.body",
    "http.response.pathsend",
    "http.response.zerocopysend",
    "websocket.http.response.body",
}
_HANDSHAKES = {"websocket.accept": 101, "websocket.close": 403}


def _encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]


def _cycle_of(receive: Receive, send: Send) -> object:
    """uvicorn's record of the request. Its `send` says nothing of a client that has left."""
    return getattr(receive, "__self__", None) or getattr(send, "__self__", None)


class _Exchange(Visit):
    """A visit that stands between the application and the server's `receive` and `send`."""

    __slots__ = (
        "_cycle",
        "_gate",
        "_has_body",
        "_head",
        "_receive",
        "_scope",
        "_send",
        "is_answered",
    )

    def __init__(self, gate: Gate[Scope], scope: Scope, receive: Receive, send: Send) -> None:
        Visit.__init__(self)
        self._gate, self._scope = gate, scope
        self._receive, self._send = receive, send
        self._cycle = _CYCLE.get() or _cycle_of(receive, send)
        self._has_body = False
        self._head: Message | None = None
        # Whether our own answer has gone out in place of the application's.
        self.is_answered = False

    def _note_leaving(self, is_clients_turn: bool) -> None:
        # Only a client that was kept waiting says anything of the handler.
        if self.ending is None:
            self.ending = END_IGNORED if is_clients_turn or self.status else END_CANCELLED

    def _look_for_client(self) -> None:
        if getattr(self._cycle, "disconnected", None) is True:
            self._note_leaving(False)

    def _is_last(self, chunk: bytes) -> bool:
        """A client that has all of its Content-Length does not wait for the closing message."""
        head, self._head = self._head, None
        headers = head and head.get("headers")
        # An iterator of headers has been used up by the server.
        for name, value in headers if isinstance(headers, list | tuple) else ():
            if name.lower() == b"content-length":
                self.expect(value)
        return self.completes(chunk)

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.request":
            self._has_body = not message.get("more_body")
        elif message["type"].endswith(".disconnect"):
            self._note_leaving(not self._has_body)
        return message

    async def send(self, message: Message) -> None:
        if self.is_answered:
            return
        kind = message["type"]
        if kind in _STARTS:
            if (status := message["status"]) >= 500:
                answer = self._gate._answer_for(self, self.take_error())
                if answer is not None and status == 500:
                    return await self.answer(answer)
            if self._cycle is not None:
                self._look_for_client()
            self.status, self._head = status, message
            if self.headers:
                message["headers"] = [*message.get("headers", ()), *_encoded(self.headers)]
        elif kind in _BODIES:
            if not message.get("more_body") or self._is_last(message.get("body", b"")):
                if self._cycle is not None:
                    self._look_for_client()
                # First, so that a client that has its response finds the seat free.
                self.end()
        elif kind in _HANDSHAKES and not self.status:
            self.status = _HANDSHAKES[kind]
            self.end()
        try:
            await self._send(message)
        except OSError:
            self._note_leaving(True)
            raise

    async def answer(self, response: Response) -> None:
        self.is_answered = True
        self.end()
        prefix = "http"
        if self._scope["type"] == "websocket":
            if "websocket.http.response" not in (self._scope.get("extensions") or ()):
                return await self._send({"type": "websocket.close"})
            prefix = "websocket.http"
        start = {"status": response.status, "headers": _encoded(response.headers)}
        await self._send({"type": f"{prefix}.response.start", **start})
        await self._send({"type": f"{prefix}.response.body", "body": response.body})


class Middleware(Gate[Scope]):
    """Guards each request until its body ends, and each WebSocket's handshake.

    Its functions are given the `scope`. If the application is of Starlette, FastAPI or Django, that
    is asked which of `routes` a request is for.
    """

    _ends_every_visit = True

    def __init__(self, app: Application, engine: Engine, **options: Unpack[Options[Scope]]) -> None:
        super().__init__(engine, **options)
        self.app = app
        needs_routes = self._takes_all_routes or not self._routes.is_empty
        self._router = routers.asgi_router(app if needs_routes else None)
        self._is_django_in_use = errors.watch_django()

    def _addresses(self, scope: Scope, /) -> tuple[str, str]:
        client, wanted, forwarded = scope.get("client"), self._asgi_header, ""
        for name, value in scope.get("headers", ()):
            if name == wanted:
                forwarded += ("," if forwarded else "") + value.decode("latin-1")
        return client[0] if client else "", forwarded

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        visit = _Exchange(self, scope, receive, send)
        outer = visit.chain
        if self._is_django_in_use:
            scope[errors.VISIT_KEY] = visit
        try:
            path, template = self._router(scope)
            if resource := self._name(scope, scope.get("method", "GET"), path, template):
                try:
                    if waiting := self._begin_async(visit, resource, scope):
                        await waiting
                except (Rejected, EngineClosed) as error:
                    return await visit.answer(self._turn_away(error))
            await self.app(scope, visit.receive, visit.send)
        except BaseException as error:
            answer = self._answer_for(visit, error)
            if answer is None or (visit.status and not visit.is_answered):
                visit._look_for_client()
                visit.end(error)
                raise
            if not visit.is_answered:
                await visit.answer(answer)
        finally:
            visit.cut_short()
            if self._is_django_in_use:
                # The visit holds the scope, and would make a cycle with it.
                scope.pop(errors.VISIT_KEY, None)
            # The collector closes an abandoned coroutine from whatever context it runs in.
            if current_chain() is visit.chain:
                CHAIN.set(outer)
