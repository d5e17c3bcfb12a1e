"""The gRPC interceptors, between real servers and clients on loopback."""

import asyncio
import gc
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
from grpc import StatusCode
from support import counts, eventually

import resilience
import resilience.grpc
import resilience.grpc.aio
from resilience import Engine, Rejected, Rule
from resilience._http.visit import Visit

KINDS = ["unary_unary", "unary_stream", "stream_unary", "stream_stream"]
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def method_of(kind):
    return f"/test.Work/{kind}"


class Handlers(grpc.GenericRpcHandler):
    """Each kind of method calls `work(context)`, which may give a code to abort with."""

    def __init__(self, work, is_async):
        self.work, self.is_async = work, is_async

    def service(self, details):
        # grpc.aio can report INTERNAL to a client that writes after the server has answered.
        def unary(request, context):
            list(request)
            if isinstance(result := self.work(context), StatusCode):
                context.abort(result, "aborted")
            return str(result).encode()

        def stream(request, context):
            yield unary(request, context)

        async def async_unary(request, context):
            while not isinstance(request, bytes) and await context.read() is not grpc.aio.EOF:
                pass
            if isinstance(result := await asyncio.to_thread(self.work, context), StatusCode):
                await context.abort(result, "aborted")
            return str(result).encode()

        async def async_stream(request, context):
            yield await async_unary(request, context)

        kind = details.method.rpartition("/")[2]
        pair = (async_unary, async_stream) if self.is_async else (unary, stream)
        return getattr(grpc, f"{kind}_rpc_method_handler")(pair[kind.endswith("stream")])


@pytest.fixture(scope="module")
def run():
    """Runs a coroutine on the one loop that gRPC uses."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def serve(run):
    """Starts a server, which is guarded if it is given an engine, and gives its address."""

    def start(work, engine=None, style="blocking", layers=1, **options):
        handlers = [Handlers(work, style == "async")]
        if style == "blocking":
            count = layers if engine else 0
            ours = [resilience.grpc.ServerInterceptor(engine, **options) for _ in range(count)]
            server = grpc.server(ThreadPoolExecutor(4), handlers, ours)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            stack.callback(server.stop, 0)
            return f"127.0.0.1:{port}"

        async def start_async():
            ours = [resilience.grpc.aio.ServerInterceptor(engine, **options) for _ in range(layers)]
            server = grpc.aio.server(ThreadPoolExecutor(4), handlers, ours)
            port = server.add_insecure_port("127.0.0.1:0")
            await server.start()
            stack.callback(lambda: run(server.stop(0)))
            return f"127.0.0.1:{port}"

        return run(start_async())

    with ExitStack() as stack:
        yield start


def call(address, kind, engine=None, **options):
    with grpc.insecure_channel(address, NO_PROXY) as channel:
        if engine:
            channel = grpc.intercept_channel(channel, resilience.grpc.ClientInterceptor(engine))
        request = iter([b""]) if kind.startswith("stream") else b""
        answer = getattr(channel, kind)(method_of(kind))(request, **options)
        return b"".join(answer) if kind.endswith("stream") else answer


async def call_async(address, kind, engine, **options):
    ours = resilience.grpc.aio.client_interceptors(engine)
    async with grpc.aio.insecure_channel(address, NO_PROXY, interceptors=ours) as channel:
        request = iter([b""]) if kind.startswith("stream") else b""
        answer = getattr(channel, kind)(method_of(kind))(request, **options)
        return (
            b"".join([part async for part in answer]) if kind.endswith("stream") else await answer
        )


def error_of(function, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        function(*arguments, **options)
    return raised.value


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["blocking", "async", "plain handlers under aio"])
def style(request):
    return request.param


@pytest.fixture(params=["blocking", "async"])
def client(request, run):
    if request.param == "blocking":
        return call
    return lambda *arguments, **options: run(call_async(*arguments, **options))


def test_system_rules_count_a_call_once_under_two_interceptors(serve, style, kind):
    address = serve(lambda _: "done", Engine([Rule("system", max_rate="2/h")]), style, layers=2)
    assert [call(address, kind) for _ in range(2)] == [b"done"] * 2
    assert error_of(call, address, kind).code() == StatusCode.UNAVAILABLE


@pytest.mark.parametrize("kind", ["stream_unary", "stream_stream"])
@pytest.mark.parametrize(("own_s", "ending"), [(0.5, "succeeded"), (2, "timed_out")])
def test_a_client_that_is_slow_to_send_is_not_the_handlers_time(
    serve, style, kind, own_s, ending, guard_with, clock, monkeypatch
):
    guard, is_waiting = guard_with(method_of(kind), timeout={"after": "1s"}), threading.Event()
    pause = Visit.pause
    monkeypatch.setattr(Visit, "pause", lambda visit: (pause(visit), is_waiting.set()))

    def requests():
        assert is_waiting.wait(10)
        clock.advance(60)
        yield b""

    address = serve(lambda _: clock.advance(own_s), guard.engine, style)
    with grpc.insecure_channel(address, NO_PROXY) as channel:
        assert list(getattr(channel, kind)(method_of(kind))(requests()))
    eventually(lambda: counts(guard))
    assert counts(guard) == {ending: 1}


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
@pytest.mark.parametrize(("is_slow", "ending"), [(True, "cancelled"), (False, "timed_out")])
def test_a_callers_slow_requests_are_not_the_servers_time(serve, run, is_async, is_slow, ending):
    """On the real clock, since gRPC keeps the deadline."""
    engine, is_over = Engine([Rule("timeout", pattern=".*", after="300ms")]), threading.Event()
    address, kind = serve(lambda _: is_over.wait(10)), "stream_unary"

    def requests():
        while is_slow and not is_over.wait(0.1):
            yield b""

    async def requests_later():
        while is_slow and not await asyncio.to_thread(is_over.wait, 0.1):
            yield b""

    def send():
        with grpc.insecure_channel(address, NO_PROXY) as channel:
            channel = grpc.intercept_channel(channel, resilience.grpc.ClientInterceptor(engine))
            channel.stream_unary(method_of(kind))(requests())

    async def send_later():
        ours = resilience.grpc.aio.client_interceptors(engine)
        async with grpc.aio.insecure_channel(address, NO_PROXY, interceptors=ours) as channel:
            await channel.stream_unary(method_of(kind))(requests_later())

    error = error_of(lambda: run(send_later()) if is_async else send())
    is_over.set()
    assert error.code() == StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: counts(engine.guard(method_of(kind))))
    assert counts(engine.guard(method_of(kind))) == {ending: 1}


def test_a_call_that_an_inner_interceptor_refuses_uses_up_nothing(serve, style, kind):
    rules = [Rule("limit", resource="outer", rate="1/h", per="key")]
    engine = Engine([*rules, Rule("bulkhead", resource="inner", max=1)])
    names = itertools.cycle(["outer", "inner"])
    address = serve(lambda _: "done", engine, style, layers=2, resource=lambda _: next(names))
    with engine.guard("inner").enter():
        assert error_of(call, address, kind).code() == StatusCode.UNAVAILABLE
        eventually(lambda: not engine.guard("outer").stats().in_flight)
    assert counts(engine.guard("outer")) == {"cancelled": 1}
    assert call(address, kind) == b"done"
    assert error_of(call, address, kind).code() == StatusCode.RESOURCE_EXHAUSTED


def test_a_server_counts_each_code_however_it_is_set(serve, style, kind):
    steps = [
        (lambda _: StatusCode.NOT_FOUND, StatusCode.NOT_FOUND),
        (lambda _: StatusCode.UNAVAILABLE, StatusCode.UNAVAILABLE),
        (lambda context: context.set_code(StatusCode.UNAVAILABLE), StatusCode.UNAVAILABLE),
        (lambda _: 1 / 0, StatusCode.UNKNOWN),
        (lambda _: inner.enter(), StatusCode.RESOURCE_EXHAUSTED),
        (lambda _: inner.protect(within=0)(str)(), StatusCode.DEADLINE_EXCEEDED),
    ]
    engine, pending = Engine([Rule("limit", resource="inner", rate="0/s")]), iter(steps)
    inner, address = engine.guard("inner"), serve(lambda c: next(pending)[0](c), engine, style)
    assert [error_of(call, address, kind).code() for _ in steps] == [code for _, code in steps]
    guard = engine.guard(method_of(kind))
    eventually(lambda: not guard.stats().in_flight)
    assert counts(guard) == {"succeeded": 1, "failed": 3, "cancelled": 2}


def test_a_server_refuses_with_the_reasons_code(serve, style, kind, clock):
    engine, method = Engine(clock=clock), method_of(kind)
    address = serve(lambda _: 42, engine, style, trusted_proxies=["127.0.0.1"])
    engine.load([Rule("limit", resource=method, rate="1/2s", burst=1, per="key")])
    assert (
        call(address, kind) == call(address, kind, metadata=[("x-forwarded-for", "::2")]) == b"42"
    )
    refusal = error_of(call, address, kind)
    assert refusal.code() is StatusCode.RESOURCE_EXHAUSTED
    assert dict(refusal.trailing_metadata())["grpc-retry-pushback-ms"] == "2000"
    engine.load([Rule("access", resource=method, allow=["ops"])])
    assert error_of(call, address, kind).code() is StatusCode.PERMISSION_DENIED
    engine.load([Rule("system", max_in_flight=0)])
    assert error_of(call, address, kind).code() is StatusCode.UNAVAILABLE
    assert call(serve(lambda _: 42, engine, style, exempt=[method]), kind) == b"42"


def test_the_deadline_is_carried_over(serve, style, client, kind):
    engine = Engine([Rule("timeout", resource=method_of(kind), after="100s")])
    address = serve(lambda _: resilience.remaining(), Engine(), style)
    assert 60 < float(client(address, kind, engine)) < 102
    assert 20 < float(client(address, kind, engine, timeout=50)) < 52
    assert call(address, kind) == b"None"


def test_a_client_counts_each_code_and_its_refusal_is_a_grpc_error(serve, client, kind):
    codes = [StatusCode.NOT_FOUND, StatusCode.RESOURCE_EXHAUSTED, StatusCode.UNAVAILABLE]
    engine = Engine([Rule("breaker", resource=method_of(kind), error_count=1, open_for="1h")])
    pending = iter([42, *codes])
    address = serve(lambda _: next(pending))
    assert client(address, kind, engine) == b"42"
    assert [error_of(client, address, kind, engine).code() for _ in codes] == codes
    refusal = error_of(client, address, kind, engine)
    assert isinstance(refusal, Rejected)
    assert (refusal.reason, refusal.code()) == ("breaker", StatusCode.UNAVAILABLE)
    guard = engine.guard(method_of(kind))
    assert counts(guard) == {"succeeded": 2, "cancelled": 1, "failed": 1, "refused": 1}


def test_only_a_unary_call_is_retried(serve, client, kind, guard_with, clock):
    def busy(context):
        context.set_trailing_metadata([("grpc-retry-pushback-ms", "7000")])
        return StatusCode.RESOURCE_EXHAUSTED

    retry = {"attempts": 3, "backoff": "1s", "jitter": False}
    engine = guard_with(method_of(kind), retry=retry).engine
    pending = iter([lambda _: StatusCode.UNAVAILABLE, busy, lambda _: 42])
    address = serve(lambda context: next(pending)(context))
    if kind == "unary_unary":
        assert client(address, kind, engine) == b"42" and clock.now == 8
    else:
        assert error_of(client, address, kind, engine).code() is StatusCode.UNAVAILABLE


@pytest.mark.parametrize("end", ["answer", "refusal", "deadline", "callback"])
def test_a_future_is_retried_too(serve, guard_with, clock, release, end):
    retry, rate = {"attempts": 3, "backoff": "1min", "jitter": False}, 2 + (end != "refusal")
    guard = guard_with(method_of("unary_unary"), retry=retry, limit={"rate": f"{rate}/day"})
    pending, results = iter([StatusCode.UNAVAILABLE, StatusCode.UNAVAILABLE, 42]), []
    with grpc.insecure_channel(serve(lambda _: release.wait() and next(pending)), NO_PROXY) as own:
        channel = grpc.intercept_channel(own, resilience.grpc.ClientInterceptor(guard.engine))
        with guard.engine.deadline(100 if end == "deadline" else 1000):
            future = channel.unary_unary(guard.resource).future(b"")
        with pytest.raises(grpc.FutureTimeoutError):
            future.result(0)
        if end == "callback":
            future = future.add_done_callback(lambda done: results.append(done.result()))
            gc.collect()
        release.set()
        if end == "answer":
            assert (future.result(), future.code(), future.done()) == (b"42", StatusCode.OK, True)
        elif end == "refusal":
            assert isinstance(error_of(future.result), Rejected)
            assert future.code() is StatusCode.RESOURCE_EXHAUSTED
        elif end == "deadline":
            assert future.exception().code() is StatusCode.UNAVAILABLE and clock.now == 60
        else:
            assert eventually(lambda: results) == [b"42"]
    assert (guard.stats().failed, guard.stats().in_flight) == (2, 0)


def test_a_future_that_is_cancelled_or_dropped_frees_its_seat(serve, guard_with, release):
    guard = guard_with(method_of("unary_unary"), retry={"attempts": 3})
    with grpc.insecure_channel(serve(lambda _: release.wait()), NO_PROXY) as own:
        channel = grpc.intercept_channel(own, resilience.grpc.ClientInterceptor(guard.engine))
        channel.unary_unary(guard.resource).future(b"")
        future = channel.unary_unary(guard.resource).future(b"")
        assert future.cancel() and future.cancelled() and future.code() is StatusCode.CANCELLED
        with pytest.raises(grpc.FutureCancelledError):
            future.result()
        eventually(lambda: counts(guard) == {"cancelled": 2})


def test_a_rules_timeout_counts_and_an_impatient_caller_does_not(serve, client, kind, release):
    address = serve(lambda _: release.wait())
    for rules, timeout, ending in [
        ([Rule("timeout", resource=method_of(kind), after="50ms")], None, "timed_out"),
        ([], 0.5, "cancelled"),
    ]:
        engine = Engine(rules)
        error = error_of(client, address, kind, engine, timeout=timeout)
        assert error.code() is StatusCode.DEADLINE_EXCEEDED
        assert counts(engine.guard(method_of(kind))) == {ending: 1}


@pytest.mark.parametrize("kind", ["unary_unary", "stream_stream"])
def test_a_caller_that_leaves_is_no_success_or_failure_of_the_server(serve, style, kind):
    def outlast(context):
        time.sleep(context.time_remaining() + 0.05)
        return StatusCode.INTERNAL

    engine = Engine()
    guard, address = engine.guard(method_of(kind)), serve(outlast, engine, style)
    assert error_of(call, address, kind, timeout=1).code() is StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: guard.stats().admitted and not guard.stats().in_flight)
    assert counts(guard) == {"cancelled": 1}


def test_a_future_keeps_its_seat_and_a_dropped_stream_frees_it(serve, release):
    engine = Engine()
    with grpc.insecure_channel(serve(lambda _: release.wait()), NO_PROXY) as channel:
        channel = grpc.intercept_channel(channel, resilience.grpc.ClientInterceptor(engine))
        future = channel.unary_unary(method_of("unary_unary")).future(b"")
        channel.unary_stream(method_of("unary_stream"))(b"")
        eventually(lambda: counts(engine.guard(method_of("unary_stream"))) == {"cancelled": 1})
        guard = engine.guard(method_of("unary_unary"))
        assert counts(guard) == {"in_flight": 1}
        release.set()
        assert future.result() == b"True" and counts(guard) == {"succeeded": 1}


def test_an_error_in_the_callers_own_stream_is_not_the_servers(serve):
    engine, method = Engine([]), method_of("stream_unary")
    with grpc.insecure_channel(serve(str), NO_PROXY) as plain:
        channel = grpc.intercept_channel(plain, resilience.grpc.ClientInterceptor(engine))
        error_of(channel.stream_unary(method), map(bytes.fromhex, ["00", "?"]))
    assert counts(engine.guard(method)) == {"cancelled": 1}
