package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// ErrForbidden means that the connection's credentials do not allow what was asked.
var ErrForbidden = errors.New("the credentials do not allow this")

// refusals ends the calls that the server has turned down. It tells the connection,
// not the caller, who would wait for an answer until its time was up.
type refusals struct {
	// waiting maps each call's cancel function to the beginnings of its subjects.
	waiting sync.Map
}

func (r *refusals) hear(_ *nats.Conn, _ *nats.Subscription, err error) {
	_, rest, _ := strings.Cut(err.Error(), ` to "`)
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return // Watch mends what a slow reader misses, so that is nothing to print.
	}
	subject, _, _ := strings.Cut(rest, `"`)
	for cancel, prefixes := range r.waiting.Range {
		if slices.ContainsFunc(prefixes.([]string), func(prefix string) bool { return strings.HasPrefix(subject, prefix) }) {
			(*cancel.(*context.CancelCauseFunc))(fmt.Errorf("%w (%s): use those of a role that does, in this project", ErrForbidden, subject))
		}
	}
}

// guard returns a context that ends if a subject with one of the prefixes is forbidden, and
// a function to defer, which then makes that the call's error.
func (r *refusals) guard(ctx context.Context, prefixes ...string) (context.Context, func(*error)) {
	ctx, cancel := context.WithCancelCause(ctx)
	r.waiting.Store(&cancel, prefixes)
	return ctx, func(err *error) {
		if cause := context.Cause(ctx); *err != nil && errors.Is(cause, ErrForbidden) {
			*err = cause
		}
		r.waiting.Delete(&cancel)
		cancel(nil)
	}
}
