"""One request to a server, and how it ends."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from typing import Any

from .._abi import END_CANCELLED, END_CLIENT_LEFT, END_IGNORED, END_NOT_STARTED, FAILURE, NEVER
from .._call import Inbound, Keys
from .._context import CHAIN, Chain, Deadline, current_chain
from .._errors import EngineError
from .._permit import Permit, ending_of
from .protocol import OUTCOMES

# Writing more than this may have to wait for the client, who may leave meanwhile.
LONGEST_LAST_CHUNK = 65536

TURNED_AWAY_KEY = "resilience.turned_away"
"""By this, a middleware tells those of ours further out that it has not let their request in."""


class Visit:
    """One request, from before its route is known until its response ends."""

    # Most requests leave these as they are, and so pay nothing for them.
    permit: Permit | None = None
    """It stays None if the request is exempt or refused."""
    deadline: Deadline | None = None
    """The client's own, if the protocol carries one."""
    earlier: Visit | None = None
    """The same request as a call of "POST /login", if a rule names that beside "/login"."""
    inbound: Inbound = True
    key: Keys = None
    shared: MutableMapping[Any, Any] | None = None
    """What every middleware on the request's way sees."""
    status = 0
    unsent = -1
    """The bytes of its Content-Length that are yet to come. Negative with none."""
    outcome_of: Callable[[int], int] = OUTCOMES.__getitem__
    ending: int | None = None
    """What happened, if the status does not tell it."""
    error: BaseException | None = None
    """The error behind a 500, if the framework has told of it."""
    headers: Iterable[tuple[str, str]] = ()
    """What the middleware adds to the response."""
    tightness = 0
    """That of the quota in `headers`."""
    sender: Visit | None = None
    """The visit whose `headers` tell of the request's quota, if that is another."""
    _rules_deadline: Deadline | None = None
    _waits = 0
    """The reads and writes that are waiting for the client. Under ASGI they can overlap."""
    _paused_ns = NEVER

    def __init__(self) -> None:
        self.chain = current_chain()

    def prepare(self, permit: Permit, chain: Chain, key: Keys) -> Permit:
        """Sets the request's context, and tells a permit that needs attention about its call."""
        permit._chain = self.chain = chain
        permit._details, self.key = (None, key, 1, self.inbound, 0), key
        CHAIN.set(chain)
        return permit

    def admit(self, permit: Permit) -> None:
        """Takes its permit, whose timeout is the deadline of the calls made to serve it."""
        self.permit = permit
        if permit._timeout_ns:
            deadline = Deadline(permit._guard.engine, permit._due_ns, self.deadline)
            self.chain, self._rules_deadline = self.chain.under(deadline), deadline
            CHAIN.set(self.chain)
            permit._guard._warn_of_idle_timeout(
                "a handler, but only the guarded calls that it makes"
            )

    def pause(self) -> None:
        """Stops its time while it waits for its client, who could else open the route's breaker."""
        self._waits += 1
        if self._waits == 1 and self.permit is not None:
            self._paused_ns = self.permit._pause()
            if self.earlier is not None:
                self.earlier.pause()

    def resume(self) -> None:
        """Ends a `pause`. It need not come before the end."""
        self._waits -= 1
        if self._waits == 0 and self.permit is not None:
            self.permit._resume(self._paused_ns)
            if self._rules_deadline is not None and self._rules_deadline.at_ns is not None:
                self._rules_deadline.at_ns = self.permit._due_ns
            if self.earlier is not None:
                self.earlier.resume()

    def add_earlier(self) -> Visit:
        """Gives it a visit of another of its resources, which system rules count in its place."""
        other = self.earlier = Visit()
        other.deadline, other.outcome_of = self.deadline, self.outcome_of
        other.inbound, self.inbound, other.sender = self.inbound, "again", self.sender or self
        return other

    def offer_quota(self, tightness: int, headers: Iterable[tuple[str, str]]) -> None:
        """Has the response tell of this quota, unless the request has a tighter one."""
        sender = self.sender or self
        if tightness > sender.tightness:
            sender.tightness, sender.headers = tightness, headers

    def take_quota(self) -> Iterable[tuple[str, str]]:
        """The quota's headers, for a response of our own. They are not added to it again."""
        sender = self.sender or self
        headers, sender.headers = sender.headers, ()
        return headers

    def has_left(self) -> bool:
        """Whether its client is known to have disconnected."""
        return self.sender is not None and self.sender.has_left()

    def is_overdue(self) -> bool:
        """Whether the time of one of its timeout rules has run out."""
        if self.permit is not None and self.permit._rule_remaining_ns() == 0:
            return True
        return self.earlier is not None and self.earlier.is_overdue()

    def note_error(self, error: BaseException | None, ending: int | None) -> None:
        """Takes the error that a framework is about to make a 500 of, and how it counts."""
        self.error, self.ending = error, ending or self.ending

    def take_error(self) -> BaseException | None:
        """The error that the response is being made for."""
        error, self.error = self.error, None
        return error or sys.exception()

    def refund(self) -> None:
        """Ends a request that a later resource has kept from its handler, and makes it free."""
        if self.earlier is not None:
            self.earlier.refund()
        if (permit := self.permit) is not None and permit._live:
            permit._chain, permit._details = self.chain, (None, self.key, 1, self.inbound, 0)
            # The refusal must go out whatever becomes of the refund.
            with suppress(EngineError):
                permit.charge(0)
            permit._report(END_NOT_STARTED)

    def end(self, error: BaseException | None = None) -> None:
        """Ends it, unless it has ended."""
        # It may hold this visit, and would make a cycle with it.
        shared, self.shared = self.shared, None
        if shared and TURNED_AWAY_KEY in shared:
            self.refund()
        if (other := self.earlier) is not None:
            other.status, other.ending = self.status, self.ending
            other.end(error)
        if (permit := self.permit) is None or not permit._live:
            return
        if self.chain.deadline is not None:
            for deadline in filter(None, (self.chain.deadline, self.deadline)):
                deadline.at_ns = None
        if self.ending is not None:
            permit._report(self.ending)
        elif error is not None:
            # A server cancels a handler when its client leaves.
            ending = ending_of(error)
            permit._report(END_CLIENT_LEFT if ending == END_CANCELLED else ending)
        else:
            permit._end(self.outcome_of(self.status))

    def cut_short(self) -> None:
        """Ends a response that its client did not wait for. A failure stays one."""
        if self.permit is not None and self.permit._live:
            if self.ending is None and self.outcome_of(self.status) != FAILURE:
                self.ending = END_IGNORED
            self.end()

    def expect(self, length: str | bytes) -> None:
        """Takes the response's Content-Length."""
        try:
            self.unsent = int(length)
        except ValueError:
            self.unsent = -1

    def completes(self, chunk: bytes) -> bool:
        """Counts a chunk, and tells whether the client will have the whole response with it."""
        self.unsent -= len(chunk)
        return not self.unsent and len(chunk) <= LONGEST_LAST_CHUNK

    def chunks(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """A body, made in the request's context. The visit ends with it."""
        chunks = None
        while True:
            token = CHAIN.set(self.chain)
            try:
                if chunks is None:
                    chunks = iter(body)
                chunk = next(chunks, None)
            except BaseException as error:
                self.end(error)
                raise
            finally:
                CHAIN.reset(token)
            if chunk is None:
                return self.end()
            if self.completes(chunk):
                # First, so that a client that has its response finds the seat free.
                self.end()
            self.pause()
            yield chunk
            self.resume()
