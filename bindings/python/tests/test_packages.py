"""The wheel, the sdist and a git URL each install, and run outside the checkout."""

import fcntl
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, run_python

import resilience

# Unoptimised builds that share a folder, since what is tested is that they have all their files.
BUILDS = ROOT / "target/python-packages"
BUILD_SETTINGS = {
    "CARGO_TARGET_DIR": str(BUILDS),
    "CARGO_INCREMENTAL": "0",
    "RESILIENCE_CARGO_PROFILE": "dev",
}
UNOPTIMISED = "[profile.dev.package]\nresilience.opt-level = 0\nresilience-core.opt-level = 0\n"

# An install compiles the library and the command.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def dependencies():
    """The first run starts from those that `cargo install` has been tested with."""
    if (BUILDS / "debug").exists():
        return
    debug = ROOT / "target/debug"
    with open(debug / ".cargo-lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        for folder in (".fingerprint", "build"):
            shutil.copytree(debug / folder, BUILDS / "debug" / folder)
        (BUILDS / "debug/deps").mkdir()
        for file in (debug / "deps").glob("lib*"):
            if "resilience" not in file.name:
                shutil.copy2(file, BUILDS / "debug/deps")


@pytest.fixture(scope="module", autouse=True)
def forget_earlier_builds(dependencies):
    """An sdist's files have an old date, so cargo would take an earlier run's work for theirs."""
    command = ["cargo", "clean", "--quiet", "--locked", "--package", "resilience-core"]
    subprocess.run(command, cwd=ROOT, env=os.environ | BUILD_SETTINGS, check=True)


def built(pattern):
    (file,) = (ROOT / "target/packages/test").glob(
        f"libresilience-{resilience.__version__}{pattern}"
    )
    return file


def test_the_wheel_is_for_any_python_on_a_manylinux_platform():
    names = zipfile.ZipFile(built("-py3-none-manylinux*.whl")).namelist()
    assert {"resilience/libresilience.so", "resilience/py.typed"} <= set(names)
    assert sum("/licenses/LICENSE-" in name for name in names) == 2


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_and_runs(tmp_path, kind):
    source = (
        f"git+file://{ROOT}" if kind == "git" else built("*.whl" if kind == "wheel" else ".tar.gz")
    )
    # pip builds under TMPDIR, and cargo reads the settings of each folder above its own.
    environment = os.environ | BUILD_SETTINGS | {"TMPDIR": str(tmp_path)}
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text(UNOPTIMISED)
    for name in ("PYTHONPATH", "RESILIENCE_LIBRARY"):
        environment.pop(name, None)
    options = {"env": environment, "cwd": tmp_path}
    python = tmp_path / "venv/bin/python"
    run_python("-m", "venv", "--without-pip", "venv", **options)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", source]
    subprocess.run([*install, "--no-cache-dir"], check=True, **options)
    output = subprocess.check_output([python, ROOT / "examples/python/quotes.py"], **options)
    causes = [line.split()[-1] for line in output.decode().splitlines()]
    assert causes == ["ConnectionError", "ConnectionError", "Rejected"]
    version = subprocess.check_output([python.with_name("resilience"), "--version"], **options)
    assert version.decode() == f"resilience {resilience.__version__}\n"
