"""Runs every program in target/firmware under QEMU, and inspects what was linked."""

import re
import subprocess
import unittest

from figures import BUILT, MACHINES, ROOT, footprint, run

KIB = 1024
MANUAL = (ROOT / "docs/embedded.md").read_text()
UNWANTED = {
    "panic": r"panic|rust_begin_unwind|_fail\b",
    "formatting": r"core::fmt|printf",
    "floating point": r"__aeabi_(c?[df]|u?[il]2[df])|__[a-z]+[sd]f[0-9a-z]*$",
}


def symbols(path, *options):
    # With no target named, nm hands Rust's objects to any LLVM plugin, which may find no symbols.
    command = ["arm-none-eabi-nm", "--target=elf32-little", "--demangle", "--format=just-symbols"]
    command += [*options, path]
    return set(subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines())


def unwanted_in(path):
    names = symbols(path, "--defined-only")
    assert names, path
    found = {kind: [n for n in names if re.search(form, n)] for kind, form in UNWANTED.items()}
    return {kind: names for kind, names in found.items() if names}


class Firmware(unittest.TestCase):
    def passes(self, program, output=""):
        for chip in MACHINES:
            with self.subTest(chip=chip):
                self.assertEqual(run(program, chip), (0, output))

    def test_a_trace_gets_the_hosts_verdicts(self):
        trace = (BUILT / "trace.inc").read_text()
        self.passes("replay-full", f"{len(trace.splitlines())} calls\n")
        self.passes("replay", f"{len(re.findall('UPLINK|STORAGE|COMMANDS', trace))} calls\n")

    def test_an_interrupt_and_the_main_loop_never_exceed_a_rule(self):
        self.passes("interrupts")
        self.assertEqual(run("single-core/interrupts", "m4"), (0, ""))

    def test_without_critical_sections_they_do(self):
        for chip in MACHINES:
            status, output = run("control/interrupts", chip)
            self.assertEqual(status, 1)
            self.assertIn("taken + taken_by_interrupt == TOKENS", output)

    def test_a_wrapping_tick_and_misaligned_state(self):
        self.passes("hazards")

    def test_the_fixed_engines_interface(self):
        self.passes("fixed")

    def test_the_examples_print_what_the_manual_says(self):
        (output,) = re.findall(r"^```text\n(.*?)^```", MANUAL, re.M | re.S)
        self.passes("uplink", output)
        self.passes("uplink-rust", output)

    def test_the_manuals_commands_build_and_run_the_example(self):
        (output,) = re.findall(r"^```text\n(.*?)^```", MANUAL, re.M | re.S)
        (script,) = re.findall(r"^```sh\n(arm-none-eabi-gcc.*?)^```", MANUAL, re.M | re.S)
        script = script.replace("uplink.elf", "target/firmware/manual.elf")
        # With no `-icount` the run would take its 8.5 s in real time.
        script = script.replace("-nographic", "-nographic -icount shift=6,sleep=off")
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual((done.returncode, done.stdout + done.stderr), (0, output))

    def test_the_manuals_code_is_that_of_the_examples(self):
        sources = [
            *ROOT.glob("examples/firmware/c/*.c"),
            *ROOT.glob("examples/firmware/*/src/*.rs"),
        ]
        code = " ".join(" ".join(source.read_text() for source in sources).split())
        blocks = re.findall(r"^```(?:c|rust)\n(.*?)^```", MANUAL, re.M | re.S)
        self.assertTrue(blocks)
        for paragraph in "\n".join(blocks).split("\n\n"):
            self.assertIn(" ".join(paragraph.split()), code)

    def test_the_size_budgets_on_a_cortex_m0(self):
        for program, flash_budget, ram_budget in (
            ("small", 4 * KIB, 256),
            ("engine", 24 * KIB, 4 * KIB),
        ):
            with self.subTest(program=program):
                self.passes(program)
                flash, ram = footprint(program, "m0")
                self.assertLessEqual(flash, flash_budget)
                self.assertLessEqual(ram, ram_budget)

    def test_the_measuring_programs_work(self):
        self.passes("engine-full")
        for chip in MACHINES:
            self.assertEqual(run("measure", chip)[0], 0)

    def test_nothing_linked_can_panic_format_or_use_floats(self):
        linked = [*BUILT.glob("*.elf"), *BUILT.glob("lib/*/libresilience.a")]
        self.assertIn(BUILT / "library-rv32.elf", linked)
        for path in linked:
            with self.subTest(path=path):
                self.assertEqual(unwanted_in(path), {})

    def test_that_search_finds_all_three_in_rusts_own_library(self):
        command = ["rustc", "--print=target-libdir", "--target=thumbv6m-none-eabi"]
        folder = ROOT / subprocess.check_output(command, text=True).strip()
        archives = [*folder.glob("libcore-*.rlib"), *folder.glob("libcompiler_builtins-*.rlib")]
        self.assertEqual({kind for path in archives for kind in unwanted_in(path)}, set(UNWANTED))

    def test_an_archive_needs_only_the_critical_section_and_exports_only_its_own(self):
        archives = list(BUILT.glob("lib/*/libresilience.a"))
        self.assertTrue(archives)
        for archive in archives:
            with self.subTest(archive=archive):
                needed = symbols(archive, "--undefined-only")
                section = {"rsl_critical_enter", "rsl_critical_exit"}
                self.assertEqual(needed, set() if "single-core" in archive.parent.name else section)
                exported = symbols(archive, "--extern-only", "--defined-only")
                self.assertEqual({name[:4] for name in exported}, {"rsl_"})


if __name__ == "__main__":
    unittest.main()
