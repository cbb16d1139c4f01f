package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
	"github.com/belay-run/belay/internal/verify"
)

// family is what the witness has seen of one journal.
type family struct {
	ref   contracts.Ref
	audit *verify.Journal
	seq   uint64
	last  *broker.Message

	order    *order
	receipts map[string]contracts.Receipt
	// These are by a message's text, and by a command line.
	delivered      map[string]bool
	reads, allowed map[string]int
	// prompts is by run.
	prompts map[string][]string
	ended   map[string]bool
	// opened has the epoch of each run that made an environment.
	opened   map[string]uint64
	released map[uint64]contracts.Proof
	covers   map[string][]uint64
	commands map[string]string
	// results has the epoch of each call whose result an agent has written.
	results map[string]uint64
	lost    map[uint64]bool
	// pausing is set once any run has begun to pause.
	pausing           bool
	archived, deleted bool
	talk              talk
	losses            losses
	effects           effects
	accounts          *accounts
	walls             *walls
	erasures          *erasures
	// fork is nil unless the thread is one.
	fork *contracts.ForkPoint
	// sources are the threads that it was asked to be a fork of.
	sources map[string]bool
	// said has the texts that clients have had queued.
	said map[string]bool
	// files has the checkpoint that each run ended with, and under no run those that rewinds led to.
	files map[string][]string
	// screened are the requests that approval has left to people.
	screened map[string]bool

	// These are for clients to aim at.
	queued, runs, children, schedules, rewinds []string
	open                                       []contracts.Ask
	held                                       map[string]bool
	quarantines                                int
}

func (w *witness) family(thread string) *family {
	if w.families[thread] == nil {
		ref := contracts.Ref{Project: contracts.DefaultProject, Thread: thread}
		w.families[thread] = &family{
			ref: ref, audit: verify.NewJournal(ref), order: newOrder(), effects: newEffects(), receipts: map[string]contracts.Receipt{},
			delivered: map[string]bool{}, reads: map[string]int{}, allowed: map[string]int{}, prompts: map[string][]string{},
			ended: map[string]bool{}, opened: map[string]uint64{}, released: map[uint64]contracts.Proof{}, covers: map[string][]uint64{},
			commands: map[string]string{}, results: map[string]uint64{}, lost: map[uint64]bool{}, held: map[string]bool{},
			files: map[string][]string{}, screened: map[string]bool{}, talk: newTalk(),
			sources: map[string]bool{}, said: map[string]bool{},
			accounts: newAccounts(), walls: newWalls(), erasures: newErasures(), losses: losses{hosts: map[uint64]string{}},
		}
	}
	return w.families[thread]
}

func (w *witness) committed(f *family, commit contracts.Commit) {
	w.count("commits")
	if commit.Receipt != nil {
		f.receipts[commit.ID] = *commit.Receipt
		f.order.committed(w, f, commit.ID)
	}
	for _, e := range commit.Events {
		if e.TellsOfLoss() {
			w.violate("%s is said to have lost commits, and the broker loses none", f.ref.Thread)
		}
		if w.trace != nil {
			data, _ := contracts.JSON.Marshal(e.Data) // It has just been decoded.
			w.note("%s %d %s %s %s %.300s", f.ref.Thread, e.Seq, e.Child, e.Run, e.Type, data)
		}
		w.count(kindOf(e))
		fmt.Fprint(w.digest, kindOf(e), e.Child, e.Run)
		f.remember(e)
		f.talk.follow(e)
		f.walls.follow(w, e)
		f.erasures.follow(e, commit.ID)
		f.losses.follow(w, f, e)
		f.effects.follow(f, e, commit.ID)
		f.accounts.follow(w, e, slices.DeleteFunc(slices.Clone(f.prompts[e.Run]), func(text string) bool { return !f.delivered[text] }))
		if created, ok := e.Data.(*contracts.ThreadCreated); ok && created.Fork != nil {
			w.forked(f, created, f.order.asked[commit.ID])
		}
		w.check(f, e)
	}
	for _, v := range f.audit.Add(commit) {
		w.violate("%v", v)
	}
}

// check holds an event against the world.
func (w *witness) check(f *family, e contracts.Event) {
	requireDead := func(epochs ...uint64) {
		for _, t := range w.living(f.ref.Thread) {
			if slices.Contains(epochs, t.epoch) {
				w.violate("%s was committed while tree %s lives", kindOf(e), t.record)
			}
		}
	}
	switch data := e.Data.(type) {
	case *contracts.EnvironmentReleased:
		requireDead(data.Epoch)
	case *contracts.ThreadRecovered:
		requireDead(data.Epoch)
	case *contracts.ThreadDeleted, *contracts.ThreadRedacted:
		requireDead(slices.Collect(maps.Keys(f.released))...)
	case *contracts.ThreadRewound:
		for epoch, child := range f.talk.speakers {
			if child == "" {
				requireDead(epoch)
			}
		}
	case *contracts.StopSettled:
		if data.Outcome != contracts.StopFailed {
			requireDead(f.covers[data.Stop]...)
		}
	case *contracts.ToolEnded:
		// A pause says not_executed of a call that began after the cancel, whatever the agent says.
		own := data.Outcome == contracts.ToolCompleted || data.Outcome == contracts.ToolNotExecuted && f.pausing
		if epoch, written := f.results[data.Call]; written && !f.lost[epoch] && !own {
			w.violate("%s ended as %s, though the agent had written its result", data.Call, data.Outcome)
		}
	case *contracts.MessageQueued:
		if f.said[data.Text] && strings.HasPrefix(data.Text, "#message") {
			w.violate("%s was sent once, and queued twice", data.Text)
		}
		f.said[data.Text] = true
	case *contracts.MessageReturned:
		if f.reads[data.Text] > 0 {
			w.violate("%s went back to the queue, though an agent has read it", data.Text)
		}
	case *contracts.RunEnded:
		for _, text := range f.prompts[e.Run] {
			if data.Outcome == contracts.RunCompleted && f.delivered[text] && f.reads[text] == 0 {
				w.violate("run %s of %s completed, and no agent has read %s", e.Run, f.ref.Thread, text)
			}
		}
	}
}

func (f *family) remember(e contracts.Event) {
	switch f.seq = e.Seq; data := e.Data.(type) {
	case *contracts.MessageQueued:
		f.queued = append(f.queued, data.ID)
	case *contracts.MessageDelivered:
		if f.queued, f.delivered[data.Text] = without(f.queued, data.ID), true; strings.HasPrefix(data.Text, "#") {
			f.prompts[e.Run] = append(f.prompts[e.Run], data.Text)
		}
	case *contracts.MessageReturned:
		f.queued, f.delivered[data.Text] = append(f.queued, data.ID), false
	case *contracts.MessageRemoved:
		f.queued = without(f.queued, data.ID)
	case *contracts.QueueHeld:
		f.held[e.Child] = true
	case *contracts.QueueResumed:
		delete(f.held, e.Child)
	case *contracts.RunDispatched:
		f.runs = append(f.runs, e.Run)
	case *contracts.RunEnded:
		f.ended[e.Run], f.files[e.Run] = true, []string{cmp.Or(data.Changes, new(contracts.Changes)).Commit}
	case *contracts.ThreadRewound:
		f.files[""] = append(f.files[""], data.Commit)
	case *contracts.RequestPending:
		f.screened[data.ID] = true
	case *contracts.EnvironmentClosing:
		f.pausing = f.pausing || data.Reason == contracts.ClosePause
	case *contracts.EnvironmentReleased:
		f.released[data.Epoch] = data.Proof
	case *contracts.RunStarted:
		if !slices.Contains(slices.Collect(maps.Values(f.opened)), data.Epoch) {
			f.opened[e.Run] = data.Epoch
		}
	case *contracts.ThreadQuarantined:
		f.lost[data.Epoch], f.quarantines = true, f.quarantines+1
	case *contracts.ThreadRecovered:
		if data.Epoch != 0 {
			f.released[data.Epoch], f.quarantines = data.Proof, f.quarantines-1
		}
	case *contracts.ThreadArchived:
		f.archived = true
	case *contracts.ThreadUnarchived:
		f.archived = false
	case *contracts.ThreadDeleted:
		f.deleted, f.order.undecided, f.queued, f.schedules, f.held = true, nil, nil, nil, nil
	case *contracts.RewindRequested:
		f.rewinds = append(f.rewinds, data.Rewind)
	case *contracts.StopRequested:
		f.covers[data.Stop] = data.Epochs
	case *contracts.RequestRaised:
		f.open, f.commands[data.ID] = append(f.open, data.Ask), data.Command
	case *contracts.RequestSettled:
		f.open = slices.DeleteFunc(f.open, func(ask contracts.Ask) bool { return ask.ID == data.Request })
		if data.Outcome == contracts.RequestAllowed {
			f.allowed[f.commands[data.Request]]++
		}
	case *contracts.ChildCreated:
		f.children = append(f.children, e.Child)
	case *contracts.ScheduleAdded:
		f.schedules = append(f.schedules, data.ID)
	case *contracts.ScheduleFired:
		f.schedules = without(f.schedules, data.Schedule)
	case *contracts.ScheduleRemoved:
		f.schedules = without(f.schedules, data.Schedule)
	}
}

// kindOf names an event for the counts, which show what the histories reach.
func kindOf(e contracts.Event) string {
	var outcome string
	switch data := e.Data.(type) {
	case *contracts.RunEnded:
		outcome = string(data.Outcome) + " " + string(data.Cause)
	case *contracts.MessageDelivered:
		if data.Unprompted {
			outcome = "unprompted"
		} else if data.Continues != "" {
			outcome = "after a usage limit"
		}
	case *contracts.StopSettled:
		outcome = string(data.Outcome)
	case *contracts.ToolEnded:
		outcome = string(data.Outcome)
	case *contracts.EnvironmentClosing:
		outcome = string(data.Reason)
	case *contracts.RequestSettled:
		outcome = string(data.Outcome)
	case *contracts.SaveEnded:
		if data.Unsaved != "" {
			outcome = "unsaved"
		}
	case *contracts.ThreadMoved:
		outcome = data.Reason
	}
	return strings.TrimSpace(string(e.Type) + " " + outcome)
}

func without(ids []string, id string) []string {
	return slices.DeleteFunc(ids, func(other string) bool { return other == id })
}
