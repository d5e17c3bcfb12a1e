#!/usr/bin/env python3
"""Gives each test of a Rust program a time limit: rust_test_limit.py COMMAND...

The harness has no limit of its own, but it names each test that has run for a minute.
"""

import os
import re
import subprocess
import sys
import threading

LIMIT_SECONDS = int(os.environ.get("ONE_TEST_SECONDS", "300"))
NOTICE_SECONDS = 60

program = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True, errors="replace")


def stop(test: str) -> None:
    """The harness cannot end one test, so the whole program ends."""
    print(f"test {test} has run for {LIMIT_SECONDS} s, which is its time limit", flush=True)
    program.terminate()


timers: dict[str, threading.Timer] = {}
for line in program.stdout or ():
    print(line, end="", flush=True)
    if slow := re.match(r"test (.+) has been running for over", line):
        timers[slow[1]] = threading.Timer(LIMIT_SECONDS - NOTICE_SECONDS, stop, [slow[1]])
        timers[slow[1]].daemon = True
        timers[slow[1]].start()
    elif (ended := re.match(r"test (.+?)( - should panic)? \.\.\. ", line)) and ended[1] in timers:
        timers[ended[1]].cancel()
sys.exit(program.wait())
