package broker

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/internal/wire"
)

const (
	apiPrefix = "$JS.API."
	ackPrefix = "$JS.ACK."
)

// operation is one thing that a client says.
type operation struct {
	words   []string
	message *Message
}

// parse takes the first operation off data, if all of it is there.
func parse(data []byte) (op operation, rest []byte, complete bool) {
	line, rest, complete := bytes.Cut(data, []byte("\r\n"))
	if op.words = strings.Fields(string(line)); !complete || !strings.HasSuffix(op.words[0], "PUB") {
		return op, rest, complete
	}
	args, head := op.words[1:len(op.words)-1], 0
	size, _ := strconv.Atoi(op.words[len(op.words)-1])
	if len(rest) < size+2 {
		return op, nil, false
	}
	op.message = &Message{Subject: args[0]}
	if op.words[0] == "HPUB" {
		head, _ = strconv.Atoi(args[len(args)-1])
		op.message.Header, _ = nats.DecodeHeadersMsg(rest[:head])
		args = args[:len(args)-1]
	}
	if op.message.Data = rest[head:size:size]; len(args) > 1 {
		op.message.Reply = args[1]
	}
	return op, rest[size+2:], true
}

// matters reports whether op changes anything for anyone else, heartbeats aside.
func (op operation) matters() bool {
	switch m := op.message; {
	case m == nil:
		return false
	case strings.HasPrefix(m.Subject, apiPrefix):
		return strings.HasPrefix(m.Subject, apiPrefix+"STREAM.MSG.DELETE.")
	default:
		return !strings.HasPrefix(m.Subject, "$KV.belay_nodes.") && m.Subject != wire.ReplicasSubject && string(m.Data) != "+WPI"
	}
}

type subscription struct {
	conn                *conn
	subject, queue, sid string
}

func (b *Broker) obey(c *conn, op operation) {
	switch words := op.words; {
	case c.gone, words[0] == "CONNECT":
	case op.message != nil:
		b.admit(op.message)
	case words[0] == "PING":
		c.send([]byte("PONG\r\n"))
	case words[0] == "SUB":
		b.subscribe(&subscription{c, words[1], strings.Join(words[2:len(words)-1], ""), words[len(words)-1]})
	case words[0] == "UNSUB" && len(words) == 2:
		b.unsubscribe(c, words[1])
	default:
		b.witness.Unsupported(strings.Join(words, " "))
	}
}

func (b *Broker) subscribe(s *subscription) {
	b.unsubscribe(s.conn, s.sid)
	if s.conn.subs[s.sid] = s; strings.ContainsAny(s.subject, "*>") {
		b.wild = append(b.wild, s)
	} else {
		b.literal[s.subject] = append(b.literal[s.subject], s)
	}
}

func (b *Broker) unsubscribe(c *conn, sid string) {
	if s := c.subs[sid]; s != nil {
		delete(c.subs, sid)
		is := func(other *subscription) bool { return other == s }
		b.wild, b.literal[s.subject] = slices.DeleteFunc(b.wild, is), slices.DeleteFunc(b.literal[s.subject], is)
	}
}

// listeners returns the subscriptions that get a message: one of each queue group.
func (b *Broker) listeners(subject string) []*subscription {
	subs := slices.Clone(b.literal[subject])
	for _, s := range b.wild {
		if matches(s.subject, subject) {
			subs = append(subs, s)
		}
	}
	b.dice.Shuffle(len(subs), func(i, j int) { subs[i], subs[j] = subs[j], subs[i] })
	var served []string
	return slices.DeleteFunc(subs, func(s *subscription) bool {
		done := s.queue != "" && slices.Contains(served, s.queue)
		served = append(served, s.queue)
		return done
	})
}

// admit holds back what concerns a subject that is jammed.
func (b *Broker) admit(m *Message) {
	read := strings.HasPrefix(m.Subject, apiPrefix)
	if j := b.jam; j.subject != "" && (m.Subject == j.subject || read && bytes.Contains(m.Data, []byte(`"`+j.subject+`"`))) {
		b.after(j.delay, func() { b.publish(m) })
	} else {
		b.publish(m)
	}
}

func (b *Broker) publish(m *Message) {
	if request, ok := strings.CutPrefix(m.Subject, apiPrefix); ok {
		b.serve(request, m)
	} else if ack, ok := strings.CutPrefix(m.Subject, ackPrefix); ok {
		b.acknowledge(ack, m)
	} else if i := slices.IndexFunc(b.streams, func(s *stream) bool { return matchesAny(s.config.Subjects, m.Subject) }); i >= 0 {
		b.write(b.streams[i], m)
	} else {
		b.relay(m)
	}
}

// relay passes on a plain message. Those of two publishers have no order, so a
// late copy stands for one that another replica sent.
func (b *Broker) relay(m *Message) {
	subs := b.listeners(m.Subject)
	if len(subs) == 0 && m.Reply != "" {
		b.status(m.Reply, "503", nil)
	}
	for _, s := range subs {
		if !b.lost(m.Subject) {
			s.deliver(m, "")
		}
		// A client's request has one publisher, and NATS itself repeats nothing.
		if !strings.HasPrefix(m.Subject, "belay.api.") && b.befalls(b.Odds.Repeat, "repeated", m.Subject) {
			b.after(b.upTo(5*time.Second), func() { s.deliver(m, "") })
		}
	}
}

// tell sends a message of the broker's own to an inbox.
func (b *Broker) tell(inbox string, m *Message, status string) {
	for _, s := range b.listeners(inbox) {
		s.deliver(m, status)
	}
}

func (b *Broker) status(inbox, status string, header nats.Header) {
	b.tell(inbox, &Message{Subject: inbox, Header: header}, status)
}

func (s *subscription) deliver(m *Message, status string) {
	head, address := encodeHeader(m.Header, status), strings.TrimSpace(m.Subject+" "+s.sid+" "+m.Reply)
	if len(head) == 0 {
		s.conn.send(fmt.Appendf(nil, "MSG %s %d\r\n%s\r\n", address, len(m.Data), m.Data))
	} else {
		s.conn.send(fmt.Appendf(nil, "HMSG %s %d %d\r\n%s%s\r\n", address, len(head), len(head)+len(m.Data), head, m.Data))
	}
}

func encodeHeader(header nats.Header, status string) []byte {
	if len(header) == 0 && status == "" {
		return nil
	}
	text := []byte(strings.TrimSpace("NATS/1.0 "+status) + "\r\n")
	for _, name := range slices.Sorted(maps.Keys(header)) {
		text = append(text, name+": "+header.Get(name)+"\r\n"...)
	}
	return append(text, "\r\n"...)
}
