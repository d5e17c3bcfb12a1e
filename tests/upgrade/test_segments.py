"""Segments that version 0.1.0 has written."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import eventually, run_python

from resilience import Engine, EngineError, Rule, remove_segment

OWN = "[[limit]]\nresource = 'login'\nrate = '1/h'"
OLD_SERVICE = f"""
import sys
from resilience import Engine, Rule
engine = Engine(text={OWN!r}, shared="./segment", capacities=eval(sys.argv[1]))
engine.load_text("[[limit]]\\nresource = 'login'\\nrate = '3/h'")
many = [Rule("access", resource=f"r{{n}}", deny=["böse"], message="nö") for n in range(40)]
many += [Rule("bulkhead", resource="deep", max=1)] * (eval(sys.argv[1]) or {{}}).get("holds", 0)
engine.load(many, "fleet")
engine.load([Rule("breaker", pattern="up/.+", error_count=1, open_for="1h")], "breakers")
for _ in range(int(sys.argv[2])):
    engine.load([Rule("bulkhead", resource="db", max=0)], "one more version")
for resource, force in [("shut", "open"), ("up/" + "x" * 500, "closed"), ("freed", "open")]:
    engine.guard(resource).force(force)
engine.guard("freed").force("auto")
print(repr(engine.rules_text()), flush=True)
for line in sys.stdin:
    print(engine.guard("other").allow(), flush=True)
"""


@pytest.fixture
def old_service(tmp_path, monkeypatch, version_0_1):
    """Runs the old service, and gives its process and the rules that it has in force."""
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def run(capacities=None, more_loads=0):
        command = [sys.executable, "-c", OLD_SERVICE, repr(capacities), str(more_loads)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with (
            open("log", "w") as log,
            subprocess.Popen(command, env=version_0_1, stderr=log, **pipes) as process,
        ):
            text = eval(process.stdout.readline())
            yield process, Engine(text=text, capacities=capacities).rules_text()

    return run


def admitted(engine, resource):
    return sum(engine.guard(resource).allow() for _ in range(9))


def forces(engine):
    names = [resource["name"] for resource in engine.stats()["resources"]]
    forced = {name: engine.guard(name).stats().forced for name in names}
    return {name[:4]: force for name, force in forced.items() if force not in (None, "auto")}


@pytest.mark.parametrize("more_loads", [0, 1])
@pytest.mark.parametrize(
    "capacities", [None, {"resources": 77, "rules": 333, "processes": 5, "holds": 12}]
)
def test_sources_and_forces_open_whole(old_service, capacities, more_loads):
    with old_service(capacities, more_loads) as (_, rules):
        pass
    for options in [{"read_only": True}, {"attach_only": True}, {}, {"read_only": True}]:
        with Engine(shared="./segment", **options) as engine:
            assert engine.rules_text() == rules
            assert forces(engine) == {"shut": "open", "up/x": "closed"}
    with Engine(text=OWN, shared="./segment") as engine:
        assert admitted(engine, "login") == 1, "a full restart ends the load"
        assert admitted(engine, "shut") == 0
        assert not engine.guard("r39").allow(origin="böse")
    remove_segment("./segment")
    with pytest.raises(EngineError, match="No such file"):
        Engine(shared="./segment", attach_only=True)


def test_processes_that_still_run_carry_on_and_are_told(old_service, tmp_path):
    with old_service() as (process, rules), Engine(text=OWN, shared="./segment") as engine:
        assert engine.rules_text() == rules, "the load outlasts the upgrade"
        assert (admitted(engine, "login"), admitted(engine, "shut")) == (3, 0)

        def is_told():
            process.stdin.write("call\n")
            assert process.stdout.readline() == "True\n"
            return "will not share" in (tmp_path / "log").read_text()

        eventually(is_told)
        with Engine([Rule("limit", resource="login", rate="5/h")], shared="./segment"):
            assert admitted(engine, "login") == 2


def test_what_is_loaded_after_a_rollback_outlasts_the_next_upgrade(old_service, version_0_1):
    with old_service():
        pass
    with Engine(shared="./segment") as engine:
        engine.load([Rule("bulkhead", resource="new", max=0)], "newer")
    later = "Engine(shared='./segment').load([Rule('bulkhead', resource='db', max=0)], 'later')"
    run_python("-c", f"from resilience import *; {later}", env=version_0_1)
    with Engine(shared="./segment") as engine:
        assert engine.sources() == ["breakers", "default", "fleet", "later", "newer"]


def test_workers_that_start_together_share_one_successor(old_service):
    worker = f"import resilience as r; e = r.Engine(text={OWN!r}, shared='./segment')"
    worker += "; print(sum(e.guard('login').allow() for _ in range(9)), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with old_service():
        workers = [subprocess.Popen([sys.executable, "-c", worker], **pipes) for _ in range(6)]
        counts = [int(worker.stdout.readline()) for worker in workers]
        for worker in workers:
            worker.communicate("\n")
    assert sum(counts) == 3
