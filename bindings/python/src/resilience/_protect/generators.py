"""Protects a generator, from its first item until it ends or is closed."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from functools import partial
from typing import Any

from .._abi import END_IGNORED, NEVER
from .._errors import Rejected, Timeout
from .._hooks import Function
from .policy import Policy
from .run import Run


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
        return (yield from iterate(run, None, _is_read_by_caller()))

    return protected


def _is_read_by_caller() -> bool:
    """Under `@contextmanager`, what runs between a generator's steps is the work itself."""
    driver = sys._getframe(1).f_back
    return not driver or driver.f_globals is not vars(contextlib)


class _Steps:
    """A generator's steps. Their scope and their time must not reach the code between them."""

    def __init__(self, items: Iterable[Any], run: Run, has_reader: bool) -> None:
        self._items, self._scope = iter(items), run.scope()
        self._permit, self._has_reader = run.permit, has_reader

    def __iter__(self) -> _Steps:
        return self

    def __next__(self) -> Any:
        return self._step(next, self._items)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._step, getattr(self._items, name))

    def _step(self, step: Function, *args: Any) -> Any:
        self._permit._resume()
        item = step(*args) if self._scope is None else self._scope.run(step, *args)
        if self._has_reader:
            self._permit._pause()
        return item


def iterate(
    run: Run, items: Iterable[Any] | None = None, has_reader: bool | None = None
) -> Generator[Any, Any, Any]:
    """The items of a call. If they are given, it has been admitted."""
    run.may_retry = False
    has_reader = _is_read_by_caller() if has_reader is None else has_reader
    try:
        try:
            if items is None:
                run.permit._take_turn(run.details)
        except (Rejected, Timeout) as cause:
            run.not_started(cause)
        else:
            try:
                items = run.function(*run.args, **run.kwargs) if items is None else items
                result = yield from _Steps(items, run, has_reader)
            except Exception as error:
                run.raised(error)
            except GeneratorExit:
                # A reader that has had enough was not waiting, however long it took.
                run.permit._report(END_IGNORED)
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
        lambda *args, **kwargs: (
            Run(policy, function, args, kwargs, policy.details(args, kwargs)),
            None,
        )
    )


def async_items(begin: Callable[..., tuple[Run, AsyncGenerator[Any, Any] | None]]) -> Function:
    """An async generator function that does what `iterate` does, with what `begin` gives it."""

    async def protected(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        run, inner = begin(*args, **kwargs)
        has_reader = _is_read_by_caller()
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
                    scope, step = run.scope() or contextlib.nullcontext(), inner.asend(None)
                    while True:
                        run.permit._resume()
                        with scope:
                            item = await step
                        if has_reader:
                            run.permit._pause()
                        try:
                            step = inner.asend((yield item))
                        except GeneratorExit:
                            run.permit._resume()
                            await inner.aclose()
                            run.permit._report(END_IGNORED)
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
    run.permit._pause()
    return iterate(run, work)


def follow_async_items(run: Run, work: Any) -> Any:
    """Like `follow_items`."""
    _check_items(run, work)
    # With no work, the call has yet to be admitted.
    if work is not None:
        run.permit._pause()
    return async_items(lambda: (run, work))()
