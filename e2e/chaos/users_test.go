//go:build linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

const (
	crowd       = 6
	openThreads = 6
	// threadLife is the number of commands after which the users turn to a new
	// thread. It is enough for some to get a snapshot.
	threadLife = 150
)

// users race each other on a few threads, and keep every receipt.
type users struct {
	d *deployment

	mu       sync.Mutex
	ids      int
	commands [openThreads]int
	decided  []decision
}

// decision is a command, and one receipt that came for it.
type decision struct {
	thread  string
	command contracts.Command
	receipt contracts.Receipt
}

// start sets the users to work. After stop, each has the receipt for its last command.
func (u *users) start(seed uint64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	for i := range uint64(crowd) {
		c, _ := client.New(u.d.connect(fmt.Sprint("user", i)), contracts.DefaultProject) // The name is valid.
		r := random(seed, 1+i)
		working.Go(func() {
			for pause(ctx, between(r, 100*time.Millisecond, 1200*time.Millisecond)) {
				u.act(ctx, c, r)
			}
		})
	}
	return func() {
		cancel()
		working.Wait()
	}
}

func (u *users) act(ctx context.Context, c *client.Client, r *rand.Rand) {
	if earlier := u.decisions(); len(earlier) > 0 && r.IntN(10) == 0 {
		again := pick(r, earlier)
		u.do(c, again.thread, again.command)
		return
	}
	thread, agent := u.pickThread(r)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	state, _ := c.Get(ctx, thread) // In an outage, a user acts blindly.
	command := u.choose(r, state)
	if send, ok := command.(*contracts.Send); ok {
		send.Agent = agent
	} else if !u.exists(thread) {
		return
	}
	command.Head().ID = u.newID("k")
	u.do(c, thread, command)
}

func (u *users) pickThread(r *rand.Rand) (thread, agent string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	slot := r.IntN(openThreads)
	u.commands[slot]++
	return fmt.Sprintf("t%d-%d", slot, u.commands[slot]/threadLife), []string{"able", "able", "plain"}[slot%3]
}

// choose decides on a state that the other users are changing too.
func (u *users) choose(r *rand.Rand, state contracts.Thread) contracts.Command {
	queued := func() string { return pick(r, state.Queue).ID }
	switch roll := r.IntN(100); {
	case len(state.Requests) > 0 && r.IntN(3) > 0:
		decision := pick(r, []contracts.Decision{contracts.Allow, contracts.Allow, contracts.Deny})
		return &contracts.Answer{Request: pick(r, state.Requests).ID, Decision: decision}
	case len(state.Queue) > 2 && roll >= 40, len(state.Queue) > 0 && roll >= 96:
		return &contracts.Remove{Message: queued()}
	case roll < 10:
		return &contracts.Stop{}
	case roll < 13:
		return &contracts.Stop{Run: state.LastRun}
	case roll < 16 && len(state.Children) > 0:
		return &contracts.Stop{Header: contracts.Header{Child: state.Children[len(state.Children)-1].Child}}
	case roll < 22:
		return &contracts.Resume{}
	case roll < 30 && len(state.Queue) > 0:
		return &contracts.Promote{Message: queued()}
	case roll < 35 && len(state.Queue) > 0:
		return &contracts.Edit{Message: queued(), Text: u.prompt(r)}
	case roll < 40 && len(state.Queue) > 0:
		return &contracts.Move{Message: queued(), Before: queued()}
	}
	return &contracts.Send{
		Header: contracts.Header{Origin: pick(r, []contracts.Origin{contracts.OriginUser, contracts.OriginUser, contracts.OriginSystem})},
		Mode:   pick(r, []contracts.Mode{contracts.ModeAuto, contracts.ModeAuto, contracts.ModeQueue, contracts.ModeSteer, contracts.ModeRestart}),
		Text:   u.prompt(r),
	}
}

// prompt is unlike any other, so the text alone says which message an agent got.
func (u *users) prompt(r *rand.Rand) string {
	return u.newID("m") + " " + pick(r, []string{
		"reply", "reply", "stream", "stream", "ask", "ask", "ask", "litter", "resist", "crash",
		"delegate stream", "delegate ask", "delegate resist",
	})
}

func (u *users) newID(prefix string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ids++
	return fmt.Sprint(prefix, u.ids)
}

// do repeats a command with its id until a receipt comes. A refusal without a seq,
// as from a full store, is none.
func (u *users) do(c *client.Client, thread string, command contracts.Command) (receipt contracts.Receipt) {
	fact := fmt.Sprintf("%s %s on %s has a receipt", command.Verb(), command.Head().ID, thread)
	// Do backs off while it waits. Short attempts would undo that, and flood the inbox.
	u.d.eventuallyEach(5*attempt, fact, func(ctx context.Context) (err error) {
		if receipt, err = c.Do(ctx, thread, command); receipt.Seq == 0 {
			return err
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.decided = append(u.decided, decision{thread, command, receipt})
		return nil
	})
	return receipt
}

func (u *users) decisions() []decision {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clip(u.decided)
}

func (u *users) exists(thread string) bool {
	return slices.ContainsFunc(u.decisions(), func(d decision) bool { return d.thread == thread })
}

func (u *users) threads() (threads []string) {
	for _, d := range u.decisions() {
		threads = append(threads, d.thread)
	}
	slices.Sort(threads)
	return slices.Compact(threads)
}

// awaitProgress keeps the faults from piling up on a deployment that does nothing.
func (u *users) awaitProgress(receipts int) {
	goal := len(u.decisions()) + receipts
	u.d.eventually("commands are decided", func(context.Context) error {
		if short := goal - len(u.decisions()); short > 0 {
			return fmt.Errorf("%d receipts of %d are missing", short, receipts)
		}
		return nil
	})
}
