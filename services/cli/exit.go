package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// The exit codes are a contract: add to them, and renumber none.
const (
	exitOK = iota
	exitRunFailed
	exitUsage
	exitRefused
	exitStopped
	exitStopFailed
	exitUnreachable
	exitNotFound
	exitUndecided
	exitHeld
	exitError
	exitViolated
	exitOverdue
	exitUnwell
	exitUnsaved
	exitDamaged
	exitTimedOut
	exitUnanswered
	exitInterrupted = 130
)

const exitCodes = `Exit codes:
  0 done         3 refused       6 unreachable           9 the message is held
  1 run failed   4 run stopped   7 not found            10 any other error
  2 usage        5 Stop failed   8 stored, undecided   130 interrupted
  verify: 11 a guarantee is broken, 12 work is overdue
  doctor and admin: 13 something is left to mend
  14 some work is not saved, 15 a checkpoint is damaged
  run: 16 --max-time has passed, 17 a request came with --on-ask fail
`

// failure is an error as the user gets it.
type failure struct {
	Exit   int    `json:"exit"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	// Cause is set for a run's failure of a known kind.
	Cause contracts.Cause `json:"cause,omitempty"`
	// Hint is the next step.
	Hint string `json:"hint,omitempty"`
}

func (f *failure) Error() string { return f.Detail }

func fail(exit int, code, format string, args ...any) *failure {
	return &failure{Exit: exit, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func usage(format string, args ...any) *failure { return fail(exitUsage, "usage", format, args...) }

func unsaved(format string, args ...any) *failure {
	return fail(exitUnsaved, string(contracts.CodeUnsaved), format, args...)
}

func (f *failure) try(format string, args ...any) *failure {
	f.Hint = fmt.Sprintf(format, args...)
	return f
}

func isRefusal(err error) bool { return errors.As(err, new(*contracts.Refusal)) }

func refusedAs(err error, code contracts.Code) bool {
	no, refused := errors.AsType[*contracts.Refusal](err)
	return refused && no.Code == code
}

// explain gives any error its exit code.
func explain(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	no, refused := errors.AsType[*contracts.Refusal](err)
	switch {
	case errors.As(err, new(local.ConfigError)):
		return usage("%v", err)
	case refused && no.Code == contracts.CodeNotFound:
		return fail(exitNotFound, string(no.Code), "%s", no.Detail).try("`belay ls` lists the threads, and `belay show THREAD` what is in one.")
	case refused && no.Code == contracts.CodeDeleted:
		return fail(exitNotFound, string(no.Code), "%s", no.Detail)
	case refused && no.Code == contracts.CodeUnsaved:
		return unsaved("refused (%s): %s", no.Code, no.Detail)
	case refused && no.Code == contracts.CodeDamaged:
		return fail(exitDamaged, string(no.Code), "refused (%s): %s", no.Code, no.Detail)
	case errors.Is(err, client.ErrRewindFailed):
		return fail(exitRefused, "rewind_failed", "%v", err)
	case errors.Is(err, client.ErrOvertaken):
		return unsaved("%v", err)
	case refused:
		return fail(exitRefused, string(no.Code), "refused (%s): %s", no.Code, no.Detail)
	case errors.Is(err, client.ErrForbidden):
		return fail(exitRefused, "forbidden", "%v", err).try("If they are for another project, name it with --project or BELAY_PROJECT.")
	case errors.Is(err, nats.ErrConnectionClosed):
		return fail(exitUnreachable, "unreachable", "%v", err).try("The credentials may have been revoked: `belay doctor` checks them.")
	case errors.Is(err, local.ErrNone):
		return fail(exitUnreachable, "unreachable", "%v", err).try("Start it with `belay up`, or set NATS_URL. `belay run` needs neither.")
	case errors.Is(err, client.ErrUnavailable), errors.Is(err, client.ErrNodeAway), errors.Is(err, context.DeadlineExceeded):
		return fail(exitUnreachable, "unreachable", "%v", err)
	case errors.Is(err, context.Canceled):
		return fail(exitInterrupted, "interrupted", "interrupted")
	}
	return fail(exitError, "error", "%v", err)
}

func (a *app) report(f *failure) int {
	if a.json {
		_ = writeJSON(a.err, map[string]*failure{"error": f})
		return f.Exit
	}
	// The later lines may be an agent's stderr.
	first, rest, _ := strings.Cut(f.Detail, "\n")
	a.err.Println(screen.Red, "belay: "+first)
	a.err.Quote(screen.Plain, strings.Trim(rest, "\n"))
	if f.Hint != "" {
		a.err.Println(screen.Plain, f.Hint)
	}
	return f.Exit
}
