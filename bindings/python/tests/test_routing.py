"""Over random routes and paths, the resource that is charged is the route whose handler ran."""

import asyncio
import random
import re
from types import ModuleType

import fastapi
import flask
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.test import override_settings
from django.urls import include, path
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Match, Mount, Route
from support import call_asgi, call_wsgi

import resilience.flask
import resilience.starlette
from resilience import Engine, asgi, wsgi
from resilience._context import current_chain

SEEDS, PATHS = range(8), 50
WORDS = ["a", "b", "7", "é"]
METHODS = ["GET", "GET", "POST", "HEAD"]

pytestmark = pytest.mark.usefixtures("django_settings")


class Site:
    """Random routes, whose handlers note their own template and the resource that was charged."""

    def __init__(self, seed, is_listed):
        self.chance, self.is_listed = random.Random(seed), is_listed
        self.engine, self.templates, self.served = Engine(), [], []

    def template(self, spell, prefix=""):
        kinds = self.chance.choices([*WORDS, "str", "int"], k=self.chance.randint(1, 2))
        kinds += ["path"] * (self.chance.random() < 0.15)
        parts = [kind if kind in WORDS else spell(kind, f"p{n}") for n, kind in enumerate(kinds)]
        own = "/" + "/".join(parts) + "/" * (self.chance.random() < 0.2)
        self.templates.append(prefix + own)
        return own

    def note(self, template):
        self.served.append((template, current_chain().entrance.decode()))

    def paths(self):
        for _ in range(PATHS):
            parts = self.chance.choices(
                [*WORDS * 4, "", "x", "in", "in"], k=self.chance.randint(1, 3)
            )
            end = self.chance.choice(["", "", "", "/", "\n"])
            yield self.chance.choice(METHODS), "/" + "/".join(parts) + end

    def check(self, call):
        for method, path_ in self.paths():
            call(method, path_)
        assert [pair for pair in self.served if pair[0] != pair[1]] == []
        return len(self.served)


def angled(kind, name):
    return f"<{name}>" if kind == "str" else f"<{kind}:{name}>"


def braced(kind, name):
    return f"{{{name}}}" if kind == "str" else f"{{{name}:{kind}}}"


def on_flask(site):
    app, blueprint = flask.Flask("site"), flask.Blueprint("in", "site", url_prefix="/in")
    app.url_map.strict_slashes = site.chance.random() < 0.5
    for number, (owner, prefix) in enumerate([(app, "")] * 8 + [(blueprint, "/in")] * 3):
        own = site.template(angled, prefix)
        view = lambda whole=prefix + own, **_: site.note(whole) or ""  # noqa: E731
        owner.add_url_rule(own, str(number), view, methods=[site.chance.choice(METHODS)])
    app.register_blueprint(blueprint)
    if site.is_listed:
        app.wsgi_app = wsgi.Middleware(app.wsgi_app, site.engine, routes=site.templates)
    else:
        resilience.flask.protect(app, site.engine)
    return site.check(lambda method, path_: call_wsgi(app, path_, method))


def on_django(site, is_async):
    def patterns(prefix, count):
        for _ in range(count):
            own = site.template(angled, prefix)
            yield path(
                own[1:], lambda _, whole=prefix + own, **__: site.note(whole) or HttpResponse()
            )

    urls = ModuleType("urls")
    urls.urlpatterns = [*patterns("", 4), path("in/", include([*patterns("/in", 3)]))]
    urls.urlpatterns += patterns("", 4)
    ours = [] if site.is_listed else ["resilience.django.Middleware"]
    settings = {"MIDDLEWARE": ours, "RESILIENCE": {"engine": site.engine}}
    with override_settings(ROOT_URLCONF=urls, FORCE_SCRIPT_NAME="/app", **settings):
        app, kind = (ASGIHandler(), asgi) if is_async else (WSGIHandler(), wsgi)
        if site.is_listed:
            app = kind.Middleware(app, site.engine, routes=site.templates)
        if not is_async:
            return site.check(lambda method, path_: call_wsgi(app, path_, method))
        with asyncio.Runner() as loop:
            return site.check(
                lambda method, path_: loop.run(call_asgi(app, f"/app{path_}", method))
            )


def endpoint(site, whole):
    async def handle(request: fastapi.Request):
        site.note(whole)
        return Response()

    return handle


def check_starlette(site, app, root=""):
    if site.is_listed:
        app = asgi.Middleware(app, site.engine, routes=site.templates)
    else:
        resilience.starlette.protect(app, site.engine)
    with asyncio.Runner() as loop:
        return site.check(lambda method, path_: loop.run(call_asgi(app, root + path_, method)))


def on_starlette(site):
    def routes(prefix, count):
        for _ in range(count):
            own = site.template(braced, prefix)
            yield Route(own, endpoint(site, prefix + own), methods=[site.chance.choice(METHODS)])

    table = [*routes("", 4), Mount("/in", routes=[*routes("/in", 3)]), *routes("", 4)]
    return check_starlette(site, Starlette(routes=table))


def on_fastapi(site):
    def fill(owner, prefix, count):
        for _ in range(count):
            own, methods = site.template(braced, prefix), [site.chance.choice(METHODS)]
            owner.add_api_route(own, endpoint(site, prefix + own), methods=methods)
        return owner

    app = fill(fastapi.FastAPI(root_path="/api"), "", 3)
    outer = fill(fastapi.APIRouter(), "/a", 2)
    outer.include_router(fill(fastapi.APIRouter(), "/a/b", 2), prefix="/b")
    app.include_router(outer, prefix="/a")
    app.mount("/in", fill(fastapi.FastAPI(), "/in", 3))
    return check_starlette(site, fill(app, "", 3), "/api")


class ByMethodOnly(Route):
    """A route that its expression tells nothing about."""

    def matches(self, scope):
        return (Match.FULL, {}) if scope["method"] == "POST" else (Match.NONE, {})


@pytest.mark.parametrize("change", ["add", "include", "replace", "custom", "anchor"])
def test_a_change_to_the_routes_is_seen_at_once(change):
    site, app, router = Site(0, False), fastapi.FastAPI(), fastapi.APIRouter()
    app.include_router(router)
    app.post("/a/{id}")(endpoint(site, "/a/{id}"))
    resilience.starlette.protect(app, site.engine)
    for _ in range(3):
        asyncio.run(call_asgi(app, "/a/b", "POST"))
    new = Route("/{x}/b", endpoint(site, "/{x}/b"), methods=["POST"])
    if change == "include":
        router.post(new.path)(new.endpoint)
    elif change == "replace":
        app.router.routes = [new]
    elif change == "custom":
        new = ByMethodOnly("/z", endpoint(site, "/z"), methods=["POST"])
    elif change == "anchor":
        # Older releases of Starlette end an expression like this.
        new = Route("/a/b", endpoint(site, "/a/b"), methods=["POST"])
        new.path_regex = re.compile("^/a/b$")
    if change not in ("include", "replace"):
        app.router.routes.insert(0, new)
    asyncio.run(call_asgi(app, "/a/b\n" if change == "anchor" else "/a/b", "POST"))
    assert site.served[2:] == [("/a/{id}", "/a/{id}"), (new.path, new.path)]


FRAMEWORKS = {
    "flask": on_flask,
    "django-wsgi": lambda site: on_django(site, False),
    "django-asgi": lambda site: on_django(site, True),
    "starlette": on_starlette,
    "fastapi": on_fastapi,
}


@pytest.mark.parametrize("is_listed", [False, True], ids=["own", "listed"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_resource_is_the_route_whose_handler_ran(framework, is_listed):
    served = sum(FRAMEWORKS[framework](Site(seed, is_listed)) for seed in SEEDS)
    assert served > len(SEEDS) * PATHS / 10
