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
	// repeatAfter is how long a stall goes on before the same cause is reported again.
	repeatAfter = time.Minute
)

// stallDetector says when a step waits on its model: at once if the agent tells that it is
// trying again, and otherwise after a silence that nothing else explains.
type stallDetector struct {
	link *link
	out  *output
	// patience is how long that silence is. It is 0 for an agent that has no model.
	patience time.Duration
	log      retryLog
	// occupied reports whether the agent waits for a call, an answer or a subagent.
	occupied func() bool

	// stopTimer is nil between steps.
	stopTimer func()
	// since is when the silence began, and told has when each cause was last reported in it.
	since time.Time
	told  map[contracts.Cause]time.Time
}

func (d *stallDetector) start() {
	d.stop()
	if d.patience != 0 {
		d.progress()
		d.stopTimer = d.link.after(lookEvery, d.look)
	}
}

func (d *stallDetector) stop() {
	if d.stopTimer != nil {
		d.stopTimer()
	}
	d.stopTimer = nil
}

// progress ends a stall, as the agent has said or done something.
func (d *stallDetector) progress() {
	d.since, d.told = time.Now(), nil
	d.log.latest() // A retry that it logged before this has worked.
}

func (d *stallDetector) look() {
	select {
	case <-d.link.Drained():
		return
	default:
	}
	switch reason := d.log.latest(); {
	case reason != "":
		d.retrying(parseErrorText(reason))
	case d.occupied():
		d.since, d.told = time.Now(), nil
	case len(d.told) == 0 && time.Since(d.since) >= d.patience:
		d.report("", fmt.Sprintf("the agent has said nothing for %s, and has no call open", d.patience))
	}
	d.stopTimer = d.link.after(lookEvery, d.look)
}

func (d *stallDetector) retrying(e errorReport) {
	cause := e.cause()
	what := cmp.Or(meanings[cause].what, "a call of the model has failed")
	d.report(cause, e.quotedAfter(what)+", and the agent is trying again")
}

func (d *stallDetector) report(cause contracts.Cause, detail string) {
	if d.stopTimer == nil || d.link.isEnding() || time.Since(d.told[cause]) < repeatAfter {
		return
	}
	if d.told == nil {
		d.told = map[contracts.Cause]time.Time{}
	}
	d.told[cause] = time.Now()
	d.out.put(wire.Item{Waiting: &contracts.ModelWaiting{Cause: cause, Detail: detail}})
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
	if l.pattern == nil || l.read == nil {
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
