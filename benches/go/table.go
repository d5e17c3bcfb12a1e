package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	rounds           = 5
	uncollectedCalls = 500_000
)

// A call is given a running number, and reports whether it was admitted.
type call func(number int) bool

// A contest is one case, done by us and by peers.
type contest struct {
	name    string
	threads []int
	ours    call
	// bare, if it is set, is the same work with no guard. Its time is taken off the others'.
	bare call
	// peers maps names to calls. The row shows the fastest.
	peers map[string]call
	goal  float64
	// crossings into C that a call needs, for the floor.
	crossings float64
	// hasHugeHeap leaves out testing.B, which would spend seconds collecting before each run.
	hasHugeHeap bool
	// isRefused says that nearly all calls must be refused. Otherwise none may be.
	isRefused bool
}

type row struct {
	Case      string  `json:"case"`
	Interface string  `json:"interface"`
	Threads   int     `json:"threads"`
	OursNs    float64 `json:"ours_ns"`
	Peer      string  `json:"peer"`
	PeerNs    float64 `json:"peer_ns"`
	Goal      float64 `json:"goal"`
	FloorNs   float64 `json:"floor_ns,omitempty"`
}

type table struct {
	only *regexp.Regexp
	rows []row
	// crossingNs is the floor of one crossing, by the number of threads.
	crossingNs map[int]float64
}

func newTable(only string) *table {
	check(flag.Set("test.benchtime", "80ms"))
	return &table{only: regexp.MustCompile(only), crossingNs: map[int]float64{}}
}

func (t *table) floorNs(crossings float64, threads int) float64 {
	if crossings != 0 && t.crossingNs[threads] == 0 {
		var samples []float64
		for range rounds {
			samples = append(samples, meanNs(threads, crossAndReadClock, false))
		}
		t.crossingNs[threads] = median(samples)
	}
	return crossings * t.crossingNs[threads]
}

// race runs work on so many goroutines at once. Each counts from a different place.
func race(threads int, work func(thread, first int)) {
	var running sync.WaitGroup
	for thread := range threads {
		running.Go(func() { work(thread, thread<<32) })
	}
	running.Wait()
}

// repeat makes so many calls on each goroutine, and gives the share that was admitted.
func repeat(threads, calls int, do call) float64 {
	var admitted atomic.Int64
	race(threads, func(_, first int) {
		var count int64
		for number := range calls {
			if do(first + number) {
				count++
			}
		}
		admitted.Add(count)
	})
	return float64(admitted.Load()) / float64(calls*threads)
}

// eachNs is the time of one call, as one of the calling goroutines sees it.
func eachNs(took time.Duration, threads, calls int, share float64, isRefused bool) float64 {
	if (isRefused && share > 0.2) || (!isRefused && share != 1) {
		log.Fatalf("%.2f%% of the calls were admitted, which is not the case to time", 100*share)
	}
	// More goroutines than cores take turns, which is not the call's cost.
	cores := runtime.GOMAXPROCS(0)
	return float64(took) / float64(calls*((threads+cores-1)/cores))
}

func meanNs(threads int, do call, isRefused bool) float64 {
	var share float64
	result := testing.Benchmark(func(b *testing.B) { share = repeat(threads, b.N, do) })
	return eachNs(result.T, threads, result.N, share, isRefused)
}

func uncollectedMeanNs(threads int, do call, isRefused bool) float64 {
	start := time.Now()
	share := repeat(threads, uncollectedCalls, do)
	return eachNs(time.Since(start), threads, uncollectedCalls, share, isRefused)
}

// compare lets the contenders take turns, so that a noisy spell hits them alike.
func (t *table) compare(c contest, threads int, measure func(int, call, bool) float64) {
	var ours []float64
	peers := map[string][]float64{}
	for range rounds {
		var bareNs float64
		if c.bare != nil {
			bareNs = measure(threads, c.bare, false)
		}
		ours = append(ours, measure(threads, c.ours, c.isRefused)-bareNs)
		for name, peer := range c.peers {
			peers[name] = append(peers[name], measure(threads, peer, c.isRefused)-bareNs)
		}
	}
	found := row{Case: c.name, Threads: threads, OursNs: median(ours), Goal: c.goal}
	for name, times := range peers {
		if found.Peer == "" || median(times) < found.PeerNs {
			found.Peer, found.PeerNs = name, median(times)
		}
	}
	found.FloorNs = t.floorNs(c.crossings, threads)
	t.add(found)
}

func (t *table) add(found row) {
	found.Interface = "go"
	t.rows = append(t.rows, found)
	fmt.Printf("%-48s %2d  %7.1f ns  floor %5.1f  %5.2fx %s (%.1f ns)\n", found.Case, found.Threads,
		found.OursNs, found.FloorNs, found.PeerNs/found.OursNs, found.Peer, found.PeerNs)
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func (t *table) run(c contest) {
	if !t.only.MatchString(c.name) {
		return
	}
	mean := meanNs
	if c.hasHugeHeap {
		runtime.GC()
		mean = uncollectedMeanNs
	}
	for _, threads := range c.threads {
		t.compare(c, threads, mean)
	}
}
