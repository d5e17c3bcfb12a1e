"""What a call chain hands down through `contextvars`: its origin, entrance and deadline."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ._abi import NEVER
from ._call import Form
from ._convert import to_seconds, utf8

if TYPE_CHECKING:
    from ._engine import Engine


class Deadline:
    """A time on an engine's clock, or that of the deadline round it if that is sooner."""

    __slots__ = ("_at_ns", "_engine", "_outer")

    def __init__(self, engine: Engine, after_ns: int, outer: Deadline | None) -> None:
        self._engine = engine
        self._at_ns: int | None = engine._now_ns() + after_ns
        self._outer = outer

    def lift(self) -> None:
        """Ends it, so that it does not bind a task that was started under it and lives on."""
        self._at_ns = None

    def remaining_ns(self) -> int:
        """The time left, or `NEVER`."""
        at_ns = self._at_ns
        own_ns = NEVER if at_ns is None else max(at_ns - self._engine._now_ns(), 0)
        return own_ns if self._outer is None else min(own_ns, self._outer.remaining_ns())


class Chain:
    """What the calls of one thread or task inherit."""

    __slots__ = ("deadline", "entrance", "form", "origin")

    def __init__(
        self, origin: bytes, entrance: bytes, deadline: Deadline | None, form: Form | None = None
    ) -> None:
        self.origin = origin
        self.entrance = entrance
        self.deadline = deadline
        self.form = form or Form(origin, entrance, inbound=False)

    def under(self, deadline: Deadline) -> Chain:
        """The same chain with another deadline."""
        return Chain(self.origin, self.entrance, deadline, self.form)


NO_CHAIN = Chain(b"", b"", None)
CHAIN: ContextVar[Chain] = ContextVar("resilience", default=NO_CHAIN)
current_chain = CHAIN.get


class Within:
    """A block in which calls have a deadline."""

    __slots__ = ("_after_ns", "_deadline", "_engine", "_token")

    def __init__(self, engine: Engine, after_ns: int) -> None:
        self._engine = engine
        self._after_ns = after_ns

    def __enter__(self) -> None:
        outer = current_chain()
        self._deadline = Deadline(self._engine, self._after_ns, outer.deadline)
        self._token = CHAIN.set(outer.under(self._deadline))

    def __exit__(self, *_: object) -> None:
        self._deadline.lift()
        # The collector closes an abandoned coroutine from whatever context it runs in.
        if current_chain().deadline is self._deadline:
            CHAIN.reset(self._token)


@contextmanager
def context(*, origin: str | None = None, entrance: str | None = None) -> Iterator[None]:
    """Gives an origin or an entrance to the calls in a block, and in the tasks that it starts."""
    outer = current_chain()
    token = CHAIN.set(
        Chain(
            outer.origin if origin is None else utf8("origin", origin),
            outer.entrance if entrance is None else utf8("entrance", entrance),
            outer.deadline,
        )
    )
    try:
        yield
    finally:
        CHAIN.reset(token)


def remaining_ns() -> int:
    """The time until the nearest deadline, or `NEVER`."""
    deadline = current_chain().deadline
    return NEVER if deadline is None else deadline.remaining_ns()


def remaining() -> float | None:
    """Seconds until the nearest timeout or deadline, or None. Give it to the work's sockets."""
    return to_seconds(remaining_ns())
