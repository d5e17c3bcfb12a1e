// A breaker opens after two failures, and a fallback answers for every call.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"libresilience.invalid/resilience"
)

const rules = `
[[breaker]]
resource = "prices"
consecutive_errors = 2
open_for = "1min"
`

func fetchPrice(ctx context.Context) (string, error) {
	return "", errors.New("connection refused")
}

func cachedPrice(ctx context.Context, cause error) (string, error) {
	if errors.Is(cause, resilience.ErrBreakerOpen) {
		return "9.99 (not tried)", nil
	}
	return "9.99 (" + cause.Error() + ")", nil
}

func main() {
	engine, err := resilience.Open(resilience.Text(rules), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	prices, err := engine.Guard("prices")
	if err != nil {
		log.Fatal(err)
	}

	policy := resilience.Policy[string]{Fallback: cachedPrice}
	for range 3 {
		price, err := resilience.DoWith(context.Background(), prices, policy, fetchPrice)
		fmt.Println(price, err)
	}
}
