"""Times `resilience simulate` over a CSV file: simulate.py PROGRAM RESULT.json."""

import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CALLS = 2_000_000
ROUNDS = 5
RULES = """
[[limit]]
pattern = "service/.+"
rate = "400/s"

[[limit]]
resource = "service/0"
rate = "1/min"
per = "key"

[[breaker]]
pattern = "service/.+"
error_ratio = 0.5
"""


def write_calls(path: Path) -> None:
    """10,000 calls a second at epoch times, over 20 resources and 10,000 keys."""
    draw = random.Random(1).randrange
    with path.open("w") as file:
        file.write("time_ms,resource,origin,key,duration_ms,error\n")
        for call in range(CALLS):
            file.write(
                f"{1_700_000_000_000 + call // 10},service/{draw(20)},web,"
                f"user{draw(10_000)},{draw(50)},{int(draw(50) == 0)}\n"
            )


def call_ns(command: list[str], folder: Path) -> float:
    """The time for each call in one run, start-up included."""
    start_ns = time.perf_counter_ns()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter_ns() - start_ns) / CALLS


def main(program: Path, result: Path) -> None:
    """The goal is a million calls a second, so the peer is that target."""
    command = [str(program), "simulate", "--rules=rules.toml", "--calls=calls.csv"]
    cases = {"summary": command, "verdicts": [*command, "--verdicts"]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rules.toml").write_text(RULES)
        write_calls(folder / "calls.csv")
        rounds = [
            {case: call_ns(words, folder) for case, words in cases.items()} for _ in range(ROUNDS)
        ]
    rows = [
        {
            "case": f"simulate from CSV, {case}",
            "interface": "rust",
            "threads": 1,
            "ours_ns": statistics.median(times[case] for times in rounds),
            "peer": "a million calls a second",
            "peer_ns": 1000.0,
            "goal": 1.0,
            "floor_ns": None,
        }
        for case in cases
    ]
    result.parent.mkdir(parents=True, exist_ok=True)
    result.write_text(json.dumps(rows, indent=1) + "\n")
    peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"simulate: {CALLS:,} calls in at most {peak_kib / 1024:.0f} MiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
