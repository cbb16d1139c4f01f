package thread

import (
	"cmp"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// speaker is whose output an item is: a run, or a native child, which has none.
type speaker struct {
	*Thread
	run string
	// host has the environment.
	host *Thread
}

func (t *Thread) speaker() speaker { return speaker{Thread: t, run: t.Run.ID, host: t} }

// asks reports whether the speaker's process waits for r.
func (s speaker) asks(r Request) bool { return r.Child == s.Child && r.Run == s.run && r.Wait != 0 }

// host returns the thread whose environment has the epoch, or nil.
func (f *Family) host(epoch uint64) *Thread {
	if i := slices.IndexFunc(f.Threads, func(t *Thread) bool { return t.Env != nil && t.Env.Epoch == epoch }); i >= 0 {
		return f.Threads[i]
	}
	return nil
}

// hostOf returns the thread whose process asked r.
func (f *Family) hostOf(r Request) *Thread {
	t := f.thread(r.Child)
	if r.Run == "" {
		return f.host(t.Epoch)
	}
	return t
}

// natives returns the live subagents in t's environment.
func (f *Family) natives(t *Thread) []*Thread {
	if t.Env == nil {
		return nil
	}
	return slices.DeleteFunc(f.at(t.Env.Natives), func(c *Thread) bool { return !c.Live })
}

func (f *Family) nativeOf(host *Thread, key string) *Thread {
	for _, c := range f.at(host.Env.Natives) {
		if c.Key == key {
			return c
		}
	}
	return nil
}

// nativeItem takes what a subagent does. That needs no run: it may outlive its parent's.
func (d *draft) nativeItem(host *Thread, item wire.Item) {
	c, about := d.nativeOf(host, item.Sub), cmp.Or(item.Subagent, &wire.Subagent{})
	switch {
	case about.Ended != "":
		if c != nil && c.Live {
			d.endNative(host, c, about.Ended, contracts.ToolUnknown)
		}
		return
	// The order in which they are told must not matter, so a request alone is
	// enough to make a child, or to bring one back.
	case item.Subagent == nil && item.Asked == nil && item.ToolStarted == nil && (c == nil || !c.Live):
		return
	case c == nil:
		created := &contracts.ChildCreated{Kind: contracts.ChildNative, Setup: host.Setup, Epoch: host.Env.Epoch, Key: item.Sub}
		created.Parent, created.Title = cmp.Or(d.nativeOf(host, about.Parent), host).Child, cmp.Or(titleOf(about.Title), "subagent")
		var no *contracts.Refusal
		if c, no = d.createChild(created); no != nil {
			d.close(host, contracts.CloseFailure, no.Detail)
			return
		}
	case !c.Live:
		d.emit(c, "", &contracts.ChildResumed{})
	}
	d.output(speaker{Thread: c, host: host}, item)
}

// endNative is the only way for a native child to end. It leaves nothing open.
func (d *draft) endNative(host, c *Thread, outcome contracts.ChildOutcome, fallback contracts.ToolOutcome) {
	if host.closing() && host.Env.Error == "" {
		fallback = contracts.ToolInterrupted
	}
	d.closeOpen(speaker{Thread: c, host: host}, "the subagent ended", fallback)
	d.emit(c, "", &contracts.ChildEnded{Outcome: outcome})
}

// endNatives ends the subagents of an environment that is gone, children first.
func (d *draft) endNatives(host *Thread) {
	outcome := contracts.ChildStopped
	switch {
	case host.quarantined():
		outcome = contracts.ChildAbandoned
	case host.Env.Error != "":
		outcome = contracts.ChildFailed
	}
	for _, c := range slices.Backward(d.natives(host)) {
		d.endNative(host, c, outcome, contracts.ToolUnknown)
	}
	for _, o := range host.unsentOutcomes(true) {
		d.emit(host, "", &contracts.RequestDropped{Request: o.Request, Reason: "the process ended, and the subagent may not have got the answer"})
	}
}
