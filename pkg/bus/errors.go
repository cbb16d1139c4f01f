package bus

import (
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

const (
	codeStoreFailed       = 10077
	codeDuplicateInFlight = 10158
)

// IsConflict reports whether a write lost to another on its expected sequence.
// A replicated stream has three ways to say so.
func IsConflict(err error) bool {
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains([]jetstream.ErrorCode{
		jetstream.JSErrCodeStreamWrongLastSequence,
		jetstream.JSErrCodeStreamWrongLastSequenceConstant,
		codeDuplicateInFlight,
	}, refused.ErrorCode)
}

// IsSubjectFull reports whether a write met the stream's cap for its subject.
// The code is shared with every other failure to store, so the text decides.
func IsSubjectFull(err error) bool {
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refused.ErrorCode == codeStoreFailed && strings.Contains(refused.Description, "maximum messages per subject")
}

// BacklogFull is the refusal for a command that met the inbox's cap.
func BacklogFull() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy, "%d commands like this one wait for the thread already: send it again when dispatch has caught up", Backlog)
}
