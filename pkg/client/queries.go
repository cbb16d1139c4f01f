package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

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
