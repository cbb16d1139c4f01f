package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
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

// Threads returns a page of the project's threads.
func (c *Client) Threads(ctx context.Context, q contracts.ThreadsQuery) (contracts.ThreadPage, error) {
	return ask[contracts.ThreadPage](ctx, c, "projection", contracts.ProjectSubject(c.project, contracts.VerbThreads), q)
}

// Requests returns a page of the project's open requests.
func (c *Client) Requests(ctx context.Context, q contracts.ListQuery) (contracts.RequestPage, error) {
	return ask[contracts.RequestPage](ctx, c, "projection", contracts.ProjectSubject(c.project, contracts.VerbRequests), q)
}

// ProjectSchedules returns a page of the schedules of all the project's threads.
func (c *Client) ProjectSchedules(ctx context.Context, q contracts.ListQuery) (contracts.SchedulePage, error) {
	return ask[contracts.SchedulePage](ctx, c, "projection", contracts.ProjectSubject(c.project, contracts.VerbSchedules), q)
}

func aboutThread[T any](ctx context.Context, c *Client, thread string, verb contracts.Verb, query any) (answer T, err error) {
	ref, err := c.ref(thread)
	if err != nil {
		return answer, err
	}
	return ask[T](ctx, c, "dispatch", contracts.APISubject(ref, verb), query)
}

func ask[T any](ctx context.Context, c *Client, service, subject string, query any) (answer T, err error) {
	msg, err := bus.Message(subject, query)
	if err != nil {
		return answer, err
	}
	try, cancel := context.WithTimeout(ctx, 2*bus.Timeout)
	defer cancel()
	reply, err := c.conn.RequestMsgWithContext(try, msg)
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
