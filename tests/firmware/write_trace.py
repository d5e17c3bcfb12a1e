"""Prints seeded calls with the host's answers, as C. Usage: write_trace.py SIMULATOR"""

import random
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

CALLS = 6000
SLOW_AFTER_MS = 120
# What each resource's rules must be seen to answer, or the trace would not test them.
VERDICTS = {
    "uplink": {"pass", "breaker", "bulkhead", "limit"},
    "storage": {"pass", "breaker", "bulkhead"},
    "commands": {"pass", "breaker", "limit"},
    "peers": {"pass", "bulkhead", "limit"},
    "motor": {"pass", "limit"},
    "heater": {"pass", "limit"},
}


def make_calls():
    """Busy spells with lulls between them, and an outage now and then."""
    chance = random.Random(7)
    time_ms = 0
    for number in range(CALLS):
        time_ms += 6000 if number % 1500 == 1499 else chance.randrange(30)
        is_outage = time_ms % 20_000 > 14_000
        duration_ms = chance.randrange(400 if is_outage else 150)
        has_failed = chance.random() < (0.8 if is_outage else 0.05)
        resource, key = chance.choice(list(VERDICTS)), chance.randrange(5)
        if resource == "commands":
            # The host counts a slow call while it still runs, and a chip when it ends. They agree
            # on one that ends in the millisecond in which it becomes slow.
            duration_ms = min(duration_ms, SLOW_AFTER_MS + 1)
        yield time_ms, resource, key, chance.choice([1, 1, 1, 2]), duration_ms, int(has_failed)


def main(simulator):
    calls = list(make_calls())
    rows = ["time_ms,resource,key,cost,duration_ms,error", *(",".join(map(str, c)) for c in calls)]
    rules = Path(__file__).with_name("replay.toml")
    command = [simulator, "simulate", f"--rules={rules}", "--calls=-", "--verdicts", "--permits"]
    answers = subprocess.check_output(command, input="\n".join(rows), text=True).split()[1:]
    seen = {resource: set() for resource in VERDICTS}
    for call, answer in zip(calls, answers, strict=True):
        time_ms, resource, key, cost, duration_ms, has_failed = call
        verdict, wait_ms = answer.split(",")
        seen[resource].add(verdict)
        wait_ns = int(Decimal(wait_ms or 0) * 1_000_000)
        outcome = "RSL_FAILURE" if has_failed else "RSL_SUCCESS"
        status = "RSL_OK" if verdict == "pass" else f"RSL_REFUSED_{verdict.upper()}"
        fields = time_ms, wait_ns, duration_ms, resource.upper(), key, cost, outcome, status
        print(f"{{{', '.join(map(str, fields))}}},")
    assert seen == VERDICTS, seen


if __name__ == "__main__":
    main(sys.argv[1])
