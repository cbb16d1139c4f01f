//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
)

// finish does what users would, and nothing that repairs. Every thread must come to
// rest, and then complete one more run. A node is drained for that, so its threads
// must leave it, and take their files along.
func (u *users) finish() {
	u.settle()
	u.runRemainingErrands()
	drained := pick(random(*seed, 0), u.d.of("execution")).Name
	u.d.eventually(drained+" is drained", func(ctx context.Context) error { return u.d.client.Drain(ctx, drained) })
	u.eachThread(func(thread string) { u.runElsewhere(thread, drained) })
	u.d.eventually(drained+" is undrained", func(ctx context.Context) error { return u.d.client.Undrain(ctx, drained) })
}

func (u *users) settle() {
	since := time.Now()
	u.eachThread(func(thread string) { u.awaitRest(thread, since) })
}

func (u *users) eachThread(do func(thread string)) {
	u.d.eventuallyEach(*patience, "the journals are recorded", u.d.record.catchUp)
	var threads errgroup.Group
	threads.SetLimit(2 * openThreads)
	for _, thread := range u.d.record.living() {
		threads.Go(func() error {
			do(thread)
			return nil
		})
	}
	_ = threads.Wait() // None fails.
}

// runRemainingErrands sees to it that the judge has a case of each to look at.
func (u *users) runRemainingErrands() {
	s := &steward{users: u, client: u.d.client, r: random(*seed, 0)}
	for i := range errands {
		// A fork would keep the text that is to be erased.
		threads := slices.DeleteFunc(u.d.record.living(), func(thread string) bool { return len(u.forks[thread]) > 0 })
		for ; !u.succeeded[i] && len(threads) > 0; threads = threads[1:] {
			u.d.eventuallyEach(*patience, "every server is healthy", u.d.checkHealth)
			s.run(i, threads[0])
		}
		if !u.succeeded[i] {
			u.d.t.Errorf("no thread accepts errand %d", i)
		}
	}
}

// runElsewhere takes several runs if dispatch has yet to hear of the drain, or if
// the folder had unsaved work.
func (u *users) runElsewhere(thread, drained string) {
	since := time.Now()
	u.d.eventuallyEach(*patience, thread+" completes a run, and not on a drained node", func(context.Context) error {
		if _, ok := u.awaitRest(thread, since); !ok {
			return nil // That has been reported.
		}
		last := &contracts.Send{Header: contracts.Header{ID: u.newID("k")}, Text: u.text(thread, "reply"), Mode: contracts.ModeSteer}
		if err := u.do(u.d.client, thread, last).Err(); err != nil {
			u.d.t.Errorf("%s is at rest, but refuses a message: %v", thread, err)
			return nil
		}
		if state, ok := u.awaitRest(thread, since); ok && (state.LastOutcome != contracts.RunCompleted || state.Node == drained) {
			return fmt.Errorf("%s is %s on %s: %s %s", state.LastRun, state.LastOutcome, state.Node, state.Detail, state.Stays)
		}
		return nil
	})
}

// awaitRest answers the requests, and removes each repeating schedule that has no firing left from before a time.
func (u *users) awaitRest(thread string, since time.Time) (state contracts.Thread, ok bool) {
	do := func(command contracts.Command) {
		command.Head().ID = u.newID("k")
		u.do(u.d.client, thread, command)
	}
	ok = u.d.eventually(thread+" is at rest", func(ctx context.Context) error {
		list, err := u.d.client.Schedules(ctx, thread)
		if err != nil {
			return err
		}
		if state, err = u.d.client.Get(ctx, thread); err != nil {
			return err
		}
		if state.Status == contracts.StatusArchived {
			do(new(contracts.Unarchive))
		}
		for _, request := range state.Requests {
			if request.State == contracts.StatePending {
				do(&contracts.Answer{Request: request.ID, Decision: contracts.Allow})
			}
		}
		for _, s := range list.Schedules {
			if err = fmt.Errorf("schedule %s is due at %s", s.ID, s.NextAt.Format(clock)); s.Cron != "" && s.NextAt.After(since) {
				do(&contracts.Unschedule{Schedule: s.ID})
			}
		}
		return errors.Join(err, unrest(state))
	})
	return state, ok
}

func unrest(state contracts.Thread) error {
	busy := func(status contracts.Status, queued int, held bool) bool {
		// The answers that a failed continuation kept wait for a resume, like messages.
		return status != contracts.StatusIdle && (status != contracts.StatusPaused || !held) || queued > 0 && !held
	}
	if len(state.Requests) > 0 || busy(state.Status, state.Queued, state.Held) {
		return fmt.Errorf("it is %s, with %d messages and %d requests: %s", state.Status, state.Queued, len(state.Requests), state.Detail)
	}
	if state.Working > 0 || slices.ContainsFunc(state.Folders, func(f contracts.Folder) bool { return f.Saving }) {
		return fmt.Errorf("%d children are at work, and its folders are %+v", state.Working, state.Folders)
	}
	for _, c := range state.Children {
		if busy(c.Status, c.Queued, c.Held) {
			return fmt.Errorf("%s is %s, with %d messages", c.Child, c.Status, c.Queued)
		}
	}
	return nil
}

// awaitNothingLeft waits until the idle agents are evicted, and no work remains.
func (d *deployment) awaitNothingLeft() {
	d.eventually("no agent is left", func(context.Context) error {
		if left := d.agentProcesses(); len(left) > 0 {
			return fmt.Errorf("these processes live: %q", left)
		}
		return nil
	})
	// A stream's leader that dies between an ack and the removal leaves the message to a
	// sweep, which nats-server makes up to this long after its start.
	const serversSweep = 150 * time.Second
	d.within(serversSweep+*patience, attempt, "no work is left", func(ctx context.Context) error {
		for _, name := range []string{contracts.StreamInbox, contracts.StreamRuns, contracts.StreamRequests} {
			stream, err := d.js.Stream(ctx, name)
			if err != nil {
				return err
			}
			if n := stream.CachedInfo().State.Msgs; n > 0 {
				return fmt.Errorf("%s has %d messages", name, n)
			}
		}
		return nil
	})
}

// agentProcesses returns the command lines of all that the nodes have ever started.
func (d *deployment) agentProcesses() (commands []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // Only a bad pattern is an error.
	for _, dir := range dirs {
		if env, err := os.ReadFile(dir + "/environ"); err == nil && bytes.Contains(env, []byte(d.mark("execution"))) {
			command, _ := os.ReadFile(dir + "/cmdline") // It may have ended since.
			if !bytes.Contains(command, []byte("belay.yaml")) {
				commands = append(commands, string(bytes.ReplaceAll(command, []byte{0}, []byte{' '})))
			}
		}
	}
	return commands
}
