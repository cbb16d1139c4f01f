//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/belay-run/belay/contracts"
)

// finish does what users would, and nothing that takes an operator: it answers the
// requests until every thread is at rest, and then has each run one more message.
func (u *users) finish() {
	var threads sync.WaitGroup
	for _, thread := range u.threads() {
		threads.Go(func() {
			if !u.awaitRest(thread) {
				return
			}
			id := u.newID("m")
			last := &contracts.Send{Header: contracts.Header{ID: id}, Text: id + " reply", Mode: contracts.ModeSteer}
			if err := u.do(u.d.client, thread, last).Err(); err != nil {
				u.d.t.Errorf("%s is at rest, but refuses a message: %v", thread, err)
			}
			u.awaitRest(thread)
		})
	}
	threads.Wait()
}

func (u *users) awaitRest(thread string) bool {
	return u.d.eventually(thread+" is at rest", func(ctx context.Context) error {
		state, err := u.d.client.Get(ctx, thread)
		if err != nil {
			return err
		}
		for _, request := range state.Requests {
			if request.State == contracts.StatePending {
				u.do(u.d.client, thread, &contracts.Answer{Header: contracts.Header{ID: u.newID("k")}, Request: request.ID, Decision: contracts.Allow})
			}
		}
		return unrest(state)
	})
}

func unrest(state contracts.Thread) error {
	busy := func(status contracts.Status, queued int, held bool) bool {
		// The answers that a failed continuation kept wait for a resume, like messages.
		return status != contracts.StatusIdle && (status != contracts.StatusPaused || !held) || queued > 0 && !held
	}
	if len(state.Requests) > 0 || busy(state.Status, state.Queued, state.Held) {
		return fmt.Errorf("it is %s, with %d messages and %d requests: %s", state.Status, state.Queued, len(state.Requests), state.Detail)
	}
	for _, c := range state.Children {
		if busy(c.Status, c.Queued, c.Held) {
			return fmt.Errorf("%s is %s, with %d messages", c.Child, c.Status, c.Queued)
		}
	}
	return nil
}

// awaitNothingLeft waits until the idle agents are evicted, and no work remains.
func (d *deployment) awaitNothingLeft() bool {
	return d.eventually("nothing is left", func(ctx context.Context) error {
		if left := d.agentProcesses(); len(left) > 0 {
			return fmt.Errorf("these processes live: %q", left)
		}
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

// compareLists asks each projection while the other is down.
func (d *deployment) compareLists(threads []string) {
	projections := d.of("projection")
	for i, p := range projections {
		other := projections[1-i]
		other.Kill()
		d.eventuallyEach(patience, p.Name+" lists what get says", func(ctx context.Context) error { return d.compareList(ctx, threads) })
		other.Start()
	}
}

func (d *deployment) compareList(ctx context.Context, threads []string) error {
	var listed []contracts.Summary
	for query := (contracts.ThreadsQuery{}); ; {
		page, err := d.client.Threads(ctx, query)
		if err != nil {
			return err
		}
		if listed, query.Cursor = append(listed, page.Threads...), page.Next; page.Next == "" {
			break
		}
	}
	if len(listed) != len(threads) {
		return fmt.Errorf("it lists %d threads of %d", len(listed), len(threads))
	}
	for _, thread := range threads {
		state, err := d.client.Get(ctx, thread)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(listed, func(s contracts.Summary) bool { return reflect.DeepEqual(s, state.Summary) }) {
			return fmt.Errorf("it lacks %+v", state.Summary)
		}
	}
	page, err := d.client.Requests(ctx, contracts.ListQuery{})
	if len(page.Requests) > 0 {
		return errors.New("it lists a request that is settled")
	}
	return err
}
