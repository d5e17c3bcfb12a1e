"""Protects a generator, from its first item until it ends or is closed."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from functools import partial
from typing import Any

from .._abi import NEVER
from .._errors import Rejected, Timeout
from .._hooks import Function
from .policy import Policy
from .run import Run
from .steps import Steps


def _check(policy: Policy) -> None:
    if policy.retries or policy.is_failure or policy.within_ns != NEVER or policy.pooled:
        raise TypeError(
            "retry_on, is_failure, within and pooled do not apply to a generator, "
            "whose items cannot be taken back"
        )


def protect_generator(policy: Policy, function: Function) -> Function:
    """The wrapper. The fallback's items follow any that were given before the failure."""
    _check(policy)

    def protected(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        run = Run(policy, function, args, kwargs, policy.details(args, kwargs))
        steps = Steps(run)
        steps.has_reader = _is_read_by_caller()
        return (yield from iterate(run, None, steps))

    return protected


def _is_read_by_caller() -> bool:
    """False if `@contextmanager` drives the generator that asks."""
    driver = sys._getframe(1).f_back
    return not driver or driver.f_globals is not vars(contextlib)


class _Stepped:
    """An iterator, each of whose methods is a step."""

    def __init__(self, items: Iterable[Any], steps: Steps) -> None:
        self._items, self._steps = iter(items), steps

    def __iter__(self) -> _Stepped:
        return self

    def __next__(self) -> Any:
        with self._steps:
            return next(self._items)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._step, getattr(self._items, name))

    def _step(self, step: Function, *args: Any) -> Any:
        with self._steps:
            return step(*args)


def iterate(run: Run, items: Iterable[Any] | None, steps: Steps) -> Generator[Any, Any, Any]:
    """The items of a call. If they are given, it has been admitted."""
    steps.has_reader &= _is_read_by_caller()
    run.may_retry = False
    try:
        try:
            if items is None:
                run.permit._take_turn(run.details)
        except (Rejected, Timeout) as cause:
            run.not_started(cause)
        else:
            try:
                items = run.function(*run.args, **run.kwargs) if items is None else items
                result = yield from _Stepped(items, steps)
            except Exception as error:
                run.raised(error)
            except GeneratorExit:
                # The reader has had all that it wanted. If only failures counted, a few would open
                # the breaker of a resource whose readers stop early, and nothing would close it.
                run.finish()
                raise
            else:
                run.finish()
                return result
        return (yield from run.give_up())
    finally:
        run.abandon()


def protect_async_generator(policy: Policy, function: Function) -> Function:
    """Like `protect_generator`. The fallback gives an iterable, async or not."""
    _check(policy)
    return async_items(
        lambda *args, **kwargs: Steps(
            Run(policy, function, args, kwargs, policy.details(args, kwargs))
        )
    )


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hides a generator from the event loop, which would close it while its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(None, lambda _: None)
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def async_items(
    begin: Callable[..., Steps], given: AsyncGenerator[Any, Any] | None = None
) -> Function:
    """An async generator function that does what `iterate` does, also with `given` items."""

    async def protected(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps, inner = begin(*args, **kwargs), given
        run, steps.has_reader = steps.run, _is_read_by_caller()
        run.may_retry = False
        try:
            try:
                if inner is None:
                    await run.permit._take_turn_async(run.details)
            except (Rejected, Timeout) as cause:
                run.not_started(cause)
            else:
                try:
                    # This is `yield from`, which async generators lack.
                    inner = run.function(*run.args, **run.kwargs) if inner is None else inner
                    step = _first_step(inner)
                    while True:
                        with steps:
                            item = await step
                        try:
                            step = inner.asend((yield item))
                        except GeneratorExit:
                            with steps:
                                await inner.aclose()
                            run.finish()
                            raise
                        except BaseException as thrown:
                            step = inner.athrow(thrown)
                except StopAsyncIteration:
                    run.finish()
                    return
                except Exception as error:
                    run.raised(error)
            items = run.give_up()
        finally:
            run.abandon()
        if hasattr(items, "__aiter__"):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    return protected


def _check_items(run: Run, work: object) -> None:
    if run.policy.is_failure is not None:
        run.refuse(work, "is_failure cannot judge items that are yet to come")


def follow_items(run: Run, work: Any) -> Any:
    """Guards the items that an admitted call has returned."""
    _check_items(run, work)
    steps = Steps(run)
    steps.pause()
    return iterate(run, work, steps)


def follow_async_items(run: Run, work: Any) -> Any:
    """Like `follow_items`."""
    _check_items(run, work)
    steps = Steps(run)
    # With no work, the call has yet to be admitted.
    if work is not None:
        steps.pause()
    return async_items(lambda: steps, work)()
