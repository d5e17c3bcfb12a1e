"""The Python code in the docs, and the demo."""

import itertools
import re

import pytest
from support import ROOT, run_python

import resilience

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"""["'](\w+\.toml)["']""")
SEGMENT_NAME = re.compile(r'shared="(\w+)"')
IMPORT = "import resilience\n"
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if "```python\n" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_as_one_program(page, tmp_path):
    """Its rule files hold its first TOML block. A text block after code is its output."""
    blocks = BLOCK.findall(page.read_text())
    program = "".join(code for language, code in blocks if language == "python")
    rules = next((code for language, code in blocks if language == "toml"), "[]")
    for name in FILE_NAME.findall(program):
        (tmp_path / name).write_text(rules)
    program = SEGMENT_NAME.sub(r'shared="./\1"', program)
    output = run_python("-c", IMPORT + program, cwd=tmp_path)
    for (before, _), (language, text) in itertools.pairwise(blocks):
        if (before, language) == ("python", "text"):
            assert text in output


def test_the_tests_on_the_page_on_testing_pass(tmp_path):
    blocks = BLOCK.findall((ROOT / "docs/testing.md").read_text())
    for name, language, start in [("rules.toml", "toml", ""), ("test_page.py", "python", IMPORT)]:
        code = "".join(code for other, code in blocks if other == language)
        (tmp_path / name).write_text(start + code)
    assert "2 passed" in run_python("-m", "pytest", cwd=tmp_path)


def test_the_page_on_python_names_the_whole_api():
    page = (ROOT / "docs/python.md").read_text()
    classes = [resilience.Engine, resilience.Guard, resilience.Permit]
    methods = [name for kind in classes for name in vars(kind) if not name.startswith("_")]
    assert [name for name in resilience.__all__ + methods if name not in page] == []


def test_the_demo_shows_one_limit_and_one_breaker():
    timeline = run_python(ROOT / "examples/demo/demo.py", ROOT / "target/demo/client")
    rows = [
        line.replace(".", "0").split() for line in timeline.splitlines() if re.match(r".\d s", line)
    ]
    assert len(rows) == 15
    got, *totals = (sum(int(row[column]) for row in rows) for column in range(3, 14))
    assert 0 < got <= 20 * 16
    for ok, _, _, limit, breaker in (totals[:5], totals[5:]):
        assert ok and limit and breaker
    changes = [word.strip(",") for row in rows for word in row[14:]]
    assert changes[0] == "opens" and changes[-2:] == ["probes", "closes"]


def test_the_demo_shows_a_server_that_rides_out_overload():
    timeline = run_python(ROOT / "examples/demo/overload.py")
    rows = [
        line.replace(".", "0").split() for line in timeline.splitlines() if re.match(r".\d s", line)
    ]
    assert len(rows) == 13
    plain, guarded = (sum(int(row[column]) for row in rows[5:]) for column in (3, 7))
    assert guarded > 2 * plain
