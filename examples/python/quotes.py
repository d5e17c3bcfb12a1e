"""A call with retries, a breaker and a fallback, against a dependency that is down."""

import resilience
from resilience import Rule

engine = resilience.Engine(
    [
        Rule("retry", resource="quotes", attempts=2, backoff="10ms"),
        Rule("breaker", resource="quotes", consecutive_errors=4, open_for="1min"),
    ]
)


def last_known(cause: Exception, symbol: str) -> str:
    return f"{symbol} was 41, since {type(cause).__name__}"


@engine.guard("quotes").protect(
    retry_on=ConnectionError, fallback=last_known, fallback_takes_arguments=True
)
def quote(symbol: str) -> str:
    raise ConnectionError("the exchange is down")


for _ in range(3):
    print(quote("ACME"))
