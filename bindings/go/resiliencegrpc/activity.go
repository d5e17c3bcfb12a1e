package resiliencegrpc

import "sync"

// An activity tells when a stream is sending or receiving. It may do both at once.
type activity struct {
	onBusy, onIdle func()

	lock  sync.Mutex
	count int
}

func (a *activity) run(transfer func(any) error, message any) error {
	a.add(1)
	defer a.add(-1)
	return transfer(message)
}

func (a *activity) add(change int) {
	a.lock.Lock()
	defer a.lock.Unlock()
	if a.count += change; a.count == 0 {
		a.onIdle()
	} else {
		a.onBusy()
	}
}
