"""The platforms that there are packages for. Run it to list their names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADER = (ROOT / "include/resilience.h").read_text()
FUNCTIONS = re.findall(r"^(?!static|extern|//| ).*\b(rsl_\w+)\(", HEADER, re.M)
SONAME = "libresilience.so." + re.findall(r"#define RSL_ABI_VERSION (\d+)", HEADER)[0]
VERSION: str = re.findall(r'^version = "(.+)"', (ROOT / "Cargo.toml").read_text(), re.M)[0]


@dataclass(frozen=True)
class System:
    """An operating system with its C library, and what each toolchain calls it."""

    name: str
    rust: str
    zig: str
    go: str
    # The shared library: as cargo writes it, and its place in a C package.
    built: str = "libresilience.so"
    shared: str = f"lib/{SONAME}"
    command: str = "resilience"
    jni: str = "libresilience-jni.so"
    # What a program links besides the static library.
    libraries: str = "-lpthread -ldl -lm"


GLIBC = System("linux", "unknown-linux-gnu", "linux-gnu.2.17", "linux")
MUSL = System("linux-musl", "unknown-linux-musl", "linux-musl", "linux")
MACOS = System(
    "macos",
    "apple-darwin",
    "macos.11.0",
    "darwin",
    built="libresilience.dylib",
    shared="lib/libresilience.dylib",
    jni="libresilience-jni.dylib",
    libraries="",
)
WINDOWS = System(
    "windows",
    "pc-windows-gnu",
    "windows-gnu",
    "windows",
    built="resilience.dll",
    shared="bin/resilience.dll",
    command="resilience.exe",
    jni="resilience-jni.dll",
    libraries="-lws2_32 -luserenv -lntdll",
)


@dataclass(frozen=True)
class Platform:
    """A system on a processor."""

    system: System
    processor: str

    @property
    def name(self) -> str:
        """Its name in the names of packages, and in the jar."""
        return f"{self.system.name}-{self.processor}"

    @property
    def rust(self) -> str:
        """Rust's target."""
        return f"{self.processor}-{self.system.rust}"

    @property
    def go(self) -> str:
        """Go's build constraint."""
        return self.system.go + {"x86_64": ",amd64", "aarch64": ",arm64"}[self.processor]

    @property
    def binutils(self) -> str:
        """The prefix of the programs that handle its ELF files."""
        return "" if self.processor == os.uname().machine else f"{self.processor}-linux-gnu-"

    @property
    def apple_processor(self) -> str:
        """The processor in the words of Apple's tools."""
        return self.processor.replace("aarch64", "arm64")


PLATFORMS = {
    platform.name: platform
    for platform in (
        *(Platform(system, cpu) for system in (GLIBC, MUSL, MACOS) for cpu in ("x86_64", "aarch64")),
        Platform(WINDOWS, "x86_64"),
    )
}

if __name__ == "__main__":
    print(*PLATFORMS)
