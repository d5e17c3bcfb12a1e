"""The build hook that puts the library and the `resilience` command in the wheel."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

LIBRARY_NAMES = {"libresilience.so", "libresilience.dylib", "resilience.dll"}
# Rust makes no shared library for a target whose C library is static, as musl is by default.
DYNAMIC_MUSL = """target.'cfg(target_env = "musl")'.rustflags = ["-Ctarget-feature=-crt-static"]"""


def build_with_cargo(root: str) -> dict[str, str]:
    """Builds for this machine, and gives what scripts/dist/pack.py gives for another."""
    if shutil.which("cargo") is None:
        raise RuntimeError("building libresilience needs Rust's cargo; see https://rustup.rs")
    profile = os.environ.get("RESILIENCE_CARGO_PROFILE", "release")
    command = ["cargo", "build", "--locked", "--profile", profile, "--config", DYNAMIC_MUSL]
    command.append("--message-format=json-render-diagnostics")
    packages = ["--package=resilience-ffi", "--package=resilience-cli"]
    # Microsoft's linker writes resilience.pdb for each, so there they must not link at once.
    builds = [[package] for package in packages] if sys.platform == "win32" else [packages]
    output = b"".join(subprocess.check_output([*command, *build], cwd=root) for build in builds)
    messages = [json.loads(line) for line in output.splitlines()]
    files = (Path(file) for message in messages for file in message.get("filenames", ()))
    (library,) = (file for file in files if file.name in LIBRARY_NAMES)
    (program,) = (message["executable"] for message in messages if message.get("executable"))
    # On macOS, sysconfig names the processors that Python was built for, not this machine's.
    platform = next(platform_tags()) if sys.platform == "darwin" else sysconfig.get_platform()
    return {
        "platform": platform.replace("-", "_").replace(".", "_"),
        "library": str(library),
        "library_name": library.name,
        "command": program,
    }


class BuildLibrary(BuildHookInterface[Any]):
    """Makes a wheel for one platform and any Python, since the package uses only ctypes."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Runs before the wheel is written."""
        prebuilt = os.environ.get("RESILIENCE_PREBUILT")
        built = json.loads(prebuilt) if prebuilt else build_with_cargo(self.root)
        build_data["force_include"][built["library"]] = "resilience/" + built["library_name"]
        build_data["shared_scripts"][built["command"]] = Path(built["command"]).name
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + built["platform"]
