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
	// OK is done. For `run` and `send --wait`, the run completed, even if a call in it failed or was denied. For
	// `stop`, nothing that it covers runs.
	OK = 0
	// RunFailed says that the run failed or was abandoned. The error names the `cause`, if that is known.
	RunFailed = 1
	// Usage is a mistake in the command line or the configuration.
	Usage = 2
	// Refused says that the command was refused, the agent lacks a setting that the message chose, or a rewind failed.
	Refused = 3
	// Stopped says that the run was stopped or restarted, or the message was removed.
	Stopped = 4
	// StopFailed says that the Stop failed: the agent may be alive, and the thread is quarantined.
	StopFailed = 5
	// Unreachable says that NATS or a service cannot be reached, or the node that a `rewind` or a `save` waits for is
	// gone. A wait for a node also ends so after about 20 s in which the store takes no write.
	Unreachable = 6
	// NotFound is no such thread, child, request, message, run, schedule, grant, node or object; a deleted thread; or
	// nothing to export.
	NotFound = 7
	// Undecided says that the command is stored but undecided. Repeat it with the `--id` that was printed.
	Undecided = 8
	// Held says that the message is queued behind a hold or a quarantine. If the thread's node is back, the command
	// first waits for the quarantine to lift, for `stop_timeout` and 6 s at most.
	Held = 9
	// Error is any other error.
	Error = 10
	// Violated says that `verify` found a broken guarantee, or `admin backup` a damaged checkpoint.
	Violated = 11
	// Overdue says that `verify` found none, but work is overdue.
	Overdue = 12
	// Unwell says that `doctor`, `admin init` or `admin consumer` found something that is left to mend.
	Unwell = 13
	// Unsaved says that some work is not saved, or may not be: from `save`, `archive` and `admin drain --wait`. From
	// `diff` and `export`, what is saved has no change and the rest is unknown.
	Unsaved = 14
	// Damaged says that a checkpoint is damaged.
	Damaged = 15
	// TimedOut says that `run` has stopped the thread, as `--max-time` had passed.
	TimedOut = 16
	// Unanswered says that `run --on-ask fail` has stopped the thread at a request.
	Unanswered = 17
	// Interrupted is Ctrl-C or another signal, or a no to `approve --all`, `redact` or `delete`.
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
