"""The Go module, as `go get` gives it."""

import shutil
import subprocess
from pathlib import Path

import pytest
from packages import DIST, run
from platforms import PLATFORMS, ROOT

MODULE = "libresilience.invalid/resilience"
EXAMPLE = ROOT / "bindings/go/examples/quickstart"
STATIC = "-ldflags=-linkmode=external -extldflags=-static"


@pytest.fixture(scope="module")
def module_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def module(outside_the_checkout, module_cache, monkeypatch):
    monkeypatch.setenv("GOMODCACHE", str(module_cache))
    monkeypatch.setenv("GOFLAGS", "-modcacherw -trimpath")
    monkeypatch.setenv("GOPROXY", f"file://{DIST}/goproxy")
    monkeypatch.setenv("GONOSUMDB", "libresilience.invalid")
    run("go", "mod", "init", "shop")
    run("go", "get", MODULE)


@pytest.mark.parametrize(
    ("compiler", "options", "loader"),
    [("gcc", [], "ld-linux"), ("musl-gcc", [], "ld-musl"), ("musl-gcc", [STATIC], None)],
    ids=["glibc", "musl", "static musl"],
)
def test_the_c_compiler_decides_which_archive_is_linked(compiler, options, loader):
    shutil.copy(EXAMPLE / "main.go", ".")
    run("go", "build", *options, CC=compiler)
    assert run("./shop") == (EXAMPLE / "output.txt").read_text()
    headers = run("readelf", "--program-headers", "shop")
    assert loader in headers if loader else "INTERP" not in headers


@pytest.mark.parametrize("linker", ["bfd", "gold"])
def test_a_panic_is_caught_in_a_static_musl_program(linker):
    shutil.copy(ROOT / "tests/dist/go-panic/main.go", ".")
    options = f"-ldflags=-linkmode=external -extldflags '-static -fuse-ld={linker}'"
    run("go", "build", options, CC="musl-gcc")
    done = subprocess.run("./shop", text=True, capture_output=True)
    assert "panicked" in done.stderr
    assert done.returncode == 0, done.stderr
    broken, mended = done.stdout.splitlines()
    assert "bug" in broken
    assert mended == "<nil>"


def test_each_platform_links_its_own_archives():
    for platform in PLATFORMS.values():
        system, processor = platform.go.split(",")
        flags = run("go", "list", "-f", "{{.CgoLDFLAGS}}", MODULE, GOOS=system, GOARCH=processor)
        archives = [Path(flag) for flag in flags.strip("[]\n").split() if flag.endswith(".a")]
        expected = [other.name for other in PLATFORMS.values() if other.go == platform.go]
        assert [path.name for path in archives] == [f"libresilience-{n}.a" for n in expected]
        assert all(path.exists() for path in archives)
