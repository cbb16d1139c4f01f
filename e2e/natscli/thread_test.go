package natscli

import (
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// The answers are read without package contracts, as another language would read them.
type (
	object  = map[string]any
	receipt struct {
		ID, Status, Message, Run, Code string
		Seq                            int
	}
	event struct {
		Seq       int
		Type, Run string
		Data      object
	}
)

// thread is the conversation "hello" in the project "default".
type thread struct {
	cli
	// events are those that await has passed.
	events []event
}

const key = "default.hello"

func ask[T any](c cli, verb, body string) T {
	c.t.Helper()
	return read[T](c, "request", "--raw", "belay.api."+key+"."+verb, body)
}

func (th *thread) do(verb, body string) receipt {
	th.t.Helper()
	r := ask[receipt](th.cli, verb, body)
	require.Equal(th.t, "accepted", r.Status, "%+v", r)
	return r
}

// await pages through the journal up to the next event of a type.
func (th *thread) await(eventType string) event {
	th.t.Helper()
	th.poll("no "+eventType, func() bool {
		for _, e := range ask[struct{ Events []event }](th.cli, "events", fmt.Sprintf(`{"after": %d}`, len(th.events))).Events {
			if th.events = append(th.events, e); e.Type == eventType {
				return true
			}
		}
		return false
	})
	return th.events[len(th.events)-1]
}

func (th *thread) approve() {
	th.t.Helper()
	th.do("answer", fmt.Sprintf(`{"request": %q, "decision": "allow"}`, th.await("request.pending").Data["request"]))
}

// said is the agent's reply in a run, as far as await has read.
func (th *thread) said(run string) string {
	var text strings.Builder
	for _, e := range th.events {
		if e.Type == "agent.text" && e.Run == run {
			fmt.Fprint(&text, e.Data["text"])
		}
	}
	return text.String()
}

// poll is require.Eventually for a condition that may itself fail the test.
func (c cli) poll(failure string, done func() bool) {
	c.t.Helper()
	for !done() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-c.ctx.Done():
			require.FailNow(c.t, failure)
		}
	}
}
