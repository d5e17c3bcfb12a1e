"""What the tests of `make dist` share: its files, and ways to run and inspect them."""

import os
import subprocess
from pathlib import Path
from zipfile import ZipFile

from build import LLVM, TOOLS
from platforms import PLATFORMS, ROOT, VERSION

DIST = ROOT / "dist"
JAR = DIST / f"resilience-{VERSION}.jar"


def run(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, text=True, capture_output=True)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def symbols(*arguments):
    lines = run(LLVM / "llvm-nm", "--just-symbol-name", "--quiet", *arguments).splitlines()
    return {line for line in lines if line and not line.endswith(":")}


def jni_library(name):
    return Path(ZipFile(JAR).extract(f"resilience/native/{name}/{PLATFORMS[name].system.jni}"))


def jni_functions():
    header = (ROOT / "target/java/include/resilience_Native.h").read_text()
    return {word for word in header.split() if word.startswith("Java_")}


def emulator(processor):
    return ["qemu-aarch64"] if processor == "aarch64" else []


def on_old_glibc(processor, *folders):
    """The start of a command that runs a program on glibc 2.17, with more folders of libraries."""
    root = TOOLS / f"glibc-2.17/{processor}-conda-linux-gnu/sysroot"
    path = ":".join(map(str, [root / "lib64", root / "usr/lib64", *folders]))
    return [*emulator(processor), root / "lib64/ld-2.17.so", "--library-path", path]
