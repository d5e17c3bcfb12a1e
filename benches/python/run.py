"""Times the Python package beside its peers. Usage: run.py OUTPUT.json [GROUP...]"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import features
import guarded
import limiters
import middleware
import server
from timing import Measure, Row, compare


def importing(module: str, folder: Path) -> Measure:
    """An import in a new interpreter. Its first sample writes the bytecode that the rest use."""
    program = f"from time import perf_counter_ns as t; s = t(); import {module}; print(t() - s)"
    settings = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", program]
    return lambda: float(subprocess.check_output(command, env=os.environ | settings))


def slow_paths(folder: Path) -> Iterator[Row]:
    """What a program pays once."""
    peers = {name: importing(name, folder) for name in ("pybreaker", "limits", "tenacity")}
    yield compare("import", importing("resilience", folder), peers, 1)


def main(output: str, *chosen: str) -> None:
    """Runs the chosen groups, or all."""
    logging.disable()
    with TemporaryDirectory(dir="/dev/shm") as folder:
        groups: dict[str, Callable[[], Iterator[Row]]] = {
            "limiters": limiters.in_memory,
            "shared": lambda: limiters.across_processes(Path(folder)),
            "breakers": guarded.breakers,
            "retries": guarded.retries,
            "pools": guarded.pools,
            "middleware": middleware.overheads,
            "server": server.whole_server,
            "quotas": features.quotas,
            "overload": features.overload,
            "slow": lambda: slow_paths(Path(folder)),
        }
        rows = [row for name in chosen or groups for row in groups[name]()]
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    Path(output).write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
