package agents

import (
	"regexp"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Reporting is how an agent tells of its usage, and of its troubles with its model.
type Reporting struct {
	Tokens, Cost contracts.Coverage
	// TotalOmitsThoughts is set if the total of its tokens leaves out those for reasoning.
	TotalOmitsThoughts bool
	// CountsEachCall is set if the tokens in its answer to a prompt have been reported before.
	CountsEachCall bool

	// Patience is how long a turn is silent before it is said to wait on its model. It
	// is 0 for an agent that has none.
	Patience time.Duration
	// RetryThought and RetryLog match a thought, and a line of stderr, that say that a
	// call of the model has failed and is tried again. The first group is the reason.
	RetryThought, RetryLog *regexp.Regexp

	// MaxTokensIsContext is set if it gives that stop reason for a full context.
	MaxTokensIsContext bool
	// OutputCap is the most tokens that it asks a model for, if it does not say when a
	// reply is cut off there. A model with a limit of its own goes unnoticed.
	OutputCap int64
	// ForgetsFailedPrompt is set if a prompt leaves its conversation when the first call
	// of the model fails.
	ForgetsFailedPrompt bool
}

// usualPatience is that of every agent that has a model.
const usualPatience = 10 * time.Second
