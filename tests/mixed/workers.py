"""Starts and commands the process of each language. `make` says where they are.

A worker attaches to a segment, prints `ready`, and answers each line with one:

    try RESOURCE N        makes N calls that succeed     how many were admitted
    fail RESOURCE N       makes N calls that fail        the same
    hold RESOURCE N       makes N calls that never end   the same
    wait RESOURCE N       makes N calls that may queue   the same
    keys RESOURCE N       tries N new keys, in Python    the same
    spin RESOURCE MILLIS  succeeds for that long         the same
    reason RESOURCE       makes one call                 `pass` or the reason
"""

import contextlib
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

logging.getLogger("resilience").addHandler(logging.NullHandler())

HERE = Path(__file__).parent
BUILT = Path(os.environ["MIXED_WORKERS"])
# A heap that is all touched at the start makes any later growth a leak of native memory, and a
# leak of objects an OutOfMemoryError.
JAVA = [
    *("java", "-Xms32m", "-Xmx32m", "-XX:+AlwaysPreTouch", "-XX:+UseSerialGC"),
    "-XX:TieredStopAtLevel=1",
    # A JVM that is killed would leave that file behind.
    "-XX:-UsePerfData",
    "-Djava.util.logging.config.file=/dev/null",
]
COMMANDS = {
    "c": [BUILT / "worker-c"],
    "go": [BUILT / "worker-go"],
    "java": [*JAVA, "-cp", f"{os.environ['JAVA_JAR']}:{BUILT}", "Worker"],
    "python": [sys.executable, HERE / "worker.py"],
}


class Worker:
    def __init__(self, language, *arguments):
        self.language = language
        self.process = subprocess.Popen(
            [*COMMANDS[language], *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.is_ready = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def tell(self, *words):
        if not self.is_ready:
            assert self.read() == "ready"
            self.is_ready = True
        print(*words, file=self.process.stdin, flush=True)

    def read(self):
        line = self.process.stdout.readline().strip()
        assert line, f"the {self.language} worker ended with status {self.process.wait()}"
        return int(line) if line.isdigit() else line

    def ask(self, *words):
        self.tell(*words)
        return self.read()

    def kill(self):
        """Gives the exit status, which tells whether it had ended by itself."""
        with contextlib.suppress(BrokenPipeError), self.process:
            self.process.kill()
        return self.process.returncode


def ask_at_once(workers, *words):
    for worker in workers:
        worker.tell(*words)
    return [worker.read() for worker in workers]


def wait_until(holds):
    end = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
