package shim

import "time"

// asleep is a time between two looks that only a sleep explains.
const asleep = 4 * maxPause

// A leash stops a tree while its node alone stands still, as after Ctrl-Z. Nothing could
// then end the tree or hold it to a limit.
type leash struct {
	patience time.Duration
	// silent is how long the shim has been running since it last heard the node.
	silent    time.Duration
	looked    instant
	suspended bool
}

func newLeash(patience time.Duration) *leash { return &leash{patience: patience, looked: now()} }

// look counts the time since the last look, and returns it if the shim has slept too.
func (l *leash) look() (slept instant) {
	before := l.looked
	l.looked = now()
	if since := l.looked - before; time.Duration(since) > asleep {
		return since
	}
	l.silent += time.Duration(l.looked - before)
	return 0
}

// hold keeps a running tree stopped for as long as the node is overdue.
func (l *leash) hold(tree target, running bool) {
	overdue := running && l.silent >= l.patience
	if overdue {
		tree.suspend()
	} else if l.suspended {
		tree.resume()
	}
	l.suspended = overdue
}
