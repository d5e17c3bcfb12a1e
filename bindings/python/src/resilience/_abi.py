"""The constants and structs of `resilience.h`. A test holds them to the header."""

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)

ABI_VERSION = 1
NEVER = 2**64 - 1
NAME_SIZE = 513
MESSAGE_SIZE = 1025
HTTP_KEY_SIZE = 64
HTTP_BODY_SIZE = 6400

OPEN_ATTACH_ONLY = 1
OPEN_READ_ONLY = 2
OPEN_GROUP = 4
OPEN_SEED = 8

QUICK_PERMIT = 2**31 - 1
QUICK_WAIT = 2**31
QUICK_TIMEOUT = 2**32
QUICK_RULES_CHANGED = 2**33
QUICK_POOL = 2**34
QUICK_QUEUE = 2**35
QUICK_EVENTS = 2**61
QUICK_REFUSED = 2**62

END_RAISED = 1
END_IGNORED = 2
END_INNER_REFUSAL = 3
END_TIMED_OUT = 4
END_DEADLINE = 5
END_CANCELLED = 6
END_NOT_STARTED = 7
END_DECLINED = 8
END_CLIENT_LEFT = 9
END_INNER_DEADLINE = 10
SAFE_TO_RETRY = 0x10
HAS_FALLBACK = 0x20
STILL_RUNNING = 0x40
PUSHED_BACK = 0x80
NEXT_RETRY = 4
NEXT_FALL_BACK = 8
NEXT_PAUSE_SHIFT = 8
MAX_POOL_THREADS = 1024

PRIORITY_INHERITED = 0
DIRECTION_INBOUND_AGAIN = 2
PRIORITIES = ("critical", "high", "normal", "low")

REFUSED_LIMIT = 5
REFUSED_CAPACITY = 6
GAVE_UP_ATTEMPTS = 16
GAVE_UP_DEADLINE = 17
GAVE_UP_BUDGET = 18

ERROR_INVALID = -5
ERROR_STALE = -7
ERROR_RULES = -9
ERROR_CAPACITY = -10
ERROR_SEGMENT = -11
ERROR_CONFLICT = -12
ERROR_BUSY = -13
ERROR_CLOSED = -14
ERROR_READ_ONLY = -15
ERROR_DAMAGED = -16
ERROR_PROCESSES = -17

SUCCESS = 0
FAILURE = 1
NEUTRAL = 2
TIMEOUT = 3

STATE_CLOSED = 1
STATE_HALF_OPEN = 2
STATE_OPEN = 3

FORCE_AUTO = 0
FORCE_OPEN = 1
FORCE_CLOSED = 2

KEY_ABSENT = 0
KEY_BYTES = 1

VALUE_TEXT = 0
VALUE_NUMBER = 1
VALUE_FLAG = 2
VALUE_LIST = 3
VALUE_TABLE = 4

HEADERS_IETF = 1
HEADERS_LEGACY = 2

EVENT_BREAKER = 1
EVENT_RELOAD = 2


class Text(Structure):
    """`rsl_text`."""

    _fields_ = (("data", c_char_p), ("length", c_size_t))


class String(Structure):
    """`rsl_string`."""

    _fields_ = (("data", c_void_p), ("length", c_size_t))


class Error(Structure):
    """`rsl_error`."""

    _fields_ = (
        ("status", c_int32),
        ("line", c_uint32),
        ("message", String),
        ("file", String),
        ("cause", String),
    )


CAPACITIES = ("resources", "rules", "keys", "permits", "processes", "holds", "stripes")


class Options(Structure):
    """`rsl_options`."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("files", POINTER(Text)),
        ("file_count", c_size_t),
        ("text", Text),
        ("format", Text),
        ("source", Text),
        ("shared", Text),
        ("clock", c_void_p),
        ("seed", c_uint64),
        ("lock_timeout_ns", c_uint64),
        ("group", c_uint32),
        *((name, c_uint32) for name in CAPACITIES),
    )


class Setting(Structure):
    """`rsl_setting`."""


Setting._fields_ = (
    ("key", Text),
    ("kind", c_int32),
    ("text", Text),
    ("number", c_double),
    ("items", POINTER(Text)),
    ("entries", POINTER(Setting)),
    ("count", c_size_t),
)


class Rule(Structure):
    """`rsl_rule`."""

    _fields_ = (("kind", Text), ("settings", POINTER(Setting)), ("setting_count", c_size_t))


class Key(Structure):
    """`rsl_key`. Its text is laid out flat, which is quicker to fill."""

    _fields_ = (
        ("kind", c_int32),
        ("integer", c_int64),
        ("text__data", c_char_p),
        ("text__length", c_size_t),
    )


class Call(Structure):
    """`rsl_call`, flat like `Key`."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("cost", c_uint32),
        ("max_wait_ns", c_uint64),
        ("origin__data", c_char_p),
        ("origin__length", c_size_t),
        ("entrance__data", c_char_p),
        ("entrance__length", c_size_t),
        ("keys", POINTER(Key)),
        ("key_count", c_uint32),
        ("inbound", c_uint32),
        ("priority", c_int32),
        ("direction", c_int32),
    )


class Label(Structure):
    """`rsl_label`."""

    _fields_ = (
        ("name_length", c_uint32),
        ("message_length", c_uint32),
        ("name", c_char * NAME_SIZE),
        ("message", c_char * MESSAGE_SIZE),
    )


class Quota(Structure):
    """`rsl_quota`."""

    _fields_ = (
        *((name, c_uint64) for name in ("limit", "remaining", "reset_after_ns", "period_ns")),
        ("tightness", c_uint64),
        ("rule", c_uint32),
    )


class Header(Structure):
    """`rsl_header`."""

    _fields_ = (
        ("name_length", c_uint32),
        ("value_length", c_uint32),
        ("name", c_char * 24),
        ("value", c_char * 200),
    )


class Headers(Structure):
    """`rsl_headers`."""

    _fields_ = (("tightness", c_uint64), ("count", c_uint32), ("items", Header * 5))


class HttpResponse(Structure):
    """`rsl_http_response`."""

    _fields_ = (
        ("status", c_int32),
        ("body_length", c_uint32),
        ("retry_after_seconds", c_uint64),
        ("body", c_char * HTTP_BODY_SIZE),
    )


class HttpRequest(Structure):
    """`rsl_http_request`."""

    _fields_ = (
        *((name, Text) for name in ("method", "host", "path", "routes")),
        ("may_go_on", c_uint32),
        ("prefix_segments", c_uint32),
    )


class HttpFound(Structure):
    """`rsl_http_found`."""

    _fields_ = (
        ("length", c_size_t),
        *((name, c_uint32) for name in ("guess_count", "is_unsure", "prefix_segments")),
    )


class Event(Structure):
    """`rsl_event`."""

    _fields_ = (
        ("number", c_uint64),
        ("time_ns", c_uint64),
        ("version", c_uint64),
        ("kind", c_int32),
        ("before", c_int32),
        ("after", c_int32),
        ("resource_length", c_uint32),
        ("rule_length", c_uint32),
        ("resource", c_char * NAME_SIZE),
        ("rule", c_char * NAME_SIZE),
    )


REASONS = ("access", "system", "breaker", "bulkhead", "limit", "capacity", "throttle")


class Stats(Structure):
    """`rsl_stats`."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("breaker", c_int32),
        ("forced", c_int32),
        ("in_flight", c_uint32),
        *(
            (name, c_uint64)
            for name in (
                *("admitted", "succeeded", "failed", "cancelled", "timed_out"),
                *(f"refused_{reason}" for reason in REASONS[:REFUSED_CAPACITY]),
                *("shadowed", "retries", "retries_denied", "fallbacks", "recovered"),
                *("breaker_opened", "breaker_half_opened", "breaker_closed", "total_time_ns"),
                *("recent_admitted", "recent_refused", "recent_succeeded", "recent_failed"),
                *("mean_ns", "p50_ns", "p90_ns", "p99_ns", "p999_ns"),
                *("refused_throttle", "auto_max"),
            )
        ),
    )
