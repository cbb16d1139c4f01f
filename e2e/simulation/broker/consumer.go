package broker

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// consumer is a pull consumer. Any replica may get any message.
type consumer struct {
	stream  *stream
	name    string
	config  jetstream.ConsumerConfig
	filters []string
	// passed is the last message that has been looked at, and sent counts deliveries.
	passed, sent uint64
	unacked      []*delivery
	pulls        []*pull
}

type delivery struct {
	*Message
	count int
	dueAt time.Time
}

type pull struct {
	inbox     string
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes"`
	Expires   time.Duration `json:"expires"`
	Heartbeat time.Duration `json:"idle_heartbeat"`
}

func (s *stream) consumer(name string) *consumer {
	if i := slices.IndexFunc(s.consumers, func(c *consumer) bool { return c.name == name }); i >= 0 {
		return s.consumers[i]
	}
	return nil
}

// overlaps reports whether a subject could be both consumers'.
func (c *consumer) overlaps(other *consumer) bool {
	return slices.ContainsFunc(c.filters, func(ours string) bool {
		return slices.ContainsFunc(other.filters, func(theirs string) bool { return collide(ours, theirs) })
	})
}

func (c *consumer) forget(m *Message) {
	c.unacked = slices.DeleteFunc(c.unacked, func(d *delivery) bool { return d.Message == m })
}

func (c *consumer) end(p *pull) {
	c.pulls = slices.DeleteFunc(c.pulls, func(other *pull) bool { return other == p })
}

func (b *Broker) pull(c *consumer, request *Message) {
	p := &pull{inbox: request.Reply}
	if err := json.Unmarshal(request.Data, p); err != nil || p.Expires == 0 {
		b.witness.Unsupported("the pull " + string(request.Data))
		return
	}
	c.pulls = append(c.pulls, p)
	for at := p.Heartbeat; at > 0 && at < p.Expires; at += p.Heartbeat {
		b.after(at, func() {
			if slices.Contains(c.pulls, p) {
				b.status(p.inbox, "100 Idle Heartbeat", nil)
			}
		})
	}
	b.after(p.Expires, func() {
		if slices.Contains(c.pulls, p) {
			c.end(p)
			// No history is long enough to reach a limit of bytes, so they are not counted.
			left := nats.Header{"Nats-Pending-Messages": {strconv.Itoa(p.Batch)}, "Nats-Pending-Bytes": {strconv.Itoa(p.MaxBytes)}}
			b.status(p.inbox, "408 Request Timeout", left)
		}
	})
	b.feed(c)
}

func (b *Broker) feedAll(s *stream) {
	if s == nil {
		return
	}
	for _, c := range s.consumers {
		b.feed(c)
	}
}

// feed gives the waiting pulls all that they may have.
func (b *Broker) feed(c *consumer) {
	for len(c.pulls) > 0 {
		p := c.pulls[0]
		if len(b.literal[p.inbox]) == 0 {
			c.end(p)
			continue
		}
		d := c.due()
		if d == nil {
			return
		}
		c.sent, d.count = c.sent+1, d.count+1
		b.postpone(c, d, c.config.AckWait)
		ack := fmt.Sprintf("%s%s.%s.%d.%d.%d.%d.0", ackPrefix, c.stream.config.Name, c.name, d.count, d.Seq, c.sent, d.Time.UnixNano())
		if !b.lost(d.Subject) {
			b.tell(p.inbox, &Message{Subject: d.Subject, Reply: ack, Header: d.Header, Data: d.Data}, "")
		}
		if p.Batch--; p.Batch == 0 {
			c.end(p)
		}
	}
}

// due returns the message to deliver next, or nil.
func (c *consumer) due() *delivery {
	for _, d := range c.unacked {
		if !d.dueAt.After(time.Now()) {
			return d
		}
	}
	if most := c.config.MaxAckPending; most > 0 && len(c.unacked) >= most {
		return nil
	}
	m := c.stream.next(c.filters, c.passed, time.Now())
	if m == nil {
		c.passed = max(c.passed, uint64(len(c.stream.messages)))
		return nil
	}
	d := &delivery{Message: m}
	if c.passed = m.Seq; c.config.AckPolicy != jetstream.AckNonePolicy {
		c.unacked = append(c.unacked, d)
	}
	return d
}

func (b *Broker) postpone(c *consumer, d *delivery, wait time.Duration) {
	if d.dueAt = time.Now().Add(wait); c.config.AckPolicy != jetstream.AckNonePolicy {
		b.after(wait, func() { b.feed(c) })
	}
}

// acknowledge takes anyone's word, as the real server does.
func (b *Broker) acknowledge(address string, ack *Message) {
	tokens := strings.Split(address, ".")
	s := b.stream(tokens[0])
	c := s.consumer(tokens[1])
	if c == nil {
		return
	}
	i := slices.IndexFunc(c.unacked, func(d *delivery) bool { return strconv.FormatUint(d.Seq, 10) == tokens[3] })
	if b.lost(ack.Subject) {
		return
	}
	if ack.Reply != "" {
		defer b.confirm(ack, nil)
	}
	if i < 0 {
		return
	}
	d := c.unacked[i]
	switch kind, options, _ := strings.Cut(string(ack.Data), " "); kind {
	case "+WPI":
		b.postpone(c, d, c.config.AckWait)
	case "-NAK":
		var nak struct{ Delay time.Duration }
		_ = json.Unmarshal([]byte(options), &nak) // Without options, there is no delay.
		b.postpone(c, d, nak.Delay)
	default:
		b.witness.Acked(s.config.Name, d.Message)
		s.remove(d.Message)
		if b.befalls(b.Odds.Repeat, "repeated", d.Subject) {
			b.after(b.upTo(5*time.Second), func() {
				c.unacked = append(c.unacked, &delivery{Message: d.Message})
				b.feed(c)
			})
		}
		b.feed(c)
	}
}
