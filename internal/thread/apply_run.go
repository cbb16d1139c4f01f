package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// applyRun is the part of apply that concerns a run and the environment that it runs in.
func (f *Family) applyRun(t *Thread, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RunDispatched:
		f.Runs++
		t.Run = &Run{ID: e.Run, Message: data.Message, DispatchedAt: e.Time, From: f.files(t).Commit}
		if q := t.queued(data.Message); q != nil {
			t.Run.Unprompted = q.Unprompted
			first := Queued{Message: q.Message, QueuedAt: q.QueuedAt}
			t.dequeue(first.ID)
			t.Queue = slices.Insert(t.Queue, 0, first)
		}
	case *contracts.RunStarted:
		t.Run.Phase, t.Run.StartedAt, t.Node = Claimed, e.Time, data.Node
		if data.Limits != nil {
			f.Limits = *data.Limits
		}
		if t.Env == nil {
			f.Epochs = data.Epoch
			t.Env = &Env{
				Epoch: data.Epoch, Node: data.Node, Incarnation: data.Incarnation, Isolation: data.Isolation,
				StopTimeout: millis(data.StopTimeoutMS), Opener: e.Run,
			}
		}
	case *contracts.RunContinued:
		t.continued(e.Seq, data.Requests)
	case *contracts.RunEnded:
		f.carryOver(t, data.Outcome)
		if t.mayHaveGotPrompt() || t.Run.Steered {
			t.History = e.Seq
		}
		if t.gotPrompt() {
			t.Session = t.Env.Session
		}
		if t.claimed() {
			t.Env.Pending = slices.DeleteFunc(t.Env.Pending, func(o wire.Order) bool { return o.Reply == nil || !o.Reply.Native })
		}
		t.Run, t.LastRun, t.LastEnd = nil, e.Run, *data

	case *contracts.EnvironmentReady:
		t.Workspace = data.Workspace
		t.Env.Ready, t.Env.Session, t.Env.CanSteer, t.Env.Batches = true, data.Session, data.CanSteer, data.BatchApprovals
		t.Env.Tokens = data.Tokens
	case *contracts.SessionChanged:
		t.Session, t.Env.Session = data.Session, data.Session
	case *contracts.AgentBackground:
		t.Env.Background = data.Commands
	case *contracts.EnvironmentClosing:
		if t.Env.Closing == "" {
			t.Env.ClosingAt = e.Time
		}
		t.Env.Closing, t.Env.Error, t.Env.Cause = data.Reason, data.Error, data.Cause
		if t.pausing() && t.Run != nil {
			t.Run.HeldBack = f.holdsBack(t)
			f.detach(t)
		}
	case *contracts.EnvironmentReleased:
		t.Env = nil
		for i := range f.Stops {
			f.Stops[i].release(data.Epoch, data.Proof)
		}
	}
}

// maxKind has room for any of ACP's kinds of call.
const maxKind = 16

// applyCalls is the part of apply that concerns tool calls.
func (t *Thread) applyCalls(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ToolStarted:
		*t.calls(e.Run) = append(*t.calls(e.Run), Call{ID: data.Call, Kind: contracts.Abridge(data.Kind, maxKind), Since: e.Time, Running: data.Running})
	case *contracts.ToolUpdated:
		t.call(e.Run, data.Call).Running = data.Running
	case *contracts.ToolEnded:
		t.carryUnused(e.Run, data)
		*t.calls(e.Run) = slices.DeleteFunc(*t.calls(e.Run), func(c Call) bool { return c.ID == data.Call })
	}
}
