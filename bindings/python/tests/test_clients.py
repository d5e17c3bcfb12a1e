"""The adapters for httpx and requests, against a server on loopback."""

import asyncio
import time
from email.utils import formatdate

import httpx
import pytest
import requests
from support import counts

import resilience
import resilience.httpx
import resilience.requests
from resilience import Engine, Rule

RETRY = {"attempts": 3, "backoff": "1s", "jitter": False}
CLIENT_ERRORS = (httpx.TransportError, requests.RequestException)


def through_requests(engine, method, url, body=None, on_headers=None, **options):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", resilience.requests.Adapter(engine, **options))
        with session.request(method, url, data=body, stream=bool(on_headers)) as response:
            if on_headers:
                on_headers()
            return response.status_code, response.text


def through_httpx(engine, method, url, body=None, on_headers=None, **options):
    # Loading certificates would take longer than the test.
    transport = resilience.httpx.Transport(engine, httpx.HTTPTransport(verify=False), **options)
    client = httpx.Client(transport=transport, timeout=None)
    with client, client.stream(method, url, content=body) as response:
        if on_headers:
            on_headers()
        return response.status_code, response.read().decode()


def through_async_httpx(engine, method, url, body=None, on_headers=None, **options):
    async def chunks():
        for chunk in body:
            yield chunk

    async def main():
        within = httpx.AsyncHTTPTransport(verify=False)
        transport = resilience.httpx.AsyncTransport(engine, within, **options)
        client = httpx.AsyncClient(transport=transport, timeout=None)
        content = body if isinstance(body, bytes | None) else chunks()
        async with client, client.stream(method, url, content=content) as response:
            if on_headers:
                on_headers()
            return response.status_code, (await response.aread()).decode()

    return asyncio.run(main())


@pytest.fixture(params=[through_requests, through_httpx, through_async_httpx])
def send(request):
    return request.param


def test_server_errors_open_the_hosts_breaker(send, guard_with, dependency):
    guard = guard_with(dependency.resource, breaker={"consecutive_errors": 2})
    dependency.script = [200, 404, 500, "drop"]
    statuses = [send(guard.engine, "GET", dependency.url)[0] for _ in range(3)]
    assert statuses == [200, 404, 500]
    with pytest.raises(CLIENT_ERRORS):
        send(guard.engine, "GET", dependency.url)
    with pytest.raises(resilience.Rejected, match="breaker"):
        send(guard.engine, "GET", dependency.url)
    assert counts(guard) == {"succeeded": 2, "failed": 2, "refused": 1}
    assert send(guard.engine, "GET", dependency.url, resource=lambda _: "other") == (200, "42")


def test_an_idempotent_request_is_retried_whole(send, guard_with, dependency, clock):
    guard = guard_with(dependency.resource, retry=RETRY, bulkhead={"max": 1})
    dependency.script = ["drop", 503]
    assert send(guard.engine, "PUT", dependency.url, b"body") == (200, "42")
    assert dependency.requests == [("PUT", "/", b"body")] * 3 and clock.now == 3
    dependency.usual = 503
    assert send(guard.engine, "GET", dependency.url) == (503, "42")
    assert counts(guard) == {"succeeded": 1, "failed": 5}


def test_nothing_else_is_retried(send, guard_with, dependency):
    engine = guard_with(dependency.resource, retry=RETRY).engine
    dependency.script = [503, 503, 500, "drop"]
    assert send(engine, "POST", dependency.url, b"charge")[0] == 503
    assert send(engine, "PUT", dependency.url, iter([b"once"]))[0] == 503
    assert send(engine, "GET", dependency.url)[0] == 500
    with pytest.raises(CLIENT_ERRORS):
        send(engine, "POST", dependency.url)
    assert len(dependency.requests) == 4


@pytest.mark.parametrize(
    ("header", "shortest", "longest"),
    [("7", 7, 7), ("date", 20, 50), ("soon", 1, 1), ("²", 1, 1), ("-3", 1, 1), ("9" * 400, 0, 0)],
    ids=lambda value: str(value)[:4],
)
def test_retry_after_sets_the_pause(send, guard_with, dependency, clock, header, shortest, longest):
    header = formatdate(time.time() + 50, usegmt=True) if header == "date" else header
    dependency.script = [(429, {"Retry-After": header})]
    status, _ = send(guard_with(dependency.resource, retry=RETRY).engine, "GET", dependency.url)
    assert shortest <= clock.now <= longest and status == (200 if longest else 429)


def test_the_permit_is_held_until_the_body_ends(send, guard_with, dependency):
    guard, seen = guard_with(dependency.resource), []
    dependency.script = [200, "cut", "cut"]
    send(guard.engine, "GET", dependency.url, on_headers=lambda: seen.append(counts(guard)))
    assert seen == [{"in_flight": 1}]
    for options in ({}, {"on_headers": list}):
        with pytest.raises(CLIENT_ERRORS):
            send(guard.engine, "GET", dependency.url, **options)
    assert counts(guard) == {"succeeded": 1, "failed": 2}


@pytest.mark.parametrize("trouble", ["hang", "stall"])
def test_a_timeout_rule_bounds_the_request(send, dependency, trouble):
    engine = Engine([Rule("timeout", resource=dependency.resource, after="100ms")])
    dependency.usual = trouble
    with pytest.raises(CLIENT_ERRORS) as raised:
        send(engine, "GET", dependency.url)
    assert isinstance(raised.value, resilience.Timeout)
    assert counts(engine.guard(dependency.resource)) == {"timed_out": 1}


def test_the_callers_deadline_bounds_it_and_counts_for_nothing(send, dependency):
    engine, dependency.usual = Engine(), "hang"
    with engine.deadline(0.2), pytest.raises(resilience.Timeout):
        send(engine, "GET", dependency.url)
    assert counts(engine.guard(dependency.resource)).keys() <= {"cancelled"}


def test_a_default_port_is_no_part_of_the_name():
    engine = Engine([Rule("limit", resource="127.0.0.1", rate="0/s")])

    class Unused(requests.adapters.HTTPAdapter):
        def send(self, *_):
            pytest.fail("the request was admitted")

    request = requests.Request("GET", "http://user:secret@127.0.0.1:80/").prepare()
    with pytest.raises(resilience.Rejected):
        resilience.requests.Adapter(engine, Unused()).send(request)
    transport = resilience.httpx.Transport(engine, httpx.MockTransport(pytest.fail))
    with pytest.raises(resilience.Rejected):
        transport.handle_request(httpx.Request("GET", request.url))
