"""What can be known of the files for macOS without a Mac."""

import hashlib
import re
import struct

import pytest
from build import LLVM, c_compiler
from packages import jni_functions, jni_library, run, symbols
from platforms import FUNCTIONS, PLATFORMS, ROOT

pytestmark = pytest.mark.parametrize("name", ["macos-x86_64", "macos-aarch64"])
SYSTEM = "/usr/lib/libSystem.B.dylib"
FRAMEWORKS = {
    f"/System/Library/Frameworks/{name}.framework/Versions/A/{name}"
    for name in ("CoreFoundation", "Security")
}


def describe(file, *options):
    return run(LLVM / "llvm-objdump", "--macho", *options, file)


def libraries(file):
    return set(re.findall(r"^\t(\S+)", describe(file, "--dylibs-used"), re.M))


def binaries(unpacked, name):
    prefix = unpacked(name)
    return prefix / "lib/libresilience.dylib", jni_library(name), prefix / "bin/resilience"


def test_the_libraries_export_their_functions_and_nothing_else(unpacked, name):
    shared, jni, _ = binaries(unpacked, name)
    for library, functions in ((shared, FUNCTIONS), (jni, jni_functions())):
        assert symbols("--extern-only", "--defined-only", library) == {f"_{f}" for f in functions}


def test_every_import_comes_from_a_library_of_the_system(unpacked, name):
    shared, jni, command = files = binaries(unpacked, name)
    assert libraries(shared) == {"@rpath/libresilience.dylib", SYSTEM}
    assert libraries(jni) == {jni.name, SYSTEM}
    assert libraries(command) == {SYSTEM, *FRAMEWORKS}
    for file in files:
        imports = run(LLVM / "llvm-nm", "--format=darwin", "--undefined-only", file)
        assert {line.split("(from ")[1] for line in imports.splitlines()} <= {
            "libSystem)",
            "CoreFoundation)",
            "Security)",
        }


def test_each_file_is_for_macos_11_on_its_processor(unpacked, name):
    for file in binaries(unpacked, name):
        headers = describe(file, "--private-headers")
        assert re.findall(r"minos (\S+)", headers) == ["11.0"]
        assert f" {PLATFORMS[name].apple_processor.upper()} " in headers


def test_a_file_for_arm64_has_the_signature_that_it_needs_to_run(unpacked, name):
    for file in binaries(unpacked, name):
        found = re.search(r"CODE_SIGNATURE.*?dataoff (\d+)", describe(file, "-p"), re.S)
        assert bool(found) == (name == "macos-aarch64")
        if found:
            data, start = file.read_bytes(), int(found[1])
            directory = start + struct.unpack_from(">I", data, start + 16)[0]
            offset, _, _, pages, limit = struct.unpack_from(">5I", data, directory + 16)
            signed, size = data[:limit], 1 << data[directory + 39]
            hashes = (hashlib.sha256(signed[at : at + size]) for at in range(0, limit, size))
            stored = data[directory + offset :][: pages * 32]
            assert (limit, b"".join(page.digest() for page in hashes)) == (start, stored)


def test_the_static_library_links_beside_another_rust_archive(unpacked, name):
    prefix, platform = unpacked(name), PLATFORMS[name]
    neighbour = ROOT / "tests/c/neighbour"
    rustc = ["rustc", "--edition=2024", "--crate-type=staticlib", f"--target={platform.rust}"]
    run(*rustc, "-o", "libneighbour.a", f"{neighbour}.rs")
    archives = [prefix / "lib/libresilience.a", "libneighbour.a"]
    ours, theirs = (symbols("--extern-only", "--defined-only", "--no-llvm-bc", a) for a in archives)
    assert "_rust_eh_personality" in " ".join(theirs - ours)
    run(*c_compiler(platform), f"-I{prefix}/include", "-o", "program", f"{neighbour}.c", *archives)
    assert libraries("program") == {SYSTEM}
