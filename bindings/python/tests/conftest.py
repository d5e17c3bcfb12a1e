import sys
import threading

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
def django_settings():
    import django
    from django.conf import settings

    settings.configure(ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    django.setup()
