"""What stands between an ASGI application and its server's `receive` and `send`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from contextvars import ContextVar
from typing import Any, TypeAlias

from .._abi import END_CLIENT_LEFT, END_IGNORED
from .._context import Chain
from .._guard import Guard
from .._native import exit_quick
from .._permit import Permit, hold
from .errors import VISIT_KEY
from .inbound import Gate
from .protocol import OUTCOMES, Response
from .streams import WATCHER_KEY, HeldHead, Message, Send, encoded
from .visit import TURNED_AWAY_KEY, Visit
from .waits import wait_async

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Application: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

CYCLE: ContextVar[object] = ContextVar("resilience.cycle", default=None)
"""What `cycle_of` gave further out, where `receive` and `send` were still the server's."""
_STARTS = {"http.response.start", "websocket.http.response.start"}
_BODIES = {
    "http.response.body",
    "http.response.pathsend",
    "http.response.zerocopysend",
    "websocket.http.response.body",
}
_HANDSHAKES = {"websocket.accept": 101, "websocket.close": 403}


def _may_stream(head: Message) -> bool:
    """Whether a response has no Content-Length. An iterator of headers can be read only once."""
    if type(headers := head.get("headers", ())) in (list, tuple):
        for name, _ in headers:
            if name == b"content-length" or name == b"Content-Length":
                return False
    return True


def cycle_of(receive: Receive, send: Send) -> object:
    """uvicorn's record of the request. Its `send` says nothing of a client that has left."""
    return getattr(receive, "__self__", None) or getattr(send, "__self__", None)


class Exchange(Visit):
    """The visit of any request."""

    _has_body = False
    _head: Message | None = None
    _held: HeldHead | None = None
    _broke_with: BaseException | None = None
    is_answered = False
    """Whether our own answer has gone out in place of the application's."""

    def __init__(self, gate: Gate[Scope], scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__()
        self._gate, self._scope = gate, scope
        self._receive, self._send = receive, send
        self._cycle = CYCLE.get() or cycle_of(receive, send)

    def _note_leaving(self, is_clients_turn: bool) -> None:
        # Only a client that was kept waiting says anything of the handler.
        if self.ending is None:
            self.ending = END_IGNORED if is_clients_turn or self.status else END_CLIENT_LEFT

    def has_left(self) -> bool:
        return getattr(self._cycle, "disconnected", None) is True

    def refund(self) -> None:
        # A `Usual` keeps no key.
        if self.key is None:
            self.key = self._gate._key(self._scope)
        super().refund()

    def _look_for_client(self) -> None:
        if self.has_left():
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
        # After the body, a handler only listens for its client's leaving, while it works.
        is_upload = not self._has_body and self._scope["type"] == "http"
        message: Message = await (wait_async(self, self._receive) if is_upload else self._receive())
        if message["type"] == "http.request":
            self._has_body = not message.get("more_body")
        elif message["type"].endswith(".disconnect"):
            self._note_leaving(not self._has_body)
        return message

    async def send(self, message: Message) -> None:
        if self.is_answered:
            return
        kind = message["type"]
        if self._held:
            if (answer := self._gate._answer_for(self, self._broke_with)) and self._take_head():
                return await self.answer(answer)
            await self.release_head()
        if kind in _STARTS:
            if (status := message["status"]) >= 500:
                answer = self._gate._answer_for(self, self.take_error())
                if answer is not None and status == 500:
                    return await self.answer(answer)
            self._look_for_client()
            self.status, self._head = status, message
            if self.headers:
                message["headers"] = [*message.get("headers", ()), *encoded(self.headers)]
            if self.permit is not None and _may_stream(message):
                self._held = HeldHead(message, self._pass_on, self._scope.get(WATCHER_KEY))
                return
        elif kind in _BODIES:
            if not message.get("more_body") or self._is_last(message.get("body", b"")):
                self._look_for_client()
                # First, so that a client that has its response finds the seat free.
                self.end()
        elif kind in _HANDSHAKES and not self.status:
            self.status = _HANDSHAKES[kind]
            self.end()
        await self._pass_on(message)

    async def _pass_on(self, message: Message) -> None:
        try:
            await (
                wait_async(self, self._send, message)
                if message.get("more_body")
                else self._send(message)
            )
        except OSError:
            self._note_leaving(True)
            raise

    def _take_head(self) -> Message | None:
        return self._held.take() if self._held else None

    async def release_head(self) -> None:
        """Sends the head of a stream, if it has not gone out."""
        if self._held:
            await self._held.release()
            self._held = None

    async def answer(self, response: Response) -> None:
        self.is_answered = True
        self._take_head()
        self.end()
        prefix = "http"
        if self._scope["type"] == "websocket":
            if "websocket.http.response" not in (self._scope.get("extensions") or ()):
                return await self._send({"type": "websocket.close"})
            prefix = "websocket.http"
        start = {"status": response.status, "headers": encoded(response.headers)}
        await self._send({"type": f"{prefix}.response.start", **start})
        await self._send({"type": f"{prefix}.response.body", "body": response.body})

    def break_off(self, error: BaseException) -> None:
        """Ends a request whose application raised, though a layer around that may yet send."""
        self._broke_with = error
        self._look_for_client()
        self.end(error)

    async def answers(self, error: BaseException) -> bool:
        """Ends a request whose application raised, and tells whether the error is dealt with."""
        answer = self._gate._answer_for(self, error)
        if answer is None or (self.status and not self.is_answered and not self._take_head()):
            self.break_off(error)
            return False
        if not self.is_answered:
            await self.answer(answer)
        return True

    def close(self) -> None:
        """Ends it, if its application has not."""
        self.cut_short()
        self._take_head()
        self._held = self._broke_with = None
        # The visit holds the scope, and would make a cycle with it.
        self._scope.pop(VISIT_KEY, None)


class Usual:
    """A request that was admitted at once, and so far needs nothing of an `Exchange`.

    Most never do: they read no body, and send a response of one piece to a client that is still
    there. Making an `Exchange` and a `Permit` would cost them as much as all the rest.
    """

    __slots__ = (
        "cycle",
        "full",
        "guard",
        "head",
        "request",
        "server_send",
        "short",
    )
    request: tuple[Gate[Scope], Scope, Receive, Chain]
    server_send: Send
    cycle: object
    guard: Guard
    short: int
    """Its short permit, or zero once that has ended or gone to `full`."""
    head: Message | None
    full: Exchange | None

    def exchange(self) -> Exchange:
        """The `Exchange` that takes the request over."""
        if self.full is None:
            gate, scope, receive, chain = self.request
            full = Exchange(gate, scope, receive, self.server_send)
            full.chain, full._cycle, full._head = chain, self.cycle, self.head
            full.status = self.head["status"] if self.head else 0
            if self.short:
                full.permit, self.short = hold(Permit(self.guard), self.short), 0
                full.shared = scope
            self.full = full
        return self.full

    def break_off(self, error: BaseException) -> None:
        """See `Exchange.break_off`."""
        self.exchange().break_off(error)

    def note_error(self, error: BaseException | None, ending: int | None) -> None:
        """See `Visit.note_error`."""
        self.exchange().note_error(error, ending)

    def receive(self) -> Awaitable[Message]:
        """The application's `receive`."""
        return self.exchange().receive()

    def send(self, message: Message) -> Awaitable[None]:
        """The application's `send`, which hands on the server's own coroutine where it can."""
        has_left, send = getattr(self.cycle, "disconnected", None), self.server_send
        if has_left is not True and (short := self.short):
            kind, head = message["type"], self.head
            if head is None:
                if (
                    kind == "http.response.start"
                    and (message["status"] < 400 or self._is_plain_error(message["status"]))
                    and not _may_stream(message)
                ):
                    self.head = message
                    return self._send_head(message) if has_left is None else send(message)
            elif kind == "http.response.body" and not message.get("more_body"):
                # First, so that a client that has its response finds the seat free.
                outcome, self.short = OUTCOMES[head["status"]], 0
                if answer := exit_quick(self.guard._handle, short, outcome):
                    self.guard._ended(answer)
                return send(message)
        return self.exchange().send(message)

    def _is_plain_error(self, status: int) -> bool:
        return status < 500 and TURNED_AWAY_KEY not in self.request[1]

    async def _send_head(self, message: Message) -> None:
        """A server with no record of the request tells of a client that has left by an error."""
        try:
            await self.server_send(message)
        except OSError:
            self.exchange()._note_leaving(True)
            raise
