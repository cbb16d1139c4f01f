package broker

import (
	"cmp"
	"hash/crc32"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/internal/bus"
)

type stream struct {
	config jetstream.StreamConfig
	// messages has removed ones too, for stale reads. The first has sequence 1.
	messages  []*Message
	bySubject map[string][]*Message
	// byID has the latest message with each Nats-Msg-Id.
	byID      map[string]*Message
	consumers []*consumer
}

func (b *Broker) stream(name string) *stream {
	if i := slices.IndexFunc(b.streams, func(s *stream) bool { return s.config.Name == name }); i >= 0 {
		return b.streams[i]
	}
	return nil
}

func (m *Message) heldAt(t time.Time) bool {
	return !m.Time.After(t) && (m.removed.IsZero() || m.removed.After(t))
}

// last returns the latest message that a subject had at a time, or nil.
func (s *stream) last(subject string, at time.Time) *Message {
	for _, m := range slices.Backward(s.candidates(subject)) {
		if m.heldAt(at) && matches(subject, m.Subject) {
			return m
		}
	}
	return nil
}

// candidates returns, in order, at least the messages that fit the filters.
func (s *stream) candidates(filters ...string) []*Message {
	if len(filters) == 1 && !strings.ContainsAny(filters[0], "*>") {
		return s.bySubject[filters[0]]
	}
	return s.messages
}

// numbered returns the message that a sequence had at a time, or nil.
func (s *stream) numbered(seq uint64, at time.Time) *Message {
	if seq == 0 || seq > uint64(len(s.messages)) || !s.messages[seq-1].heldAt(at) {
		return nil
	}
	return s.messages[seq-1]
}

// next returns the first message after a sequence that fitted the filters at a time, or nil.
func (s *stream) next(filters []string, after uint64, at time.Time) *Message {
	candidates := s.candidates(filters...)
	first := sort.Search(len(candidates), func(i int) bool { return candidates[i].Seq > after })
	for _, m := range candidates[first:] {
		if m.heldAt(at) && matchesAny(filters, m.Subject) {
			return m
		}
	}
	return nil
}

// write may lose the message, or store it and lose the confirmation. The writer
// cannot tell the two apart.
func (b *Broker) write(s *stream, sent *Message) {
	if b.lost(sent.Subject) {
		return
	}
	m := &Message{Subject: sent.Subject, Header: sent.Header, Data: sent.Data}
	if tokens := strings.Split(m.Subject, "."); s.config.SubjectTransform != nil && len(tokens) == 5 {
		partition := int(crc32.ChecksumIEEE([]byte(tokens[2]+tokens[3])) % bus.Partitions)
		m.Subject = "belay.inbox." + strconv.Itoa(partition) + "." + strings.Join(tokens[1:], ".")
	}
	var answer any
	if first := s.repeated(m); first != nil {
		answer = jetstream.PubAck{Stream: s.config.Name, Sequence: first.Seq, Duplicate: true}
	} else if no := s.refuses(m); no != nil {
		answer = failure{no}
	} else {
		if s.fragile() && len(m.Data) > 0 && b.befalls(b.Odds.Damage, "damaged", m.Subject) {
			b.damage(m)
		}
		b.store(s, m)
		answer = jetstream.PubAck{Stream: s.config.Name, Sequence: m.Seq}
	}
	b.confirm(sent, answer)
}

// repeated returns the message that had m's id within the stream's window, or nil.
func (s *stream) repeated(m *Message) *Message {
	first := s.byID[m.Header.Get(jetstream.MsgIDHeader)]
	if first == nil || time.Since(first.Time) > cmp.Or(s.config.Duplicates, 2*time.Minute) {
		return nil
	}
	return first
}

func (s *stream) refuses(m *Message) *jetstream.APIError {
	var last uint64
	var count int64
	for _, held := range s.bySubject[m.Subject] {
		if held.removed.IsZero() {
			last, count = held.Seq, count+1
		}
	}
	switch expected := m.Header.Get(jetstream.ExpectedLastSubjSeqHeader); {
	case expected != "" && expected != strconv.FormatUint(last, 10):
		return &jetstream.APIError{Code: 400, ErrorCode: jetstream.JSErrCodeStreamWrongLastSequence, Description: "wrong last sequence"}
	case s.config.DiscardNewPerSubject && count >= s.config.MaxMsgsPerSubject:
		return &jetstream.APIError{Code: 503, ErrorCode: 10077, Description: "maximum messages per subject exceeded"}
	}
	return nil
}

func (b *Broker) store(s *stream, m *Message) {
	if old := s.last(m.Subject, time.Now()); old != nil && (s.config.MaxMsgsPerSubject == 1 || m.Header.Get(jetstream.MsgRollup) != "") {
		s.remove(old)
	}
	if id := m.Header.Get(jetstream.MsgIDHeader); id != "" {
		s.byID[id] = m
	}
	m.Seq, m.Time = uint64(len(s.messages))+1, time.Now()
	s.messages, s.bySubject[m.Subject] = append(s.messages, m), append(s.bySubject[m.Subject], m)
	if ttl, err := time.ParseDuration(m.Header.Get(jetstream.MsgTTLHeader)); err == nil {
		m.lingers = b.Odds.Linger > 0 && b.dice.Float64() < b.Odds.Linger
		b.after(ttl, func() { b.expire(s, m) })
	}
	b.witness.Stored(s.config.Name, m)
	if to := s.config.RePublish; to != nil {
		rest := strings.TrimPrefix(m.Subject, strings.TrimSuffix(to.Source, ">"))
		b.relay(&Message{Subject: strings.TrimSuffix(to.Destination, ">") + rest, Header: m.Header, Data: m.Data})
	}
	b.feedAll(s)
}

func (b *Broker) expire(s *stream, m *Message) {
	if !m.removed.IsZero() {
		return
	}
	if m.lingers {
		b.witness.Mishap("lingered", m.Subject)
		return
	}
	if s.remove(m); !m.Removal() {
		b.store(s, &Message{Subject: m.Subject, Header: nats.Header{jetstream.MarkerReasonHeader: {"MaxAge"}, jetstream.MsgTTLHeader: {s.config.SubjectDeleteMarkerTTL.String()}}})
	}
}

func (s *stream) remove(m *Message) {
	if m.removed.IsZero() {
		m.removed = time.Now()
	}
	for _, c := range s.consumers {
		c.forget(m)
	}
}

// Removal reports whether m is the trace of a key that was removed or has expired.
func (m *Message) Removal() bool { return len(m.Data) == 0 && !m.Damaged }
