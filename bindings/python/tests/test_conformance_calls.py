"""The protected calls of tests/conformance, in each of Python's styles."""

import asyncio
import threading

import pytest
from support import ROOT, eventually

import resilience
from resilience import EngineClosed, Rejected

FOLDER = ROOT / "target/conformance"
SCRIPTS = sorted(path.name for path in FOLDER.glob("*.calls"))
COUNTERS = ["succeeded", "failed", "cancelled", "timed_out", "refused", "retries", "fallbacks"]


class Failed(Exception):
    pass


class Safe(Failed):
    """Its argument is the server's pause, if there is one."""


class Ignored(Failed):
    pass


def word_for(error):
    if isinstance(error, Rejected):
        return f"refused:{error.reason}{':caused' if error.__cause__ else ''}"
    words = {
        Failed: "error",
        TimeoutError: "timeout",
        EngineClosed: "closed",
        KeyboardInterrupt: "cancelled",
        asyncio.CancelledError: "cancelled",
    }
    return next(word for kind, word in words.items() if isinstance(error, kind))


class Runner:
    """Has a method for each operation. A style says how work hangs, is cancelled and is called."""

    def open(self, file):
        self.clock = resilience.ManualClock()
        self.engine = resilience.Engine(FOLDER / file, clock=self.clock)
        self.guards = {"shut": self.engine.guard("shut")}

    def guard(self, resource):
        if resource not in self.guards:
            self.guards[resource] = self.engine.guard(resource)
        return self.guards[resource]

    def call(self, resource, options, *steps):
        given = dict(option.partition("=")[::2] for option in options.split(","))
        settings = {
            "ignore": Ignored,
            "retry_on": (Safe, Rejected, *[TimeoutError] * ("retry_timeouts" in given)),
            "retry_after": lambda error: error.args[0] if isinstance(error, Safe) else None,
            "within": int(given["within"]) / 1000 if "within" in given else None,
        }
        if "fallback" in given:
            settings["fallback"] = lambda cause: f"fallback:{word_for(cause)}"
        self.steps, start = list(steps), self.clock.now
        try:
            result = self.protected(self.guard(resource), settings)
        except BaseException as error:
            result = word_for(error)
        return f"{result} {len(steps) - len(self.steps)} {round((self.clock.now - start) * 1000)}"

    def step(self):
        """Does the next step, or gives "hang" or "cancel" for the style to do."""
        kind, time, *pause = self.steps.pop(0).split(":")
        self.clock.advance(int(time) / 1000)
        if kind == "inner":
            self.guards["shut"].enter()
        if kind == "late":
            self.guard("plain").protect(within=0)(str)()
        if kind == "close":
            self.engine.close()
        if error := {"fail": Failed, "safe": Safe, "close": Safe, "ignored": Ignored}.get(kind):
            raise error(int(pause[0]) / 1000 if pause else None)
        return "value" if kind == "ok" else kind

    def hold(self, resource):
        self.held = self.guard(resource).enter()

    def release(self):
        self.held.cancel()

    def counts(self, resource):
        guard = self.guard(resource)
        eventually(lambda: guard.stats().in_flight == 0)
        stats = vars(guard.stats())
        return " ".join(f"{name}={stats[name]}" for name in COUNTERS if stats[name])

    def state(self, resource):
        return self.guard(resource).stats().breaker


class Blocking(Runner):
    def protected(self, guard, settings):
        def work():
            if (kind := self.step()) == "value":
                return kind
            raise TimeoutError if kind == "hang" else KeyboardInterrupt

        return guard.protect(**settings)(work)()


class Pooled(Runner):
    def protected(self, guard, settings):
        has_returned = threading.Event()

        def work():
            if (kind := self.step()) == "cancel":
                raise KeyboardInterrupt
            if kind == "hang":
                has_returned.wait()
            return kind

        try:
            return guard.protect(**settings, pooled=True)(work)()
        finally:
            has_returned.set()


class Async(Runner):
    def protected(self, guard, settings):
        async def work():
            if (kind := self.step()) == "cancel":
                asyncio.current_task().cancel()
            return kind if kind == "value" else await asyncio.Event().wait()

        return asyncio.run(guard.protect(**settings)(work)())


def test_the_suite_has_been_written():
    assert SCRIPTS, "run `make conformance`"


@pytest.mark.parametrize("style", [Blocking, Pooled, Async])
@pytest.mark.parametrize("script", SCRIPTS)
def test_script(script, style):
    runner = style()
    for number, line in enumerate((FOLDER / script).read_text("utf-8").splitlines(), 1):
        if line and not line.startswith("#"):
            step, _, expected = line.partition(" => ")
            operation, *words = step.split(" ")
            assert (getattr(runner, operation)(*words) or "") == expected, f"{number}: {line}"
