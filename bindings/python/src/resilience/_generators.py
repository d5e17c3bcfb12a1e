"""Protects a generator, from its first item until it ends or is closed."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from typing import Any

from ._abi import SUCCESS
from ._errors import Rejected, Timeout
from ._permit import Permit
from ._policy import Function, Miss, Policy


def _check(policy: Policy) -> None:
    if policy.retry_on != () or not policy.is_direct:
        raise TypeError(
            "retry_on, is_failure and within do not apply to a generator, "
            "whose items cannot be taken back"
        )


def protect_generator(policy: Policy, function: Function) -> Function:
    """The wrapper. The fallback's items follow any that were given before the failure."""
    _check(policy)

    def protected(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        miss: Miss | None
        try:
            permit = Permit(policy.guard, policy.ask(args, kwargs)).__enter__()
        except (Rejected, Timeout) as cause:
            miss = Miss(cause)
        else:
            try:
                result = yield from function(*args, **kwargs)
            except BaseException as error:
                if (miss := policy.raised(permit, error)) is None:
                    raise
            else:
                return policy.returned(permit, result)
        return (yield from policy.give_up(miss, args, kwargs))

    return protected


def protect_async_generator(policy: Policy, function: Function) -> Function:
    """Like `protect_generator`. The fallback gives an iterable, async or not."""
    from ._aio import take_turn

    _check(policy)

    async def protected(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        miss: Miss | None
        try:
            permit = Permit(policy.guard, policy.ask(args, kwargs))
        except (Rejected, Timeout) as cause:
            miss = Miss(cause)
        else:
            await take_turn(permit)
            try:
                # This is `yield from`, which async generators lack.
                inner = function(*args, **kwargs)
                item = await anext(inner)
                while True:
                    try:
                        sent = yield item
                    except GeneratorExit:
                        await inner.aclose()
                        raise
                    except BaseException as thrown:
                        item = await inner.athrow(thrown)
                    else:
                        item = await inner.asend(sent)
            except StopAsyncIteration:
                permit._end(SUCCESS)
                return
            except BaseException as error:
                if (miss := policy.raised(permit, error)) is None:
                    raise
        items = policy.give_up(miss, args, kwargs)
        if hasattr(items, "__aiter__"):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    return protected
