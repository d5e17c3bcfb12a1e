"""Keeps a generator's time, deadline and priority from the code that runs between its steps."""

from __future__ import annotations

from .._abi import NEVER
from .._context import CHAIN, NO_CHAIN, Chain, Deadline, current_chain
from .run import Run


class Steps:
    """A block for each step of an admitted call."""

    __slots__ = ("_kept", "_outer", "_own", "_paused_ns", "has_reader", "run")

    def __init__(self, run: Run) -> None:
        self.run = run
        # Under `@contextmanager`, what runs between the steps is the work itself.
        self.has_reader = True
        self._paused_ns = NEVER
        self._outer: Chain | None = None
        self._own = NO_CHAIN
        # That of a block of the generator's own, such as `context`, which spans a `yield`.
        self._kept: Chain | None = None

    def pause(self) -> None:
        """The reader has the turn."""
        self._paused_ns = self.run.permit._pause()

    def __enter__(self) -> None:
        run, permit = self.run, self.run.permit
        engine, at_ns, priority = permit._guard.engine, run._deadline_ns, run.details[4]
        permit._resume(self._paused_ns)
        self._paused_ns = NEVER
        if permit._timeout_ns and self.has_reader:
            at_ns = min(at_ns, permit._due_ns)
        if at_ns != NEVER or priority:
            outer = self._outer = current_chain()
            if self._kept is None:
                self._own = outer.under(Deadline(engine, at_ns, outer.deadline), priority)
            self._set_deadline(None if at_ns == NEVER else at_ns)
            CHAIN.set(self._kept or self._own)

    def __exit__(self, kind: object, *_: object) -> None:
        if self._outer is not None:
            self._set_deadline(None)
            inner = current_chain()
            # The collector closes an abandoned coroutine from whatever context it runs in.
            if kind is not GeneratorExit or inner is self._own:
                self._kept = None if inner is self._own else inner
                CHAIN.set(self._outer)
        if self.has_reader:
            self.pause()

    def _set_deadline(self, at_ns: int | None) -> None:
        if self._own.deadline is not None:
            self._own.deadline.at_ns = at_ns
