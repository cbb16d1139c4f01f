package simulation

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

// clients are the people and programs that send commands.
type clients struct {
	*world
	*client.Client
	js      jetstream.JetStream
	threads []string
	// tidiness is how ready they are to archive, unarchive and delete, and regret to save, redact and rewind.
	tidiness, regret float64
	// forking is the share of the threads that are to begin as forks.
	forking float64
	// haste is how often they send several commands at once.
	haste float64
	// direct is the share of the commands that go to belay.api.
	direct float64
	// waiting counts the commands that have no receipt yet.
	waiting int
	sent    []sent
}

type sent struct {
	thread  string
	command contracts.Command
	// by is the way that it took, and that its repeats take.
	by func(string, contracts.Command)
}

func (w *world) newClients() *clients {
	// It does not fail while the broker is up.
	c, _ := client.Connect("", contracts.DefaultProject, nats.InProcessServer(w.broker.Cable()), nats.ReconnectWait(100*time.Millisecond), nats.ReconnectJitter(0, 0))
	js, _ := jetstream.New(c.Conn()) // Only an option can be wrong.
	threads := strings.Split("abcdefghijklmnop"[:pick(w, 2, 12, 16, 16)], "")
	return &clients{
		world: w, Client: c, js: js, threads: threads, direct: pick(w, 0, 0.5, 0.5, 0.9),
		tidiness: pick(w, 0, 0.2, 0.7), regret: pick(w, 0, 0.2, 0.7), forking: pick(w, 0, 0.2, 0.5), haste: pick(w, 0, 0.1, 0.3),
	}
}

// race sends commands to each thread, without waiting for the ones before.
func (c *clients) race() {
	pace := pick(c.world, 2*time.Second, 6*time.Second)
	var racing sync.WaitGroup
	defer racing.Wait()
	for _, thread := range c.threads {
		racing.Go(func() {
			if c.chance(c.forking) {
				c.beginAsFork(thread)
			}
			for left := 3 + c.dice.IntN(min(30, 100/len(c.threads))); left > 0; left-- {
				switch command := c.invent(c.family(thread)); {
				case c.chance(c.haste):
					c.pipeline(thread, command)
					left--
				case len(c.sent) > 0 && c.chance(0.05):
					again := pick(c.world, c.sent...)
					again.by(again.thread, again.command)
				case c.chance(c.direct):
					pick(c.world, c.ask, c.ask, c.askOnce, c.askOnce, c.storeThenAsk)(thread, command)
				case c.chance(0.3):
					c.fireAndForget(thread, command)
				default:
					c.do(thread, command)
				}
				rest(c.life, c.upTo(pace))
			}
		})
	}
}

// beforeUpgrade leaves the inbox as an earlier release would: with a consumer for a
// partition, and commands that it has not decided.
func (c *clients) beforeUpgrade() {
	c.count("upgrades")
	old := jetstream.ConsumerConfig{Durable: "dispatch-0", FilterSubject: "belay.inbox.0.>", MaxAckPending: 1}
	if _, err := c.js.CreateConsumer(c.life, contracts.StreamInbox, old); err != nil {
		c.violate("%v", err)
	}
	c.pipeline(c.threads[0], c.invent(c.family(c.threads[0])))
}

// beginAsFork tries a few sources. The commands that follow race the last try.
func (c *clients) beginAsFork(thread string) {
	for tries := 4; tries > 0 && rest(c.life, c.upTo(3*time.Second)+300*time.Millisecond) && c.family(thread).seq == 0; tries-- {
		if c.chance(c.direct) {
			c.ask(thread, c.fork(thread))
		} else {
			c.do(thread, c.fork(thread))
		}
	}
}

// fork prefers a source with a run that has ended, whatever has become of it since.
func (c *clients) fork(thread string) contracts.Command {
	source := c.family(pick(c.world, c.threads...))
	for tries := c.dice.IntN(8); tries > 0 && len(source.ended) == 0; tries-- {
		source = c.family(pick(c.world, c.threads...))
	}
	c.family(thread).sources[source.ref.Thread] = true
	return &contracts.Fork{
		From: source.ref.Thread, Run: pick(c.world, "", "", "r1", c.latest(source.runs, "r1")),
		Text: pick(c.world, "", c.say(thread, "message")), Agent: pick(c.world, "", "", "", "other"),
	}
}

// drain takes nodes out and puts them back until the storm is over. One may stay out.
func (c *clients) drain() {
	c.waiting++
	defer func() { c.waiting-- }()
	nodes := []string{"execution1", "execution2"}
	for rest(c.storm, c.upTo(10*time.Second)) {
		_ = pick(c.world, c.Drain, c.Undrain)(c.life, pick(c.world, nodes...)) // Whether it took effect makes no difference.
	}
	for node := pick(c.world, nodes...); c.Undrain(c.life, node) != nil && rest(c.life, time.Second); {
		c.note("%s is still drained", node)
	}
}

// name gives a command an id, unless it has one.
func (c *clients) name(command contracts.Command) string {
	head := command.Head()
	if head.ID == "" {
		head.ID = c.unique("id")
	}
	return head.ID
}

// do sends a command on belay.cmd until it has a receipt.
func (c *clients) do(thread string, command contracts.Command) {
	c.name(command)
	c.waiting++
	c.sent = append(c.sent, sent{thread, command, c.do})
	c.running.Go(func() {
		for ; ; rest(c.life, 200*time.Millisecond) {
			receipt, err := c.Do(c.life, thread, command)
			if _, refused := errors.AsType[*contracts.Refusal](err); err == nil || refused {
				c.waiting--
				c.answered(thread, receipt)
				return
			}
			if c.life.Err() != nil {
				return
			}
		}
	})
}

// pipeline sends a command among Stops and others, with no time for a receipt between them.
// For a new thread, some come before the one that creates it.
func (c *clients) pipeline(thread string, command contracts.Command) {
	commands := []contracts.Command{command}
	for range 1 + c.dice.IntN(4) {
		commands = append(commands, pick[contracts.Command](c.world, &contracts.Stop{}, c.invent(c.family(thread)), c.invent(c.family(thread))))
	}
	c.dice.Shuffle(len(commands), func(i, j int) { commands[i], commands[j] = commands[j], commands[i] })
	for _, command := range commands {
		c.fireAndForget(thread, command)
	}
}

// fireAndForget has no retry to hide a command that dispatch drops, and often no id.
func (c *clients) fireAndForget(thread string, command contracts.Command) {
	if c.chance(0.5) {
		c.name(command)
	}
	if msg, err := bus.Message(contracts.CommandSubject(c.family(thread).ref, command.Verb()), command); err == nil {
		_ = c.Conn().PublishMsg(msg) // One that is not stored is owed nothing.
	}
}

// invent aims at the latest that the journal shows, which may be gone on arrival.
func (c *clients) invent(f *family) contracts.Command {
	var head contracts.Header
	if len(f.children) > 0 && c.chance(0.2) {
		head.Child = c.latest(f.children, "")
	}
	if c.chance(0.15) {
		head.Origin = contracts.OriginSystem
	}
	message, roll := c.latest(f.queued, "none"), c.dice.IntN(100)
	atRest := f.seq > 0 && (len(f.audit.Outstanding()) == 0 || c.chance(0.2))
	switch {
	case len(f.open) > 0 && c.chance(0.35):
		return c.answer(pick(c.world, f.open...))
	case f.archived && c.chance(0.5):
		return pick[contracts.Command](c.world, &contracts.Unarchive{}, &contracts.Unarchive{}, &contracts.Delete{}, c.save(), c.redact(f))
	// At work a family only refuses these, so they are aimed mostly at one that has just come to rest.
	case atRest && c.chance(c.regret):
		return c.takeBack(f)
	case atRest && c.chance(c.tidiness):
		archive := &contracts.Archive{Discard: c.chance(0.3)}
		return pick[contracts.Command](c.world, archive, archive, &contracts.Unarchive{}, &contracts.Delete{}, &contracts.Delete{Stop: true})
	case f.seq > 0 && c.chance(c.tidiness/25):
		return &contracts.Delete{Stop: c.chance(0.7)}
	case c.chance(c.forking / 20):
		return c.fork(f.ref.Thread)
	case f.seq == 0 || roll < 38:
		mode := pick(c.world, contracts.ModeAuto, contracts.ModeAuto, contracts.ModeQueue, contracts.ModeSteer, contracts.ModeRestart)
		setup := contracts.Setup{Agent: "actor"}
		if c.chance(0.2) {
			setup.Agent, setup.Model = pick(c.world, "actor", "actor", "actor", "other", "other", "nobody"), pick(c.world, "", "large", "small", "small", "unheard-of")
		}
		send := &contracts.Send{Header: head, Text: c.say(f.ref.Thread, "message"), Mode: mode, Setup: setup}
		if c.chance(0.2) {
			send.Approvals = pick(c.world, contracts.AllApprovals...)
		}
		return send
	case roll < 58:
		return &contracts.Stop{Header: head, Run: pick(c.world, "", "", c.latest(f.runs, "r1"))}
	case roll < 71:
		return &contracts.Promote{Header: head, Message: message}
	case roll < 75:
		return &contracts.Edit{Header: head, Message: message, Text: c.say(f.ref.Thread, "edit")}
	case roll < 78:
		return &contracts.Move{Header: head, Message: message, Before: pick(c.world, "", c.latest(f.queued, ""))}
	case roll < 81:
		return &contracts.Remove{Header: head, Message: message}
	case roll < 90:
		return &contracts.Resume{Header: head}
	case roll < 93:
		return &contracts.Recover{Header: head}
	case roll < 96:
		return &contracts.Answer{Request: "q1", Decision: contracts.Allow}
	case roll < 99:
		at := time.Now().Add(time.Second + c.upTo(5*time.Second)).UTC().Format(time.RFC3339)
		return &contracts.Schedule{Text: c.say(f.ref.Thread, "scheduled"), Timing: contracts.Timing{At: at}}
	default:
		return &contracts.Unschedule{Schedule: c.latest(f.schedules, "none")}
	}
}

func (c *clients) takeBack(f *family) contracts.Command {
	switch roll := c.dice.IntN(100); {
	case roll < 20:
		return c.save()
	case roll < 50:
		return c.redact(f)
	case len(f.rewinds) > 0 && roll < 65:
		return &contracts.Rewind{Undo: true, Rewind: pick(c.world, "", pick(c.world, f.rewinds...))}
	default:
		return &contracts.Rewind{Run: pick(c.world, "r1", c.latest(f.runs, "r1"))}
	}
}

// redact names a message by its id, or by one of its events.
func (c *clients) redact(f *family) contracts.Command {
	seq := pick(c.world, append(slices.Sorted(maps.Keys(f.erasures.messages)), f.seq+1000)...)
	command := &contracts.Redact{Header: contracts.Header{ID: c.unique("id")}, Events: []uint64{seq}}
	message := f.erasures.messages[seq]
	if f.erasures.aims[command.ID] = message; message != "" && c.chance(0.5) {
		command.Message, command.Events = message, nil
	}
	return command
}

func (c *clients) save() contracts.Command {
	return &contracts.Save{Node: pick(c.world, "", "", "execution1"), Discard: c.chance(0.3)}
}

func (c *clients) answer(request contracts.Ask) contracts.Command {
	if request.Kind != contracts.KindApproval {
		return &contracts.Answer{Request: request.ID, Value: `"that"`}
	}
	if request.Command != "" && c.chance(0.05) {
		return &contracts.Answer{Request: request.ID, Decision: contracts.Allow, Remember: contracts.ScopeThread, Prefix: true}
	}
	return &contracts.Answer{
		Request: request.ID, Decision: pick(c.world, contracts.Allow, contracts.Allow, contracts.Deny),
		Remember: pick(c.world, "", "", "", contracts.ScopeThread), Reason: pick(c.world, "", "as I say"),
	}
}
