//go:build linux

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/pkg/client"
)

// period is that of the schedules that repeat.
const period = 3 * time.Second

// steward is a user who does to whole threads what takes several steps, while the others race it.
type steward struct {
	*users
	client *client.Client
	r      *rand.Rand
	// cron removes the repeating schedule that it last added.
	cron func()
}

// An errand reports whether its command was accepted.
type errand func(s *steward, thread string) bool

var errands = []errand{
	(*steward).fork, (*steward).rewind, (*steward).save, (*steward).archive, (*steward).delete, (*steward).redact,
	(*steward).scheduleOnce, (*steward).scheduleOften,
}

func (s *steward) work(ctx context.Context) {
	rest := 2 * time.Second
	if *length > 0 {
		rest = 8 * time.Second // Some threads are to grow long.
	}
	for {
		for _, i := range s.r.Perm(len(errands)) {
			if !pause(ctx, between(s.r, 0, rest)) {
				return
			}
			if living := s.d.record.living(); len(living) > 0 {
				s.run(i, pick(s.r, []string{pick(s.r, living), s.open(s.r.IntN(openThreads))}))
			}
		}
	}
}

func (s *steward) run(i int, thread string) {
	if s.exists(thread) && errands[i](s, thread) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.succeeded[i] = true
	}
}

func (s *steward) accepted(thread string, command contracts.Command) bool {
	command.Head().ID = s.newID("k")
	return s.do(s.client, thread, command).Status == contracts.Accepted
}

// whenStopped is for a command that needs the thread to have no work. It is made
// afresh for each try, and after the recorder has all that it may erase.
func (s *steward) whenStopped(thread string, command func() contracts.Command) bool {
	for range 3 {
		stop := s.do(s.client, thread, &contracts.Stop{Header: contracts.Header{ID: s.newID("k")}})
		ctx, cancel := context.WithTimeout(s.d.t.Context(), 2*attempt)
		stopped := stop.Status == contracts.Accepted
		if stopped {
			settled, err := s.client.AwaitStop(ctx, thread, stop)
			stopped = err == nil && settled.Outcome != contracts.StopFailed && s.d.record.catchUp(ctx) == nil
		}
		cancel()
		if !stopped || s.accepted(thread, command()) {
			return stopped
		}
	}
	return false
}

// past picks one of the thread's events of a kind, of its root.
func (s *steward) past(thread string, fits func(contracts.Event) bool) (contracts.Event, bool) {
	events := slices.DeleteFunc(s.d.record.events(thread), func(e contracts.Event) bool { return e.Child != "" || !fits(e) })
	if len(events) == 0 {
		return contracts.Event{}, false
	}
	return pick(s.r, events[len(events)/2:]), true
}

// fork has the users turn to the new thread. The first slots are spared, so that their threads grow long.
func (s *steward) fork(thread string) bool {
	end, ok := s.past(thread, is[*contracts.RunEnded])
	if !ok {
		return false
	}
	slot := openThreads/2 + s.r.IntN(openThreads/2)
	name := s.newThread(slot)
	s.mu.Lock()
	s.forks[thread] = append(s.forks[thread], name)
	s.mu.Unlock()
	if !s.accepted(name, &contracts.Fork{From: thread, Run: end.Run, Agent: agentOf(slot), Text: s.text(name, "reply")}) {
		return false
	}
	s.turnTo(slot, name)
	return true
}

func (s *steward) rewind(thread string) bool {
	end, ok := s.past(thread, is[*contracts.RunEnded])
	return ok && s.whenStopped(thread, func() contracts.Command { return &contracts.Rewind{Run: end.Run} })
}

func (s *steward) save(thread string) bool {
	return s.whenStopped(thread, func() contracts.Command { return new(contracts.Save) })
}

// archive leaves a thread that no one works on archived until the end.
func (s *steward) archive(thread string) bool {
	if !s.whenStopped(thread, func() contracts.Command { return new(contracts.Archive) }) {
		return false
	}
	if s.slotOf(thread) >= 0 {
		pause(s.d.t.Context(), between(s.r, 0, 2*time.Second))
		s.accepted(thread, new(contracts.Unarchive))
	}
	return true
}

func (s *steward) delete(thread string) bool {
	return s.erase(thread, func() contracts.Command { return new(contracts.Delete) })
}

// erase keeps faults away from the servers until the erasure is done. A nats-server that
// misses one, and then catches up from a snapshot, removes the message and leaves its bytes.
func (s *steward) erase(thread string, command func() contracts.Command) bool {
	if !s.d.serversSpared.TryRLock() {
		return false
	}
	defer s.d.serversSpared.RUnlock()
	if s.d.checkHealth(s.d.t.Context()) != nil || !s.whenStopped(thread, command) {
		return false
	}
	s.d.eventually("the erasure in "+thread+" is done", func(ctx context.Context) error {
		if err := s.d.record.catchUp(ctx); err != nil {
			return err
		}
		work := wire.ErasureSubject(contracts.Ref{Project: contracts.DefaultProject, Thread: thread})
		item, err := s.d.record.bus.Last(ctx, contracts.StreamRuns, work)
		if item != nil || openRedaction(s.d.record.events(thread)) > 0 {
			return errors.New("it is under way")
		}
		return err
	})
	return true
}

func (s *steward) redact(thread string) bool {
	e, ok := s.past(thread, isPrompt)
	if !ok {
		return false
	}
	message := e.Data.(*contracts.MessageDelivered).Message
	if !s.erase(thread, func() contracts.Command { return &contracts.Redact{Message: message.ID} }) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.redacted[thread] = append(s.redacted[thread], message.Text)
	return true
}

func (s *steward) scheduleOnce(thread string) bool {
	at := time.Now().Add(between(s.r, 0, 2*period)).Format(time.RFC3339)
	return s.accepted(thread, &contracts.Schedule{Text: s.text(thread, "reply"), Timing: contracts.Timing{At: at}})
}

func (s *steward) scheduleOften(thread string) bool {
	if s.cron != nil {
		s.cron()
	}
	add := &contracts.Schedule{Text: s.text(thread, "reply"), Timing: contracts.Timing{Cron: "@every " + period.String()}}
	s.cron = func() { s.accepted(thread, &contracts.Unschedule{Schedule: add.ID}) }
	return s.accepted(thread, add)
}

// isPrompt is true of the delivery of a message that a user sent.
func isPrompt(e contracts.Event) bool {
	delivered, ok := e.Data.(*contracts.MessageDelivered)
	return ok && delivered.Origin != contracts.OriginSchedule && strings.HasPrefix(delivered.Text, "m")
}
