//go:build linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

const (
	crowd       = 6
	stewards    = 2
	openThreads = 6
	// threadLife is the number of commands after which the users turn to a new
	// thread. It is enough for some to get a snapshot.
	threadLife = 150
)

// users race each other on a few threads, and keep every receipt.
type users struct {
	d       *deployment
	clients []*client.Client
	// shifts counts the starts, so that each has other choices.
	shifts uint64

	mu      sync.Mutex
	ids     int
	slots   [openThreads]slot
	decided []decision
	// forks are those that were asked for, by source.
	forks map[string][]string
	// redacted are the texts of messages, by thread.
	redacted map[string][]string
	// succeeded is by the index in errands.
	succeeded map[int]bool
}

// slot is a thread that the users work on.
type slot struct {
	thread   string
	commands int
}

// decision is a command, and one receipt that came for it.
type decision struct {
	thread  string
	command contracts.Command
	receipt contracts.Receipt
}

func newUsers(d *deployment) *users {
	u := &users{d: d, forks: map[string][]string{}, redacted: map[string][]string{}, succeeded: map[int]bool{}}
	for i := range crowd + stewards {
		c, _ := client.New(d.connect(fmt.Sprint("user", i)), contracts.DefaultProject) // The name is valid.
		u.clients = append(u.clients, c)
	}
	for i := range u.slots {
		u.turnTo(i, u.newThread(i))
	}
	return u
}

// start sets so many users to work: the crowd first, and then the stewards. After
// stop, each has the receipt for its last command.
func (u *users) start(count int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	for i, c := range u.clients[:count] {
		u.shifts++
		r := random(*seed, u.shifts)
		working.Go(func() {
			if i >= crowd {
				(&steward{users: u, client: c, r: r}).work(ctx)
			}
			for pause(ctx, between(r, 100*time.Millisecond, 1200*time.Millisecond)) && ctx.Err() == nil {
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
	slot := r.IntN(openThreads)
	thread := u.use(slot)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	state, _ := c.Get(ctx, thread) // In an outage, a user acts blindly.
	command := u.choose(r, thread, state)
	if send, ok := command.(*contracts.Send); ok {
		send.Agent = agentOf(slot)
	} else if !u.exists(thread) {
		return
	}
	command.Head().ID = u.newID("k")
	u.do(c, thread, command)
}

func agentOf(slot int) string { return []string{"able", "able", "plain"}[slot%3] }

// use returns the slot's thread for one more command.
func (u *users) use(i int) string {
	u.mu.Lock()
	u.slots[i].commands++
	s := u.slots[i]
	u.mu.Unlock()
	if s.commands == threadLife || u.d.record.deleted(s.thread) {
		u.turnTo(i, u.newThread(i))
	}
	return s.thread
}

func (u *users) newThread(slot int) string { return u.newID(fmt.Sprintf("t%d-", slot)) }

func (u *users) turnTo(i int, thread string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.slots[i] = slot{thread: thread}
}

func (u *users) open(i int) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.slots[i].thread
}

// slotOf returns -1 for a thread that the users have left.
func (u *users) slotOf(thread string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.IndexFunc(u.slots[:], func(s slot) bool { return s.thread == thread })
}

// choose decides on a state that the other users are changing too.
func (u *users) choose(r *rand.Rand, thread string, state contracts.Thread) contracts.Command {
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
		return &contracts.Edit{Message: queued(), Text: u.prompt(r, thread)}
	case roll < 40 && len(state.Queue) > 0:
		return &contracts.Move{Message: queued(), Before: queued()}
	}
	return &contracts.Send{
		Header: contracts.Header{Origin: pick(r, []contracts.Origin{contracts.OriginUser, contracts.OriginUser, contracts.OriginSystem})},
		Mode:   pick(r, []contracts.Mode{contracts.ModeAuto, contracts.ModeAuto, contracts.ModeQueue, contracts.ModeSteer, contracts.ModeRestart}),
		Text:   u.prompt(r, thread),
	}
}

func (u *users) prompt(r *rand.Rand, thread string) string {
	return u.text(thread, pick(r, []string{
		"reply", "reply", "stream", "stream", "ask", "ask", "spill", "litter", "resist", "crash",
		"delegate stream", "delegate ask", "delegate resist", "spawn stream", "spawn ask",
	}))
}

// text is unlike any other, so it alone says which message an agent got.
func (u *users) text(thread, act string) string {
	return u.newID("m") + " " + act + " " + secretOf(thread)
}

// secretOf is one word, which is in no text but those of the thread and its forks.
func secretOf(thread string) string { return "secret" + strings.ReplaceAll(thread, "-", "x") + "z" }

func (u *users) newID(prefix string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ids++
	return fmt.Sprint(prefix, u.ids)
}

// do repeats a command with its id until a receipt comes. A refusal without a seq,
// as from a full store, is none, but a deleted thread and a fork that failed have no other.
func (u *users) do(c *client.Client, thread string, command contracts.Command) (receipt contracts.Receipt) {
	fact := fmt.Sprintf("%s %s on %s has a receipt", command.Verb(), command.Head().ID, thread)
	// Do backs off while it waits. Short attempts would undo that, and flood the inbox.
	u.d.eventuallyEach(5*attempt, fact, func(ctx context.Context) (err error) {
		receipt, err = u.send(ctx, c, thread, command)
		if receipt.Seq == 0 && receipt.Status == contracts.Refused && command.Verb() == contracts.VerbFork && receipt.Code != contracts.CodeDeleted {
			return nil
		}
		if receipt.Seq == 0 && receipt.Code != contracts.CodeDeleted {
			return err
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.decided = append(u.decided, decision{thread, command, receipt})
		return nil
	})
	return receipt
}

// send has every other user ask on belay.api, where nothing is stored and no answer is promised.
// A command that another user repeats may so come both ways.
func (u *users) send(ctx context.Context, c *client.Client, thread string, command contracts.Command) (receipt contracts.Receipt, err error) {
	if slices.Index(u.clients, c)%2 != 1 {
		return c.Do(ctx, thread, command)
	}
	request, err := bus.Message(contracts.APISubject(contracts.Ref{Project: contracts.DefaultProject, Thread: thread}, command.Verb()), command)
	if err != nil {
		return receipt, err
	}
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	reply, err := c.Conn().RequestMsgWithContext(ctx, request)
	if err == nil {
		err = contracts.Unmarshal(reply.Data, &receipt)
	}
	if err != nil {
		return receipt, err
	}
	// Such a refusal is a replica's own, and says nothing of whether the command was committed.
	if reply.Header.Get(micro.ErrorCodeHeader) != "" {
		return contracts.Receipt{}, receipt.Err()
	}
	return receipt, receipt.Err()
}

func (u *users) decisions() []decision {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clip(u.decided)
}

func (u *users) exists(thread string) bool { return len(u.d.record.commits(thread)) > 0 }

// awaitProgress keeps the faults from piling up on a deployment that does nothing.
func (u *users) awaitProgress(receipts int) bool {
	goal := len(u.decisions()) + receipts
	return u.d.eventually("commands are decided", func(context.Context) error {
		if short := goal - len(u.decisions()); short > 0 {
			return fmt.Errorf("%d receipts of %d are missing", short, receipts)
		}
		return nil
	})
}
