"""Quotas: their figures, the true cost of a call, and the headers that tell clients."""

import json
import pickle
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from support import ROOT, eventually, serving

from resilience import Engine, Quota, Rejected, StalePermit

TOKENS = {"rate": "1000/min", "per": "key"}


def test_a_permit_a_refusal_and_a_look_give_the_same_figures(guard_with):
    guard = guard_with(limit=TOKENS)
    assert guard.quota(key="ann") == guard.quota(key="ann") == Quota(1000, 1000, 0)
    quota = guard.enter(key="ann", cost=900).quota
    assert quota[:2] == (1000, 100) and 60 <= quota.reset_after <= 75
    with pytest.raises(Rejected) as raised:
        guard.protect(key=str, cost=lambda _: 101)(len)("ann")
    assert pickle.loads(pickle.dumps(raised.value)).quota == guard.quota(key="ann") == quota


def test_there_is_no_quota_without_a_limit(guard_with):
    guard = guard_with(bulkhead={"max": 1})
    with guard as permit, pytest.raises(Rejected) as raised:
        guard.enter()
    assert permit.quota is raised.value.quota is guard.quota() is None
    assert not guard.reset(key="ann")


def test_the_true_cost_takes_the_place_of_the_guess(guard_with):
    guard = guard_with(limit=TOKENS)
    with guard.enter(key="ann", cost=50) as permit:
        for cost in (700, 20, 1500):
            permit.charge(cost)
            assert permit.quota.remaining == max(1000 - cost, 0)
        with pytest.raises(ValueError, match="cost must be from 0"):
            permit.charge(-1)
    with pytest.raises(StalePermit):
        permit.charge(1)
    assert not guard.allow(key="ann") and guard.allow(key="bob")
    assert guard.reset(key="ann")
    assert [guard.quota(key=key).remaining for key in ("ann", "bob")] == [1000, 999]


@pytest.fixture
def segment(tmp_path):
    """A segment whose agent has a Redis server of its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path, url = tmp_path / "segment", f"redis://127.0.0.1:{port}"
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    agent = [ROOT / "target/debug/resilience", "agent", "--listen=0", "--shared", path]
    with ExitStack() as stack:
        for command in (redis, [*agent, "--redis", url]):
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path)).kill)
        yield path


def test_the_gateway_sells_requests_and_tokens_to_each_key(segment, dependency):
    keys = json.dumps({"one": "ann", "two": "bob"})
    settings = {
        "RESILIENCE_SHARED": segment,
        "UPSTREAM_URL": dependency.url,
        "NO_PROXY": "*",
    }
    command = "uvicorn --fd {fd} --log-level warning --workers 2 app:app"
    command += " --timeout-worker-healthcheck 120"
    dependency.body = json.dumps({"usage": {"total_tokens": 4000}}).encode()
    with (
        serving(command, ROOT / "examples/gateway", API_KEYS=keys, **settings) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):

        def complete(key):
            headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
            return client.post("/v1/completions", json={"prompt": "Hello"}, headers=headers)

        assert complete("wrong").status_code == 401
        # Keys have their whole allowance once the agent has heard from Redis.
        with Engine(shared=segment, attach_only=True) as engine:
            guards = [engine.guard("/v1/completions"), engine.guard("tokens")]
            eventually(lambda: [it.quota(key="ann").remaining for it in guards] == [60, 9000])
        dependency.script = [500]
        responses = [complete("one") for _ in range(5)]
        assert [response.status_code for response in responses] == [502, 200, 200, 200, 429]
        assert ";r=58;" in responses[1].headers["RateLimit"]
        assert ";q=9000;" in responses[4].headers["RateLimit-Policy"]
        usage = client.get("/v1/usage", headers={"Authorization": "Bearer two"}).json()
        assert usage == {"limit": 9000, "remaining": 9000, "reset_after": 0}

        dependency.body = json.dumps({"usage": {"total_tokens": 1}}).encode()
        assert [complete("two").status_code for _ in range(61)] == [200] * 60 + [429]
