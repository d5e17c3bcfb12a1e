"""The wheel, the sdist and a git URL each install, and run outside the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, run_python

import resilience

# Unoptimised builds that share a folder, since what is tested is that they have all their files.
BUILD_SETTINGS = {
    "CARGO_TARGET_DIR": str(ROOT / "target/python-packages"),
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "CARGO_PROFILE_RELEASE_LTO": "off",
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
}

# An install compiles the library and the command.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module", autouse=True)
def forget_earlier_builds():
    """An sdist's files have an old date, so cargo would take an earlier run's work for theirs."""
    command = ["cargo", "clean", "--quiet", "--locked", "--release", "--package", "resilience-core"]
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
    environment = os.environ | BUILD_SETTINGS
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
