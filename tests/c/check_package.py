"""Uses the installed package as a stranger would. Usage: check_package.py PREFIX PROGRAMS"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
PREFIX, PROGRAMS = (Path(argument).resolve() for argument in sys.argv[1:3])
LIB = PREFIX / "lib"
ENVIRONMENT = {**os.environ, "PKG_CONFIG_PATH": f"{LIB}/pkgconfig", "LD_LIBRARY_PATH": str(LIB)}
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*command, cwd=None):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, text=True, capture_output=True, timeout=300, check=False
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def flags(*options):
    return shlex.split(run("pkg-config", *options, "resilience"))


def symbols(*arguments):
    lines = run("nm", "--portability", *arguments).splitlines()
    return {line.split()[0] for line in lines if not line.endswith(":")}


def needs_shared_library(program):
    return "libresilience.so." in run("readelf", "--dynamic", program)


def functions(header):
    return set(re.findall(r"^(?!static|extern|//| ).*\b(rsl_\w+)\(", header, re.M))


class Package(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.header = (PREFIX / "include/resilience.h").read_text()
        self.functions = functions(self.header)

    def test_the_libraries_export_the_header_and_nothing_else(self):
        shared = symbols("--dynamic", "--defined-only", LIB / "libresilience.so")
        self.assertEqual(shared, self.functions)
        static = symbols("--extern-only", "--defined-only", LIB / "libresilience.a")
        self.assertEqual(static, self.functions)

    def test_every_function_of_the_first_release_is_still_there(self):
        released = functions((HERE / "released/resilience.h").read_text())
        self.assertLessEqual(released, self.functions)

    def test_the_soname_has_the_abi_version(self):
        version = re.search(r"#define RSL_ABI_VERSION (\d+)", self.header)[1]
        dynamic = run("readelf", "--dynamic", LIB / "libresilience.so")
        self.assertIn(f"soname: [libresilience.so.{version}]", dynamic)

    def test_the_misuse_test_calls_every_function(self):
        self.assertEqual(self.functions - symbols("--undefined-only", PROGRAMS / "misuse"), set())

    def test_the_archive_links_beside_another_rust_archive(self):
        neighbour, program = self.folder / "libneighbour.a", self.folder / "program"
        run(
            "rustc",
            "--edition=2024",
            "--crate-type=staticlib",
            "-o",
            neighbour,
            HERE / "neighbour.rs",
        )
        ours = [
            flag.replace("-lresilience", "-l:libresilience.a")
            for flag in flags("--static", "--libs")
        ]
        for archives in ([neighbour, *ours], [*ours, neighbour]):
            run("cc", *WARNINGS, *flags("--cflags"), "-o", program, HERE / "neighbour.c", *archives)
            run(program)
            self.assertFalse(needs_shared_library(program))

    def test_the_manual_prints_what_it_says(self):
        for language, compiler in (("c", ["cc", "-std=c99"]), ("cpp", ["c++", "-std=c++17"])):
            page = (HERE.parents[1] / f"docs/{language}.md").read_text()
            blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S)
            self.assertIn(language, dict(blocks))
            for (kind, text), following in zip(blocks, [*blocks[1:], None], strict=False):
                if kind == "toml":
                    (self.folder / "rules.toml").write_text(text)
                elif kind == language:
                    source = self.folder / f"main.{language}"
                    source.write_text(text)
                    run(*compiler, *WARNINGS, source, *flags("--cflags", "--libs"), cwd=self.folder)
                    self.assertEqual(("text", run("./a.out", cwd=self.folder)), following)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
