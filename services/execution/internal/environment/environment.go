// Package environment carries out what package lifecycle decides about a thread's agent and
// files. It decides nothing about when.
//
// An [Environment] is opened (open.go), has its runs and is torn down (environment.go). At any time
// it may ask for a host (hosts.go). A [Site] is what outlasts it on the node (site.go, traces.go,
// homes.go). Its agent's session comes and goes with the checkpoints (session.go).
package environment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/lifecycle"
	"github.com/belay-run/belay/services/execution/internal/prompt"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/uplink"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

const (
	// checkpointTime is how long the end of a run waits for its checkpoint.
	checkpointTime = 2 * time.Minute
	// findingTime is how long a prompt waits for the checkpoint before it.
	findingTime = checkpointTime / 4
)

// Environment is an agent's process tree, from the claim to the release. Of the methods that
// take a context, one runs at a time, and none before the opening has had its result.
type Environment struct {
	// Outbox has what is to be reported.
	Outbox *uplink.Outbox

	site     *Site
	link     *uplink.Link
	epoch    uint64
	composer *prompt.Composer
	evidence *uplink.EvidenceFile
	// term is the fence's, from when dispatch last said that the epoch is this node's.
	term atomic.Uint64

	connections connections

	events chan lifecycle.Event
	// telling keeps the reports of the agent's activity in the order that it was read.
	telling sync.Mutex
	// interrupted is closed by Interrupt, and disposed by Dispose.
	interrupted, disposed <-chan struct{}
	interrupt, dispose    context.CancelFunc

	// folder, tree and agent are nil if the opening failed before them.
	folder *workspace.Folder
	place  wire.Place
	// known is the last checkpoint that dispatch was told of. whole is set if it was
	// also told that this has all of the folder.
	known contracts.Checkpoint
	whole bool
	// tree is the setup command's, and then the agent's. outputRead is closed at the end of its output.
	tree       host.Tree
	outputRead <-chan struct{}
	agent      *driver.Agent
	// layout says where an agent with the user's HOME keeps its sessions, and carrier is set for one
	// with the thread's. Either is set before the agent can name a session.
	layout  sessions.Layout
	carrier *carrier
	meter   proxy.Meter

	// vacate ends a run's hold on the folder. replied and settled are those of its turn.
	vacate           func()
	replied, settled <-chan struct{}
}

// Events brings what the agent does by itself, until Interrupt: Activity, Replied and Crashed.
func (e *Environment) Events() <-chan lifecycle.Event { return e.events }

func (e *Environment) tell(event lifecycle.Event) {
	select {
	case e.events <- event:
	case <-e.interrupted:
	}
}

func (e *Environment) tellActivity() {
	e.telling.Lock()
	defer e.telling.Unlock()
	// In this order: a command is listed until the turn that its end causes has begun.
	e.tell(lifecycle.Activity{
		Subagents: e.agent.HasSubagents(), Background: e.agent.HasBackground(), OwnTurn: e.agent.HasOwnTurn(),
	})
}

// Lapsed reports whether a heartbeat has come too late since the agent started.
func (e *Environment) Lapsed() bool { return !e.site.Fence.Lasts(e.term.Load()) }

// Interrupt ends the opening, and all that is being done on the agent's behalf.
func (e *Environment) Interrupt() { e.interrupt() }

// Dispose stops the environment's goroutines.
func (e *Environment) Dispose() {
	e.dispose()
	e.link.SetEpoch(0)
	e.evidence.Close()
}

// Pass gives the agent an order.
func (e *Environment) Pass(ctx context.Context, pass lifecycle.Pass) lifecycle.Passed {
	o := pass.Order
	if err := e.evidence.Write(pass.Stamp); err != nil {
		e.site.Log.Warn("an order could not be noted", "error", err)
	}
	if o.Reply != nil {
		// Dispatch must not hear of the call's result before it hears of this.
		e.Outbox.Passed(o.Seq)
		e.agent.Answer(*o.Reply)
		return lifecycle.Passed{Order: o}
	}
	content, err := e.composer.Compose(ctx, o, e.agent.Accepts())
	switch {
	case err != nil:
		return lifecycle.Passed{Err: err}
	case o.Opens():
		e.replied, e.settled = e.agent.Prompt(o.Prompt, content)
		go e.awaitReply(e.replied)
	case o.Steer != nil:
		e.agent.Steer(*o.Steer, content)
	}
	e.Outbox.Passed(o.Seq)
	return lifecycle.Passed{Order: o}
}

func (e *Environment) awaitReply(replied <-chan struct{}) {
	select {
	case <-replied:
		e.tell(lifecycle.Replied{})
	case <-e.interrupted:
	}
}

// Finish closes the turn, and waits until dispatch has its checkpoint and its reply.
func (e *Environment) Finish(ctx context.Context, saved []wire.Item) error {
	flushed := e.EndTurn(lifecycle.EndTurn{Replied: true, Saved: saved})
	e.tellActivity()
	return await(ctx, flushed)
}

// Flush reports items, and waits until dispatch has them.
func (e *Environment) Flush(ctx context.Context, items ...wire.Item) error {
	return await(ctx, e.Outbox.Flush(items...))
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// EndTurn stops taking the agent's output. If it reports a reply, the channel is closed when dispatch has that.
func (e *Environment) EndTurn(end lifecycle.EndTurn) (flushed <-chan struct{}) {
	e.vacate()
	e.replied, e.settled = nil, nil
	if e.agent == nil {
		return nil
	}
	e.meter.Settle(e.hasExited())
	reply := e.agent.EndTurn()
	if !end.Replied {
		return nil
	}
	finished := &wire.Finished{StopReason: reply.StopReason}
	if reply.Err != nil {
		failure := driver.FailureOf(reply.Err)
		finished.Error = cmp.Or(failure.Text, fmt.Sprintf("the agent failed: %v", reply.Err))
		finished.Cause, finished.ResetAt = failure.Cause, failure.ResetAt
	}
	return e.Outbox.Flush(append(end.Saved, wire.Item{Finished: finished})...)
}

// Cancel gives the agent its chance to stop by itself.
func (e *Environment) Cancel(ctx context.Context, first *lifecycle.Pass) (passed lifecycle.Passed) {
	if e.agent == nil {
		return passed
	}
	ctx, cancel := awake.WithTimeout(ctx, e.site.Config.CancelGrace)
	defer cancel()
	if first != nil {
		passed = e.Pass(ctx, *first)
	}
	e.agent.Cancel()
	if e.settled != nil {
		select {
		case <-e.settled:
		case <-e.tree.Exited():
		case <-ctx.Done():
		}
	}
	return passed
}

// Kill ends the agent's processes, or the setup command's.
func (e *Environment) Kill(ctx context.Context, crashed bool) (killed lifecycle.Killed) {
	if e.tree == nil {
		return killed
	}
	if crashed {
		e.agent.Abandon()
	}
	killed.Err = e.logUnproven(e.kill(ctx))
	killed.Ended = e.leftRunning()
	killed.Stderr = strings.ToValidUTF8(strings.TrimSpace(e.tree.Stderr()), "\uFFFD")
	select {
	case <-e.replied:
		killed.Replied = true
	default:
	}
	return killed
}

// leftRunning lists what the kill has ended, besides Belay's own bridge.
func (e *Environment) leftRunning() (commands []string) {
	for _, command := range e.tree.Ended() {
		if !strings.HasPrefix(command, e.site.Confinement.Program+" belay-") {
			commands = append(commands, contracts.Abridge(e.Outbox.Hidden().Text(command), contracts.MaxLabel))
		}
	}
	return commands
}

// kill ends the tree, and reads its output to the end.
func (e *Environment) kill(ctx context.Context) error {
	err := e.site.killTree(ctx, e.tree, e.site.Config.KillGrace)
	e.Outbox.SetBounded(false)
	select {
	case <-e.outputRead:
	case <-time.After(time.Second): // A process that the proof does not cover has the pipe.
	}
	closePipes(e.tree)
	<-e.outputRead
	return err
}

// StopGit ends the git worker that the last checkpoint has left running, as a thread has one
// at a time. Whether it is dead is for its record to say.
func (e *Environment) StopGit() {
	if e.folder == nil {
		return
	}
	if err := e.folder.Rest(); err != nil {
		e.site.Log.Warn("git's worker ended badly", "error", err)
	}
}

// EndGit stops git. With prove, it shows that no filter has outlived the last checkpoint.
func (e *Environment) EndGit(prove bool) error {
	e.StopGit()
	if !prove {
		return nil
	}
	return e.logUnproven(e.site.proveGit(e.site.Life))
}

func (e *Environment) logUnproven(err error) error {
	if err != nil {
		e.site.Log.Error("an environment may still be alive", "epoch", e.epoch, "error", err)
	}
	return err
}

// Save takes a checkpoint, saves the session, and returns what dispatch should hear of them.
func (e *Environment) Save(ctx context.Context, save lifecycle.Save) []wire.Item {
	if e.folder == nil {
		return nil
	}
	cfg := e.site.Config
	// A teardown's checkpoint must leave time to report the release.
	within := max((cfg.StopTimeout-cfg.CancelGrace-cfg.KillGrace)/2, cfg.StopTimeout/4)
	verify := workspace.Never
	switch save.Occasion {
	case lifecycle.BeforeRun: // If it fails, the run's own checkpoint covers it.
		e.vacate, within = e.folder.Occupy(), findingTime
	case lifecycle.AfterRun:
		if !e.awaitSteers(ctx) {
			return nil
		}
		within, verify = checkpointTime, workspace.WhenDue
	case lifecycle.AtShutdown: // Afterwards the node cannot be asked to mend a damaged chain.
		verify = workspace.Always
	case lifecycle.AtTeardown:
	}
	if save.Hurry {
		within = min(within, times.Exchange)
	}
	session := e.saveSession(ctx, save.Occasion, within)
	item := e.checkpoint(ctx, within, verify)
	known, whole := e.known, e.whole
	e.whole = item.Saved != nil && item.Saved.Omitted == ""
	if item.Saved != nil {
		e.known, item.Saved.Found = item.Saved.Checkpoint, save.Found
	}
	if save.Occasion == lifecycle.BeforeRun && e.known == known && e.whole == whole {
		return nil
	}
	return append(session(), item)
}

// awaitSteers gives an agent that has replied a moment to say which steers it took. It
// reports whether ctx has lasted.
func (e *Environment) awaitSteers(ctx context.Context) bool {
	grace, cancel := awake.WithTimeout(ctx, e.site.Config.CancelGrace)
	defer cancel()
	_ = await(grace, e.settled) // The end of the turn names a steer that has no answer.
	return ctx.Err() == nil
}

// checkpoint saves the files, and returns the item that says so, or why not.
func (e *Environment) checkpoint(ctx context.Context, within time.Duration, verify workspace.Verify) wire.Item {
	limited, cancel := awake.WithTimeoutCause(ctx, within, fmt.Errorf("it took more than %s", within))
	defer cancel()
	taken, err := e.folder.Checkpoint(limited, verify)
	// Whoever sent a task off with a checkout of its own gets all that it has changed.
	if err == nil && e.place.Owner != "" && taken.Number > e.place.Checkpoint.Number {
		taken.Diff, err = e.patch(limited, contracts.Changes{From: e.place.Start, Checkpoint: taken.Checkpoint})
	}
	// The log must not have the secrets either. File names and git's errors can quote them.
	secrets := e.Outbox.Hidden()
	if err != nil {
		err = errors.New(secrets.Text(cmp.Or(context.Cause(limited), err).Error()))
	}
	if ctx.Err() == nil {
		logUnsaved(e.site.Log, secrets.Text(taken.Omitted), err)
	}
	if err != nil {
		return wire.Item{Unsaved: &contracts.CheckpointFailed{Error: workspace.Reason(err)}}
	}
	return wire.Item{Saved: &taken}
}

func (e *Environment) patch(ctx context.Context, changes contracts.Changes) (*contracts.Patch, error) {
	whole := &capped{room: contracts.MaxAttachment}
	if err := e.folder.Patch(ctx, whole, changes); err != nil {
		return nil, err
	}
	masked := e.Outbox.Hidden().Text(whole.kept.String())
	text := strings.ToValidUTF8(masked[:min(len(masked), contracts.MaxResult+1)], "\uFFFD")
	patch := &contracts.Patch{Text: contracts.Abridge(text, contracts.MaxResult), Cut: len(text) > contracts.MaxResult}
	if whole.room >= 0 && len(masked) <= contracts.MaxAttachment && text != "" {
		patch.Whole = e.site.store().Offer(ctx, []byte(masked))
	}
	return patch, nil
}

// capped keeps the beginning of what it is given. Its room goes below 0 if that is not all.
type capped struct {
	kept strings.Builder
	room int
}

func (c *capped) Write(p []byte) (int, error) {
	c.kept.Write(p[:min(len(p), max(c.room, 0))])
	c.room -= len(p)
	return len(p), nil
}
