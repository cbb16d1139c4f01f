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
	"github.com/nats-io/nats.go/micro"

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

// Get returns a thread's state, as of the last commit.
func (c *Client) Get(ctx context.Context, thread string) (contracts.Thread, error) {
	return aboutThread[contracts.Thread](ctx, c, thread, contracts.VerbGet, struct{}{})
}

// GetChild is Get for one of the thread's children, or for the root if child is empty.
func (c *Client) GetChild(ctx context.Context, thread, child string) (contracts.Thread, error) {
	return aboutThread[contracts.Thread](ctx, c, thread, contracts.VerbGet, contracts.Header{Child: child})
}

// Schedules returns the thread's schedules that have yet to fire.
func (c *Client) Schedules(ctx context.Context, thread string) (contracts.ScheduleList, error) {
	return aboutThread[contracts.ScheduleList](ctx, c, thread, contracts.VerbSchedules, struct{}{})
}

// Events returns a page of a thread's events.
func (c *Client) Events(ctx context.Context, thread string, q contracts.EventsQuery) (contracts.EventPage, error) {
	return aboutThread[contracts.EventPage](ctx, c, thread, contracts.VerbEvents, q)
}

// Outcome says how far a message has got. Await waits for its end.
func (c *Client) Outcome(ctx context.Context, thread string, q contracts.OutcomeQuery) (contracts.Outcome, error) {
	return aboutThread[contracts.Outcome](ctx, c, thread, contracts.VerbOutcome, q)
}

// Threads returns a page of the project's threads.
func (c *Client) Threads(ctx context.Context, q contracts.ThreadsQuery) (contracts.ThreadPage, error) {
	return aboutProject[contracts.ThreadPage](ctx, c, "projection", contracts.VerbThreads, q)
}

// Requests returns a page of the project's open requests.
func (c *Client) Requests(ctx context.Context, q contracts.ListQuery) (contracts.RequestPage, error) {
	return aboutProject[contracts.RequestPage](ctx, c, "projection", contracts.VerbRequests, q)
}

// ProjectSchedules returns a page of the schedules of all the project's threads.
func (c *Client) ProjectSchedules(ctx context.Context, q contracts.ListQuery) (contracts.SchedulePage, error) {
	return aboutProject[contracts.SchedulePage](ctx, c, "projection", contracts.VerbSchedules, q)
}

// Search returns a page of the places in the project's conversations that have all the words.
func (c *Client) Search(ctx context.Context, q contracts.SearchQuery) (contracts.SearchPage, error) {
	return aboutProject[contracts.SearchPage](ctx, c, "projection", contracts.VerbSearch, q)
}

// Usage sums up what the project's agents have reported.
func (c *Client) Usage(ctx context.Context, q contracts.UsageQuery) (contracts.ProjectUsage, error) {
	return aboutProject[contracts.ProjectUsage](ctx, c, "projection", contracts.VerbUsage, q)
}

// Audit returns a page of the project's settled requests.
func (c *Client) Audit(ctx context.Context, q contracts.AuditQuery) (contracts.AuditPage, error) {
	return aboutProject[contracts.AuditPage](ctx, c, "projection", contracts.VerbAudit, q)
}

// Grants returns a page of the project's remembered decisions.
func (c *Client) Grants(ctx context.Context, q contracts.GrantsQuery) (contracts.GrantPage, error) {
	return aboutProject[contracts.GrantPage](ctx, c, "approval", contracts.VerbGrants, q)
}

// Revoke ends a grant, and returns it as it is then.
func (c *Client) Revoke(ctx context.Context, r contracts.Revocation) (contracts.Grant, error) {
	return aboutProject[contracts.Grant](ctx, c, "approval", contracts.VerbRevoke, r)
}

// Policy returns the state of the rules in one replica of the approval service.
func (c *Client) Policy(ctx context.Context) (contracts.PolicyStatus, error) {
	return aboutProject[contracts.PolicyStatus](ctx, c, "approval", contracts.VerbPolicy, struct{}{})
}

func aboutProject[T any](ctx context.Context, c *Client, service string, verb contracts.Verb, query any) (T, error) {
	return ask[T](ctx, c, service, contracts.ProjectSubject(c.project, verb), query)
}

func aboutThread[T any](ctx context.Context, c *Client, thread string, verb contracts.Verb, query any) (T, error) {
	ref, err := c.ref(thread)
	if err != nil {
		return *new(T), err
	}
	return ask[T](ctx, c, "dispatch", contracts.APISubject(ref, verb), query)
}

// inquire repeats a query until it has an answer, and takes the first. A replica
// that is frozen or cut off keeps getting its share of the queue group's requests
// for minutes, so each repeat is a new chance to reach another.
func (c *Client) inquire(ctx context.Context, query *nats.Msg) (*nats.Msg, error) {
	const again = 300 * time.Millisecond
	answers, err := c.conn.SubscribeSync(c.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = answers.Unsubscribe() }()
	query.Reply = answers.Subject
	for {
		if waiting, _, _ := answers.Pending(); waiting <= 0 {
			if err := c.conn.PublishMsg(query); err != nil {
				return nil, err
			}
		}
		wait, cancel := context.WithTimeout(ctx, again)
		answer, err := answers.NextMsgWithContext(wait)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return answer, err
		}
		query.Header.Set(contracts.HeaderRepeat, "true")
		// On a slow link the answer may be under way, and a round trip ends after it.
		_ = c.conn.FlushWithContext(ctx)
	}
}

func ask[T any](ctx context.Context, c *Client, service, subject string, query any) (answer T, err error) {
	msg, err := bus.Message(subject, query)
	if err != nil {
		return answer, err
	}
	ctx, explain := c.refusals.guard(ctx, subject)
	defer explain(&err)
	try, cancel := context.WithTimeout(ctx, 2*times.Exchange)
	defer cancel()
	request := c.inquire
	if strings.HasSuffix(subject, "."+string(contracts.VerbRevoke)) { // It is the one that changes something.
		request = c.conn.RequestMsgWithContext
	}
	reply, err := request(try, msg)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return answer, fmt.Errorf("%w: check that the %s service runs", ErrUnavailable, service)
	case err != nil:
		return answer, err
	case reply.Header.Get(micro.ErrorCodeHeader) == "":
		err = contracts.Unmarshal(reply.Data, &answer)
		return answer, err
	}
	var refusal contracts.Receipt
	if err := contracts.Unmarshal(reply.Data, &refusal); err != nil {
		return answer, err
	}
	return answer, &contracts.Refusal{Code: refusal.Code, Detail: refusal.Detail}
}
