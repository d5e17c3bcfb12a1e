"""The adapters for httpx, requests and aiohttp, against a server on loopback."""

import asyncio
import gc
import gzip
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from email.utils import formatdate
from functools import partial

import aiohttp
import httpx
import pytest
import requests
import urllib3
from support import counts, eventually

import resilience
import resilience.aiohttp
import resilience.httpx
import resilience.requests
from resilience import Engine, Rule
from resilience._http.outbound import Attempt

RETRY = {"attempts": 3, "backoff": "1s", "jitter": False}
CLIENT_ERRORS = (httpx.TransportError, requests.RequestException, aiohttp.ClientError)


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


def through_aiohttp(engine, method, url, body=None, on_headers=None, **options):
    async def chunks():
        for chunk in body:
            yield chunk

    async def main():
        session = resilience.aiohttp.protect(aiohttp.ClientSession(), engine, **options)
        # It would send a request again by itself, after a connection that was dropped.
        session._retry_connection = False
        data = body if isinstance(body, bytes | None) else chunks()
        async with session, session.request(method, url, data=data) as response:
            if on_headers:
                on_headers()
            return response.status, await response.text()

    return asyncio.run(main())


@pytest.fixture(params=[through_requests, through_httpx, through_async_httpx, through_aiohttp])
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
    dependency.script = ["stall", "cut", "cut"]

    def on_headers():
        seen.append(counts(guard))
        dependency.released.set()

    send(guard.engine, "GET", dependency.url, on_headers=on_headers)
    assert seen == [{"in_flight": 1}]
    for options in ({}, {"on_headers": list}):
        with pytest.raises(CLIENT_ERRORS):
            send(guard.engine, "GET", dependency.url, **options)
    assert counts(guard) == {"succeeded": 1, "failed": 2}


@pytest.mark.parametrize("on_headers", [None, list], ids=["whole", "streamed"])
def test_a_body_that_cannot_be_decoded_is_a_failure(send, guard_with, dependency, on_headers):
    guard, dependency.usual = guard_with(dependency.resource), (200, {"Content-Encoding": "gzip"})
    dependency.body = gzip.compress(b"42")
    assert send(guard.engine, "GET", dependency.url, on_headers=on_headers) == (200, "42")
    for body in (b"no gzip at all", dependency.body[:-8] + bytes(8)):
        dependency.body = body
        with pytest.raises((*CLIENT_ERRORS, httpx.DecodingError)):
            send(guard.engine, "GET", dependency.url, on_headers=on_headers)
    assert counts(guard) == {"succeeded": 1, "failed": 2}


@pytest.mark.parametrize("on_headers", [None, list], ids=["whole", "streamed"])
@pytest.mark.parametrize("trouble", ["hang", "stall", "trickle", "trickle_head"])
def test_a_timeout_rule_bounds_the_request(send, dependency, trouble, on_headers):
    engine = Engine([Rule("timeout", resource=dependency.resource, after="100ms")])
    dependency.usual = trouble
    with pytest.raises(CLIENT_ERRORS) as raised:
        send(engine, "GET", dependency.url, on_headers=on_headers)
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
        def send(self, *_, **__):
            pytest.fail("the request was admitted")

    request = requests.Request("GET", "http://user:secret@127.0.0.1:80/").prepare()
    with pytest.raises(resilience.Rejected):
        resilience.requests.Adapter(engine, Unused()).send(request)
    transport = resilience.httpx.Transport(engine, httpx.MockTransport(pytest.fail))
    with pytest.raises(resilience.Rejected):
        transport.handle_request(httpx.Request("GET", request.url))


def test_a_url_with_no_host_goes_by_its_scheme():
    engine, files = Engine(), httpx.MockTransport(lambda _: httpx.Response(200))
    client = resilience.httpx.protect(httpx.Client(transport=files), engine)
    assert client.send(httpx.Request("GET", "file:///notes")).status_code == 200
    assert counts(engine.guard("file:")) == {"succeeded": 1}


def test_a_429_counts_for_nothing(send, guard_with, dependency):
    guard, dependency.usual = guard_with(dependency.resource), 429
    assert send(guard.engine, "GET", dependency.url)[0] == 429
    assert counts(guard) == {"cancelled": 1}


def test_a_refusal_that_ends_the_retries_has_the_last_error(send, guard_with, dependency):
    guard = guard_with(dependency.resource, retry=RETRY, breaker={"consecutive_errors": 2})
    dependency.usual = "drop"
    with pytest.raises(resilience.Rejected) as raised:
        send(guard.engine, "GET", dependency.url)
    assert isinstance(raised.value.__cause__, CLIENT_ERRORS)


def test_a_slow_reader_uses_none_of_the_servers_time(send, guard_with, dependency, clock):
    guard, dependency.usual = guard_with(dependency.resource, timeout={"after": "1min"}), "stall"

    def on_headers():
        clock.advance(600)
        dependency.released.set()

    assert send(guard.engine, "GET", dependency.url, on_headers=on_headers) == (200, "42")
    assert counts(guard) == {"succeeded": 1}


def test_each_key_has_its_own_allowance(send, guard_with, dependency):
    engine = guard_with(dependency.resource, limit={"rate": "1/h", "per": "key"}).engine
    for method in ("GET", "PUT"):
        send(engine, method, dependency.url, key=lambda request: request.method)
    with pytest.raises(resilience.Rejected):
        send(engine, "GET", dependency.url, key=lambda request: request.method)


def one_connection_of_httpx(engine):
    limits = httpx.Limits(max_connections=1)
    client = httpx.Client(limits=limits, verify=False, trust_env=False, timeout=None)
    resilience.httpx.protect(client, engine)
    return lambda url: client.send(client.build_request("GET", url), stream=True)


def one_connection_of_requests(engine):
    session = resilience.requests.protect(requests.Session(), engine)
    session.trust_env = False
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
    return lambda url: session.get(url, stream=True)


@pytest.mark.parametrize("client", [one_connection_of_httpx, one_connection_of_requests])
def test_a_wait_for_our_own_pool_is_not_the_servers(
    client, guard_with, dependency, clock, monkeypatch
):
    guard = guard_with(dependency.resource, timeout={"after": "1min"})
    get = client(guard.engine)
    first, queued, join_pool = get(dependency.url), [], Attempt.join_pool
    monkeypatch.setattr(Attempt, "join_pool", lambda attempt: queued.append(join_pool(attempt)))
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(get, dependency.url)
        eventually(lambda: queued)
        clock.advance(600)
        first.close()
        second.result().close()
    assert counts(guard) == {"succeeded": 2}


@pytest.mark.parametrize("library", ["httpx", "aiohttp"])
def test_nor_is_a_wait_for_an_async_pool(library, guard_with, dependency, clock):
    guard = guard_with(dependency.resource, timeout={"after": "1min"})
    dependency.script = ["stall"]

    async def queue_behind(get, close):
        first = await get()
        second = asyncio.ensure_future(get())
        await asyncio.sleep(0.01)
        clock.advance(600)
        await asyncio.sleep(0.01)
        await close(first)
        await close(await second)

    async def with_httpx():
        limits = httpx.Limits(max_connections=1)
        client = httpx.AsyncClient(limits=limits, verify=False, trust_env=False, timeout=None)
        async with resilience.httpx.protect(client, guard.engine):
            request = partial(client.build_request, "GET", dependency.url)
            await queue_behind(lambda: client.send(request(), stream=True), httpx.Response.aclose)

    async def with_aiohttp():
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1))
        async with resilience.aiohttp.protect(session, guard.engine):
            get = partial(session.get, dependency.url, middlewares=())
            await queue_behind(get, lambda response: response.__aexit__(None, None, None))

    asyncio.run(with_httpx() if library == "httpx" else with_aiohttp())
    assert counts(guard) == {"succeeded": 2}


def test_httpx_keeps_its_proxies_and_none_gets_round_the_rules(dependency, monkeypatch):
    engine = Engine([Rule("limit", resource="127.0.0.1:9", rate="3/h", burst=3)])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    mounts = {"http://": httpx.HTTPTransport(proxy=dependency.url, verify=False)}
    clients = [
        resilience.httpx.protect(httpx.Client(proxy=dependency.url, verify=False), engine),
        resilience.httpx.protect(httpx.Client(mounts=mounts, verify=False), engine),
    ]
    monkeypatch.setenv("HTTP_PROXY", dependency.url)
    clients.append(httpx.Client(transport=resilience.httpx.Transport(engine)))
    assert [client.get("http://127.0.0.1:9/").text for client in clients] == ["42"] * 3
    assert [path for _, path, _ in dependency.requests] == ["http://127.0.0.1:9/"] * 3
    for client in clients:
        with pytest.raises(resilience.Rejected):
            client.get("http://127.0.0.1:9/")


def test_an_inner_adapter_keeps_working_and_its_retries_hide_nothing(guard_with, dependency):
    class TakesKeywords(requests.adapters.HTTPAdapter):
        def send(self, request, **options):
            return super().send(request, **options)

    guard, dependency.usual = guard_with(dependency.resource), 503
    session, retry = requests.Session(), urllib3.Retry(total=1, status_forcelist=[503])
    session.trust_env = False
    session.mount("http://", TakesKeywords(max_retries=retry))
    resilience.requests.protect(session, guard.engine)
    with pytest.raises(requests.exceptions.RetryError):
        session.get(dependency.url)
    assert session.get_adapter(dependency.url).max_retries is retry
    assert counts(guard) == {"failed": 1}


@pytest.mark.parametrize("status", [429, 503])
def test_a_throttle_holds_requests_back_until_retry_after(send, guard_with, dependency, status):
    engine = guard_with(dependency.resource, throttle={}).engine
    dependency.script = [(status, {"Retry-After": "30"})]
    assert send(engine, "GET", dependency.url)[0] == status
    with pytest.raises(resilience.Rejected, match=r"throttle.*retry after 30 s"):
        send(engine, "GET", dependency.url)


@pytest.mark.parametrize(
    ("step", "total", "expected"), [("drop", None, {"failed": 3}), ("hang", 1, {"timed_out": 1})]
)
def test_aiohttps_own_retry_and_total_add_no_attempt(guard_with, dependency, step, total, expected):
    guard, dependency.usual = guard_with(dependency.resource, retry=RETRY), step

    async def main():
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total))
        async with resilience.aiohttp.protect(session, guard.engine):
            await session.get(dependency.url)

    with pytest.raises((aiohttp.ServerDisconnectedError, TimeoutError)):
        asyncio.run(main())
    assert counts(guard) == expected


@pytest.mark.parametrize(("status", "ending"), [(200, "cancelled"), (500, "failed")])
@pytest.mark.parametrize("reads", [False, True], ids=["unread", "begun"])
@pytest.mark.parametrize("client", ["requests", "httpx", "async_httpx", "aiohttp"])
def test_a_response_that_is_dropped_frees_its_seat(
    client, reads, status, ending, guard_with, dependency
):
    guard, url = guard_with(dependency.resource), dependency.url
    dependency.usual, dependency.status = "stall", status

    # Each gives the body alone, which is all that a reader needs to keep.
    async def body_of_requests(stack):
        session = stack.enter_context(resilience.requests.protect(requests.Session(), guard.engine))
        session.trust_env = False
        return session.get(url, stream=True).iter_content(1)

    async def body_of_httpx(stack):
        plain = stack.enter_context(httpx.Client(verify=False, trust_env=False))
        session = resilience.httpx.protect(plain, guard.engine)
        return session.send(session.build_request("GET", url), stream=True).iter_bytes()

    async def body_of_async_httpx(stack):
        session = httpx.AsyncClient(verify=False, trust_env=False)
        stack.push_async_callback(resilience.httpx.protect(session, guard.engine).aclose)
        return (await session.send(session.build_request("GET", url), stream=True)).aiter_bytes()

    async def body_of_aiohttp(stack):
        session = await stack.enter_async_context(aiohttp.ClientSession())
        return (await resilience.aiohttp.protect(session, guard.engine).get(url)).content.iter_any()

    open_body = locals()[f"body_of_{client}"]

    async def main():
        async with AsyncExitStack() as stack:
            body = await open_body(stack)
            gc.collect()
            if reads:
                assert (await anext(body) if hasattr(body, "__anext__") else next(body)) == b"4"
            assert counts(guard) == {"in_flight": 1}
            del body
            # The loop closes an async generator in a later turn.
            for _ in range(10):
                gc.collect()
                if "in_flight" not in counts(guard):
                    break
                await asyncio.sleep(0)
            assert counts(guard) == {ending: 1}

    asyncio.run(main())
