package harness

import (
	"context"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Thread is a test's handle on a thread of the default project.
type Thread struct {
	contracts.Ref
	// Setup goes with every message that has none of its own.
	Setup contracts.Setup

	d      *Deployment
	events []contracts.Event
	// read is the place in the stream up to which events is complete.
	read uint64
}

// Thread returns a handle. The thread itself is created by its first message.
func (d *Deployment) Thread(name, agent string) *Thread {
	return &Thread{Ref: contracts.Ref{Project: contracts.DefaultProject, Thread: name}, Setup: contracts.Setup{Agent: agent}, d: d}
}

// Try sends a command and returns its receipt, which may be a refusal.
func (t *Thread) Try(cmd contracts.Command) contracts.Receipt {
	t.d.tb.Helper()
	if send, ok := cmd.(*contracts.Send); ok && send.Child == "" && send.Setup == (contracts.Setup{}) {
		send.Setup = t.Setup
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	receipt, err := t.d.Client.Do(ctx, t.Thread, cmd)
	if _, refused := errors.AsType[*contracts.Refusal](err); !refused {
		require.NoError(t.d.tb, err)
	}
	return receipt
}

// Do sends a command that must be accepted.
func (t *Thread) Do(cmd contracts.Command) contracts.Receipt {
	t.d.tb.Helper()
	receipt := t.Try(cmd)
	require.NoError(t.d.tb, receipt.Err())
	return receipt
}

// Send sends a message in the default mode.
func (t *Thread) Send(text string) contracts.Receipt {
	t.d.tb.Helper()
	return t.SendAs(contracts.ModeAuto, text)
}

// SendAs sends a message in a mode.
func (t *Thread) SendAs(mode contracts.Mode, text string) contracts.Receipt {
	t.d.tb.Helper()
	return t.Do(&contracts.Send{Text: text, Mode: mode})
}

// SendTo sends a person's message to a child.
func (t *Thread) SendTo(child, text string) contracts.Receipt {
	t.d.tb.Helper()
	return t.Do(&contracts.Send{Header: contracts.Header{Child: child}, Text: text})
}

// Stop returns once the Stop is accepted. [Thread.AwaitStop] waits for its outcome.
func (t *Thread) Stop() contracts.Receipt {
	t.d.tb.Helper()
	return t.Do(new(contracts.Stop))
}

// Answer settles a request.
func (t *Thread) Answer(request string, decision contracts.Decision) contracts.Receipt {
	t.d.tb.Helper()
	return t.Do(&contracts.Answer{Request: request, Decision: decision})
}

// Get asks dispatch for the thread's state.
func (t *Thread) Get() contracts.Thread {
	t.d.tb.Helper()
	state, err := t.d.Client.Get(context.Background(), t.Thread)
	require.NoError(t.d.tb, err)
	return state
}

// Queue returns the texts of the queued messages, in order.
func (t *Thread) Queue() (texts []string) {
	t.d.tb.Helper()
	for _, queued := range t.Get().Queue {
		texts = append(texts, queued.Text)
	}
	return texts
}
