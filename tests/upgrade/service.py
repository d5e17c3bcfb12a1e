"""A WSGI service that says which release it is, and how many seats each bulkhead gives it."""

import json
import os
from pathlib import Path

import resilience

engine = resilience.Engine("rules.toml", shared=os.environ["SEGMENT"])


def seats(resource):
    """Each request has a key of its own, so that requests do not take each other's seats."""
    guard, key, permits = engine.guard(resource), os.urandom(8).hex(), []
    try:
        while len(permits) < 10:
            permits.append(guard.enter(key=key))
    except resilience.Rejected:
        return len(permits)
    finally:
        for permit in permits:
            permit.cancel()
    return None


def app(_environ, start_response):
    found = {resource: seats(resource) for resource in "abc"}
    limited = {resource: count for resource, count in found.items() if count is not None}
    start_response("200 OK", [])
    return [json.dumps([Path.cwd().name, os.getpid(), limited]).encode()]
