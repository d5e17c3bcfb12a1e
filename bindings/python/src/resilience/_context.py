"""What a call chain hands down through `contextvars`: origin, entrance, priority and deadline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ._abi import NEVER, PRIORITY_INHERITED
from ._call import Priority, form_of, priority_number
from ._convert import to_seconds, utf8
from ._runtime import Runtime

R = TypeVar("R")


class Deadline:
    """A time on an engine's clock, or that of the deadline round it if that is sooner."""

    __slots__ = ("_engine", "_outer", "at_ns")

    def __init__(self, engine: Runtime, at_ns: int, outer: Deadline | None) -> None:
        self._engine = engine
        # None once its block has ended, so that it does not bind a task that lives on.
        self.at_ns: int | None = at_ns
        self._outer = outer

    def remaining_ns(self) -> int:
        """The time left, or `NEVER`."""
        at_ns = self.at_ns
        own_ns = NEVER if at_ns is None else max(at_ns - self._engine._now_ns(), 0)
        return own_ns if self._outer is None else min(own_ns, self._outer.remaining_ns())


class Chain:
    """What the calls of one thread or task inherit."""

    __slots__ = ("deadline", "entrance", "form", "origin", "priority")

    def __init__(
        self,
        origin: bytes,
        entrance: bytes,
        priority: int,
        deadline: Deadline | None,
        form: object = None,
    ) -> None:
        self.origin = origin
        self.entrance = entrance
        self.priority = priority
        self.deadline = deadline
        self.form = form_of(origin, entrance, False, priority) if form is None else form

    def under(self, deadline: Deadline | None, priority: int = PRIORITY_INHERITED) -> Chain:
        """The same chain with another deadline or priority, where one is given."""
        form, priority = None if priority else self.form, priority or self.priority
        return Chain(self.origin, self.entrance, priority, deadline or self.deadline, form)


NO_CHAIN = Chain(b"", b"", PRIORITY_INHERITED, None)
CHAIN: ContextVar[Chain] = ContextVar("resilience", default=NO_CHAIN)
current_chain = CHAIN.get


class Scope:
    """A block whose calls have a priority, a deadline on the engine's clock, or both."""

    __slots__ = ("_at_ns", "_chain", "_deadline", "_engine", "_outer", "_priority")

    def __init__(self, engine: Runtime, at_ns: int, priority: int = PRIORITY_INHERITED) -> None:
        self._engine = engine
        self._at_ns = at_ns
        self._priority = priority

    def __enter__(self) -> None:
        outer = self._outer = current_chain()
        deadline = self._deadline = (
            None if self._at_ns == NEVER else Deadline(self._engine, self._at_ns, outer.deadline)
        )
        chain = self._chain = outer.under(deadline, self._priority)
        CHAIN.set(chain)

    def __exit__(self, *_: object) -> None:
        if self._deadline is not None:
            self._deadline.at_ns = None
        # The collector closes an abandoned coroutine from whatever context it runs in.
        if current_chain() is self._chain:
            CHAIN.set(self._outer)

    def run(self, function: Callable[..., R], /, *args: Any) -> R:
        """Calls a function in the block."""
        return call_in_scope(self._engine, self._at_ns, self._priority, function, args, {})


class RelativeScope(Scope):
    """A block whose deadline is some time after its start."""

    __slots__ = ("_after_ns",)

    def __init__(self, engine: Runtime, after_ns: int) -> None:
        super().__init__(engine, NEVER)
        self._after_ns = after_ns

    def __enter__(self) -> None:
        self._at_ns = self._engine._after(self._after_ns)
        super().__enter__()


def call_in_scope(
    engine: Runtime,
    at_ns: int,
    priority: int,
    function: Callable[..., R],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> R:
    """Calls a function as in a `Scope`. Unlike `with`, a signal cannot leave the deadline set."""
    outer = current_chain()
    deadline = None if at_ns == NEVER else Deadline(engine, at_ns, outer.deadline)
    chain = outer.under(deadline, priority)
    try:
        CHAIN.set(chain)
        return function(*args, **kwargs) if kwargs else function(*args)
    finally:
        if deadline is not None:
            deadline.at_ns = None
        CHAIN.set(outer)


@contextmanager
def context(
    *, origin: str | None = None, entrance: str | None = None, priority: Priority | None = None
) -> Iterator[None]:
    """Gives an origin, an entrance or a priority to the calls in a block, and in its tasks."""
    outer = current_chain()
    chain = Chain(
        outer.origin if origin is None else utf8("origin", origin),
        outer.entrance if entrance is None else utf8("entrance", entrance),
        priority_number(priority) or outer.priority,
        outer.deadline,
    )
    token = CHAIN.set(chain)
    try:
        yield
    finally:
        try:
            CHAIN.reset(token)
        except ValueError:
            # A framework may run each step of a generator in a context of its own.
            if current_chain() is chain:
                CHAIN.set(outer)


def remaining_ns() -> int:
    """The time until the nearest deadline, or `NEVER`."""
    deadline = current_chain().deadline
    return NEVER if deadline is None else deadline.remaining_ns()


def remaining() -> float | None:
    """Seconds until the nearest timeout or deadline, or None. Give it to the work's sockets."""
    return to_seconds(remaining_ns())
