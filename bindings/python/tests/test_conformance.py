"""The suite of tests/conformance, through the public API."""

import pytest
from support import ROOT

import resilience

FOLDER = ROOT / "target/conformance"
SCRIPTS = sorted(path.name for path in FOLDER.glob("*.script"))


def nanoseconds(seconds):
    return "-" if seconds is None else round(seconds * 1e9)


def seconds(word):
    return None if word is None else int(word) / 1e9


class Runner:
    """Has a method for each operation. It gets the words, with None for "-"."""

    def open(self, file):
        self.time = resilience.ManualClock()
        self.engine = resilience.Engine(FOLDER / file, clock=self.time)
        self.permits = {}

    def load(self, source, file):
        try:
            self.engine.load(FOLDER / file, source=source)
        except resilience.RuleError:
            return "error"
        return "ok"

    def clock(self, time):
        self.time.set(seconds(time))

    def enter(self, number, resource, origin, entrance, keys, cost, direction):
        key = keys and tuple(keys.split(","))
        try:
            with resilience.context(entrance=entrance):
                guard = self.engine.guard(resource)
                self.permits[number] = guard.enter(origin, key, int(cost), direction == "in")
        except resilience.Rejected as rejected:
            self.rejected = rejected
            return rejected.reason
        return f"pass {nanoseconds(self.permits[number].wait)}"

    def refusal(self):
        return f"{nanoseconds(self.rejected.retry_after)} {self.rejected.rule or '-'}"

    def timeout_of(self, number):
        return nanoseconds(self.permits[number].timeout)

    def time_out(self, number):
        self.permits[number].time_out()

    def exit(self, number, outcome):
        permit = self.permits.pop(number)
        {"success": permit.succeed, "failure": permit.fail, "cancel": permit.cancel}[outcome]()

    def retry(self, resource, attempts, retry_after, remaining):
        guard = self.engine.guard(resource)
        try:
            pause = guard.retry(int(attempts), seconds(retry_after), seconds(remaining))
        except resilience.GaveUp as gave_up:
            return gave_up.reason
        return f"pause {nanoseconds(pause)}"

    def force(self, resource, state):
        self.engine.guard(resource).force(state)

    def count(self, resource, counter):
        return getattr(self.engine.guard(resource).stats(), counter)


def test_the_suite_has_been_written():
    assert SCRIPTS, "run `make conformance`"


@pytest.mark.parametrize("script", SCRIPTS)
def test_script(script):
    runner = Runner()
    for number, line in enumerate((FOLDER / script).read_text("utf-8").splitlines(), 1):
        if line and not line.startswith("#"):
            step, _, expected = line.partition(" => ")
            operation, *words = step.split(" ")
            result = getattr(runner, operation)(*(None if word == "-" else word for word in words))
            assert ("" if result is None else str(result)) == expected, f"{number}: {line}"
