// Package exit gives every failure of the CLI its exit code, its words and a next step.
package exit

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// The exit codes are a contract: add to them, and renumber none.
const (
	OK = iota
	RunFailed
	Usage
	Refused
	Stopped
	StopFailed
	Unreachable
	NotFound
	Undecided
	Held
	Error
	Violated
	Overdue
	Unwell
	Unsaved
	Damaged
	TimedOut
	Unanswered
	Interrupted = 130
)

// Help is the list of the exit codes in `belay --help`.
const Help = `Exit codes:
  0 done         3 refused       6 unreachable           9 the message is held
  1 run failed   4 run stopped   7 not found            10 any other error
  2 usage        5 Stop failed   8 stored, undecided   130 interrupted
  verify: 11 a guarantee is broken, 12 work is overdue
  doctor and admin: 13 something is left to mend
  14 some work is not saved, 15 a checkpoint is damaged
  run: 16 --max-time has passed, 17 a request came with --on-ask fail
`

// Failure is an error as the user gets it.
type Failure struct {
	Exit   int    `json:"exit"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	// Cause is set for a run's failure of a known kind.
	Cause contracts.Cause `json:"cause,omitempty"`
	// Hint is the next step.
	Hint string `json:"hint,omitempty"`
}

func (f *Failure) Error() string { return f.Detail }

// Try sets the next step.
func (f *Failure) Try(format string, args ...any) *Failure {
	f.Hint = fmt.Sprintf(format, args...)
	return f
}

// Fail makes a failure. Its code is the name by which a script that reads --json knows it.
func Fail(exit int, code, format string, args ...any) *Failure {
	return &Failure{Exit: exit, Code: code, Detail: fmt.Sprintf(format, args...)}
}

// Usagef is for a command line that cannot work.
func Usagef(format string, args ...any) *Failure { return Fail(Usage, "usage", format, args...) }

// Unreachablef is for a Belay, or a part of one, that does not answer.
func Unreachablef(format string, args ...any) *Failure {
	return Fail(Unreachable, "unreachable", format, args...)
}

// NotFoundf is for something named that does not exist.
func NotFoundf(format string, args ...any) *Failure {
	return Fail(NotFound, string(contracts.CodeNotFound), format, args...)
}

// Unsavedf is for work that no checkpoint has.
func Unsavedf(format string, args ...any) *Failure {
	return Fail(Unsaved, string(contracts.CodeUnsaved), format, args...)
}

// NoReceipt is for a command that is stored, and has waited for dispatch in vain.
func NoReceipt(id string) *Failure {
	return Fail(Undecided, "undecided", "command %s is stored, but dispatch has not decided it yet", id)
}

// CheckName returns a failure of usage if name cannot be that of a project or a thread, as kind says.
func CheckName(kind, name string) error {
	if no := contracts.CheckName(kind, name); no != nil {
		return Usagef("%s", no.Detail)
	}
	return nil
}

// IsRefusal reports whether Belay has said no, as opposed to saying nothing.
func IsRefusal(err error) bool { return errors.As(err, new(*contracts.Refusal)) }

// RefusedAs reports whether err is a refusal with that code.
func RefusedAs(err error, code contracts.Code) bool {
	no, refused := errors.AsType[*contracts.Refusal](err)
	return refused && no.Code == code
}

// Explain gives any error its exit code.
func Explain(err error) *Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f
	}
	no, refused := errors.AsType[*contracts.Refusal](err)
	switch {
	case errors.As(err, new(local.ConfigError)):
		return Usagef("%v", err)
	case refused && no.Code == contracts.CodeNotFound:
		return NotFoundf("%s", no.Detail).Try("`belay ls` lists the threads, and `belay show THREAD` what is in one.")
	case refused && no.Code == contracts.CodeDeleted:
		return Fail(NotFound, string(no.Code), "%s", no.Detail)
	case refused && no.Code == contracts.CodeUnsaved:
		return Unsavedf("refused (%s): %s", no.Code, no.Detail)
	case refused && no.Code == contracts.CodeDamaged:
		return Fail(Damaged, string(no.Code), "refused (%s): %s", no.Code, no.Detail)
	case errors.Is(err, client.ErrRewindFailed):
		return Fail(Refused, "rewind_failed", "%v", err)
	case errors.Is(err, client.ErrOvertaken):
		return Unsavedf("%v", err)
	case refused:
		return Fail(Refused, string(no.Code), "refused (%s): %s", no.Code, no.Detail)
	case errors.Is(err, client.ErrForbidden):
		return Fail(Refused, "forbidden", "%v", err).
			Try("If they are for another project, name it with --project or BELAY_PROJECT.")
	case errors.Is(err, nats.ErrConnectionClosed):
		return Unreachablef("%v", err).Try("The credentials may have been revoked: `belay doctor` checks them.")
	case errors.Is(err, local.ErrNone):
		return Unreachablef("%v", err).Try("Start it with `belay up`, or set NATS_URL. `belay run` needs neither.")
	case errors.Is(err, client.ErrUnavailable), errors.Is(err, client.ErrNodeAway),
		errors.Is(err, context.DeadlineExceeded):
		return Unreachablef("%v", err)
	case errors.Is(err, context.Canceled):
		return Fail(Interrupted, "interrupted", "interrupted")
	}
	return Fail(Error, "error", "%v", err)
}
