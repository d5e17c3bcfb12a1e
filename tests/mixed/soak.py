"""Four languages make calls while rules are reloaded and processes killed: soak.py SECONDS.

One worker of each language stays for the whole run, and its memory must stay flat. Another is
killed over and over, and every seat, permit and process slot that it had must come back.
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

SEATS, RATE = 40, 5000
# Small enough that a slot lost at each kill would soon use them up.
CAPACITIES = {"permits": 256, "processes": 12}
MAX_GROWTH_KIB = 2048
BUSY = ("db", "api", "limited", "flaky")


def rules(version):
    """Changes sizes and algorithms, and adds and removes a rule. Only `limited` stays as it is."""
    passing = '{resource = "api", max = 30},' if version % 5 else ""
    return f"""
    limit = [
        {{resource = "limited", rate = "{RATE}/s"}},
        {{resource = "api", rate = "{1 + version % 7}000000/s"{", burst = 999" * (version % 2)}}},
    ]
    bulkhead = [
        {{resource = "db", max = {SEATS + version % 3}}}, {{pattern = "tenant-.*", max = 4}},
        {passing}
    ]
    breaker = [
        {{resources = ["db", "api"], name = "steady", error_ratio = 0.{5 + version % 4}}},
        {{resource = "flaky", consecutive_errors = 3, open_for = "20ms", probe_timeout = "1h"}},
    ]
    timeout = [{{resource = "db", after = "p99", min = "10s", max = "1min"}}]
    """


def stay(worker, stop):
    chance = random.Random(worker.language)
    while not stop.is_set():
        worker.ask("spin", chance.choice(BUSY), 20)
        worker.ask("try", f"tenant-{chance.randrange(50)}", 10)
        worker.ask("fail", "flaky", chance.randrange(4))


def be_killed(language, segment, stop):
    """Gives the number of kills. One in five lands while the process starts."""
    chance, kills = random.Random(language), 0
    while not stop.is_set():
        with Worker(language, segment) as victim:
            if kills % 5 == 4:
                time.sleep(chance.expovariate(20))
            else:
                for resource in BUSY:
                    victim.ask("hold", resource, chance.randrange(1, 4))
                victim.tell("spin", chance.choice(BUSY), 60000)
                stop.wait(chance.uniform(0.01, 1))
            assert victim.kill() == -signal.SIGKILL, f"a {language} worker ended by itself"
        kills += 1
    return kills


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
    """Gives the kills by language, and the memory of each lasting process and of the segment."""
    pids = {worker.language: worker.process.pid for worker in stayers} | {"reloader": os.getpid()}
    gauges = {name: partial(private_kib, pid) for name, pid in pids.items()}
    gauges["segment"] = lambda: os.stat(segment).st_blocks // 2
    memory = {name: [] for name in gauges}
    stop, start = threading.Event(), time.monotonic()
    with ThreadPoolExecutor(2 * len(COMMANDS)) as threads:
        try:
            killers = {name: threads.submit(be_killed, name, segment, stop) for name in COMMANDS}
            tasks = [*killers.values(), *(threads.submit(stay, each, stop) for each in stayers)]
            for version in itertools.count():
                share = (time.monotonic() - start) / seconds
                if share >= 1 or any(task.done() for task in tasks):
                    break
                engine.load_text(rules(version))
                engine.prometheus()
                for name, gauge in gauges.items():
                    if len(memory[name]) <= 100 * share:
                        memory[name].append(gauge())
                time.sleep(0.05)
        finally:
            stop.set()
    for task in tasks:
        task.result()
    return {name: killer.result() for name, killer in killers.items()}, memory


def soak(engine, segment, stayers, seconds):
    """Gives each figure, and whether it is as it must be."""
    engine.load_text(rules(0))
    permits = free_slots(engine.guard("free"))
    start = time.monotonic()
    kills, memory = churn(engine, segment, stayers, seconds)
    elapsed = time.monotonic() - start
    engine.load_text(rules(0))

    stats = engine.stats()
    total = {
        field: sum(resource[field] for resource in stats["resources"])
        for field in ("admitted", "refused", "recovered", "breaker_opened", "in_flight")
    }
    yield f"{elapsed:.0f} s, {stats['version']:,} reloads", stats["failed_loads"] == 0
    yield f"kills: {kills}", all(kills.values())
    for field in ("admitted", "refused", "recovered", "breaker_opened"):
        yield f"{field}: {total[field]:,}", total[field] > 0
    limited, bound = engine.guard("limited").stats().admitted, RATE * (int(elapsed) + 1)
    yield f"admitted by the limit: {limited:,} of at most {bound:,}", 0 < limited <= bound

    yield f"in flight: {total['in_flight']}", total["in_flight"] == 0
    yield f"processes: {stats['processes']}", stats["processes"] == len(stayers) + 1
    for what, resource, whole in (("seats", "db", SEATS), ("permits", "free", permits)):
        free = free_slots(engine.guard(resource))
        yield f"free {what}: {free} of {whole}", free == whole
    # A probe that a killed process kept would hold it shut for an hour.
    wait_until(engine.guard("flaky").allow)

    for name, samples in memory.items():
        # The first quarter is for warming up.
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
