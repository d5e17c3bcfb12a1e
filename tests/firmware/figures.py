"""Runs and measures firmware. As a program, it prints the tables of docs/embedded.md."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "target/firmware"
MACHINES = {"m0": "microbit", "m4": "mps2-an386"}
PROGRAMS = {
    "small": "`rsl_small_bucket` and `rsl_small_breaker`",
    "engine": "the engine with 4 resources, 8 rules and 4 permits",
    "engine-full": "the same with the features `keys` and `warm-up`",
}
CALLS = {
    "clock": "`rsl_tick_clock_read`",
    "bucket": "`rsl_small_bucket_take`",
    "breaker": "`rsl_small_breaker_enter` and `_exit`",
    "admitted": "`rsl_fixed_enter` and `_exit`, through a bucket, a breaker and a bulkhead",
    "refused": "`rsl_fixed_enter`, refused by that bucket",
    "start": "`rsl_fixed_init` with those three rules",
}


def run(program, chip):
    """The exit status and the console's text. Time is counted in instructions, so runs repeat."""
    command = ["qemu-system-arm", "-machine", MACHINES[chip], "-nodefaults", "-display", "none"]
    command += ["-icount", "shift=6,sleep=off", "-chardev", "stdio,id=console"]
    command += ["-semihosting-config", "enable=on,chardev=console"]
    command += ["-kernel", BUILT / f"{program}-{chip}.elf"]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=False
    )
    return done.returncode, done.stdout + (done.stderr if done.returncode else "")


def footprint(program, chip):
    """The bytes of flash and of static RAM that a program adds to the board alone."""

    def totals(name):
        command = ["arm-none-eabi-size", BUILT / f"{name}-{chip}.elf"]
        row = subprocess.check_output(command, text=True).splitlines()[1]
        text, data, bss = map(int, row.split()[:3])
        return text + data, data + bss

    return [own - board for own, board in zip(totals(program), totals("empty"), strict=True)]


def costs(chip):
    """Each call's instructions and bytes of stack."""
    status, output = run("measure", chip)
    assert status == 0, output
    return {name: list(map(int, row)) for name, *row in map(str.split, output.splitlines())}


def print_table(subject, columns, titles, figures):
    heads = [f"{chip.upper()} {column}" for chip in MACHINES for column in columns]
    print("|", " | ".join([subject, *heads]), "|")
    print("|---" + "|--:" * len(heads) + "|")
    for name, title in titles.items():
        cells = [f"{figure:,}" for chip in MACHINES for figure in figures(name, chip)]
        print("|", " | ".join([title, *cells]), "|")
    print()


if __name__ == "__main__":
    measured = {chip: costs(chip) for chip in MACHINES}
    print_table("bytes", ["flash", "RAM"], PROGRAMS, footprint)
    print_table("call", ["instructions", "stack"], CALLS, lambda name, chip: measured[chip][name])
