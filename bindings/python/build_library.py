"""The build hook that compiles the library with cargo and puts it in the wheel."""

import json
import shutil
import subprocess
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildLibrary(BuildHookInterface[Any]):
    """Makes a wheel for this platform and any Python, since the package uses only ctypes."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Runs before the wheel is written."""
        if shutil.which("cargo") is None:
            raise RuntimeError("building libresilience needs Rust's cargo; see https://rustup.rs")
        command = ["cargo", "build", "--locked", "--release", "--package", "resilience-ffi"]
        messages = subprocess.check_output(
            [*command, "--message-format=json-render-diagnostics"], cwd=self.root
        )
        (library,) = (
            file
            for message in map(json.loads, messages.splitlines())
            for file in message.get("filenames", ())
            if file.endswith("/libresilience.so")
        )
        build_data["force_include"][library] = "resilience/libresilience.so"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
