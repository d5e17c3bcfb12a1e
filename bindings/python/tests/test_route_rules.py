"""Which rules and exemptions cover a framework's route."""

import asyncio
from functools import partial

import fastapi
import flask
import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import include, path
from sites import DJANGO_MIDDLEWARE, django_project
from support import call_asgi, call_wsgi, counts

import resilience.flask
import resilience.starlette
from resilience import Engine, Rule, asgi, wsgi

pytestmark = pytest.mark.usefixtures("django_settings")


def test_a_known_route_follows_a_change_of_the_rules(site, is_wrapped):
    engine = Engine([Rule("limit", resource="/work", rate="3/h", per="key")])
    request = site(engine, str)
    assert [request().status for _ in range(4)] == [200, 200, 200, 429]
    engine.load([Rule("access", resource="GET /work", allow=["nobody"])])
    assert request().status == (200 if is_wrapped else 403)


NAMES = ["site", "GET /work", "/work"]


@pytest.fixture(params=["flask", "fastapi", "django", "async django"])
def site_in_a_site(request, stack):
    """Serves /work under a middleware for its routes, inside one for the whole service."""

    def serve(engine, **options):
        if request.param == "flask":
            app = flask.Flask("site")
            app.get("/work")(lambda: "")
            resilience.flask.protect(app, engine, **options)
        elif request.param == "fastapi":
            app = fastapi.FastAPI()
            app.get("/work")(lambda: "")
            resilience.starlette.protect(app, engine, **options)
        else:
            view, settings = path("work", lambda _: HttpResponse()), {"engine": engine, **options}
            django_project(stack, view, MIDDLEWARE=[DJANGO_MIDDLEWARE], RESILIENCE=settings)
            app = WSGIHandler() if request.param == "django" else ASGIHandler()
        if request.param in ("flask", "django"):
            app = wsgi.Middleware(app, engine, default="site", **options)
            return lambda: call_wsgi(app, "/work")
        app = asgi.Middleware(app, engine, default="site", **options)
        return lambda: asyncio.run(call_asgi(app, "/work"))

    return serve


@pytest.mark.parametrize("names", [NAMES, ["/work"]], ids=len)
def test_each_resource_is_inbound_and_system_rules_count_a_request_once(site_in_a_site, names):
    rules = [Rule("limit", resource=name, rate="9/h") for name in names]
    rules += [Rule("limit", pattern=".*", rate="0/s", outbound_only=True)]
    request = site_in_a_site(Engine([*rules, Rule("system", max_rate="3/h")]))
    assert [request().status for _ in range(4)] == [200, 200, 200, 503]


@pytest.mark.parametrize("tightest", NAMES)
def test_the_quota_that_is_sent_is_the_tightest_of_all_resources(site_in_a_site, tightest):
    rules = [Rule("limit", resource=it, rate="2/h" if it == tightest else "9/h") for it in NAMES]
    request = site_in_a_site(Engine(rules), quota_headers="legacy")
    assert [request().headers["x-ratelimit-remaining"] for _ in range(3)] == ["1", "0", "0"]


@pytest.mark.parametrize("wait", [{}, {"queue": 1, "max_wait": "1ms"}], ids=["full", "waited"])
@pytest.mark.parametrize("per", [{}, {"per": "key"}], ids=["shared", "keyed"])
@pytest.mark.parametrize("earlier", NAMES[:2])
def test_a_request_that_a_later_resource_refuses_uses_up_nothing(
    site_in_a_site, earlier, per, wait
):
    rules = [Rule("limit", resource=earlier, rate="2/h", **per), Rule("system", max_rate="3/h")]
    engine = Engine([*rules, Rule("bulkhead", resource="/work", max=1, **wait)])
    request = site_in_a_site(engine)
    with engine.guard("/work").enter():
        assert [request().status for _ in range(4)] == [503] * 4
    assert counts(engine.guard(earlier)) == {"cancelled": 4}
    assert [request().status for _ in range(3)] == [200, 200, 429]


@pytest.mark.parametrize("options", [{}, {"key": lambda _: ("ann", 7), "origin": lambda _: "web"}])
def test_a_later_limit_leaves_the_earlier_ones_as_they_were(site_in_a_site, options):
    pers = ["key", "origin"] if options else ["key"]
    rules = [Rule("limit", resource=it, rate="1/h", per=per) for it in NAMES[:2] for per in pers]
    engine = Engine([*rules, Rule("limit", resource="/work", rate="0/s")])
    request = site_in_a_site(engine, **options)
    assert [request().status for _ in range(3)] == [429] * 3
    assert [counts(engine.guard(name)) for name in NAMES[:2]] == [{"cancelled": 3}] * 2


def test_a_refusal_inside_a_handler_stays_charged(site, is_wrapped):
    name = "/work" if is_wrapped else "GET /work"
    engine = Engine(
        [Rule("limit", resource=name, rate="2/h"), Rule("breaker", resource="db", force="open")]
    )
    request = site(engine, engine.guard("db").enter)
    assert [request().status for _ in range(3)] == [503, 503, 429]


def test_an_exemption_wins_over_the_resource_function(site, guard_with):
    engine = guard_with("free", limit={"rate": "0/s"}).engine
    assert site(engine, str, resource=lambda _: "free")().status == 429
    assert site(engine, str, resource=lambda _: "free", exempt=["/work"])().status == 200


@pytest.mark.parametrize("framework", ["flask", "fastapi"])
def test_an_exempt_path_of_a_known_route_stays_exempt(framework):
    engine = Engine([Rule("limit", pattern="/items/.*", rate="0/s")])
    if framework == "flask":
        app = flask.Flask("site")
        app.get("/items/<id>")(lambda id: "")
        resilience.flask.protect(app, engine, exempt=["/items/free"])
        request = partial(call_wsgi, app)
    else:
        app = fastapi.FastAPI()
        app.get("/items/{id}")(lambda id: "")
        resilience.starlette.protect(app, engine, exempt=["/items/free"])
        request = lambda path_: asyncio.run(call_asgi(app, path_))  # noqa: E731
    statuses = [request(f"/items/{id}").status for id in (1, 2, 3, "free", "freed")]
    assert statuses == [429, 429, 429, 200, 429]


def test_routes_splits_a_route_by_method_in_any_spelling():
    engine, app = Engine(), flask.Flask("site")
    app.route("/orders/<int:number>", methods=["GET", "POST"])(lambda number: "")
    app.get("/orders/<name>", endpoint="by_name")(lambda name: "")
    options = {"routes": ["POST /orders/{id}"], "exempt": ["GET /orders/<int:id>"]}
    resilience.flask.protect(app, engine, **options)
    for method, path_ in [("POST", "/orders/1"), ("GET", "/orders/1"), ("GET", "/orders/new")]:
        call_wsgi(app, path_, method)
    admitted = {row["name"]: row["admitted"] for row in engine.stats()["resources"]}
    assert admitted == {"POST /orders/{id}": 1, "/orders/<name>": 1, "http": 0}


@pytest.fixture(params=["flask", "django", "fastapi"])
def shop(request, stack):
    """Serves /in/7 by a route with a converter and /in/new by one without. Gives their names."""

    def serve(engine):
        if request.param == "fastapi":
            app, inner = fastapi.FastAPI(), fastapi.APIRouter()
            for route in ("/{id:int}", "/{name}"):
                inner.get(route)(lambda: "")
            app.include_router(inner, prefix="/in")
            resilience.starlette.protect(app, engine)
            return lambda path_: asyncio.run(call_asgi(app, path_)), "/in/{id:int}", "/in/{name}"
        routes = "/in/<int:id>", "/in/<name>"
        if request.param == "flask":
            app = flask.Flask("site")
            for route in routes:
                app.add_url_rule(route, route, lambda **_: "")
            resilience.flask.protect(app, engine)
        else:
            views = [path(route[4:], lambda _, **__: HttpResponse()) for route in routes]
            settings = {"MIDDLEWARE": [DJANGO_MIDDLEWARE], "RESILIENCE": {"engine": engine}}
            django_project(stack, path("in/", include(views)), **settings)
            app = WSGIHandler()
        return partial(call_wsgi, app), *routes

    return serve


def test_a_rule_covers_its_route_in_any_spelling(shop):
    engine = Engine()
    get, by_number, _ = shop(engine)
    names = ["/in/{id}", "GET /in/{id}", "/in/<int:number>", by_number]
    for name in names:
        engine.load([Rule("limit", resource=name, rate="2/h"), *bulkheads(names)])
        assert [get("/in/7").status for _ in range(3)] == [200, 200, 429], name
    assert [engine.guard(name).stats().succeeded for name in names] == [8] * 4
    assert sum(engine.guard(name).stats().in_flight for name in names) == 0


def bulkheads(names):
    return [Rule("bulkhead", resource=name, max=1) for name in names]


def test_a_rule_that_names_one_route_exactly_leaves_its_sibling_alone(shop):
    engine = Engine()
    get, _, by_name = shop(engine)
    engine.load([Rule("limit", resources=[by_name, "POST /in/{id}"], rate="0/s")])
    assert [get("/in/7").status, get("/in/new").status] == [200, 429]


def test_a_subtree_covers_the_routes_under_it(shop):
    engine = Engine()
    get, *_ = shop(engine)
    for name, statuses in [("/in/", [200, 429]), ("GET /in/", [200, 429]), ("/", [200, 200])]:
        engine.load([Rule("limit", resources=[name, "POST /in/", "/i/"], rate="1/h")])
        assert [get("/in/7").status, get("/in/new").status] == statuses, name


def test_a_route_that_ends_in_a_slash_is_no_subtree():
    app = flask.Flask("site")
    for route in ("/in/", "/in/new"):
        app.add_url_rule(route, route, str)
    resilience.flask.protect(app, Engine([Rule("limit", resource="/in/", rate="0/s")]))
    assert [call_wsgi(app, path_).status for path_ in ("/in/", "/in/new")] == [429, 200]


@pytest.mark.parametrize("entrance", ["/in/<int:id>", "/in/{id}", "GET /in/{id}", "/in/"])
def test_an_entrance_may_be_any_name_of_the_route(entrance):
    engine = Engine([Rule("limit", resource="db", entrance=entrance, rate="0/s")])
    app = flask.Flask("site")
    for route in ("/in/<int:id>", "/out/<int:id>"):
        app.add_url_rule(route, route, lambda id: ("", 200 if engine.guard("db").allow() else 418))
    resilience.flask.protect(app, engine)
    assert [call_wsgi(app, path_).status for path_ in ("/in/7", "/out/7")] == [418, 200]


def test_rules_may_spell_one_entrance_with_its_method_and_without():
    engine = Engine(
        [
            Rule("limit", resource="db", entrance="/in", rate="0/s"),
            Rule("limit", resource="mail", entrance="POST /in", rate="0/s"),
        ]
    )

    def view():
        return " ".join(name for name in ("db", "mail") if engine.guard(name).allow())

    app = flask.Flask("site")
    app.add_url_rule("/in", "in", view, methods=["GET", "POST"])
    resilience.flask.protect(app, engine)
    client = app.test_client()
    assert [client.get("/in").text, client.post("/in").text] == ["mail", ""]


def test_a_django_route_is_one_resource_in_every_language(stack):
    engine = Engine()
    middleware = ["django.middleware.locale.LocaleMiddleware", DJANGO_MIDDLEWARE]
    patterns = i18n_patterns(path("login", lambda _: HttpResponse()))
    django_project(stack, *patterns, MIDDLEWARE=middleware, RESILIENCE={"engine": engine})
    assert [call_wsgi(WSGIHandler(), f"/{code}/login").status for code in ("en", "fr")] == [200] * 2
    assert counts(engine.guard("/login")) == {"succeeded": 2}


@pytest.mark.parametrize("is_wrapped", [False])
def test_a_rule_may_name_one_method_of_a_route(site):
    both = ["GET /work", "GET /other"]
    engine = Engine([Rule("limit", resource="/work", rate="2/h")])
    get = site(engine, str)
    engine.load([Rule("limit", resource="POST /work", rate="0/s")], source="later")
    assert get().status == 200
    engine.load([Rule("access", resources=both, allow=["nobody"])], source="later")
    assert get().status == 403
    engine.load([Rule("bulkhead", resources=both, max=1)], source="later")
    assert [get().status for _ in range(2)] == [200, 429]
    assert counts(engine.guard("/work")) == {"succeeded": 2, "refused": 1}
    assert counts(engine.guard("GET /work")) == {"succeeded": 1, "cancelled": 1, "refused": 1}


@pytest.mark.parametrize("is_wrapped", [False])
@pytest.mark.parametrize(
    ("pattern", "statuses"),
    [("GET /w.*", [200, 200, 429]), ("POST /w.*", [200] * 3), (".*", [200, 200, 429])],
)
def test_a_pattern_may_name_a_method_and_is_passed_once(site, pattern, statuses):
    engine = Engine([Rule("limit", pattern=pattern, rate="2/h")])
    get = site(engine, str)
    assert [get().status for _ in range(3)] == statuses
    names = {row["name"] for row in engine.stats()["resources"]}
    assert ("GET /work" in names) == pattern.startswith("GET")


def test_a_rule_on_a_route_that_is_not_listed_says_so_once(site, is_wrapped, caplog):
    engine = Engine([Rule("limit", resources=["/work", "db"], rate="9/s")])
    request = site(engine, str)
    assert [request().status, request().status, caplog.messages] == [200, 200, []]
    for source in ("first", "second"):
        engine.load([Rule("bulkhead", resource="POST /login", max=1)], source=source)
        assert request().status == 200
    assert caplog.text.count("['POST /login']: list them") == is_wrapped
