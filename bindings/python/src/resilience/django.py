"""Guards a Django project, under WSGI or ASGI. Each route is a resource, such as "/orders/<id>/".

MIDDLEWARE = ["resilience.django.Middleware", ...]
RESILIENCE = {"engine": resilience.Engine("rules.toml", shared="shop")}
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache, partial, wraps
from itertools import chain, islice
from typing import Any, cast

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.module_loading import import_string

from ._abi import END_CLIENT_LEFT, END_IGNORED
from ._context import CHAIN
from ._errors import EngineClosed, Rejected
from ._http.disconnects import WsgiVisit
from ._http.django_router import template_of, templates
from ._http.errors import has_client_left
from ._http.inbound import Gate
from ._http.protocol import Response, problem_response
from ._http.streams import HeldHead, Message, Send
from ._http.visit import Visit
from ._http.waits import Upload, has_upload

__all__ = ["Middleware", "Response", "problem_response"]


def _response(response: Response | None) -> HttpResponse | None:
    if response is None:
        return None
    return HttpResponse(response.body, status=response.status, headers=dict(response.headers))


def _route_of(request: Any) -> tuple[str, str, str | None]:
    match = request.resolver_match
    return request.method, request.path_info, match and template_of(match)


async def _async_chunks(visit: Visit, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while True:
        token = CHAIN.set(visit.chain)
        try:
            chunk = await anext(body, None)
        except Exception as error:
            visit.end(error)
            raise
        finally:
            CHAIN.reset(token)
        if chunk is None:
            visit.end()
            return
        visit.pause()
        yield chunk
        visit.resume()


def _hold(visit: Visit, response: Any) -> bool:
    """Ends the visit with the response's body, and tells whether that is still to be made."""
    visit.status = response.status_code
    for name, value in visit.headers:
        response.headers.setdefault(name, value)
    if visit.permit is None or not response.streaming:
        visit.end()
    elif getattr(response, "file_to_stream", None) is not None:
        # Wrapping its content would keep the server from using `sendfile`.
        response._resource_closers.append(visit.end)
        visit.pause()
    else:
        wrap = _async_chunks if response.is_async else Visit.chunks
        response.streaming_content = wrap(visit, response.streaming_content)
        response._resource_closers.append(visit.cut_short)
        return True
    return False


def _raising(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error


@cache
def _hold_heads() -> None:
    """Has Django's ASGI handler send a guarded stream's head with its first chunk.

    A middleware cannot start the stream itself. Beside a sync one, it runs in a thread or a task
    that ends before the stream does.
    """
    send_response = ASGIHandler.send_response

    @wraps(send_response)
    async def send_held(handler: ASGIHandler, response: Any, send: Send) -> None:
        if (answer_for := getattr(response, "_resilience_answer", None)) is None:
            await send_response(handler, response, send)
            return
        held: HeldHead | None = None

        async def send_in_turn(message: Message) -> None:
            nonlocal held
            if held is None:
                held = HeldHead(message, send)
            else:
                await held.release()
                await send(message)

        try:
            await send_response(handler, response, send_in_turn)
        except Exception as error:
            if not (held and held.take() and (answer := answer_for(error))):
                raise
            # A browser shows a page only those answers that the outer middleware lets it see.
            for name, value in response.items():
                if name.lower().startswith("access-control-"):
                    answer[name] = value
            await send_response(handler, answer, send)
        finally:
            if held:
                held.take()

    ASGIHandler.send_response = send_held


class Middleware(Gate[HttpRequest]):
    """Guards each request once Django has routed it, just before its view.

    The setting RESILIENCE holds "engine", which may be a dotted path, and any options of
    `resilience.wsgi.Middleware`. Its functions are given the request.
    """

    sync_capable = async_capable = True
    _takes_all_routes = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        options = dict(getattr(settings, "RESILIENCE", {}))
        if "engine" not in options:
            raise ImproperlyConfigured('set RESILIENCE = {"engine": resilience.Engine(...)}')
        engine = options.pop("engine")
        super().__init__(import_string(engine) if isinstance(engine, str) else engine, **options)
        _hold_heads()
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        # Django would move a plain function to a thread, where a wait holds up other requests.
        self.process_view = self._admit_async if self._is_async else self._admit
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> HttpResponseBase | Awaitable[HttpResponseBase]:
        if self._is_async:
            return self._call_async(request)
        visit = request._resilience_visit = WsgiVisit(request.META)
        outer = visit.chain
        if has_upload(request.META) and hasattr(request, "_stream"):
            request._stream = Upload(visit, request._stream)
        try:
            response = self._get_response(request)
            if visit.ending is None and visit.has_left():
                visit.ending = END_CLIENT_LEFT
            if request.resolver_match is None:
                response = self._admit(request) or response
        except BaseException as error:
            visit.end(error)
            raise
        finally:
            CHAIN.set(outer)
        if _hold(visit, response) and self._needs_start(request, response):
            return self._start(visit, response)
        return cast("HttpResponseBase", response)

    async def _call_async(self, request: Any) -> HttpResponseBase:
        visit = request._resilience_visit = Visit()
        outer = visit.chain
        try:
            response = await self._get_response(request)
            if request.resolver_match is None:
                response = await self._admit_async(request) or response
        except BaseException as error:
            visit.end(error)
            raise
        finally:
            CHAIN.set(outer)
        if _hold(visit, response) and self._needs_start(request, response):
            return await sync_to_async(self._start)(visit, response)
        return cast("HttpResponseBase", response)

    def _needs_start(self, request: Any, response: Any) -> bool:
        """Whether a stream's first chunk must be made now. Under ASGI its head is held instead."""
        if isinstance(request, ASGIRequest):
            response._resilience_answer = partial(self.process_exception, request)
            return False
        # A WSGI server reads an async stream whole. The test client, with this mark, may never.
        return not (response.is_async and hasattr(request, "_dont_enforce_csrf_checks"))

    def _start(self, visit: Visit, response: Any) -> HttpResponseBase:
        """The response, or the answer to a refusal that came in place of its first chunk."""
        try:
            chunks = iter(response)
            response.streaming_content = chain(list(islice(chunks, 1)), chunks)
        except Exception as error:
            if answer := _response(self._answer_for(visit, error)):
                answer._resource_closers += response._resource_closers
                return answer
            response.streaming_content = _raising(error)
        return cast("HttpResponseBase", response)

    def process_exception(self, request: Any, error: Exception) -> HttpResponse | None:
        """Answers a refusal that came out of a view as one."""
        if has_client_left(error):
            request._resilience_visit.ending = END_IGNORED
        return _response(self._answer_for(request._resilience_visit, error))

    def _templates(self) -> Iterator[str]:
        return templates()

    def _addresses(self, request: HttpRequest, /) -> tuple[str, str]:
        return request.META.get("REMOTE_ADDR") or "", request.META.get(self._wsgi_header, "")

    def _shared(self, request: HttpRequest, /) -> Any:
        return getattr(request, "scope", request.META)

    def _admit(self, request: Any, *_: object) -> HttpResponse | None:
        return _response(self._enter(request._resilience_visit, request, *_route_of(request)))

    async def _admit_async(self, request: Any, *_: object) -> HttpResponse | None:
        try:
            await self._begin_async(request._resilience_visit, request, *_route_of(request))
        except (Rejected, EngineClosed) as error:
            return _response(self._turn_away(request._resilience_visit, error))
        return None
