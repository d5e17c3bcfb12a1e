"""Merges each benchmark's rows into one JSON file, and prints them as a Markdown table."""

import json
import sys
from pathlib import Path
from typing import Any


def duration(nanoseconds: float | None) -> str:
    """A time with three significant figures and its unit."""
    if nanoseconds is None:
        return ""
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= 0.9995 * size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def cells(row: dict[str, Any]) -> list[str]:
    """One row of the table."""
    ratio = row["peer_ns"] and row["peer_ns"] / row["ours_ns"]
    goal = row["goal"]
    return [
        row["interface"],
        row["case"],
        str(row["threads"]),
        duration(row["ours_ns"]),
        row["peer"] or "",
        duration(row["peer_ns"]),
        f"{ratio:.2f}" if ratio else "",
        f"{goal:.3g}{'' if ratio >= goal else ', missed'}" if goal and ratio else "",
        duration(row.get("floor_ns")),
    ]


def main(folder: Path, merged: Path) -> None:
    """Reads every JSON file in `folder`."""
    rows = [row for path in sorted(folder.glob("*.json")) for row in json.loads(path.read_text())]
    merged.write_text(json.dumps(rows, indent=1) + "\n")
    header = ["interface", "case", "threads", "ours", "peer", "its time", "ratio", "goal", "floor"]
    for line in [header, ["---"] * len(header), *map(cells, rows)]:
        print("|", " | ".join(line), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
