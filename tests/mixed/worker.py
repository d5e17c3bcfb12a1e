"""The Python process of the mixed-language test: worker.py SEGMENT [RULE_FILE].

One line answers each. The rules, if it is given any, are the source `release`.
"""

import logging
import random
import sys
import time

import resilience

logging.getLogger("resilience").addHandler(logging.NullHandler())

held = []
ENDS = {"try": resilience.Permit.succeed, "fail": resilience.Permit.fail, "hold": held.append}


def call(guard, end=resilience.Permit.succeed):
    try:
        end(guard.enter())
    except resilience.Rejected as refusal:
        return refusal.reason
    return "pass"


def answer(guard, operation, amount=0):
    if operation == "reason":
        return call(guard)
    if operation == "wait":
        admitted = guard.protect(fallback=lambda refusal: 0)(lambda: 1)
        return sum(admitted() for _ in range(amount))
    if operation == "keys":
        return sum(guard.allow(key=random.getrandbits(63)) for _ in range(amount))
    if operation != "spin":
        return sum(call(guard, ENDS[operation]) == "pass" for _ in range(amount))
    admitted, end = 0, time.monotonic() + amount / 1000
    while time.monotonic() < end:
        admitted += call(guard) == "pass"
    return admitted


with resilience.Engine(*sys.argv[2:], shared=sys.argv[1], source="release") as engine:
    print("ready", flush=True)
    for line in sys.stdin:
        operation, resource, *amount = line.split()
        print(answer(engine.guard(resource), operation, *map(int, amount)), flush=True)
