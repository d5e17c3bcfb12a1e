"""The C packages and the JNI libraries, on glibc 2.17 and on musl."""

import pytest
from build import c_compiler
from packages import emulator, jni_functions, jni_library, on_old_glibc, run, symbols
from platforms import FUNCTIONS, GLIBC, PLATFORMS, ROOT, VERSION

LINUX = [name for name in PLATFORMS if name.startswith("linux")]
# Debian has no musl for arm64 that installs beside its own, so only a static program runs there.
WITH_A_LOADER = [name for name in LINUX if name != "linux-musl-aarch64"]


def compiler(name):
    return ["musl-gcc"] if name == "linux-musl-x86_64" else c_compiler(PLATFORMS[name])


def loader(name, *folders):
    if PLATFORMS[name].system is GLIBC:
        return on_old_glibc(PLATFORMS[name].processor, *folders)
    return ["/lib/ld-musl-x86_64.so.1", "--library-path", ":".join(map(str, folders))]


def build(name, prefix, test, *link):
    source = ROOT / f"tests/c/{test}.c"
    run(*compiler(name), "-D_GNU_SOURCE", f"-I{prefix}/include", "-o", test, source, *link)
    return f"./{test}"


@pytest.mark.parametrize("name", WITH_A_LOADER)
@pytest.mark.parametrize("test", ["calls", "engine"])
def test_the_shared_library_runs(unpacked, name, test):
    prefix = unpacked(name)
    program = build(name, prefix, test, prefix / "lib/libresilience.so", "-pthread")
    run(*loader(name, prefix / "lib"), program)


@pytest.mark.parametrize("name", LINUX)
def test_the_static_library_runs(unpacked, name):
    prefix, platform = unpacked(name), PLATFORMS[name]
    link = [prefix / "lib/libresilience.a", *platform.system.libraries.split()]
    if platform.system is GLIBC:
        # zig's unwinder stands for the one that gcc links by itself.
        run(*loader(name), build(name, prefix, "calls", *link, "-lunwind"))
    else:
        run(*emulator(platform.processor), build(name, prefix, "calls", *link, "-static"))


@pytest.mark.parametrize("name", LINUX)
def test_the_command_runs(unpacked, name):
    # For musl it is static.
    start = loader(name) if PLATFORMS[name].system is GLIBC else emulator(PLATFORMS[name].processor)
    command = [*start, unpacked(name) / "bin/resilience"]
    assert run(*command, "--version") == f"resilience {VERSION}\n"
    assert "hello" in run(*command, "check", ROOT / "examples/c/rules.toml")


@pytest.mark.parametrize("name", WITH_A_LOADER)
def test_the_jni_library_finds_all_that_it_imports(name):
    run(*compiler(name), "-o", "load", ROOT / "tests/dist/load.c", "-ldl")
    run(*loader(name), "./load", jni_library(name))


@pytest.mark.parametrize("name", LINUX)
def test_the_libraries_export_their_functions_and_nothing_else(unpacked, name):
    lib = unpacked(name) / "lib"
    assert symbols("--dynamic", "--defined-only", lib / "libresilience.so") == set(FUNCTIONS)
    assert symbols("--extern-only", "--defined-only", lib / "libresilience.a") == set(FUNCTIONS)
    assert symbols("--dynamic", "--defined-only", jni_library(name)) == jni_functions()
