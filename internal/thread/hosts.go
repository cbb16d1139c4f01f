package thread

import (
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// A request for a host differs from the others in who waits for it. Any process of an
// environment can connect, at any time, and it may give up and come back. So the request
// is its thread's, and outlasts connections, runs and environments. It is in one of three states:
//
//	awaited  a connection of the run in progress waits: it has a Run and a Wait, and can pause that run
//	parked   the run has paused: it has only a Run, and the queue waits for it
//	loose    it has neither, and keeps nothing waiting
//
// No Reply brings its outcome to the node. That is kept as a HostWord, which orders list.

const (
	// hostsPerThread and hostsPerFamily bound the open requests for hosts.
	hostsPerThread, hostsPerFamily = contracts.MaxOpenHosts, 4 * contracts.MaxOpenHosts
	// keptHosts bounds Family.Hosts. A node asks again about one that is forgotten.
	keptHosts = 128
	// announceLag is how much later than its connection the start of a call may be reported.
	announceLag = time.Second
)

// HostWord is the outcome of a request for a host, for as long as that holds.
type HostWord struct {
	wire.HostState
	Child string
	// Unused is set if a person allowed it while no run waited. It then holds for the next
	// run too, in whichever environment.
	Unused bool
}

func (r *Request) forHost() bool { return r.Host != "" }

func (r *Request) loose() bool { return r.forHost() && r.Run == "" }

func (r *Request) loosen() { r.Run, r.Waiting, r.Early = "", contracts.Waiting{}, false }

func hostsOf(t *Thread) func(Request) bool {
	return func(r Request) bool { return r.forHost() && r.Child == t.Child }
}

// hosts returns what t's node needs to know in order to open, refuse or ask about any host.
func (f *Family) hosts(t *Thread) *wire.Hosts {
	hosts := new(wire.Hosts)
	for _, word := range f.Hosts {
		if word.Child == t.Child {
			hosts.Known = append(hosts.Known, word.HostState)
		}
	}
	own, all, unscreened := 0, 0, false
	for _, r := range f.Requests {
		if !r.forHost() {
			continue
		}
		all++
		if r.Child == t.Child {
			own++
			hosts.Known = append(hosts.Known, wire.HostState{Fingerprint: r.Fingerprint, Request: r.ID, Awaited: r.Wait != 0})
		}
		unscreened = unscreened || r.State == contracts.StateRaised
	}
	switch {
	case f.Archived || f.Deleting != nil || f.Redacting != nil || f.Rewinding != nil:
		hosts.Refusal = "the thread takes no new requests now"
	case own < hostsPerThread && all < hostsPerFamily:
	case unscreened: // The policy may be about to make room.
		hosts.Crowded = true
	case own >= hostsPerThread:
		hosts.Refusal = fmt.Sprintf("%d requests for other hosts are open, and a person must first answer some", own)
	default:
		hosts.Refusal = fmt.Sprintf(
			"the thread and its tasks have %d requests for hosts open, and a person must first answer some", all)
	}
	return hosts
}

// connect takes a node's word that connections to a host have begun or ceased to wait.
// What it leaves out, the node can tell from its orders.
func (d *draft) connect(t *Thread, c wire.Connection) {
	if t.closing() {
		return
	}
	var waiting contracts.Waiting
	inRun := t.claimed() && t.Run.ID == c.Run
	if inRun && !c.GaveUp {
		waiting.Wait = hostWait
	}
	switch hosts := d.hosts(t); {
	case hosts.Find(c.Fingerprint) != nil:
		r := d.request(hosts.Find(c.Fingerprint).Request)
		if r != nil && inRun && r.Wait != waiting.Wait {
			d.emit(t, c.Run, &contracts.RequestRepeated{Request: r.ID, Waiting: waiting})
		}
	case !c.GaveUp && !hosts.Crowded && hosts.Refusal == "":
		d.emit(t, t.claimedRun(), &contracts.RequestRaised{Waiting: waiting, Ask: contracts.Ask{
			ID: numbered(requestPrefix, d.Asks+1), Kind: contracts.KindApproval, ToolKind: "fetch",
			Action: contracts.Action{Title: "Connect to " + c.Host, Host: c.Host}, Fingerprint: c.Fingerprint,
		}})
	}
}

// hostWait is the Wait of every request for a host. No Reply names it.
const hostWait = 1

// cancelLoose makes way for what needs a family with no open request.
func (d *draft) cancelLoose(why string) {
	d.cancelWhere(why, func(r Request) bool { return r.loose() })
}

// pauseForHostAt is when t's run pauses for the host of r. The connection may be any process's,
// such as a dev server's, so the time counts only while the agent says nothing.
func (t *Thread) pauseForHostAt(r *Request, working bool) time.Time {
	since := r.Since
	// In steps, so that the watch is not written anew for every piece of output.
	if step := r.ParkAfter / 8; t.Env.HeardAt.After(since.Add(step)) {
		since = t.Env.HeardAt.Truncate(step).Add(step)
	}
	if working {
		return since.Add(r.ParkAfter + r.ClosureTimeout)
	}
	return since.Add(r.ParkAfter)
}

// worksBesides reports whether t's run has work that can be expected to finish without anyone's
// answer. No one knows which call a connection belongs to, so each host that is awaited is taken
// to block one of those that had started by then.
func (f *Family) worksBesides(t *Thread) bool {
	var waits []time.Time
	for _, r := range f.Requests {
		if r.forHost() && r.of(t) && r.Wait != 0 {
			waits = append(waits, r.Since.Add(announceLag))
		}
	}
	slices.SortFunc(waits, time.Time.Compare)
	heldBack := f.holdsBack(t)
	for _, c := range t.Run.Calls {
		if !c.working(heldBack) {
			continue
		}
		i := slices.IndexFunc(waits, func(since time.Time) bool { return !c.Since.After(since) })
		if i < 0 {
			return true
		}
		waits = slices.Delete(waits, i, i+1)
	}
	return len(t.Run.Awaits) > 0
}

// startWaits reports whether t's run waits for a host before its prompt, or is pausing for one.
func (f *Family) startWaits(t *Thread) bool {
	return t.claimed() && slices.ContainsFunc(f.Requests, func(r Request) bool { return r.forHost() && r.of(t) })
}

// lackedHost returns a request that people have yet to answer, and that the start of t's run
// has waited for. If that start fails, the answer may well mend it.
func (f *Family) lackedHost(t *Thread) *Request {
	if !t.claimed() || t.Env.Ready || t.closing() {
		return nil
	}
	return find(f.Requests, func(r *Request) bool { return r.Wanted == t.Run.ID && r.State == contracts.StatePending })
}

// pauseStart takes the place of a failure that lackedHost may explain.
func (d *draft) pauseStart(t *Thread, failure string) {
	d.emit(t, t.Run.ID, &contracts.AgentNotice{Text: fmt.Sprintf(
		"The start failed while request %s was open, so it is tried again after the answer. The failure: %s",
		d.lackedHost(t).ID, failure)})
	d.close(t, contracts.ClosePause, "")
}

// awaitsHost reports whether t's last run was paused before its prompt, and would only pause again.
func (f *Family) awaitsHost(t *Thread) bool {
	return slices.ContainsFunc(f.Requests, func(r Request) bool { return r.of(t) && r.Early })
}

// startsOver reports whether the message of such a run is to have another.
func (t *Thread) startsOver() bool { return !t.Held && t.queued(t.Unstarted) != nil }

// onAwaited notes whether a connection of a run waits for r.
func (r *Request) onAwaited(e contracts.Event, waiting contracts.Waiting) {
	if waiting.Wait == 0 {
		r.loosen()
		return
	}
	r.Run, r.Wanted, r.Waiting, r.Since = e.Run, e.Run, waiting, e.Time
}

func (f *Family) onHostSettled(t *Thread, e contracts.Event, r Request, data *contracts.RequestSettled) {
	f.Hosts = append(f.Hosts[max(0, len(f.Hosts)+1-keptHosts):], HostWord{
		Child: t.Child, Unused: r.Wait == 0 && data.By != contracts.ByPolicy,
		HostState: wire.HostState{
			Fingerprint: r.Fingerprint, Request: r.ID, Result: data.Outcome,
			Reason: contracts.Abridge(data.Reason, 2*contracts.MaxLabel),
		},
	})
	if t.Env != nil && !t.prompted() { // A subagent may have been silent for it.
		t.Env.HeardAt = e.Time
	}
}

// parkHosts has a run that pauses before its prompt wait for every host that it has wanted.
func (f *Family) parkHosts(t *Thread) {
	for i := range f.Requests {
		if r := &f.Requests[i]; r.Wanted == t.Run.ID && !t.prompted() {
			r.Run, r.Early = t.Run.ID, true
		}
	}
}

func (f *Family) loosenHosts(t *Thread) {
	for i := range f.Requests {
		if r := &f.Requests[i]; hostsOf(t)(*r) {
			r.loosen()
		}
	}
}

// reviewHosts comes at the claim of a run, and drops the outcomes that have had their time. A
// run that goes on after a pause has them all. For new work a denial is over, and an allow lasts
// only with its environment.
func (f *Family) reviewHosts(t *Thread) {
	f.loosenHosts(t)
	goesOn := t.Run.Message == "" || t.Run.Message == t.Unstarted
	f.Hosts = slices.DeleteFunc(f.Hosts, func(word HostWord) bool {
		switch {
		case word.Child != t.Child:
			return false
		case word.Result == contracts.RequestAllowed:
			return !goesOn && t.Env == nil && !word.Unused
		}
		return !goesOn && !t.Run.Unprompted || word.Result == contracts.RequestCancelled
	})
	for i := range f.Hosts {
		f.Hosts[i].Unused = f.Hosts[i].Unused && f.Hosts[i].Child != t.Child
	}
}
