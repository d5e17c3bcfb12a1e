"""Checks what a target's shared library exports, and what it needs of its system.

Usage: check_library.py RUST-TARGET FOLDER
"""

import re
import sys
from pathlib import Path

from build import LLVM, run
from platforms import FUNCTIONS, GLIBC, MACOS, MUSL, PLATFORMS, WINDOWS

# Each is part of every installation of its system.
MAY_NEED = {
    GLIBC: r"lib(c|m|dl|pthread)\.so\.\d|ld-linux-.*",
    MUSL: r"libc\.so",
    MACOS: r"/usr/lib/libSystem\.B\.dylib|@rpath/libresilience\.dylib",
    WINDOWS: r"(kernel32|ntdll|msvcrt|bcryptprimitives|userenv|ws2_32|api-ms-win-core-.*)\.dll",
}


def main(target: str, folder: str) -> None:
    (system,) = (platform.system for platform in PLATFORMS.values() if platform.rust == target)
    library = Path(folder, system.built)

    if system is WINDOWS:
        exports = re.findall(r"Name: (\S+)", run(LLVM / "llvm-readobj", "--coff-exports", library))
    else:
        options = ["--extern-only", "--defined-only", "--just-symbol-name"]
        options += [] if system is MACOS else ["--dynamic"]
        exports = [
            name.removeprefix("_") for name in run(LLVM / "llvm-nm", *options, library).split()
        ]
    assert set(exports) == set(FUNCTIONS), set(exports) ^ set(FUNCTIONS)

    listing = run(LLVM / "llvm-readobj", "--needed-libs", library)
    needed = listing.partition("NeededLibraries [")[2].partition("]")[0].split()
    assert needed and all(re.fullmatch(MAY_NEED[system], name, re.I) for name in needed), needed

    if system is GLIBC:
        imports = run(LLVM / "llvm-nm", "--dynamic", "--undefined-only", library)
        assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", imports))) <= 17
        # A function that is too new has no version, and would be missed only when it is loaded.
        assert not re.findall(r" U \w+$", imports, re.M), imports
    if system is MACOS:
        imports = run(LLVM / "llvm-nm", "--format=darwin", "--undefined-only", library).splitlines()
        assert imports and all(line.endswith("(from libSystem)") for line in imports), imports


if __name__ == "__main__":
    main(*sys.argv[1:])
