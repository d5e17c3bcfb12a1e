"""Breaks each compare-and-swap, fence and recheck of the engine in turn, and runs the loom models
that meet it. It fails if one survives. `harmless.txt` explains those that it leaves alone.

A copy of the crate gets a numbered switch at each such place, so one build serves them all.
Arguments choose places by any part of their file's name or of their code.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
COPY = ROOT / "target/mutants"
SWITCHES = {
    r"(?<![:\w])(?:replace|compete)\(": "crate::mutant::replace({}, ",
    r"(?<![:\w])fence\(": "crate::mutant::fence({}, ",
    r"seq_cst_order\(": "crate::mutant::fence({}, crate::atomic::SeqCst",
    r"\.compare_exchange\(": ".compare_exchange_at({}, ",
    r"\.try_status\(": ".try_status_at({}, ",
    r"\.still_holds\([\w.]+\)|\.(?:keeps_its_name|is_whole)\(\)": r"\g<0>.at({})",
}
TRY_STATUS_AT = """
impl Record<'_> {
    pub(crate) fn try_status_at(&self, site: u32, status: Status) -> bool {
        crate::mutant::replace(site, &self.fixed[0], self.seen, STATUS.with(self.seen, status.0))
    }
}
"""


def copy_with_switches():
    """Returns the places, by number."""
    shutil.rmtree(COPY, ignore_errors=True)
    source = shutil.copytree(ROOT / "core", COPY / "core") / "src"
    shutil.copy(ROOT / "Cargo.lock", COPY)
    # Another version keeps its build apart from that of `make test-loom`.
    manifest = (ROOT / "Cargo.toml").read_text().replace('\nversion = "', '\nversion = "99')
    (COPY / "Cargo.toml").write_text(re.sub(r"members = \[[^]]*]", 'members = ["core"]', manifest))
    places = []
    for path in sorted([*source.glob("engine/**/*.rs"), *source.glob("key_table/*.rs")]):
        lines = path.read_text().splitlines()
        for at, line in enumerate(lines):
            # `try_status` is broken where it is called.
            if line.lstrip().startswith("//") or "fn try_status(" in lines[at - 1]:
                continue
            for form, switch in SWITCHES.items():
                if found := re.search(form, line):
                    lines[at] = re.sub(form, switch.format(len(places)), lines[at])
                    places.append(f"{path.relative_to(source)}: {line[found.start() :].strip()}")
        lines += ["use crate::mutant::Recheck as _;", TRY_STATUS_AT * (path.name == "permits.rs")]
        path.write_text("\n".join(lines))
    shutil.copy(HERE / "mutant.rs", source)
    crate = source / "lib.rs"
    crate.write_text(f"#![allow(warnings)]\n{crate.read_text()}mod mutant;\n")
    return places


def build():
    command = ["cargo", "test", "--no-run", "--features=hosted", "--profile=loom", "--test=loom"]
    command += ["--message-format=json-render-diagnostics", f"--target-dir={ROOT}/target/loom"]
    flags = {**os.environ, "RUSTFLAGS": "--cfg resilience_loom"}
    messages = subprocess.check_output(command, cwd=COPY, env=flags, text=True)
    return re.findall(r'"executable":"([^"]+)"', messages)[-1]


def run(program, model, **settings):
    command = [program, "--exact", "--nocapture", model]
    return subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True)


def survey(program):
    """Each model and the numbers of the places that it meets, quickest first."""
    listed = subprocess.check_output([program, "--list"], text=True)
    found = []
    for model in re.findall(r"^(\S+): test$", listed, re.M):
        began = os.times().children_user
        result = run(program, model)
        assert result.returncode == 0, f"{model} fails with nothing broken:\n{result.stderr}"
        met = {int(number) for number in re.findall(r"^met (\d+)$", result.stdout, re.M)}
        found.append((os.times().children_user - began, model, met))
        print(f"{found[-1][0]:5.1f} s {model}", file=sys.stderr)
    return [entry[1:] for entry in sorted(found)]


def main():
    places, program = copy_with_switches(), build()
    models = survey(program)
    harmless = (HERE / "harmless.txt").read_text().splitlines()
    unexplained = 0
    for number, place in enumerate(places):
        if not any(part in place for part in sys.argv[1:] or [""]):
            continue
        meeting = (model for model, met in models if number in met)
        failing = (name for name in meeting if run(program, name, MUTANT=str(number)).returncode)
        verdict = "harmless" if place in harmless else next(failing, "SURVIVED")
        unexplained += verdict == "SURVIVED"
        print(f"{place}\n    {verdict}", flush=True)
    sys.exit(f"{unexplained} survived" if unexplained else None)


if __name__ == "__main__":
    main()
