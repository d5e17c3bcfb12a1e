import sys
import threading
from contextlib import ExitStack

import pytest
from support import Dependency

import resilience


@pytest.fixture
def clock():
    return resilience.ManualClock()


@pytest.fixture
def guard_with(clock):
    """Makes the guard of "work" on the manual clock, given each kind of rule's settings."""

    def make(resource="work", **kinds):
        rules = [resilience.Rule(kind, resource=resource, **kinds[kind]) for kind in kinds]
        return resilience.Engine(rules, clock=clock, seed=1).guard(resource)

    return make


@pytest.fixture
def release():
    """An event for work to hang on. It is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def quick_switches():
    """Threads take turns at the GIL often, so they race more and wait less."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture
def dependency():
    with Dependency() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture(scope="session")
def django_settings(tmp_path_factory):
    import django
    from django.conf import settings

    file = tmp_path_factory.mktemp("django") / "db.sqlite3"
    options = {"init_command": "PRAGMA synchronous = OFF"}
    databases = {
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": file, "OPTIONS": options}
    }
    # Only the models of an installed application have reverse relations.
    settings.configure(
        ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None, DATABASES=databases, INSTALLED_APPS=["support"]
    )
    django.setup()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=[False, True], ids=["own", "wrapped"])
def is_wrapped(request):
    return request.param


@pytest.fixture(params=["flask_site", "django_site", "async_django_site", "fastapi_site"])
def site(request, stack, is_wrapped):
    """Serves `handler` at /work, and gives a function that makes a request."""
    import sites

    serve = getattr(sites, request.param)
    return lambda engine, handler, **options: serve(stack, engine, handler, is_wrapped, **options)
