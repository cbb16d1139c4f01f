package verify

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// enterSleep gives all that has a deadline the time that the deployment has slept.
func (j *Journal) enterSleep(e *contracts.Event) {
	data, ok := e.Data.(*contracts.ThreadSlept)
	if !ok {
		return
	}
	slept := time.Duration(data.SleptMS) * time.Millisecond
	for _, s := range j.stops {
		s.requested.time = s.requested.time.Add(slept)
	}
	for _, t := range j.threads {
		if t.tearingDown() {
			t.env.closed.time = t.env.closed.time.Add(slept)
		}
		for _, q := range t.open {
			if !q.deadline.IsZero() {
				q.deadline = q.deadline.Add(slept)
			}
		}
	}
}
