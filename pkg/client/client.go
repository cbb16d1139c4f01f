// Package client talks to Belay over NATS. The belay command is built on it.
//
//	c, err := client.Connect(url, "web")
//	receipt, err := c.Do(ctx, "fix-tests", &contracts.Send{
//		Text:  "fix the tests",
//		Setup: contracts.Setup{Agent: "codex"},
//	})
//	outcome, err := c.Await(ctx, "fix-tests", contracts.OutcomeQuery{Message: receipt.Message})
//
// Follow yields the events on the way there, and Watch those of a whole thread.
// When Belay turns something down, the error is a *contracts.Refusal.
package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

var (
	// ErrUnavailable means that the service which would answer is not running.
	ErrUnavailable = errors.New("no answer from Belay")
	// ErrUndecided means that a command is stored, and will be decided when
	// dispatch gets to it. Sending it again with its id fetches the receipt.
	ErrUndecided = errors.New("the command is stored, but dispatch has not decided it yet")
)

// Client works on one project. It is safe for concurrent use.
type Client struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	project string
	// refusals hears of none unless Connect made the connection.
	refusals *refusals
}

// Connect opens a connection whose replies come to the project's own inboxes.
// It reconnects for as long as it is open.
func Connect(url, project string, opts ...nats.Option) (*Client, error) {
	if no := contracts.CheckName("project", project); no != nil {
		return nil, no
	}
	refused := new(refusals)
	conn, err := nats.Connect(url, append([]nats.Option{
		nats.CustomInboxPrefix(contracts.ReplyPrefix(project)),
		nats.MaxReconnects(-1),
		nats.ErrorHandler(refused.hear),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	return &Client{conn: conn, js: js, project: project, refusals: refused}, err
}

// New returns a client that uses an open connection.
func New(conn *nats.Conn, project string) (*Client, error) {
	if no := contracts.CheckName("project", project); no != nil {
		return nil, no
	}
	js, err := jetstream.New(conn)
	return &Client{conn: conn, js: js, project: project, refusals: new(refusals)}, err
}

// Conn returns the connection.
func (c *Client) Conn() *nats.Conn { return c.conn }

// Close closes the connection.
func (c *Client) Close() { c.conn.Close() }

// Project returns the project that the client works on.
func (c *Client) Project() string { return c.project }

func (c *Client) ref(thread string) (contracts.Ref, error) {
	ref := contracts.Ref{Project: c.project, Thread: thread}
	if no := ref.Check(); no != nil {
		return ref, no
	}
	return ref, nil
}

func refusedAs(err error, code contracts.Code) bool {
	no, refused := errors.AsType[*contracts.Refusal](err)
	return refused && no.Code == code
}

// isOutage reports whether a query may succeed if it is only asked again.
func isOutage(err error) bool {
	return errors.Is(err, ErrUnavailable) || refusedAs(err, contracts.CodeBusy)
}

// ErrForbidden means that the connection's credentials do not allow what was asked.
var ErrForbidden = errors.New("the credentials do not allow this")

// refusals ends the calls that the server has turned down. It tells the connection,
// not the caller, who would wait for an answer until its time was up.
type refusals struct {
	// waiting maps each call's cancel function to the beginnings of its subjects.
	waiting sync.Map
}

func (r *refusals) hear(_ *nats.Conn, _ *nats.Subscription, err error) {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return // Watch mends what a slow reader misses, so that is nothing to print.
	}
	_, rest, _ := strings.Cut(err.Error(), ` to "`)
	subject, _, _ := strings.Cut(rest, `"`)
	forbidden := fmt.Errorf("%w (%s): use those of a role that does, in this project", ErrForbidden, subject)
	begins := func(prefix string) bool { return strings.HasPrefix(subject, prefix) }
	for cancel, prefixes := range r.waiting.Range {
		if slices.ContainsFunc(prefixes.([]string), begins) {
			(*cancel.(*context.CancelCauseFunc))(forbidden)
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
