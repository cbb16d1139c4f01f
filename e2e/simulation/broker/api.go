package broker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

type failure struct {
	Error *jetstream.APIError `json:"error"`
}

type object = map[string]any

var (
	noStream   = failure{&jetstream.APIError{Code: 404, ErrorCode: jetstream.JSErrCodeStreamNotFound, Description: "stream not found"}}
	noMessage  = failure{&jetstream.APIError{Code: 404, ErrorCode: jetstream.JSErrCodeMessageNotFound, Description: "no message found"}}
	noConsumer = failure{&jetstream.APIError{Code: 404, ErrorCode: jetstream.JSErrCodeConsumerNotFound, Description: "consumer not found"}}
)

func (b *Broker) answer(request *Message, answer any) {
	data, encoded := answer.(json.RawMessage)
	if !encoded {
		data, _ = json.Marshal(answer) // They are all plain values.
	}
	if request.Reply != "" {
		b.tell(request.Reply, &Message{Subject: request.Reply, Data: data}, "")
	}
}

// confirm may lose the answer to a request that has taken effect.
func (b *Broker) confirm(request *Message, answer any) {
	if !b.lost(request.Subject) {
		b.answer(request, answer)
	}
}

// serve answers a request to the JetStream API.
func (b *Broker) serve(request string, m *Message) {
	if b.lost(m.Subject) {
		return
	}
	// Stream names have capitals too, so the operation is known by its start.
	is := func(operation string) (s *stream, consumer string, ok bool) {
		rest, ok := strings.CutPrefix(request, operation)
		if !ok {
			return nil, "", false
		}
		names := append(strings.Split(strings.TrimPrefix(rest, "."), "."), "")
		return b.stream(names[0]), names[1], true
	}
	if s, name, ok := is("CONSUMER.MSG.NEXT"); ok {
		if c := s.consumer(name); c != nil {
			b.pull(c, m)
		} else {
			b.status(m.Reply, "503", nil)
		}
	} else if s, _, ok := is("STREAM.MSG.GET"); ok {
		b.answer(m, b.get(s, m))
	} else if s, _, ok := is("STREAM.MSG.DELETE"); ok {
		b.confirm(m, s.delete(m))
		b.feedAll(s)
	} else if s, name, ok := is("CONSUMER.CREATE"); ok {
		b.answer(m, s.createConsumer(name, m))
	} else if s, name, ok := is("CONSUMER.INFO"); ok {
		b.answer(m, s.describeConsumer(name))
	} else if s, name, ok := is("CONSUMER.DELETE"); ok {
		b.confirm(m, b.deleteConsumer(s, name))
	} else if s, _, ok := is("CONSUMER.NAMES"); ok {
		b.answer(m, s.consumerNames())
	} else if s, _, ok := is("STREAM.PURGE"); ok {
		b.confirm(m, s.purge(m))
	} else if s, _, ok := is("STREAM.CREATE"); ok {
		b.answer(m, b.createStream(s, m))
	} else if s, _, ok := is("STREAM.INFO"); ok {
		b.answer(m, s.info(m))
	} else {
		b.describe(request, m)
	}
}

func (b *Broker) describe(request string, m *Message) {
	switch request {
	case "INFO":
		b.answer(m, object{"api": object{"level": 2}, "limits": object{"max_storage": -1}})
	case "STREAM.NAMES":
		names := []string{}
		for _, s := range b.streams {
			names = append(names, s.config.Name)
		}
		b.answer(m, object{"streams": names, "total": len(names)})
	default:
		b.witness.Unsupported(m.Subject)
	}
}

// decode reads what the client library wrote, which is always valid.
func decode[T any](m *Message) (v T) {
	_ = json.Unmarshal(m.Data, &v)
	return v
}

func (b *Broker) get(s *stream, request *Message) any {
	if s == nil {
		return noStream
	}
	query := decode[struct {
		Seq  uint64 `json:"seq"`
		Last string `json:"last_by_subj"`
		Next string `json:"next_by_subj"`
	}](request)
	at := time.Now()
	if b.befalls(b.Odds.Stale, "stale", query.Last+query.Next) {
		at = at.Add(-b.upTo(3 * time.Second))
	}
	var m *Message
	switch {
	case query.Next != "":
		m = s.next([]string{query.Next}, max(query.Seq, 1)-1, at)
	case query.Last != "":
		m = s.last(query.Last, at)
	default:
		m = s.numbered(query.Seq, at)
	}
	if m == nil {
		return noMessage
	}
	return m.encoded()
}

// encoded is the answer to a read. Most messages are read many times.
func (m *Message) encoded() json.RawMessage {
	type stored struct {
		Subject string    `json:"subject"`
		Seq     uint64    `json:"seq"`
		Time    time.Time `json:"time"`
		Header  []byte    `json:"hdrs"`
		Data    []byte    `json:"data"`
	}
	if m.answer == nil {
		m.answer, _ = json.Marshal(object{"message": stored{m.Subject, m.Seq, m.Time, encodeHeader(m.Header, ""), m.Data}}) // It is a plain struct.
	}
	return m.answer
}

func (b *Broker) createStream(existing *stream, request *Message) any {
	if subjects := decode[jetstream.StreamConfig](request).Subjects; len(slices.Compact(slices.Clone(subjects))) < len(subjects) {
		return failure{&jetstream.APIError{Code: 500, ErrorCode: 10052, Description: "duplicate subjects detected"}}
	}
	if existing == nil {
		config := decode[jetstream.StreamConfig](request)
		b.streams = append(b.streams, &stream{config: config, bySubject: map[string][]*Message{}, byID: map[string]*Message{}})
	}
	return object{"config": json.RawMessage(request.Data)}
}

func (s *stream) createConsumer(name string, request *Message) any {
	config := decode[struct{ Config jetstream.ConsumerConfig }](request).Config
	if s.consumer(name) == nil {
		c := &consumer{stream: s, name: name, config: config, filters: config.FilterSubjects, passed: max(config.OptStartSeq, 1) - 1}
		if c.filters == nil {
			c.filters = []string{cmp.Or(config.FilterSubject, ">")}
		}
		if s.config.Retention == jetstream.WorkQueuePolicy && slices.ContainsFunc(s.consumers, c.overlaps) {
			if c.filters[0] == ">" {
				return failure{&jetstream.APIError{Code: 400, ErrorCode: 10099, Description: "multiple non-filtered consumers not allowed on workqueue stream"}}
			}
			return failure{&jetstream.APIError{Code: 400, ErrorCode: 10100, Description: "filtered consumer not unique on workqueue stream"}}
		}
		s.consumers = append(s.consumers, c)
	}
	return s.describeConsumer(name)
}

func (b *Broker) deleteConsumer(s *stream, name string) any {
	c := s.consumer(name)
	if c == nil {
		return noConsumer
	}
	for _, p := range c.pulls {
		b.status(p.inbox, "409 Consumer Deleted", nil)
	}
	c.pulls = nil
	s.consumers = slices.DeleteFunc(s.consumers, func(other *consumer) bool { return other == c })
	return object{"success": true}
}

func (s *stream) consumerNames() any {
	if s == nil {
		return noStream
	}
	names := []string{}
	for _, c := range s.consumers {
		names = append(names, c.name)
	}
	return object{"consumers": names, "total": len(names)}
}

func (s *stream) describeConsumer(name string) any {
	c := s.consumer(name)
	if c == nil {
		return noConsumer
	}
	return object{"stream_name": s.config.Name, "name": name, "config": c.config}
}

func (s *stream) info(request *Message) any {
	if s == nil {
		return noStream
	}
	filter := decode[struct {
		Filter string `json:"subjects_filter"`
	}](request).Filter
	state := jetstream.StreamState{LastSeq: uint64(len(s.messages)), Subjects: map[string]uint64{}}
	state.FirstSeq = state.LastSeq + 1
	for _, m := range s.messages {
		if !m.removed.IsZero() {
			continue
		}
		state.FirstSeq = min(state.FirstSeq, m.Seq)
		state.Msgs, state.Bytes = state.Msgs+1, state.Bytes+uint64(len(m.Data))
		if filter != "" && matches(filter, m.Subject) {
			state.Subjects[m.Subject]++
		}
	}
	return object{"config": s.config, "state": state, "total": len(state.Subjects), "ts": time.Now()}
}

func (s *stream) purge(request *Message) any {
	if s == nil {
		return noStream
	}
	query, kept := decode[jetstream.StreamPurgeRequest](request), uint64(0)
	for _, m := range slices.Backward(s.messages) {
		switch {
		case !m.removed.IsZero() || !matches(cmp.Or(query.Subject, ">"), m.Subject) || query.Sequence != 0 && m.Seq >= query.Sequence:
		case kept < query.Keep:
			kept++
		default:
			s.remove(m)
		}
	}
	return object{"success": true}
}

// delete overwrites the message too, unless it is told not to.
func (s *stream) delete(request *Message) any {
	const deleteFailed, sequenceNotFound = 10057, 10043
	if s == nil {
		return noStream
	}
	query := decode[struct {
		Seq     uint64 `json:"seq"`
		NoErase bool   `json:"no_erase"`
	}](request)
	m := s.numbered(query.Seq, time.Now())
	switch {
	case s.config.DenyDelete:
		return failure{&jetstream.APIError{Code: 500, ErrorCode: deleteFailed, Description: "message delete not permitted"}}
	// The real server has two answers, by whether the message's block is gone too.
	case m == nil && query.Seq%2 == 0:
		return failure{&jetstream.APIError{Code: 500, ErrorCode: deleteFailed, Description: "no message found"}}
	case m == nil:
		return failure{&jetstream.APIError{Code: 400, ErrorCode: sequenceNotFound, Description: fmt.Sprintf("sequence %d not found", query.Seq)}}
	}
	s.remove(m)
	m.overwritten = !query.NoErase
	return object{"success": true}
}
