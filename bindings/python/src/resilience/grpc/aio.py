"""Interceptors for `grpc.aio`, which do what those of `resilience.grpc` do.

server = grpc.aio.server(interceptors=[resilience.grpc.aio.ServerInterceptor(engine)])
channel = grpc.aio.insecure_channel(target, interceptors=client_interceptors(engine))
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from grpc.aio import AioRpcError, Metadata

from .._abi import END_CANCELLED, END_IGNORED
from .._aio import sleep
from .._call import Keys
from .._engine import Engine
from .._errors import Rejected, Timeout
from .._hooks import Function
from .._http.outbound import at_once
from .._http.waits import AsyncContext, AsyncMessages
from ._client import Client, Sent
from ._server import Counters, Served, Server, shared_counters, with_behaviour
from ._status import code_of, trailers_of

__all__ = ["ServerInterceptor", "client_interceptors"]


class ServerInterceptor(Server, grpc.aio.ServerInterceptor):
    """Like `resilience.grpc.ServerInterceptor`."""

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        """Wraps the handler of one call."""
        with shared_counters() as counters:
            handler = await continuation(details)
        wrap = partial(self._wrap_async, details.method, counters)
        return handler and with_behaviour(handler, wrap)

    def _wrap_async(
        self,
        method: str,
        counters: Counters,
        behave: Function,
        takes_stream: bool,
        gives_stream: bool,
    ) -> Any:
        # Each call has a task of its own, and so a context that needs no restoring.
        async def begin(call: Served) -> None:
            call.has_answered = takes_stream
            await self._begin_async(call, call.context, "POST", method, method)

        def run(call: Served, request: Any, context: Any) -> Any:
            request = AsyncMessages(call, request) if takes_stream else request
            return behave(
                request, AsyncContext(call, context) if takes_stream or gives_stream else context
            )

        async def coroutine(request: Any, context: Any) -> Any:
            call = Served(self._engine, context, counters)
            try:
                await begin(call)
                # A stream that is written to the context gives no sign of flowing.
                call.has_answered |= gives_stream
                response = await run(call, request, context)
            except BaseException as error:
                if (status := call.settle(error)) is None:
                    raise
                return await context.abort(*status)
            call.settle(None)
            return response

        async def generator(request: Any, context: Any) -> AsyncIterator[Any]:
            call = Served(self._engine, context, counters)
            try:
                await begin(call)
                async for response in run(call, request, context):
                    call.has_answered = True
                    call.pause()
                    yield response
                    call.resume()
            except BaseException as error:
                if (status := call.settle(error)) is None:
                    raise
                await context.abort(*status)
            else:
                call.settle(None)

        # gRPC tells by these same tests how to run a handler.
        if inspect.isasyncgenfunction(behave):
            return generator
        if inspect.iscoroutinefunction(behave):
            return coroutine
        return self._wrap(method, counters, behave, takes_stream, gives_stream)


class _Refused(Rejected, AioRpcError):
    pass


class _Late(Timeout, AioRpcError):
    _has_begun = False


def _unsent(error: Rejected | Timeout) -> AioRpcError:
    """An error of ours that is one of gRPC's too."""
    both: AioRpcError
    if isinstance(error, Rejected):
        both, code, trailers = _Refused.__new__(_Refused), code_of(error), trailers_of(error)
        both._source = error._source
    else:
        both, code, trailers = _Late.__new__(_Late), grpc.StatusCode.DEADLINE_EXCEEDED, ()
    AioRpcError.__init__(both, code, Metadata(), Metadata(*trailers), str(error))
    both.args = error.args
    return both


async def _requests(attempt: Sent, source: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """Like `Sent.requests`."""
    attempt.rest()
    async for request in source:
        attempt.resume()
        yield request
        attempt.rest()
    attempt.resume()


class _Client(Client):
    _is_upload = False

    async def _start(
        self, send: Function, details: Any, request: Any, number: int, cause: Exception | None
    ) -> tuple[Sent, Any]:
        attempt = Sent(await self._guards.get_async(self._resource_of(details)), number)
        try:
            await attempt.begin_async(self._details(details), cause)
        except (Rejected, Timeout) as error:
            raise _unsent(error) from cause
        try:
            if self._is_upload:
                requests: Function = (
                    _requests if isinstance(request, AsyncIterable) else Sent.requests
                )
                request = requests(attempt, request)
            return attempt, await send(details._replace(timeout=attempt.time_allowed()), request)
        except BaseException as error:
            attempt.report(END_IGNORED if isinstance(error, Exception) else END_CANCELLED)
            raise

    async def _start_stream(self, send: Function, details: Any, request: Any) -> tuple[Sent, Any]:
        with self._scope(details):
            attempt, call = await self._start(send, details, request, 1, None)

        def settle(done: Any) -> None:
            attempt.settle(at_once(done.code()), at_once(done.trailing_metadata()))

        settle(call) if call.done() else call.add_done_callback(settle)
        return attempt, call

    async def _stream(self, send: Function, details: Any, request: Any) -> Any:
        attempt, call = await self._start_stream(send, details, request)

        async def responses() -> AsyncIterator[Any]:
            attempt.resume()
            async for response in call:
                attempt.rest()
                yield response
                attempt.resume()

        attempt.rest()
        return responses()


class _UnaryUnary(_Client, grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, send: Function, details: Any, request: Any) -> Any:
        with self._scope(details):
            attempt, call = await self._start(send, details, request, 1, None)
            while True:
                try:
                    await call
                except AioRpcError as error:
                    pause_ns = attempt.settle(error.code(), error.trailing_metadata(), True)
                    if pause_ns is None:
                        return call
                    await sleep(self._engine, pause_ns)
                    number = attempt.number + 1
                    attempt, call = await self._start(send, details, request, number, error)
                except BaseException:
                    attempt.report(END_CANCELLED)
                    raise
                else:
                    attempt.finish()
                    return call


class _StreamUnary(_Client, grpc.aio.StreamUnaryClientInterceptor):
    _is_upload = True

    async def intercept_stream_unary(self, send: Function, details: Any, requests: Any) -> Any:
        return (await self._start_stream(send, details, requests))[1]


class _UnaryStream(_Client, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream: Any = _Client._stream


class _StreamStream(_Client, grpc.aio.StreamStreamClientInterceptor):
    intercept_stream_stream: Any = _Client._stream


def client_interceptors(
    engine: Engine,
    *,
    resource: Callable[[Any], str] | None = None,
    key: Callable[[Any], Keys] | None = None,
) -> list[Any]:
    """Like `resilience.grpc.ClientInterceptor`. A channel needs one for each kind of call."""
    kinds = _UnaryUnary, _UnaryStream, _StreamUnary, _StreamStream
    return [kind(engine, resource=resource, key=key) for kind in kinds]
