package driver

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	lookEvery = time.Second
	// repeatAfter is how long a wait goes on before the same cause is reported again.
	repeatAfter = time.Minute
)

// delay says when a step waits on its model: at once if the agent tells that it is trying
// again, and otherwise after a silence that nothing else explains. Its methods are called
// with the agent's lock held.
type delay struct {
	log retryLog
	// timer is nil between steps.
	timer *time.Timer
	// since is when the wait began, and told has when each cause was last reported in it.
	since time.Time
	told  map[contracts.Cause]time.Time
}

func (d *delay) start(a *Agent) {
	if d.stop(); a.launch.Patience == 0 {
		return
	}
	d.end()
	var timer *time.Timer
	timer = time.AfterFunc(lookEvery, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		select {
		case <-a.conn.Drained():
		default:
			if d.timer == timer {
				d.look(a)
				timer.Reset(lookEvery)
			}
		}
	})
	d.timer = timer
}

func (d *delay) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
	d.timer = nil
}

// end ends a wait, as the agent has said or done something. What it logged before is past.
func (d *delay) end() {
	d.since, d.told = time.Now(), nil
	d.log.latest()
}

func (d *delay) look(a *Agent) {
	switch reason := d.log.latest(); {
	case reason != "":
		d.retrying(a, complain(reason))
	case a.isOccupied():
		d.since, d.told = time.Now(), nil
	case len(d.told) == 0 && time.Since(d.since) >= a.launch.Patience:
		d.report(a, "", fmt.Sprintf("the agent has said nothing for %s, and has no call open", a.launch.Patience))
	}
}

func (d *delay) retrying(a *Agent, c complaint) {
	cause := c.cause()
	d.report(a, cause, c.within(cmp.Or(meanings[cause].what, "a call of the model has failed"))+", and the agent is trying again")
}

func (d *delay) report(a *Agent, cause contracts.Cause, detail string) {
	if d.timer == nil || a.cancelled || a.abandoned || time.Since(d.told[cause]) < repeatAfter {
		return
	}
	if d.told == nil {
		d.told = map[contracts.Cause]time.Time{}
	}
	d.told[cause] = time.Now()
	a.sink.Put(wire.Item{Waiting: &contracts.ModelWaiting{Cause: cause, Detail: detail}})
}

// isOccupied reports whether the agent waits for a call, an answer or a subagent.
func (a *Agent) isOccupied() bool {
	if t := a.current(); t != nil {
		for _, c := range t.calls {
			if !c.ended && !c.refused {
				return true
			}
		}
	}
	return len(a.waits) > 0 || len(a.working) > 0
}

// retryLog finds retries in the end of an agent's stderr, for those that tell of them
// nowhere else.
type retryLog struct {
	read    func() string
	pattern *regexp.Regexp
	// tail is what was last read, and line the last retry in it, with its time stamp.
	tail, line string
}

// latest returns the reason for the last retry, if that is new.
func (l *retryLog) latest() (reason string) {
	if l.pattern == nil {
		return ""
	}
	tail := l.read()
	if tail == l.tail {
		return ""
	}
	l.tail = tail
	var last string
	for line := range strings.Lines(tail) {
		if match := l.pattern.FindStringSubmatch(line); match != nil {
			last, reason = strings.TrimSpace(line), match[1]
		}
	}
	// The start of a line that was seen may have left the tail.
	if strings.HasSuffix(l.line, last) {
		return ""
	}
	l.line = last
	if unquoted, err := strconv.Unquote(`"` + reason + `"`); err == nil {
		return unquoted
	}
	return reason
}
