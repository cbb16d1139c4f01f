package broker

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Fragile returns the streams whose messages can be damaged: the buckets and the queues.
// All that they have follows from the journals, or is sent again.
func (b *Broker) Fragile() (names []string) {
	for _, s := range b.streams {
		if s.fragile() {
			names = append(names, s.config.Name)
		}
	}
	return names
}

func (s *stream) fragile() bool {
	return s.config.Retention == jetstream.WorkQueuePolicy || strings.HasPrefix(s.config.Name, "KV_")
}

// Scribble stores a damaged likeness of a body on a subject, as a careless person or program
// might. Unlike a write that is damaged on its way, it has no version and never expires.
func (b *Broker) Scribble(name, subject string, like []byte) {
	if s, m := b.stream(name), (&Message{Subject: subject, Data: like}); s.refuses(m) == nil {
		b.witness.Mishap("scribbled", subject)
		b.damage(m)
		b.store(s, m)
	}
}

// damage leaves a body that is garbage, cut short, wrongly typed or empty.
func (b *Broker) damage(m *Message) {
	m.Damaged = true
	switch b.dice.IntN(4) {
	case 0:
		m.Data = make([]byte, 1+b.dice.IntN(40))
		for i := range m.Data {
			m.Data[i] = byte(b.dice.Uint32()) //nolint:gosec // Any byte will do.
		}
	case 1:
		m.Data = m.Data[:b.dice.IntN(max(len(m.Data), 1))]
	case 2:
		m.Data = b.mistype(m.Data)
	default:
		empty := []string{"", "{}", "null", "[]", `""`, "0", "\x80", "\xc0", `{"other":1}`}
		m.Data = []byte(empty[b.dice.IntN(len(empty))])
	}
}

// mistype gives one field a value of the wrong type.
func (b *Broker) mistype(body []byte) []byte {
	var fields map[string]json.RawMessage
	if text, err := contracts.ToJSON(body); err != nil || json.Unmarshal(text, &fields) != nil || len(fields) == 0 {
		return []byte("[1]")
	}
	name := slices.Sorted(maps.Keys(fields))[b.dice.IntN(len(fields))]
	if fields[name][0] == '{' {
		fields[name] = []byte(`"text"`)
	} else {
		fields[name] = []byte(`{"a":[1]}`)
	}
	body, _ = json.Marshal(fields) // They are all JSON.
	return body
}
