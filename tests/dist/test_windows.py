"""The C package for Windows links. `make test-windows` runs the other packages."""

import re
from pathlib import Path

import pytest
from build import MINGW
from packages import jni_functions, jni_library, run
from platforms import FUNCTIONS, WINDOWS

NAME = "windows-x86_64"


def exports(library):
    table = run(MINGW + "objdump", "-p", library).split("[Ordinal/Name Pointer] Table")[1]
    return set(re.findall(r"^\t\[ *\d+\] (\w+)$", table, re.M))


def test_the_libraries_export_their_functions_and_nothing_else(unpacked):
    assert exports(unpacked(NAME) / WINDOWS.shared) == set(FUNCTIONS)
    assert exports(jni_library(NAME)) == jni_functions()


@pytest.mark.parametrize("library", ["resilience.lib", "libresilience.dll.a", "libresilience.a"])
def test_a_program_links(unpacked, library):
    prefix = unpacked(NAME)
    Path("main.c").write_text("#include <resilience.h>\nint main(void) { return !rsl_version(); }")
    link = [prefix / "lib" / library, *WINDOWS.libraries.split()]
    run(MINGW + "gcc", f"-I{prefix}/include", "main.c", *link)
    imports = run(MINGW + "objdump", "-p", "a.exe")
    assert ("DLL Name: resilience.dll" in imports) == (library != "libresilience.a")
