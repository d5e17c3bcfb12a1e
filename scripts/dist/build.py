"""Builds for one platform, from Linux, into a folder laid out as `make install` would.

Usage: build.py native PLATFORM PREFIX           the libraries, their headers and the command
       build.py jni PLATFORM PREFIX INCLUDE...   then the JNI library, in PREFIX/jni
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from platforms import FUNCTIONS, MACOS, MUSL, PLATFORMS, ROOT, VERSION, WINDOWS, Platform

TOOLS = ROOT / "target/tools"
ZIG = TOOLS / "zig/bin/zig"
MINGW = "x86_64-w64-mingw32-"
PACKAGE = ROOT / "ffi/package"
# It names descriptors of make's that `run` does not pass on.
os.environ.pop("MAKEFLAGS", None)


def run(*command: str | Path, **environment: str) -> str:
    """Gives a command's output, or exits if it fails."""
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed")
    return done.stdout


def rust_libraries(*target: str) -> Path:
    """The folder of a target's standard library."""
    return Path(run("rustc", "--print", "target-libdir", *target).strip())


LLVM = rust_libraries().with_name("bin")


def c_compiler(platform: Platform) -> list[str | Path]:
    """The command that compiles C for a platform."""
    if platform.system is WINDOWS:
        return [MINGW + "gcc", "-O2"]
    return [ZIG, "cc", "-target", f"{platform.processor}-{platform.system.zig}", "-O2", "-g0"]


def localize(platform: Platform, built: Path, archive: Path, scratch: Path) -> None:
    """Makes a static library for Linux. For musl it gets an unwinder, which musl has none of."""
    extras: list[str | Path] = []
    if platform.system is MUSL:
        frames = scratch / "frames.o"
        run(*c_compiler(platform), "-fPIC", "-c", "-o", frames, PACKAGE / "frames.c")
        unwinder = rust_libraries("--target", platform.rust) / "self-contained/libunwind.a"
        extras = [frames, unwinder, "--wrap=_Unwind_RaiseException"]
    run(PACKAGE / "localize", built, archive, *extras, CROSS=platform.binutils)


def rename_rust_symbols(platform: Platform, built: Path, archive: Path, scratch: Path) -> None:
    """Makes a static library for macOS or Windows, whose linkers here cannot do as `localize` does.

    With a suffix on Rust's own symbols, it too can stand beside another Rust archive.
    """
    shutil.copy(built, archive)
    # objcopy refuses the files of debugging data that come with the standard library.
    members = run(LLVM / "llvm-ar", "t", archive).split()
    run(LLVM / "llvm-ar", "d", archive, *(name for name in members if name.endswith(".dwo")))
    options = ["--extern-only", "--defined-only", "--just-symbol-name", "--no-llvm-bc", "--quiet"]
    symbols = sorted(set(run(LLVM / "llvm-nm", *options, archive).split()))
    names = scratch / "names"
    is_from_rust = re.compile(r"(_+ZN|_+R[A-Z]|_*rust_|_*anon\.)[^:]*$").match
    names.write_text("".join(f"{name} {name}.rsl\n" for name in symbols if is_from_rust(name)))
    if platform.system is MACOS:
        objcopy, bitcode = str(LLVM / "llvm-objcopy"), ["__LLVM,__bitcode", "__LLVM,__cmdline"]
    else:
        objcopy, bitcode = MINGW + "objcopy", [".llvmbc", ".llvmcmd"]
    removals = [f"--remove-section={section}" for section in bitcode]
    run(objcopy, "--strip-debug", *removals, f"--redefine-syms={names}", archive)


def write_package_files(platform: Platform, prefix: Path) -> None:
    """Writes what pkg-config and CMake read."""
    system = platform.system
    values = {
        "VERSION": VERSION,
        "SHARED": system.shared,
        "SONAME": ("@rpath/" if system is MACOS else "") + Path(system.shared).name,
        "LIBRARIES": system.libraries,
    }
    for folder, pattern in (("lib/pkgconfig", "*.pc"), ("lib/cmake/resilience", "*.cmake")):
        (prefix / folder).mkdir(parents=True)
        for template in PACKAGE.glob(pattern):
            text = re.sub("@([A-Z]+)@", lambda name: values[name[1]], template.read_text())
            (prefix / folder / template.name).write_text(text)


def build_native(platform: Platform, prefix: Path, scratch: Path) -> None:
    """Fills the prefix with everything of a C package."""
    system, target = platform.system, ROOT / "target/cross"
    packages = ["--package=resilience-ffi", "--package=resilience-cli"]
    options = ["--locked", "--release", f"--target-dir={target}", *packages]
    run(ROOT / "scripts/cross-cargo", platform.rust, "build", *options)
    built = target / platform.rust / "release"

    shutil.rmtree(prefix, ignore_errors=True)
    shutil.copytree(ROOT / "include", prefix / "include")
    write_package_files(platform, prefix)
    (prefix / "bin").mkdir()
    shutil.copy(built / system.command, prefix / "bin")
    shutil.copy(built / system.built, prefix / system.shared)
    make_static = localize if system.go == "linux" else rename_rust_symbols
    make_static(platform, built / "libresilience.a", prefix / "lib/libresilience.a", scratch)
    if system.go == "linux":
        (prefix / "lib" / system.built).symlink_to(Path(system.shared).name)
    elif system is WINDOWS:
        # The import libraries of MinGW and of Microsoft's linker.
        shutil.copy(built / "libresilience.dll.a", prefix / "lib")
        exports = scratch / "resilience.def"
        exports.write_text("\n".join([f"LIBRARY {system.built}", "EXPORTS", *FUNCTIONS]))
        run(ZIG, "dlltool", "-m", "i386:x86-64", "-d", exports, "-l", prefix / "lib/resilience.lib")


def build_jni(platform: Platform, prefix: Path, scratch: Path, includes: list[str]) -> None:
    """Links the JNI functions with the prefix's static library, and exports only them."""
    system = platform.system
    flags = ["-std=gnu11", "-fPIC", "-fvisibility=hidden", f"-I{prefix}/include"]
    flags += [f"-I{folder}" for folder in includes]
    if system is WINDOWS:
        # On x86-64, nothing else in a Windows JDK's headers differs in effect.
        flags.append("-DJNIEXPORT=__declspec(dllexport)")
    inputs = []
    for source in sorted(ROOT.glob("bindings/java/src/main/c/*.c")):
        inputs.append(scratch / f"{source.stem}.o")
        run(*c_compiler(platform), *flags, "-c", "-o", inputs[-1], source)

    linker: list[str | Path]
    if system is MACOS:
        linker = [LLVM / "rust-lld", "-flavor", "darwin", "-arch", platform.apple_processor]
        linker += ["-platform_version", "macos", "11.0", "11.0", "-syslibroot", TOOLS / "macos-sdk"]
        linker += ["-dylib", "-install_name", system.jni, "-exported_symbol", "_Java_*"]
        linker += ["-dead_strip", "-x", "-lSystem"]
    elif system is WINDOWS:
        linker = [*c_compiler(platform), "-shared", "-static", "-s", "-Wl,--gc-sections"]
    else:
        exports = scratch / "exports"
        exports.write_text("{ global: Java_*; local: *; };")
        linker = [*c_compiler(platform), "-shared", "-s", "-lunwind"]
        linker += [f"-Wl,--version-script={exports},--gc-sections,-z,defs,-z,noexecstack"]
    library = prefix / "jni" / system.jni
    library.parent.mkdir(exist_ok=True)
    run(*linker, "-o", library, *inputs, prefix / "lib/libresilience.a", *system.libraries.split())


def main(part: str, name: str, prefix: str, *includes: str) -> None:
    """Does what the usage says."""
    with tempfile.TemporaryDirectory() as scratch:
        places = PLATFORMS[name], Path(prefix).resolve(), Path(scratch)
        if part == "jni":
            build_jni(*places, list(includes))
        else:
            run("flock", "Makefile", "rustup", "--quiet", "target", "add", PLATFORMS[name].rust)
            build_native(*places)


if __name__ == "__main__":
    main(*sys.argv[1:])
