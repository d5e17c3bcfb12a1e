"""The time that a server waits for its client is not its handler's."""

import asyncio
import io
from wsgiref.util import FileWrapper, setup_testing_defaults

import fastapi
import flask
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.urls import path
from fastapi.responses import StreamingResponse
from sites import DJANGO_MIDDLEWARE, django_project
from support import call_wsgi, counts

import resilience.flask
import resilience.starlette
from resilience import Engine, Rule, wsgi

pytestmark = pytest.mark.usefixtures("django_settings")

NAMES = "/work", "POST /work"
# What the handler takes itself, and how that counts under the timeout.
OWN_TIMES = pytest.mark.parametrize(("own_s", "ending"), [(0.5, "succeeded"), (2, "timed_out")])


@pytest.fixture
def engine(clock):
    return Engine([Rule("timeout", resource=name, after="1s") for name in NAMES], clock=clock)


def check(engine, own_s, ending):
    for guard in map(engine.guard, NAMES):
        assert counts(guard) == {ending: 1}
        assert guard.quantile(0.5) == pytest.approx(own_s, abs=own_s / 10)


def wsgi_app(framework, stack, engine, view):
    """`view` takes the request's form, and gives text, an iterator or a file."""
    if framework == "flask":
        app = flask.Flask("site")

        @app.post("/work")
        def work():
            body = view(flask.request.form)
            return flask.send_file(body, "text/plain") if isinstance(body, io.IOBase) else body

        resilience.flask.protect(app, engine)
        return app
    django_site(stack, engine, view)
    return WSGIHandler()


def django_site(stack, engine, view):
    def work(request):
        body = view(request.POST)
        if isinstance(body, io.IOBase):
            return FileResponse(body)
        return HttpResponse(body) if isinstance(body, str) else StreamingHttpResponse(body)

    settings = {"MIDDLEWARE": [DJANGO_MIDDLEWARE], "RESILIENCE": {"engine": engine}}
    django_project(stack, path("work", work), **settings)


@OWN_TIMES
@pytest.mark.parametrize("framework", ["flask", "django"])
def test_a_slow_upload_under_wsgi(framework, own_s, ending, stack, engine, clock):
    class Slow(io.RawIOBase):
        left = b"name=ann"

        def readinto(self, buffer):
            clock.advance(60)
            buffer[: len(self.left)], size, self.left = self.left, len(self.left), b""
            return size

    def view(form):
        left = resilience.remaining()
        clock.advance(own_s)
        return f"{form['name']} {left}"

    upload = {"wsgi.input": Slow(), "CONTENT_LENGTH": "8"}
    upload["CONTENT_TYPE"] = "application/x-www-form-urlencoded"
    app = wsgi_app(framework, stack, engine, view)
    assert call_wsgi(app, "/work", "POST", **upload).body == b"ann 1.0"
    check(engine, own_s, ending)


@OWN_TIMES
@pytest.mark.parametrize("is_file", [False, True], ids=["stream", "file"])
@pytest.mark.parametrize("framework", ["flask", "django"])
def test_a_slow_reader_under_wsgi(framework, is_file, own_s, ending, stack, engine, clock):
    def parts():
        for _ in range(2):
            clock.advance(own_s / 2)
            yield b"part"

    def view(_):
        return io.BytesIO(b"".join(parts())) if is_file else parts()

    environ = {"PATH_INFO": "/work", "REQUEST_METHOD": "POST", "wsgi.file_wrapper": FileWrapper}
    setup_testing_defaults(environ)
    body = wsgi_app(framework, stack, engine, view)(environ, lambda *_: None)
    assert b"".join(clock.advance(60) or part for part in body) == b"partpart"
    body.close()
    check(engine, own_s, ending)


@OWN_TIMES
@pytest.mark.parametrize("framework", ["fastapi", "django"])
def test_a_slow_upload_and_reader_under_asgi(framework, own_s, ending, stack, engine, clock):
    async def parts():
        for _ in range(2):
            # The framework is listening for the client's leaving meanwhile.
            await asyncio.sleep(0)
            clock.advance(own_s / 2)
            yield b"part"

    if framework == "django":
        django_site(stack, engine, lambda _: parts())
        app = ASGIHandler()
    else:
        app = fastapi.FastAPI()

        @app.post("/work")
        async def work(request: fastapi.Request):
            assert await request.body() == b"ab"
            return StreamingResponse(parts())

        resilience.starlette.protect(app, engine)
    uploads, got = [{"body": b"a", "more_body": True}, {"body": b"b"}], []

    async def receive():
        if not uploads:
            await asyncio.Event().wait()
        clock.advance(60)
        return {"type": "http.request"} | uploads.pop(0)

    async def send(message):
        if message.get("body"):
            clock.advance(60)
            got.append(message["body"])

    scope = {"type": "http", "path": "/work", "method": "POST", "headers": [], "query_string": b""}
    asyncio.run(app(scope | {"client": ("127.0.0.1", 1)}, receive, send))
    assert got == [b"part", b"part"]
    check(engine, own_s, ending)


def test_an_upload_is_still_a_file(engine):
    def app(environ, start_response):
        with environ["wsgi.input"] as upload:
            assert isinstance(upload, io.IOBase) and next(upload) == b"name\n"
            start_response("200 OK", [])
            return list(upload)

    upload = {"wsgi.input": io.BytesIO(b"name\nann\nbob"), "CONTENT_LENGTH": "12"}
    assert call_wsgi(wsgi.Middleware(app, engine), "/", "POST", **upload).body == b"ann\nbob"
    assert upload["wsgi.input"].closed
