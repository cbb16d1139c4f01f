package bus

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

const (
	codeAccountFull       = 10002
	codeNoLeader          = 10008
	codeServerFull        = 10023
	codeStoreFailed       = 10077
	codeDuplicateInFlight = 10158
)

// IsUnanswered reports whether err is what an election or a lost server looks like.
// The request may have been carried out all the same.
func IsUnanswered(err error) bool {
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refused.ErrorCode == codeNoLeader || refused.ErrorCode == codeDuplicateInFlight ||
			refused.ErrorCode == codeStoreFailed && strings.Contains(refused.Description, "store is closed")
	}
	return slices.ContainsFunc([]error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, jetstream.ErrNoStreamResponse,
	}, func(silence error) bool { return errors.Is(err, silence) })
}

// IsOutage reports whether err is about NATS as a whole, and not about what was asked of it:
// it did not answer, cannot store anything, or lacks one of Belay's streams.
func IsOutage(err error) bool {
	const serverError = 500
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return IsUnanswered(err) || IsStoreFull(err) ||
		errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, nats.ErrConnectionReconnecting) ||
		ok && (refused.Code >= serverError || refused.ErrorCode == jetstream.JSErrCodeStreamNotFound)
}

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
	return ok && refused.ErrorCode == codeStoreFailed &&
		strings.Contains(refused.Description, "maximum messages per subject")
}

// BacklogFull is the refusal for a command that met the inbox's cap.
func BacklogFull() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy,
		"%d commands like this one wait for the thread already: send it again when dispatch has caught up", Backlog)
}

// IsStoreFull reports whether a write met the storage limit of the server, the
// account or the stream.
func IsStoreFull(err error) bool {
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refused.ErrorCode == codeAccountFull || refused.ErrorCode == codeServerFull ||
		refused.ErrorCode == codeStoreFailed && strings.Contains(refused.Description, "maximum bytes"))
}

// StoreFull is the refusal for a command that the server had no room for.
func StoreFull() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy,
		"the store is full: raise its limit in NATS or free some room, then send the command again with the same id")
}
