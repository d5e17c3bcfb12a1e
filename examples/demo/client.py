"""The demo's Python client: `client.py RULES SEGMENT PORT`. It prints a word for each call."""

import logging
import random
import sys
import time
from http.client import HTTPConnection

import resilience

# The demo's timeline shows the breaker's changes, for both clients.
logging.getLogger("resilience").setLevel(logging.ERROR)

rules, segment, port = sys.argv[1:]
engine = resilience.Engine(rules, shared=segment)


def explain(cause: Exception) -> str:
    if isinstance(cause, resilience.Rejected):
        return cause.reason
    return "slow" if isinstance(cause, TimeoutError) else "failed"


@engine.guard("dependency").protect(fallback=explain)
def fetch() -> str:
    connection = HTTPConnection("127.0.0.1", int(port), timeout=resilience.remaining())
    try:
        connection.request("GET", "/")
        if connection.getresponse().status != 200:
            raise ConnectionError("the dependency has failed")
        return "ok"
    finally:
        connection.close()


while True:
    print(fetch(), flush=True)
    time.sleep(random.uniform(0.01, 0.05))
