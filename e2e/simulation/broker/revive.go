package broker

import (
	"slices"
	"time"
)

// Revive does to a bucket what a crash of the server does to one whose markers have expired
// or were purged: a removed key has its last value again, which will never expire. That keeps
// its old sequence, so no watcher is told. Call it while the cluster is down.
func (b *Broker) Revive(bucket string) {
	s := b.stream("KV_" + bucket)
	for _, marker := range b.Contents(s.config.Name) {
		if !marker.Removal() {
			continue
		}
		for _, m := range slices.Backward(s.bySubject[marker.Subject]) {
			if !m.Removal() {
				if b.befalls(0.5, "revived", m.Subject) {
					s.forgetAfter(m)
				}
				break
			}
		}
	}
}

// forgetAfter makes m the last that its subject ever had, for stale reads too.
func (s *stream) forgetAfter(m *Message) {
	m.removed, m.lingers = time.Time{}, true
	for _, later := range s.bySubject[m.Subject] {
		if later.Seq > m.Seq {
			later.removed = later.Time
		}
	}
}
