"""One handler, served by each framework with our middleware in place."""

import asyncio
from types import ModuleType

import fastapi
import flask
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse, StreamingHttpResponse
from django.test import override_settings
from django.urls import path
from fastapi.responses import PlainTextResponse, StreamingResponse
from support import call_asgi, call_wsgi

import resilience.flask
import resilience.starlette
from resilience import asgi, wsgi

DJANGO_MIDDLEWARE = "resilience.django.Middleware"


def flask_site(stack, engine, handler, is_wrapped, **options):
    app = flask.Flask("site")
    app.get("/work")(lambda: handler())
    app.errorhandler(Exception)(lambda _: ("broken", 500))
    if is_wrapped:
        app.wsgi_app = wsgi.Middleware(app.wsgi_app, engine, routes=["/work"], **options)
    else:
        resilience.flask.protect(app, engine, **options)
    return lambda: call_wsgi(app, "/work")


def django_project(stack, *urlpatterns, **settings):
    urls = ModuleType("urls")
    urls.urlpatterns = urlpatterns
    stack.enter_context(override_settings(ROOT_URLCONF=urls, **settings))


def django_site(stack, engine, handler, is_wrapped, is_async=False, **options):
    def view(_):
        body = handler()
        return HttpResponse(body) if isinstance(body, str) else StreamingHttpResponse(body)

    ours = [] if is_wrapped else [DJANGO_MIDDLEWARE]
    settings = {"engine": engine, **options}
    django_project(stack, path("work", view), MIDDLEWARE=ours, RESILIENCE=settings)
    app, kind = (ASGIHandler(), asgi) if is_async else (WSGIHandler(), wsgi)
    if is_wrapped:
        app = kind.Middleware(app, engine, routes=["/work"], **options)
    return lambda: asyncio.run(call_asgi(app, "/work")) if is_async else call_wsgi(app, "/work")


def async_django_site(*arguments, **options):
    return django_site(*arguments, is_async=True, **options)


def fastapi_site(stack, engine, handler, is_wrapped, **options):
    app = fastapi.FastAPI()

    @app.get("/work")
    def work():
        body = handler()
        return PlainTextResponse(body) if isinstance(body, str) else StreamingResponse(body)

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    if is_wrapped:
        app = asgi.Middleware(app, engine, routes=["/work"], **options)
    else:
        resilience.starlette.protect(app, engine, **options)
    return lambda: asyncio.run(call_asgi(app, "/work"))
