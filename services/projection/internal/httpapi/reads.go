package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/model"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

// projectRead is a query of the projection's database.
type projectRead[Q, A any] func(model.Reader, context.Context, string, Q) (A, error)

// fresh makes a read see every commit that was stored before the request.
func fresh[Q, A any](read projectRead[Q, A]) func(context.Context, *call, Q) (A, error) {
	return func(ctx context.Context, c *call, query Q) (answer A, err error) {
		if err := c.models.CatchUp(ctx); err != nil {
			return answer, err
		}
		return read(c.models, ctx, c.ref.Project, query)
	}
}

type replicaStatus struct {
	Name string `json:"name"`
	// Roles is by project, with "*" for all.
	Roles    map[string]string `json:"roles"`
	Progress model.Progress    `json:"progress"`
	Store    storeStatus       `json:"store"`
}

type storeStatus struct {
	// Writable is set if dispatch has just found that every stream takes writes.
	Writable bool `json:"writable"`
	// Problem and Remedy are there if it is not writable, or is so full that new work is refused.
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
}

func tryStore(ctx context.Context, b *bus.Bus) storeStatus {
	switch health, err := bus.AskHealth(ctx, b.Conn); {
	case err != nil:
		return storeStatus{
			Problem: "dispatch, which tries the writes, does not answer",
			Remedy:  "check that NATS and the dispatch service run",
		}
	case health.Problem == "" && health.Usage.Past(bus.WorkMark):
		problem := "the store is nearly full, " + health.Usage.String()
		return storeStatus{Writable: true, Problem: problem, Remedy: health.Usage.Remedy()}
	default:
		return storeStatus{Writable: health.Problem == "", Problem: health.Problem, Remedy: health.Remedy}
	}
}

// status does not catch up, so that it answers on a replica that lags.
func status(ctx context.Context, c *call, _ none) (replicaStatus, error) {
	roles := map[string]string{}
	for project, role := range c.who.Roles {
		roles[project] = role.String()
	}
	return replicaStatus{Name: c.who.Name, Roles: roles, Progress: c.models.Progress(), Store: tryStore(ctx, c.bus)}, nil
}

type projectList struct {
	Projects []string `json:"projects"`
}

func projects(ctx context.Context, c *call, _ none) (projectList, error) {
	if err := c.models.CatchUp(ctx); err != nil {
		return projectList{}, err
	}
	existing, err := c.models.Projects(ctx)
	return projectList{Projects: append([]string{}, c.who.Projects(existing)...)}, err
}

type nodeList struct {
	Nodes []client.Node `json:"nodes"`
}

// nodes is for everyone, as a node's record names no project and no thread.
func nodes(ctx context.Context, c *call, _ none) (nodeList, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	all, err := c.client.Nodes(ctx)
	return nodeList{Nodes: all}, err
}

func grants(ctx context.Context, c *call, query contracts.GrantsQuery) (contracts.GrantPage, error) {
	return c.client.Grants(ctx, query)
}

func policy(ctx context.Context, c *call, _ none) (contracts.PolicyStatus, error) {
	return c.client.Policy(ctx)
}

type threadQuery struct {
	Child string `json:"child,omitempty"`
}

func thread(ctx context.Context, c *call, query threadQuery) (state contracts.Thread, err error) {
	if err := c.models.CatchUp(ctx); err != nil {
		return state, err
	}
	if state, err = c.models.Thread(ctx, c.ref, query.Child); err == nil {
		relay.AddAbsences(ctx, c.bus.Conn, &state)
	}
	return state, err
}

func outcome(ctx context.Context, c *call, query contracts.OutcomeQuery) (contracts.Outcome, error) {
	return c.client.Outcome(ctx, c.ref.Thread, query)
}

func threadSchedules(ctx context.Context, c *call, _ none) (contracts.ScheduleList, error) {
	return c.client.Schedules(ctx, c.ref.Thread)
}

const (
	// headerLastEvent resumes a stream after that seq, on any replica, with no gap and no repeat. It wins over `after`.
	headerLastEvent = "Last-Event-ID"
	// keepAlive is how often a quiet stream gets a comment. It is well under
	// the minute after which proxies close a quiet connection.
	keepAlive = 15 * time.Second
)

func (c *call) wantsStream() bool {
	return strings.Contains(strings.ToLower(strings.Join(c.r.Header.Values("Accept"), ",")), mediaStream)
}

func events(ctx context.Context, c *call, query contracts.EventsQuery) error {
	streams := c.wantsStream()
	if streams {
		if query.Limit != 0 {
			return contracts.Refuse(contracts.CodeInvalid, "a stream has no limit: leave it out, or accept %s", mediaJSON)
		}
		// The header wins, as a browser that reconnects keeps the first URL.
		if no := set(reflect.ValueOf(&query.After).Elem(), headerLastEvent, c.r.Header.Get(headerLastEvent)); no != nil {
			return no
		}
		query.Limit = 1 // The page only shows that the thread exists, while a status can still say so.
	}
	if err := c.models.CatchUp(ctx); err != nil {
		return err
	}
	page, err := c.models.Events(ctx, c.ref, query)
	switch {
	case err != nil:
		return err
	case !streams:
		return c.reply(http.StatusOK, mediaJSON, page)
	}
	c.stream(ctx, query.After)
	return nil
}

// stream sends events until ctx ends, the client stops reading, or the model fails.
//
// With `Accept: text/event-stream`, `events` sends each event as JSON, with its `seq` as the id. If the replica
// cannot go on, or the thread is deleted, it sends an event named `problem` and ends the stream. A client can
// always come back with the last id that it got.
func (c *call) stream(ctx context.Context, after uint64) {
	c.w.Header().Set("Content-Type", mediaStream)
	c.w.Header().Set("X-Accel-Buffering", "no")
	ctx, cancel := context.WithCancel(ctx)
	var writing sync.Mutex
	send := func(part []byte) {
		writing.Lock()
		defer writing.Unlock()
		if _, err := c.Write(part); err != nil {
			cancel()
		}
	}
	send([]byte("retry: 1000\n\n"))

	quiet := time.NewTicker(keepAlive)
	defer quiet.Stop()
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer cancel()
	keeper.Go(func() {
		for {
			select {
			case <-quiet.C:
				send([]byte(": keep-alive\n\n"))
			case <-ctx.Done():
				return
			}
		}
	})
	// Nothing is read ahead, so a client that stalls holds only the batch that is being sent.
	for batch, err := range c.models.Follow(ctx, c.ref, after) {
		var part []byte
		if err == nil {
			part, err = asStream(batch)
		}
		if err != nil {
			text, _ := contracts.JSON.Marshal(c.problemOf(err)) // A problem always encodes.
			send(fmt.Appendf(nil, "event: problem\ndata: %s\n\n", text))
			return
		}
		send(part)
		quiet.Reset(keepAlive)
	}
}

func asStream(events []contracts.Event) (part []byte, err error) {
	for _, event := range events {
		text, err := contracts.JSON.Marshal(event) // JSON has no raw line breaks, so it is one field.
		if err != nil {
			return nil, err
		}
		part = fmt.Appendf(part, "id: %d\ndata: %s\n\n", event.Seq, text)
	}
	return part, nil
}
