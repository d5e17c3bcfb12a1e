package resilience

import (
	"strings"
	"sync"
)

// maxGuardLists bounds a guardLists, since clients can vary which patterns a path matches.
const maxGuardLists = 4096

// guardLists maps the names of a finding to their guards.
type guardLists struct {
	lock  sync.RWMutex
	lists map[string][]*Guard
}

func (l *guardLists) of(engine *Engine, names string) ([]*Guard, error) {
	l.lock.RLock()
	guards := l.lists[names]
	l.lock.RUnlock()
	if guards != nil {
		return guards, nil
	}
	kept := strings.Clone(names)
	for name := range strings.SplitSeq(strings.TrimSuffix(kept, "\x00"), "\x00") {
		guard, err := engine.Guard(name)
		if err != nil {
			return nil, err
		}
		guards = append(guards, guard)
	}
	l.lock.Lock()
	defer l.lock.Unlock()
	if l.lists == nil || len(l.lists) == maxGuardLists {
		l.lists = map[string][]*Guard{}
	}
	l.lists[kept] = guards
	return guards, nil
}
