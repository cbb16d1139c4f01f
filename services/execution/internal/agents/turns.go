package agents

// Turns is how an agent's turns begin, and go on after a denial.
type Turns struct {
	// Denials is how the model comes to hear why a call was denied.
	Denials Telling
	// SaysCleared begins the agent's answer to a command that has started a new
	// conversation, if that is all that it says of it.
	SaysCleared string
}

// Telling is a way to give a model the reason for a denial. ACP's answer to a
// request for permission has no place for one.
type Telling int

const (
	// TellAfterTurn sends another prompt once the turn is over. That suits any agent,
	// and is at once for one whose turn ends with the denial.
	TellAfterTurn Telling = iota
	// TellBySteer steers the turn as soon as none of its calls is open.
	TellBySteer
	// TellByCancel cancels the turn, which would go on, and then sends another prompt.
	TellByCancel
	// TellNothing is for an agent that has no model.
	TellNothing
)
