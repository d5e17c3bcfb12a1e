"""What the library knows of HTTP: clients' keys, hosts' names, statuses and refusals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ctypes import byref, c_char, create_string_buffer, string_at
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from .. import _abi, _native
from .._call import Details
from .._context import Chain
from .._convert import Owner, checked, invoke_for_handle, text, to_ns
from .._errors import Rejected
from .._resource import Resource, limit_of
from .._runtime import Runtime


class _Outcomes(dict[int, int]):
    def __missing__(self, status: int) -> int:
        outcome = _native.http_outcome(status)
        if 0 <= status < 1000:
            self[status] = outcome
        return outcome


OUTCOMES = _Outcomes()
"""How a response counts, by its status."""

HeaderStyle: TypeAlias = Literal["ietf", "legacy", "both"]
_STYLES = {
    "ietf": _abi.HEADERS_IETF,
    "legacy": _abi.HEADERS_LEGACY,
    "both": _abi.HEADERS_IETF | _abi.HEADERS_LEGACY,
}
_MAX_CLIENTS = 4096
_KeyPlace = c_char * _abi.HTTP_KEY_SIZE
_LONGEST_CACHED_HEADER = 256


class Response(NamedTuple):
    """The answer to a refused request. The middleware adds Content-Length."""

    status: int
    headers: Sequence[tuple[str, str]]
    body: bytes


def _problem(native: _abi.HttpResponse) -> Response:
    headers = [("Content-Type", "application/problem+json"), ("X-Content-Type-Options", "nosniff")]
    if native.retry_after_seconds:
        headers.append(("Retry-After", str(native.retry_after_seconds)))
    body = string_at(byref(native, _abi.HttpResponse.body.offset), native.body_length)
    return Response(native.status, headers, body)


def refusal_number(rejected: Rejected) -> int:
    """A refusal's `RSL_REFUSED_` status."""
    return _abi.REASONS.index(rejected.reason) + 1


def _retry_ns(rejected: Rejected) -> int:
    seconds = rejected.retry_after
    return _abi.NEVER if seconds is None else to_ns("retry_after", seconds)


def problem_response(rejected: Rejected) -> Response:
    """The default answer: 429, 403 or 503, with Retry-After and a problem document (RFC 9457)."""
    message = (rejected.message or "").encode(errors="replace")
    native, why = _abi.HttpResponse(), refusal_number(rejected)
    checked(_native.http_refusal(why, _retry_ns(rejected), message, len(message), byref(native)))
    return _problem(native)


def closed_response() -> Response:
    """The answer while the engine is closed."""
    native = _abi.HttpResponse()
    checked(_native.http_refusal(_abi.ERROR_CLOSED, _abi.NEVER, b"", 0, byref(native)))
    return _problem(native)


def timeout_response() -> Response:
    """The answer for a handler that gave up at its timeout."""
    native = _abi.HttpResponse()
    checked(_native.http_timed_out(byref(native)))
    return _problem(native)


def header_style(style: HeaderStyle | None) -> int:
    """An `rsl_header_style`, or zero for no headers."""
    if style is not None and style not in _STYLES:
        raise ValueError(f"quota_headers is one of {tuple(_STYLES)}, not {style!r}")
    return 0 if style is None else _STYLES[style]


def quota_headers(
    style: int, guard: Resource, chain: Chain, details: Details, refusal: Rejected | None = None
) -> tuple[int, list[tuple[str, str]]]:
    """How tight a client's quota is, and the headers that tell of it."""
    rule = retry_ns = 0
    if refusal is not None and (rule := limit_of(refusal._source[-1])):
        retry_ns = _retry_ns(refusal)
    call, headers = guard._describe(chain, details), _abi.Headers()
    # If the engine has closed meanwhile, there are none.
    _native.guard_quota_headers(guard._handle, call, rule, retry_ns, style, byref(headers))
    items = headers.items[: headers.count]
    return headers.tightness, [(item.name.decode(), item.value.decode()) for item in items]


def _latin(value: str) -> tuple[bytes, int]:
    data = value.encode("latin-1", "replace")
    return data, len(data)


@lru_cache(maxsize=1024)
def host_resource(scheme: str, authority: str) -> str:
    """The default name of a request's resource: "host", or "host:port", or "file:" for no host."""
    name, data = create_string_buffer(_abi.NAME_SIZE), authority.encode(errors="replace")
    length = checked(_native.http_host(*_latin(scheme), data, len(data), name))
    return name.raw[:length].decode() or f"{scheme}:"


def retry_after_ns(value: str, date: str) -> int:
    """The pause that a response's Retry-After asks for, given its Date. Zero if there is none."""
    return _native.http_retry_after_ns(*_latin(value), *_latin(date)) if value else 0


class MethodRules(Owner):
    """Finds the rules that are for one method of a route, by its name or by a pattern."""

    __slots__ = ()

    def __init__(self, engine: Runtime) -> None:
        handle = invoke_for_handle(_native.http_routes_new, engine._handle, _abi.Text())
        self._own(handle, _native.http_routes_free)

    def resource(self, method: str, template: str) -> str | None:
        """Such as "POST /login", if that has rules which "/login" lacks."""
        route, found = text("a route", template), _abi.HttpFound()
        request = _abi.HttpRequest(text("method", method), _abi.Text(), route, route)
        # There is room for an entrance, the route, and that with GET and with the request's method.
        names = create_string_buffer(4 * (request.method.length + route.length + 8))
        status = _native.http_routes_find(
            self._handle, byref(request), names, len(names), byref(found)
        )
        # A closed engine gives none, and refuses the request in any case.
        listed = names.raw[: found.length if status == 0 else 0].decode(errors="replace")
        return next((name for name in listed.split("\0") if name.endswith(f" {template}")), None)


class ClientKeys(Owner):
    """Finds the default key of a request."""

    __slots__ = ("_has_proxies", "_known", "of_peer")

    def __init__(self, trusted_proxies: Iterable[str]) -> None:
        listed = (
            [trusted_proxies] if isinstance(trusted_proxies, str) else map(str, trusted_proxies)
        )
        proxies = text("trusted_proxies", ",".join(listed))
        self._own(invoke_for_handle(_native.http_proxies_new, proxies), _native.http_proxies_free)
        self._has_proxies = proxies.length > 0
        # By peer and header. The key of a peer whose header is not read is by the peer alone.
        self._known: dict[str | tuple[str, str], bytes] = {}
        self.of_peer = self._known.get

    def of(self, peer: str, forwarded: str) -> bytes | None:
        """The key of the client behind a peer and its forwarded header, if there is an address."""
        key = self._known.get(peer) or self._known.get((peer, forwarded))
        if key is None:
            if len(self._known) >= _MAX_CLIENTS:
                self._known.clear()
            # The library sees each peer's first header, so that it can warn of a proxy.
            key = self._ask(peer, forwarded)
            if not self._has_proxies and self._ask(peer, ""):
                self._known[peer] = key
            elif len(forwarded) <= _LONGEST_CACHED_HEADER:
                self._known[peer, forwarded] = key
        return key or None

    def _ask(self, peer: str, forwarded: str) -> bytes:
        place = _KeyPlace()
        length = _native.http_client_key(self._handle, *_latin(peer), *_latin(forwarded), place)
        return place.raw[: checked(length)]
