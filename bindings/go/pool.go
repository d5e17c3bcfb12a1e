package resilience

// #include <resilience.h>
import "C"

import (
	"container/list"
	"context"
	"runtime"
	"sync"
)

// advice is how one version of the rules wants a resource's calls run.
type advice struct {
	version C.int64_t
	pool    *pool
}

// poolAt gives the resource's pool under this version of the rules or a later one, or nil.
func (g *Guard) poolAt(version C.int64_t) *pool {
	if known := g.advice.Load(); known != nil && known.version >= version {
		return known.pool
	}
	return g.readAdvice()
}

func (g *Guard) readAdvice() *pool {
	defer runtime.KeepAlive(g)
	engine := g.engine
	// Reading under the lock keeps an older size from replacing a newer one.
	engine.poolsLock.Lock()
	defer engine.poolsLock.Unlock()
	var read C.rsl_advice
	if C.rsl_guard_advice(g.handle, &read) != C.RSL_OK {
		// The engine was closed after it admitted the call.
		return nil
	}
	fresh := &advice{version: C.int64_t(read.version)}
	if read.pool_threads != 0 {
		if engine.pools[read.pool_id] == nil {
			engine.pools[read.pool_id] = &pool{}
		}
		fresh.pool = engine.pools[read.pool_id]
		fresh.pool.resize(int(read.pool_threads))
	}
	g.advice.Store(fresh)
	return fresh.pool
}

// A pool stands for the threads of a bulkhead with isolation = "thread": so many calls run at once,
// and the others wait in order. Admission bounds the queue.
type pool struct {
	lock          sync.Mutex
	size, running int
	// queue holds a channel for each waiting call, which is closed when it may run.
	queue list.List
}

func (p *pool) resize(size int) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.size = size
	p.startWaiting()
}

func (p *pool) release() {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.running--
	p.startWaiting()
}

func (p *pool) startWaiting() {
	for ; p.running < p.size && p.queue.Len() > 0; p.running++ {
		close(p.queue.Remove(p.queue.Front()).(chan struct{}))
	}
}

func (p *pool) acquire(ctx context.Context, closed <-chan struct{}) (err error) {
	p.lock.Lock()
	if p.running < p.size {
		p.running++
		p.lock.Unlock()
		return nil
	}
	mayRun := make(chan struct{})
	place := p.queue.PushBack(mayRun)
	p.lock.Unlock()

	select {
	case <-mayRun:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-closed:
		err = ErrClosed
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	select {
	case <-mayRun:
		p.running--
		p.startWaiting()
	default:
		p.queue.Remove(place)
	}
	return err
}
