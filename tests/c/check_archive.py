"""Uses the release archive alone, outside the checkout. Usage: check_archive.py ARCHIVE VERSION"""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ARCHIVE, VERSION = Path(sys.argv[1]).resolve(), sys.argv[2]


class Archive(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.output("tar", "--extract", "--file", ARCHIVE)
        (self.prefix,) = self.folder.iterdir()

    def output(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, text=True, capture_output=True, timeout=300, check=False
        )
        self.assertEqual(done.returncode, 0, f"{command}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def test_a_cmake_project_links_both_ways(self):
        for source in ("cmake/CMakeLists.txt", "calls.c", "check.h"):
            shutil.copy(HERE / source, self.folder)
        configure = ["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={self.prefix}"]
        self.output(*configure, f"-DWANTED_VERSION={VERSION}")
        self.output("cmake", "--build", "build")
        for program, is_shared in (("build/with_shared", True), ("build/with_static", False)):
            self.output(program)
            dynamic = self.output("readelf", "--dynamic", program)
            self.assertEqual("libresilience.so." in dynamic, is_shared)
        with self.assertRaisesRegex(AssertionError, "compatible"):
            self.output(*configure, "-DWANTED_VERSION=999")

    def test_the_command_checks_rules(self):
        command = self.prefix / "bin/resilience"
        self.assertEqual(self.output(command, "--version"), f"resilience {VERSION}\n")
        self.assertIn("hello", self.output(command, "check", HERE / "../../examples/c/rules.toml"))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
