package resilience

import "sync"

// maxCached bounds a cache, since clients can vary a request's method, or which patterns it matches.
const maxCached = 4096

// A cache is a map that any goroutine may use, and that starts afresh when it is full.
type cache[K comparable, V any] struct {
	lock    sync.RWMutex
	entries map[K]V
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.lock.RLock()
	value, isKnown := c.entries[key]
	c.lock.RUnlock()
	return value, isKnown
}

func (c *cache[K, V]) put(key K, value V) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.entries == nil || len(c.entries) == maxCached {
		c.entries = map[K]V{}
	}
	c.entries[key] = value
}

func (c *cache[K, V]) clear() {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.entries = nil
}
