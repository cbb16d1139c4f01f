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
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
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

// NewID returns a random id that also serves as a thread's name.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Do stores a command and waits for its receipt. It gives the command an id if it
// has none, and repeats it while no receipt comes, which the id makes safe.
//
// A refused command returns its receipt and the refusal. If ctx ends after the
// command was stored, the error is ErrUndecided.
func (c *Client) Do(ctx context.Context, thread string, cmd contracts.Command) (_ contracts.Receipt, err error) {
	msg, err := c.command(thread, cmd)
	if no, refused := errors.AsType[*contracts.Refusal](err); refused {
		return no.Receipt(cmd.Head().ID), no
	}
	if err != nil {
		return contracts.Receipt{}, err
	}
	ctx, explain := c.refusals.guard(ctx, msg.Subject)
	defer explain(&err)
	replies := make(chan *nats.Msg, 1)
	sub, err := c.conn.ChanSubscribe(c.conn.NewInbox(), replies)
	if err != nil {
		return contracts.Receipt{}, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	msg.Header.Set(contracts.HeaderReplyTo, sub.Subject)
	if traceparent, ok := ctx.Value(traceKey{}).(string); ok {
		msg.Header.Set(contracts.HeaderTraceparent, traceparent)
	}

	receipt, stored := contracts.Receipt{ID: cmd.Head().ID}, false
	for patience := time.Second; ; patience = min(2*patience, time.Minute) {
		try, cancel := context.WithTimeout(ctx, times.Exchange)
		_, err := c.js.PublishMsg(try, msg)
		cancel()
		stored = stored || err == nil
		if !stored && !errors.Is(err, context.DeadlineExceeded) {
			return receipt, notStored(err)
		}
		select {
		case reply := <-replies:
			if err := contracts.Unmarshal(reply.Data, &receipt); err != nil {
				return receipt, err
			}
			return receipt, receipt.Err()
		case <-time.After(patience):
		case <-ctx.Done():
			if !stored {
				return receipt, notStored(err)
			}
			return receipt, fmt.Errorf("%w (%w)", ErrUndecided, ctx.Err())
		}
	}
}

func (c *Client) command(thread string, cmd contracts.Command) (*nats.Msg, error) {
	if cmd.Head().ID == "" {
		cmd.Head().ID = NewID()
	}
	ref, err := c.ref(thread)
	if err != nil {
		return nil, err
	}
	msg, err := bus.Message(contracts.CommandSubject(ref, cmd.Verb()), cmd)
	if err != nil {
		return nil, err
	}
	// A body past the server's limit would never reach dispatch to be refused.
	if _, no := contracts.ParseCommand(cmd.Verb(), msg.Data); no != nil {
		return nil, no
	}
	return msg, nil
}

func notStored(err error) error {
	switch {
	case bus.IsSubjectFull(err):
		return bus.BacklogFull()
	case bus.IsStoreFull(err):
		return bus.StoreFull()
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		return fmt.Errorf("%w: the server has no stream %s yet: start a Belay service against it",
			ErrUnavailable, contracts.StreamInbox)
	}
	return fmt.Errorf("the command may not have been stored; send it again with the same id: %w", err)
}

type traceKey struct{}

// WithTraceparent returns a context whose commands belong to a W3C trace. A value
// that is not valid is ignored.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	if valid := contracts.Traceparent(traceparent); valid != "" {
		return context.WithValue(ctx, traceKey{}, valid)
	}
	return ctx
}
