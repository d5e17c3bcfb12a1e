"""The package's view of the ABI, held to the header."""

import ctypes
import os
import re
import subprocess
import sys
import threading

import pytest
from support import ROOT, run_python

from resilience import _abi


def test_constants_and_layouts_are_those_of_the_header():
    claims = []
    for name, value in vars(_abi).items():
        if isinstance(value, int) and name.isupper():
            claims.append(f"RSL_{name} == {value}{'ull' if value >= 2**63 else ''}")
        elif isinstance(value, type) and ctypes.Structure in value.__bases__:
            struct = "rsl" + re.sub("([A-Z])", r"_\1", name).lower()
            claims.append(f"sizeof({struct}) == {ctypes.sizeof(value)}")
            for field, _ in value._fields_:
                member, place = field.replace("__", "."), getattr(value, field)
                claims.append(f"offsetof({struct}, {member}) == {place.offset}")
                claims.append(f"sizeof((({struct} *)0)->{member}) == {place.size}")
    claims += [f"RSL_REFUSED_{name.upper()} == {n}" for n, name in enumerate(_abi.REASONS, 1)]
    claims += [f"RSL_PRIORITY_{name.upper()} == {n}" for n, name in enumerate(_abi.PRIORITIES, 1)]
    assert len(claims) > 200
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", "-include", ROOT / "include/resilience.h", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("unsigned rsl_abi_version(void) { return 99; }", "has ABI version 99"),
        ("int other;", "cannot load libresilience, which RESILIENCE_LIBRARY may name"),
    ],
)
def test_a_wrong_library_is_an_import_error(tmp_path, source, complaint):
    library = tmp_path / "wrong.so"
    subprocess.run(["cc", "-shared", "-o", library, "-xc", "-"], input=source.encode(), check=True)
    program = "try: import resilience\nexcept ImportError as error: print(error)"
    environment = os.environ | {"RESILIENCE_LIBRARY": str(library)}
    assert complaint in run_python("-c", program, env=environment)


def test_importing_leaves_the_slow_modules_alone():
    program = "import resilience, sys; print(*sys.modules)"
    loaded = run_python("-S", "-c", program).split()
    assert "resilience" in loaded
    assert not {"asyncio", "inspect", "json", "logging"} & set(loaded)


def test_large_values_stay_whole(guard_with, clock):
    large = 2**40 + 1
    guard = guard_with(limit={"rate": "1/d", "per": "key", "overrides": {large: "2/d"}})
    assert [guard.allow(key=key) for key in (large, str(large), large)] == [True, True, False]
    assert guard.allow(key=1) and guard.allow(key=2**64 + 1) and guard.allow(key=-1)
    clock.set(large / 1e9)
    assert round(clock.now * 1e9) == large
    with pytest.raises(ValueError, match="cost must be from 0 to 4294967295"):
        guard.enter(cost=2**32 + 1)


def test_calls_keep_the_gil(guard_with):
    guard = guard_with(limit={"rate": "5000/s"})
    protected = guard.protect(fallback=type)(lambda: None)
    protected()
    turns, stop = [], threading.Event()

    def take_turns():
        while not stop.wait(0.0001):
            turns.append(1)

    other, interval = threading.Thread(target=take_turns), sys.getswitchinterval()
    # With this, only a call that drops the GIL lets the other thread run.
    sys.setswitchinterval(1000)
    try:
        other.start()
        before = len(turns)
        for _ in range(10_000):
            guard.allow()
            protected()
        after = len(turns)
    finally:
        sys.setswitchinterval(interval)
        stop.set()
    assert after == before


def test_threads_may_load_and_unload_the_library():
    program = """
import _ctypes, ctypes, os, threading
def use():
    library = ctypes.CDLL(os.environ["RESILIENCE_LIBRARY"])
    library.rsl_now_ns()
    _ctypes.dlclose(library._handle)
    rounds.append(1)
rounds = []
for _ in range(2000):
    thread = threading.Thread(target=use)
    thread.start()
    thread.join()
print(len(rounds))
"""
    assert run_python("-c", program) == "2000\n"


def test_a_thread_may_use_the_library_as_the_process_exits():
    program = """
import resilience, threading, time
engine = resilience.Engine([resilience.Rule("timeout", resource="hang", after="1ms")])
engine.guard("hang").protect(fallback=id, pooled=True)(time.sleep)(1000)
def call(guard=engine.guard("work")):
    while True:
        with guard: pass
threading.Thread(target=call, daemon=True).start()
held = engine.guard("work").enter()
"""
    command = [sys.executable, "-X", "dev", "-c", program]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
