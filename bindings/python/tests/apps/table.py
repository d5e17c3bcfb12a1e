"""The server that tests/http/check.py puts its cases to. Usage: table.py FRAMEWORK SERVER [FD]"""

import asyncio
import logging
import os
import socket
import sys
import time

import resilience

engine = resilience.Engine(os.environ["RULES"], os.environ.get("SEGMENT"))
inner = engine.guard("inner")
PROXIES = ["127.0.0.1"]
OPTIONS = {"trusted_proxies": PROXIES, "exempt": ["/items/free", "/metrics"]}
CHUNKS, PAUSE_SECONDS = 100, 0.02


def chunks():
    for _ in range(CHUNKS):
        yield b"chunk"
        time.sleep(PAUSE_SECONDS)


async def async_chunks():
    for _ in range(CHUNKS):
        yield b"chunk"
        await asyncio.sleep(PAUSE_SECONDS)


def hold():
    """Answers a little after a call of "release"."""
    engine.guard("holding").allow()
    while not engine.guard("release").stats().admitted:
        time.sleep(PAUSE_SECONDS)
    time.sleep(0.1)
    return 200, "held"


# Each takes its route's parameters, and gives a status and a body, which is None for the stream.
HANDLERS = {
    "/limited": lambda: (200, "limited"),
    "/items/free": lambda: (200, "free"),
    "/items/{id}": lambda id: (200, "item"),
    "/status/{code}": lambda code: (int(code), ""),
    "/broken": lambda: (500, ""),
    "/raise": lambda: 1 / 0,
    "/inner": inner(lambda: (200, "inner")),
    "/stream": lambda: (200, None),
    "/slow": lambda: time.sleep(0.3) or (200, "slow"),
    "/held": hold,
    "/metrics": lambda: (200, engine.prometheus()),
}


def angled(route):
    return route.replace("{", "<").replace("}", ">")


def on_flask(_):
    import flask

    import resilience.flask

    def view(**parameters):
        status, body = HANDLERS[flask.request.endpoint](**parameters)
        return chunks() if body is None else body, status

    app = flask.Flask("table")
    for route in HANDLERS:
        app.add_url_rule(angled(route), route, view)
    resilience.flask.protect(app, engine, **OPTIONS)
    return app


def on_django(is_async):
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse, StreamingHttpResponse
    from django.urls import path

    def view(request, **parameters):
        status, body = HANDLERS[request.resolver_match.url_name](**parameters)
        if body is None:
            return StreamingHttpResponse(async_chunks() if is_async else chunks())
        return HttpResponse(body, status=status)

    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=tuple(path(angled(route[1:]), view, name=route) for route in HANDLERS),
        MIDDLEWARE=["resilience.django.Middleware"],
        RESILIENCE={"engine": engine, **OPTIONS},
    )
    return get_asgi_application() if is_async else get_wsgi_application()


def on_fastapi(_):
    import fastapi
    from fastapi.responses import PlainTextResponse, StreamingResponse

    import resilience.starlette

    def handle(request: fastapi.Request):
        status, body = HANDLERS[request.scope["route"].path](**request.path_params)
        return (
            StreamingResponse(async_chunks()) if body is None else PlainTextResponse(body, status)
        )

    app = fastapi.FastAPI()
    # This hides the server's own `receive` and `send` from what is inside it.
    app.middleware("http")(lambda request, call_next: call_next(request))
    for route in HANDLERS:
        app.get(route)(handle)
    resilience.starlette.protect(app, engine, **OPTIONS)
    return app


def answer_by_hand(path):
    """A router that overlooks spare slashes."""
    first, *rest = [*filter(None, path.split("/"))] or [""]
    if handler := HANDLERS.get("/".join(["", first, *rest])):
        return handler(*rest[: handler.__code__.co_argcount])
    route = {"items": "/items/{id}", "status": "/status/{code}"}.get(first)
    return HANDLERS[route](*rest) if route and len(rest) == 1 else (404, "")


def on_nothing(is_async):
    import resilience.asgi
    import resilience.wsgi

    def wsgi_app(environ, start_response):
        status, body = answer_by_hand(environ["PATH_INFO"])
        start_response(f"{status} Words", [])
        return chunks() if body is None else [body.encode()]

    async def asgi_app(scope, receive, send):
        status, body = await asyncio.to_thread(answer_by_hand, scope["path"])
        await send({"type": "http.response.start", "status": status})
        if body is None:
            async for chunk in async_chunks():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": (body or "").encode()})

    kind, app = (resilience.asgi, asgi_app) if is_async else (resilience.wsgi, wsgi_app)
    return kind.Middleware(app, engine, routes=list(HANDLERS), **OPTIONS)


def serve(app, server, listener):
    if server == "uvicorn":
        import uvicorn

        uvicorn.run(app, fd=listener.fileno(), proxy_headers=False, lifespan="off", log_config=None)
    elif server == "waitress":
        import waitress

        waitress.serve(app, sockets=[listener], clear_untrusted_proxy_headers=False)
    else:
        from gunicorn.app.base import BaseApplication

        class Gunicorn(BaseApplication):
            def load_config(self):
                settings = {
                    "bind": f"fd://{listener.fileno()}",
                    "threads": 4,
                    "loglevel": "critical",
                }
                for name, value in (settings | {"control_socket_disable": True}).items():
                    self.cfg.set(name, value)

            def load(self):
                return app

        Gunicorn().run()


if __name__ == "__main__":
    logging.disable()
    framework, server, *descriptor = sys.argv[1:]
    if descriptor:
        listener = socket.socket(fileno=int(*descriptor))
    else:
        listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
    serve(globals()[f"on_{framework}"](server == "uvicorn"), server, listener)
