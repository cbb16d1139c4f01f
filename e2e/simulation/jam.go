package simulation

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// jam makes NATS slow or silent about one thread's journal, while nothing else goes wrong.
// The other threads must not notice.
func (w *world) jam(thread string) {
	// Both are well above what a command takes, and the first well below any wait for the jam.
	const prompt, lasts = 500 * time.Millisecond, 3 * time.Second
	rest(w.storm, time.Second+w.upTo(2*time.Second))
	w.count("a thread jammed")
	w.note("%s is jammed", thread)
	began := time.Now()
	w.broker.Jam(contracts.EventsSubject(w.family(thread).ref), pick(w, 2*prompt, time.Hour))
	defer w.broker.Jam("", 0)
	for time.Since(began) < lasts && rest(w.storm, prompt/2) {
		for name, f := range w.families {
			// A fork has to read its source.
			if name == thread || f.sources[thread] {
				continue
			}
			if id, since := f.order.longestWait(); id != "" && since.After(began) && time.Since(since) > prompt {
				w.violate("command %s of %s has waited for %s, while only %s was jammed", id, name, time.Since(since), thread)
				return
			}
		}
	}
}
