package simulation

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// accounts hold what a journal says of its agents against what they really did.
type accounts struct {
	// These are by a message's text: the model that it chose, whether its turn went wrong,
	// and what its agent had said by itself before reading it.
	models map[string]string
	failed map[string]bool
	owed   map[string][]string
	// heard are the agents' words that the journal has.
	heard strings.Builder
	// epochs is by run. Billed and counted are the tokens of each epoch.
	epochs          map[string]uint64
	billed, counted map[uint64]int64
	// resting are the threads that wait out a usage limit.
	resting map[string]bool
}

func newAccounts() *accounts {
	return &accounts{
		models: map[string]string{}, failed: map[string]bool{}, owed: map[string][]string{},
		epochs: map[string]uint64{}, billed: map[uint64]int64{}, counted: map[uint64]int64{}, resting: map[string]bool{},
	}
}

// follow takes the next event. Prompts are the clients' messages in its run.
func (c *accounts) follow(w *witness, e contracts.Event, prompts []string) {
	switch data := e.Data.(type) {
	case *contracts.MessageDelivered:
		if data.Choice != nil {
			c.models[data.Text] = data.Choice.Model
		}
	case *contracts.RunStarted:
		c.epochs[e.Run] = data.Epoch
	case *contracts.AgentText:
		c.heard.WriteString(data.Text)
	case *contracts.RunDispatched:
		if data.Message != "" && !strings.HasPrefix(data.Message, contracts.OwnPrefix+"turn") {
			delete(c.resting, e.Child)
		}
	case *contracts.MessageQueued:
		if data.Continues != "" {
			delete(c.resting, e.Child)
		}
	case *contracts.QueueHeld, *contracts.QueueResumed:
		delete(c.resting, e.Child)
	case *contracts.RunEnded:
		if !data.ResumesAt.IsZero() {
			c.resting[e.Child] = true
		}
		epoch := c.epochs[e.Run]
		if data.Usage != nil {
			c.counted[epoch] += data.Usage.Tokens()
		}
		if c.counted[epoch] > c.billed[epoch] || c.counted[epoch] < c.billed[epoch] && data.Usage != nil && !data.Usage.Partial {
			w.violate("up to run %s, the model has billed %d tokens, and the journal has %d", e.Run, c.billed[epoch], c.counted[epoch])
		}
		if data.Outcome == contracts.RunCompleted {
			c.completed(w, e.Run, prompts)
		}
	case *contracts.ThreadDeleted:
		clear(c.resting)
	}
}

func (c *accounts) completed(w *witness, run string, prompts []string) {
	for _, text := range prompts {
		if c.failed[text] {
			w.violate("run %s completed, though the turn for %s went wrong", run, text)
		}
		for _, word := range c.unheard(c.owed[text]) {
			w.violate("the agent said %q by itself before run %s, and the journal lacks that", word, run)
		}
	}
}

func (c *accounts) unheard(words []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.Contains(c.heard.String(), word) })
}

// read is called with each message that an agent is told.
func (c *accounts) read(w *witness, t *tree, text string) {
	if model := c.models[text]; model != "" && model != t.model {
		w.violate("%s chose the model %s, and went to %s", text, model, t.model)
	}
	c.owed[text] = slices.Clone(t.said)
}
