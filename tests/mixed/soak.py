"""Four languages make calls under reloads, releases, growth and kills: soak.py SECONDS.

One worker of each language stays for the whole run: its memory must stay flat, and each of its
waits must end with a seat. Another is killed over and over, and all that it held must come back.
"""

import contextlib
import itertools
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from workers import COMMANDS, Worker, wait_until

import resilience
from resilience import Rule

SEATS, RATE = 40, 5000
# Few enough that a process slot lost at each kill would soon use them up.
CAPACITIES = {"permits": 8192, "processes": 16}
MAX_GROWTH_KIB = 2048
BUSY = ("db", "api", "limited", "flaky")
# The tables grow during this share of the run, until they hold so many keys and resources.
GROWING_SHARE, KEYS, TENANTS = 0.2, 40_000, 400


def rules(version):
    """Changes sizes and algorithms, and adds and removes a rule."""
    passing = '{resource = "api", max = 30},' if version % 5 else ""
    return f"""
    limit = [
        {{resource = "limited", rate = "{RATE}/s"}},
        {{resource = "users", rate = "1/d", per = "key"}},
        {{resource = "visitors", rate = "1/50ms", per = "key"}},
        {{resource = "api", rate = "{1 + version % 7}000000/s"{", burst = 999" * (version % 2)}}},
    ]
    bulkhead = [
        {{resource = "db", max = {SEATS + version % 3}}}, {{pattern = "tenant-.*", max = 4}},
        {{resource = "queued", max = {1 + version % 2}, max_wait = "2min"}},
        {{resource = "taken", max = 1, queue = {2 * len(COMMANDS)}}},
        {passing}
    ]
    breaker = [
        {{resources = ["db", "api"], name = "steady", error_ratio = 0.{5 + version % 4}}},
        {{resource = "flaky", consecutive_errors = 3, open_for = "20ms", probe_timeout = "1h"}},
    ]
    timeout = [{{resource = "db", after = "p99", min = "10s", max = "1min"}}]
    """


def stay(worker, stop):
    """Gives the number of calls that were willing to wait."""
    chance, waits = random.Random(worker.language), 0
    while not stop.is_set():
        worker.ask("spin", chance.choice(BUSY), 20)
        worker.ask("try", f"tenant-{chance.randrange(50)}", 10)
        worker.ask("fail", "flaky", chance.randrange(4))
        if worker.language == "python":
            worker.ask("keys", "visitors", 100)
        assert worker.ask("wait", "queued", 5) == 5, f"a {worker.language} call got no seat"
        waits += 5
    return waits


def be_killed(language, segment, stop):
    """Gives the number of kills. One in five lands while the process starts."""
    chance, kills = random.Random(language), 0
    last_acts = [("spin", resource) for resource in BUSY] + [("wait", "queued"), ("wait", "taken")]
    while not stop.is_set():
        with Worker(language, segment) as victim:
            if kills % 5 == 4:
                time.sleep(chance.expovariate(20))
            else:
                for resource in (*BUSY, "queued"):
                    victim.ask("hold", resource, chance.randrange(1, 4))
                victim.ask("hold", "free", min(100 * kills, 1000))
                victim.tell(*chance.choice(last_acts), 10**9)
                stop.wait(chance.uniform(0.01, 1))
            assert victim.kill() == -signal.SIGKILL, f"a {language} worker ended by itself"
        kills += 1
    return kills


def release(engine, segment, stop):
    """Starts one release after another, and rolls every third back. Gives their number."""

    def start(number):
        file = Path(segment).with_name(f"release-{number}.toml")
        file.write_text(f'bulkhead = [{{resource = "released", max = {number}}}]')
        worker = Worker("python", segment, file)
        worker.ask("reason", "released")
        return worker

    def is_in_force(number):
        return engine.rules("release") == [Rule("bulkhead", resource="released", max=number)]

    # No dead worker is kept, since this process's own memory is measured.
    old, running = 1, start(1)
    try:
        for new in itertools.count(2):
            leaving = start(new)
            try:
                assert is_in_force(new), "a release started without its rules"
                with start(old):
                    assert is_in_force(new), "an old worker reverted a release"
                if new % 3:
                    old, running, leaving = new, leaving, running
            finally:
                leaving.kill()
            wait_until(partial(is_in_force, old))
            if stop.is_set():
                return new
    finally:
        running.kill()


def grow(engine, keys, due):
    """Spends the allowance of each key from `keys` up to `due`, and makes new resources."""
    users = engine.guard("users")
    for key in range(keys, due):
        assert users.allow(key=key), f"the new key {key} was refused"
        if key % (KEYS // TENANTS) == 0:
            engine.guard(f"tenant-new-{key}")
    return due


def private_kib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0])


def free_slots(guard):
    permits = []
    with contextlib.suppress(resilience.Rejected):
        while True:
            permits.append(guard.enter())
    for permit in permits:
        permit.cancel()
    return len(permits)


def churn(engine, segment, stayers, seconds):
    """Gives what each task counted, and the memory of each lasting process and of the segment."""
    pids = {worker.language: worker.process.pid for worker in stayers} | {"reloader": os.getpid()}
    gauges = {name: partial(private_kib, pid) for name, pid in pids.items()}
    gauges["segment"] = lambda: os.stat(segment).st_blocks // 2
    memory, keys = {name: [] for name in gauges}, 0
    tasks = {f"kills in {name}": partial(be_killed, name, segment) for name in COMMANDS}
    tasks |= {f"waits in {worker.language}": partial(stay, worker) for worker in stayers}
    tasks["releases"] = partial(release, engine, segment)
    stop, start = threading.Event(), time.monotonic()
    with ThreadPoolExecutor(len(tasks)) as threads, engine.guard("taken").enter():
        try:
            futures = {name: threads.submit(task, stop) for name, task in tasks.items()}
            for version in itertools.count():
                share = (time.monotonic() - start) / seconds
                if share >= 1 or any(future.done() for future in futures.values()):
                    break
                engine.load_text(rules(version))
                engine.prometheus()
                for name, gauge in gauges.items():
                    if len(memory[name]) <= 100 * share:
                        memory[name].append(gauge())
                keys = grow(engine, keys, int(KEYS * min(share / GROWING_SHARE, 1)))
                time.sleep(0.05)
        finally:
            stop.set()
    return {name: future.result() for name, future in futures.items()}, memory


def queue_in_turn(engine, stayers):
    """Whether each worker gets the one seat, at a queue where many waiters have been killed."""
    with engine.guard("taken").enter():
        for worker in stayers:
            worker.tell("wait", "taken", 1)
        time.sleep(1)
    return [worker.read() for worker in stayers] == [1] * len(stayers)


def soak(engine, segment, stayers, seconds):
    """Gives each figure, and whether it is as it must be."""
    # Counting the permits makes their table grow, so another engine says how many there should be.
    with resilience.Engine(shared=f"{segment}-unused", capacities=CAPACITIES) as unused:
        permits = free_slots(unused.guard("free"))
    engine.load_text(rules(0))
    start = time.monotonic()
    counts, memory = churn(engine, segment, stayers, seconds)
    elapsed = time.monotonic() - start
    engine.load_text(rules(0))

    stats = engine.stats()
    total = {
        field: sum(resource[field] for resource in stats["resources"])
        for field in ("admitted", "refused", "recovered", "breaker_opened", "in_flight")
    }
    yield f"{elapsed:.0f} s, {stats['version']:,} reloads", stats["failed_loads"] == 0
    for name, count in counts.items():
        yield f"{name}: {count:,}", count > 0
    for field in ("admitted", "refused", "recovered", "breaker_opened"):
        yield f"{field}: {total[field]:,}", total[field] > 0
    limited, bound = engine.guard("limited").stats().admitted, RATE * (int(elapsed) + 1)
    yield f"admitted by the limit: {limited:,} of at most {bound:,}", 0 < limited <= bound

    yield f"in flight: {total['in_flight']}", total["in_flight"] == 0
    yield f"processes: {stats['processes']}", stats["processes"] == len(stayers) + 1
    for what, resource, whole in (
        ("seats", "db", SEATS),
        ("seats with a queue", "queued", 1),
        ("permits", "free", permits),
    ):
        free = free_slots(engine.guard(resource))
        yield f"free {what}: {free} of {whole}", free == whole
    yield "a queue of killed waiters has room", queue_in_turn(engine, stayers)
    users = engine.guard("users")
    forgotten = sum(users.allow(key=key) for key in range(KEYS))
    yield f"keys that lost their debt: {forgotten} of {KEYS:,}", forgotten == 0
    first, last = memory["segment"][0], memory["segment"][-1]
    yield f"the segment grew from {first:,} KiB to {last:,} KiB", last > first
    # A probe that a killed process kept would hold it shut for an hour.
    wait_until(engine.guard("flaky").allow)

    for name, samples in memory.items():
        # The first quarter is for growing and warming up.
        quarter = len(samples) // 4
        early, late = map(statistics.median, (samples[quarter : 2 * quarter], samples[-quarter:]))
        yield f"{name}: {early:,.0f} KiB, then {late:,.0f} KiB", late - early <= MAX_GROWTH_KIB


def main(seconds):
    with contextlib.ExitStack() as stack:
        segment = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")) + "/segment"
        engine = stack.enter_context(resilience.Engine(shared=segment, capacities=CAPACITIES))
        stayers = [stack.enter_context(Worker(language, segment)) for language in COMMANDS]
        figures = list(soak(engine, segment, stayers, seconds))
    for figure, is_right in figures:
        print("ok    " if is_right else "FAILED", figure)
    return not all(is_right for _, is_right in figures)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
