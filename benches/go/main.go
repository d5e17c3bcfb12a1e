// Times the Go binding beside its peers: bench [-only REGEXP] OUTPUT.json.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime/pprof"
	"testing"

	"libresilience.invalid/resilience"
)

const (
	huge     = 1_000_000_000
	everyday = 1000
	seats    = 1000
)

var (
	allThreads = []int{1, 2, 16}
	fewThreads = []int{1, 16}
	oneThread  = []int{1}
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func guardOf(rules string) *resilience.Guard {
	return must(must(resilience.Open(resilience.Text(rules), nil)).Guard("0"))
}

// scatter spreads running numbers over a range, so that no prefetcher can follow them.
func scatter(number, count int) int {
	return int((uint64(number) * 0x9E3779B97F4A7C15 >> 32) * uint64(count) >> 32)
}

func main() {
	testing.Init()
	only := flag.String("only", "", "run only the cases that match")
	profile := flag.String("profile", "", "write a CPU profile to this file")
	flag.Parse()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	t := newTable(*only)
	for _, cases := range []func(*table){
		limiters, breakers, guardedCalls, wholeCalls, overload, adapters, wholeServer, quotas, many, keyed,
	} {
		cases(t)
	}
	check(os.WriteFile(flag.Arg(0), must(json.MarshalIndent(t.rows, "", " ")), 0o644))
}
