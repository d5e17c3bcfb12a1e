"""The wheels."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
from pathlib import Path
from zipfile import ZipFile

import pytest
from build import TOOLS
from packages import DIST, on_old_glibc, run
from platforms import PLATFORMS, ROOT, VERSION

TAGS = {
    "linux-x86_64": "manylinux2014_x86_64",
    "linux-aarch64": "manylinux2014_aarch64",
    "linux-musl-x86_64": "musllinux_1_2_x86_64",
    "linux-musl-aarch64": "musllinux_1_2_aarch64",
    "macos-x86_64": "macosx_11_0_x86_64",
    "macos-aarch64": "macosx_15_0_arm64",
    "windows-x86_64": "win_amd64",
}
PIP = [sys.executable, "-m", "pip"]
FROM_DIST = ["--quiet", "--no-index", "--only-binary=:all:", "--find-links", DIST, "libresilience"]


@pytest.mark.parametrize("name", PLATFORMS)
def test_pip_picks_a_wheel_with_the_platforms_library_and_command(unpacked, name):
    run(*PIP, "download", "--platform", TAGS[name], *FROM_DIST)
    (file,) = Path().glob("*.whl")
    wheel, system = ZipFile(file), PLATFORMS[name].system
    command = wheel.getinfo(f"libresilience-{VERSION}.data/scripts/{system.command}")
    assert command.external_attr >> 16 & 0o111 == 0o111
    for member, place in (
        (command, f"bin/{system.command}"),
        (f"resilience/{system.built}", system.shared),
    ):
        assert wheel.read(member) == (unpacked(name) / place).read_bytes()


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_auditwheel_agrees_with_the_tag(processor):
    (wheel,) = DIST.glob(f"*manylinux2014_{processor}*.whl")
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert f'following platform tag: "manylinux_2_17_{processor}"' in report


def install(version):
    """Installs the wheel, and writes the README's example. Gives what that should print."""
    run(TOOLS / f"python-{version}/bin/python", "-m", "venv", "--without-pip", "venv")
    run(*PIP, "--python", "venv/bin/python", "install", *FROM_DIST)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "README.md").read_text(), re.M | re.S)
    first = dict(reversed(blocks))
    Path("rules.toml").write_text(first["toml"])
    Path("example.py").write_text(first["python"].replace('shared="', 'shared="./'))
    return first["text"]


@pytest.mark.parametrize("version", ["3.11", "3.14t"])
def test_the_readmes_example_runs(version):
    expected = install(version)
    assert run("venv/bin/python", "example.py") == expected
    kind = "import resilience, sys; print(*sys.version_info[:2], sep='.', end='')\n"
    kind += "print('' if getattr(sys, '_is_gil_enabled', lambda: True)() else 't', end='')"
    assert run("venv/bin/python", "-c", kind) == version


def test_the_readmes_example_runs_on_glibc_2_17():
    expected, python = install("3.14t"), TOOLS / "python-3.14t"
    command = [*on_old_glibc("x86_64", python / "lib"), python / "bin/python"]
    (packages,) = Path("venv/lib").glob("*t/site-packages")
    assert run(*command, "example.py", PYTHONPATH=str(packages)) == expected
    version = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert run(*command, "-c", version) == "glibc 2.17\n"


def test_pip_alone_gives_resilience_top():
    install("3.11")
    run("venv/bin/python", "example.py")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = ["venv/bin/resilience", "top", "--shared", "./shop"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, start_new_session=True) as top:
        try:
            shown = b""
            while b"payments" not in shown:
                assert select.select([screen], [], [], 60)[0], shown
                shown += os.read(screen, 4096)
            os.write(screen, b"q")
            assert top.wait(60) == 0
        finally:
            top.kill()
    assert b"RESOURCE" in shown
