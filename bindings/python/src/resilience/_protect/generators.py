"""Protects a generator, from its first item until it ends or is closed."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import nullcontext
from typing import Any

from .._abi import END_IGNORED, NEVER
from .._context import Scope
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
        details = policy.details(args, kwargs)
        return (yield from iterate(Run(policy, function, args, kwargs, details)))

    return protected


class _Scoped:
    """A generator whose steps run in a scope, which must not reach the code between them."""

    def __init__(self, items: Iterable[Any], scope: Scope) -> None:
        self._items, self._scope = iter(items), scope

    def __iter__(self) -> _Scoped:
        return self

    def __next__(self) -> Any:
        return self._scope.run(next, self._items)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        step = getattr(self._items, name)
        return lambda *args: self._scope.run(step, *args)


def iterate(run: Run, items: Iterable[Any] | None = None) -> Generator[Any, Any, Any]:
    """The items of a call. If they are given, it has been admitted."""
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
                scope = run.scope()
                result = yield from (items if scope is None else _Scoped(items, scope))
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
                    scope, step = run.scope() or nullcontext(), inner.asend(None)
                    while True:
                        with scope:
                            item = await step
                        try:
                            step = inner.asend((yield item))
                        except GeneratorExit:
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
    return iterate(run, work)


def follow_async_items(run: Run, work: Any) -> Any:
    """Like `follow_items`."""
    _check_items(run, work)
    return async_items(lambda: (run, work))()
