"""gRPC's status codes, to and from the library's numbers."""

from __future__ import annotations

from collections.abc import Iterable
from math import ceil
from typing import Any

import grpc

from .. import _native
from .._errors import Rejected
from .._http.protocol import refusal_number

PUSHBACK = "grpc-retry-pushback-ms"

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def number_of(code: grpc.StatusCode | int | None) -> int:
    """A code's number. A server's context gives None or a number for one that is not set."""
    return int(code.value[0]) if isinstance(code, grpc.StatusCode) else code or 0


def code_of(rejected: Rejected) -> grpc.StatusCode:
    """RESOURCE_EXHAUSTED, UNAVAILABLE or PERMISSION_DENIED."""
    return _CODES[_native.grpc_code(refusal_number(rejected))]


def trailers_of(rejected: Rejected) -> tuple[tuple[str, str], ...]:
    """When to try again, if that is known."""
    seconds = rejected.retry_after
    return () if seconds is None else ((PUSHBACK, str(ceil(seconds * 1000))),)


def values_in(metadata: Iterable[Any] | None, name: str) -> list[str]:
    """The values of one name."""
    return [str(value) for key, value in metadata or () if key == name]
