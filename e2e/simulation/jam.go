package simulation

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// jam makes NATS slow or silent about one thread's journal, while nothing else goes wrong.
// The other threads must not notice.
func (c *clients) jam(thread string) {
	// Both are well above what a command takes, and the first well below any wait for the jam.
	const prompt, lasts = 500 * time.Millisecond, 3 * time.Second
	rest(c.storm, time.Second+c.upTo(2*time.Second))
	c.count("a thread jammed")
	c.note("%s is jammed", thread)
	began := time.Now()
	c.broker.Jam(contracts.EventsSubject(c.family(thread).ref), pick(c.world, 2*prompt, time.Hour))
	defer c.broker.Jam("", 0)
	pick(c.world, c.ask, c.do)(thread, c.invent(c.family(thread)))
	for time.Since(began) < lasts && rest(c.storm, prompt/2) {
		other := pick(c.world, c.threads...)
		pick(c.world, c.ask, c.do)(other, c.invent(c.family(other)))
		for name, f := range c.families {
			// A fork has to read its source.
			if name == thread || f.sources[thread] {
				continue
			}
			if id, since := f.order.longestWait(); id != "" && since.After(began) && time.Since(since) > prompt {
				c.violate("command %s of %s has waited for %s, while only %s was jammed", id, name, time.Since(since), thread)
				return
			}
		}
	}
}
