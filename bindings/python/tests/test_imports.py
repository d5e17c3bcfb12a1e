"""The package's modules form layers."""

import ast
import gc
import importlib.util
from graphlib import TopologicalSorter
from pathlib import Path

import resilience

SOURCE = Path(resilience.__file__).parents[1]


def name_of(file):
    return ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


def imported_by(file, modules):
    """Every module of ours that a file names, also inside a function or only for its types."""
    package = ".".join(file.relative_to(SOURCE).parent.parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base


def test_no_modules_import_each_other_in_a_circle():
    # Python 3.11's parser fails if an earlier test's garbage logs a traceback while it runs.
    gc.collect()
    files = {name_of(file): file for file in SOURCE.glob("resilience/**/*.py")}
    graph = {name: set(imported_by(file, files)) & files.keys() for name, file in files.items()}
    assert "resilience._permit" in graph["resilience._guard"]
    assert "resilience._aio" in graph["resilience._permit"]
    # It raises CycleError, which names the circle.
    TopologicalSorter(graph).prepare()
