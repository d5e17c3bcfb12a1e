// The Go process of the mixed-language test: worker SEGMENT. It answers each line with one.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"libresilience.invalid/resilience"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// call makes one call, and gives "pass" or the reason.
func call(enter func() (resilience.Permit, error), end func(resilience.Permit) error) string {
	permit, err := enter()
	var rejected *resilience.RejectedError
	if errors.As(err, &rejected) {
		return rejected.Reason()
	}
	return must("pass", end(must(permit, err)))
}

func answer(guard *resilience.Guard, operation string, amount int) any {
	enter, end, start := guard.Enter, resilience.Permit.Succeed, time.Now()
	goesOn := func(made int) bool { return made < amount }
	switch operation {
	case "reason":
		return call(enter, end)
	case "try":
	case "fail":
		end = resilience.Permit.Fail
	case "hold":
		end = func(resilience.Permit) error { return nil }
	case "wait":
		enter = func() (resilience.Permit, error) { return guard.Acquire(context.Background()) }
	case "spin":
		goesOn = func(int) bool { return time.Since(start).Milliseconds() < int64(amount) }
	default:
		log.Fatalf("unknown operation %q", operation)
	}
	admitted := 0
	for made := 0; goesOn(made); made++ {
		if call(enter, end) == "pass" {
			admitted++
		}
	}
	return admitted
}

func main() {
	engine := must(resilience.Open(resilience.Rules{}, &resilience.Options{Shared: os.Args[1]}))
	defer engine.Close()
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var operation, resource string
		var amount int
		fmt.Sscan(lines.Text(), &operation, &resource, &amount)
		fmt.Println(answer(must(engine.Guard(resource)), operation, amount))
	}
}
