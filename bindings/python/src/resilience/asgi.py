"""ASGI middleware, for FastAPI, Starlette and the like, on asyncio.

app.add_middleware(resilience.asgi.Middleware, engine=engine, routes=["/search"])
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from ._abi import NEUTRAL, SUCCESS
from ._aio import take_turn
from ._context import CHAIN, current_chain
from ._errors import EngineError
from ._inbound import Gate, Response, Visit, problem_response
from ._permit import outcome_of

__all__ = ["Middleware", "Response", "problem_response"]

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Application: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_BODY_MESSAGES = {"http.response.body", "http.response.pathsend", "http.response.zerocopysend"}


async def _send(response: Response, send: Send) -> None:
    headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in response.headers]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": response.body})


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and f"{path}/".startswith(f"{root}/") else path


class Middleware(Gate[Application, Scope]):
    """Guards each HTTP request to an ASGI application until its body ends."""

    @staticmethod
    def _peer_address(scope: Scope, /) -> str:
        return client[0] if (client := scope.get("client")) else ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if resource := self._resource and self._resource(scope):
            try:
                guard = await self._guards.get_async(resource)
            except EngineError as error:
                return await _send(self._refuse_unguarded(resource, error), send)
        elif found := self._routes.find(scope["method"], _route_path(scope)):
            guard = found
        else:
            return await self.app(scope, receive, send)
        visit = self._admit(guard, scope)
        if not isinstance(visit, Visit):
            return await _send(visit, send)
        if visit.permit._wait_ns:
            await take_turn(visit.permit)
        return await self._serve(visit, scope, receive, send)

    async def _serve(self, visit: Visit, scope: Scope, receive: Receive, send: Send) -> None:
        # Whatever comes of a client's leaving is neutral, or any client could open a breaker.
        has_left = False

        async def watch_receive() -> Message:
            nonlocal has_left
            message = await receive()
            has_left = has_left or message["type"] == "http.disconnect"
            return message

        async def watch_send(message: Message) -> None:
            nonlocal has_left
            if message["type"] == "http.response.start":
                visit.status = message["status"]
            # A server may report a disconnection as soon as it has the whole response.
            outcome = NEUTRAL if has_left else SUCCESS
            try:
                await send(message)
            except OSError:
                has_left = True
                raise
            if message["type"] in _BODY_MESSAGES and not message.get("more_body"):
                visit.end(outcome)

        token = CHAIN.set(visit.chain)
        try:
            await self.app(scope, watch_receive, watch_send)
        except BaseException as error:
            visit.end(NEUTRAL if has_left else outcome_of(error))
            raise
        finally:
            visit.end(NEUTRAL)
            # The collector closes an abandoned coroutine from whatever context it runs in.
            if current_chain() is visit.chain:
                CHAIN.reset(token)
