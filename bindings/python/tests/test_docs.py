"""The Python code and the links in the docs, and the demo."""

import itertools
import re
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, run_python

import resilience

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"""["'](\w+\.toml)["']""")
SEGMENT_NAME = re.compile(r'shared="(\w+)"')
IMPORT = "import resilience\n"
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")
MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PAGES = [page for page in MANUAL if "```python\n" in page.read_text()]
RECIPES = ROOT / "docs/recipes.md"


def run_page(page, folder, then=""):
    """The output of a page's Python blocks, and of `then`, as one program.

    A rule file holds the TOML block that starts with its name in a comment, or else the first.
    """
    blocks = BLOCK.findall(page.read_text())
    program = "".join(code for language, code in blocks if language == "python")
    rules = [code for language, code in blocks if language == "toml"] or ["[]"]
    for name in FILE_NAME.findall(program):
        named = (code for code in rules if code.startswith(f"# {name}\n"))
        (folder / name).write_text(next(named, rules[0]))
    program = SEGMENT_NAME.sub(r'shared="./\1"', program)
    return run_python("-c", IMPORT + program + textwrap.dedent(then), cwd=folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_as_one_program(page, tmp_path):
    """A text block after code is its output."""
    output = run_page(page, tmp_path)
    for (before, _), (language, text) in itertools.pairwise(BLOCK.findall(page.read_text())):
        if (before, language) == ("python", "text"):
            assert text in output


def test_the_recipe_for_overload_sheds_browsing_first(tmp_path):
    then = """
        import contextlib
        from fastapi.testclient import TestClient

        def statuses():
            client = TestClient(app)
            return [client.get(path).status_code for path in ("/browse", "/checkout", "/health")]

        assert statuses() == [200, 200, 200]
        browsing = []
        with contextlib.suppress(resilience.Rejected):
            for _ in range(1000):
                browsing.append(server.guard("/browse").enter(inbound=True, priority="low"))
        assert statuses() == [503, 200, 200]
    """
    run_page(RECIPES, tmp_path, then)


def test_the_recipe_for_passwords_counts_failures_by_account_and_by_address(tmp_path):
    then = """
        assert log_in("ANN", "198.51.100.1", "correct horse") == "wait"
        login.reset(key="ann")
        assert {log_in("ann", "198.51.100.1", "correct horse") for _ in range(50)} == {"welcome"}
        sprayed = [log_in(f"user{number}", "198.51.100.1", "guess") for number in range(21)]
        assert sprayed == ["wrong"] * 20 + ["wait"]

        unchecked = [login.enter(key=("bob", "198.51.100.2")) for _ in range(5)]
        assert log_in("bob", "198.51.100.3", "guess") == "wait"
    """
    run_page(RECIPES, tmp_path, then)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each of a page's relative links."""
    for path, anchor in LINK.findall(FENCED.sub("", page.read_text())):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        (page.name, target.name, anchor)
        for page in MANUAL
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/*.md")} - linked == set()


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


@pytest.fixture(scope="module")
def demos():
    """The rows of each demo's timeline. They mostly wait, so they run side by side."""

    def rows(*command):
        lines = run_python(ROOT / "examples/demo" / command[0], *command[1:]).splitlines()
        return [line.replace(".", "0").split() for line in lines if re.match(r".\d s", line)]

    with ThreadPoolExecutor() as threads:
        shared = threads.submit(rows, "demo.py", ROOT / "target/demo/client")
        return {"shared": shared, "overload": threads.submit(rows, "overload.py")}


def test_the_demo_shows_one_limit_and_one_breaker(demos):
    rows = demos["shared"].result()
    assert len(rows) == 15
    got, *totals = (sum(int(row[column]) for row in rows) for column in range(3, 14))
    assert 0 < got <= 20 * 16
    for ok, _, _, limit, breaker in (totals[:5], totals[5:]):
        assert ok and limit and breaker
    changes = [word.strip(",") for row in rows for word in row[14:]]
    assert changes[0] == "opens" and changes[-2:] == ["probes", "closes"]


def test_the_demo_shows_a_server_that_rides_out_overload(demos):
    rows = demos["overload"].result()
    assert len(rows) == 13
    plain, guarded = (sum(int(row[column]) for row in rows[5:]) for column in (3, 7))
    assert guarded > 2 * plain
