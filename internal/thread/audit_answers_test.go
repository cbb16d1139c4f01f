package thread_test

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// answers follows each request from the agent's question to the use of its answer.
type answers map[string]*answer

type answer struct {
	contracts.Ask
	outcome  contracts.RequestOutcome
	deadline time.Time
	// waited is set while a process waits for it.
	waited bool
	// spent is set from when the agent is given an allow, until its call is known not to have run.
	spent, heard, dropped bool
	// child, run and call are where it was last asked.
	child, run, call string
}

func (a *audit) answer(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RequestRaised:
		a.answers[data.ID] = &answer{Ask: data.Ask, waited: data.Wait != 0 && data.Host == "", child: e.Child, run: e.Run, call: data.Call}
	case *contracts.RequestPending:
		a.answers[data.ID].deadline = data.ExpiresAt
	case *contracts.ThreadSlept:
		for _, q := range a.answers {
			if !q.deadline.IsZero() {
				q.deadline = q.deadline.Add(time.Duration(data.SleptMS) * time.Millisecond)
			}
		}
	case *contracts.RequestRepeated:
		q := a.answers[data.Request]
		if q.Host != "" {
			require.Empty(a.t, q.outcome, "%s is settled", q.ID)
			break
		}
		require.False(a.t, q.waited || q.dropped || q.Fingerprint == "", "%s cannot be repeated", q.ID)
		if data.Wait != 0 {
			q.waited, q.run, q.call = q.outcome == "", e.Run, data.Call
		}
	case *contracts.RequestSettled:
		q := a.answers[data.Request]
		q.outcome, q.waited = data.Outcome, false
		overdue := !q.deadline.IsZero() && !e.Time.Before(q.deadline)
		require.Equal(a.t, overdue, data.Outcome == contracts.RequestExpired, "%s and its deadline", q.ID)
		require.True(a.t, !overdue || data.By+e.Actor == "", "an expiry credits someone")
	case *contracts.RequestDropped:
		q := a.answers[data.Request]
		require.False(a.t, q.dropped || q.outcome == "", "%s cannot be dropped", q.ID)
		q.dropped = true

	case *contracts.ToolEnded:
		for _, q := range a.answers {
			if q.child == e.Child && q.run == e.Run && q.call == data.Call && data.Outcome == contracts.ToolNotExecuted {
				q.spent = false
			}
		}
	case *contracts.EnvironmentClosing:
		for _, q := range a.answers {
			q.waited = q.waited && (data.Reason != contracts.ClosePause || q.child != e.Child || q.run == "")
		}
	case *contracts.RunEnded:
		for _, q := range a.answers {
			require.False(a.t, q.waited && q.run == e.Run, "%s outlives its run without a pause", q.ID)
		}
	case *contracts.ChildEnded:
		for _, q := range a.answers {
			require.False(a.t, q.outcome == "" && q.child == e.Child && q.run == "" && q.Host == "", "%s outlives its subagent", q.ID)
		}
	}
}

// passed takes an order that the node gave to the agent.
func (a *audit) passed(o wire.Order) {
	hear := func(outcome wire.Outcome) *answer {
		q := a.answers[outcome.Request]
		require.Equal(a.t, q.outcome, outcome.Result)
		require.False(a.t, q.dropped, "%s was dropped", q.ID)
		require.False(a.t, q.spent, "the allow of %s is given twice", q.ID)
		q.heard = true
		return q
	}
	switch {
	case o.Reply != nil && o.Reply.Request != "":
		hear(o.Reply.Outcome).spent = o.Reply.Result == contracts.RequestAllowed
	case o.Continue != nil:
		news := false
		for _, outcome := range o.Continue.Outcomes {
			news = news || !a.answers[outcome.Request].heard
			hear(outcome)
		}
		require.True(a.t, news, "a continuation has nothing new to tell")
	}
}

// atRest checks that no request was stranded and no answer ignored.
func (a *audit) atRest() {
	for _, q := range a.answers {
		require.NotEmpty(a.t, q.outcome, "%s is stranded", q.ID)
		// Orders list the outcome for a host, whether or not any connection still wants it.
		require.True(a.t, q.heard || q.dropped || q.Host != "" || q.outcome == contracts.RequestCancelled, "%s was %s and ignored", q.ID, q.outcome)
	}
	for id, m := range a.members {
		require.False(a.t, m.live, "%s never ends", id)
		require.NotEqual(a.t, "due", m.result, "the result of %s is lost", id)
	}
}
