"""Writes the whole conformance suite to a folder: expand.py SIMULATOR FOLDER."""

import csv
import heapq
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MS_NS = 1_000_000
COLUMNS = "time_ms,resource,origin,entrance,key,inbound,duration_ms,error"
TIMES = re.compile(r"^times (\d+) (.*\n)", re.MULTILINE)


def simulate(simulator: str, rules: Path, calls: list[list[Any]]) -> list[list[str]]:
    """Each call's verdict, and its wait in milliseconds."""
    rows = [COLUMNS, *(",".join(map(str, call[:8])) for call in calls)]
    command = [simulator, "simulate", f"--rules={rules}", "--calls=-", "--verdicts"]
    output = subprocess.check_output(command, input="\n".join(rows), text=True)
    return list(csv.reader(output.splitlines()[1:]))


def operations(calls: list[list[Any]], verdicts: list[list[str]]) -> Iterator[str]:
    """The calls and their exits in the order of time, and then the totals."""
    exits: list[tuple[int, int, str]] = []
    totals: Counter[str] = Counter()

    def run_exits(until_ns: float) -> Iterator[str]:
        while exits and exits[0][0] <= until_ns:
            time_ns, permit, outcome = heapq.heappop(exits)
            yield f"clock {time_ns}"
            yield f"exit {permit} {outcome}"

    for permit, (call, answer) in enumerate(zip(calls, verdicts, strict=True), 1):
        time_ms, resource, origin, entrance, key, inbound, duration_ms, error = call[:8]
        result, wait_ms = answer
        yield from run_exits(time_ms * MS_NS)
        if result == "pass":
            wait_ns = int(Decimal(wait_ms) * MS_NS)
            end_ns = (time_ms + duration_ms) * MS_NS + wait_ns
            heapq.heappush(exits, (end_ns, permit, "failure" if error else "success"))
            totals[f"{resource} admitted"] += 1
            totals[f"{resource} {'failed' if error else 'succeeded'}"] += 1
            result = f"pass {wait_ns}"
        else:
            totals[f"{resource} refused"] += 1
        names = " ".join(name or "-" for name in (resource, origin, entrance, key))
        yield f"clock {time_ms * MS_NS}"
        yield f"enter {permit} {names} 1 {'in' if inbound else 'out'} => {result}"
    yield from run_exits(float("inf"))
    for counter, total in sorted(totals.items()):
        yield f"count {counter} => {total}"


def main(simulator: str, folder: Path) -> None:
    """Copies the cases with repeats written out, and adds a script and rules for each trace."""
    shutil.copytree(HERE / "cases", folder, dirs_exist_ok=True)
    for path in folder.glob("*.calls"):
        path.write_text(TIMES.sub(lambda line: line[2] * int(line[1]), path.read_text()))
    for path in sorted((HERE.parent / "traces").glob("*.json")):
        trace = json.loads(path.read_text())
        rules = f"rules/{path.name}"
        (folder / rules).write_text(json.dumps(trace["rules"]))
        verdicts = simulate(simulator, folder / rules, trace["calls"])
        lines = [f"open {rules}", *operations(trace["calls"], verdicts), ""]
        (folder / f"trace-{path.stem}.script").write_text("\n".join(lines))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
