package simulation

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

// ask repeats a command on belay.api until it has a receipt. Nothing stores it meanwhile.
func (c *clients) ask(thread string, command contracts.Command) {
	id := c.name(command)
	c.waiting++
	c.sent = append(c.sent, sent{thread, command, c.ask})
	c.family(thread).order.requested(id)
	c.running.Go(func() {
		for patience := pick(c.world, 500*time.Millisecond, 3*time.Second); c.life.Err() == nil; rest(c.life, 200*time.Millisecond) {
			switch receipt, err := c.request(thread, command, patience); {
			case err != nil:
			case receipt.Code == contracts.CodeBusy && receipt.Seq == 0:
				c.family(thread).order.deferred[id] = true
			default:
				c.waiting--
				c.answered(thread, receipt)
				return
			}
		}
	})
}

// askOnce is `nats request`: no id, and no second try to make up for what a crash left undone.
func (c *clients) askOnce(thread string, command contracts.Command) {
	if id := command.Head().ID; id != "" {
		c.family(thread).order.requested(id)
	} else {
		c.family(thread).order.nameless++
	}
	c.running.Go(func() {
		if receipt, err := c.request(thread, command, times.Exchange); err == nil {
			c.answered(thread, receipt)
		}
	})
}

// storeThenAsk has a command on belay.api follow one that is stored, and may not be decided yet.
func (c *clients) storeThenAsk(thread string, first contracts.Command) {
	c.name(first)
	ctx, cancel := context.WithTimeout(c.life, time.Second)
	defer cancel()
	if msg, err := bus.Message(contracts.CommandSubject(c.family(thread).ref, first.Verb()), first); err == nil {
		_, _ = c.js.PublishMsg(ctx, msg) // The witness knows whether it was stored.
	}
	c.ask(thread, pick[contracts.Command](c.world, &contracts.Stop{}, c.invent(c.family(thread))))
}

func (c *clients) request(thread string, command contracts.Command, patience time.Duration) (receipt contracts.Receipt, err error) {
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	msg, err := bus.Message(contracts.APISubject(c.family(thread).ref, command.Verb()), command)
	if err != nil {
		return receipt, err
	}
	c.note("asks %s %s", msg.Subject, command.Head().ID)
	if msg, err = c.Conn().RequestMsgWithContext(ctx, msg); err != nil {
		return receipt, err
	}
	if err = contracts.Unmarshal(msg.Data, &receipt); err != nil {
		c.violate("a client was answered %q: %v", msg.Data, err)
	}
	return receipt, err
}

// lastWords asks once for a run in a few new threads, while a replica of dispatch
// dies for good just after a commit. Nothing else will come for that thread.
func (c *clients) lastWords() {
	p := pick(c.world, c.replicas()...)
	if p.current == nil {
		return
	}
	if c.chance(0.5) && len(c.replicas()) > 1 {
		p.loseWithCommitUnderWay()
	} else {
		p.strikeAfterCommit(p.lose)
	}
	// A new thread has no deadline or history that would make dispatch look at it.
	c.threads = append(c.threads, "x", "y", "z")
	for _, thread := range c.threads[len(c.threads)-3:] {
		c.askOnce(thread, &contracts.Send{Text: c.say(thread, "message"), Setup: contracts.Setup{Agent: "actor"}})
	}
	rest(c.life, 100*time.Millisecond)
}
