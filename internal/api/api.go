// Package api answers request and reply subjects, as a NATS micro service.
package api

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

const (
	// concurrency is the number of queries that a replica works on at a time.
	concurrency = 64
	// queryTimeout is how long a query waits for its turn. Past it: `busy`.
	queryTimeout = 2 * time.Second
	// callBytes is what a query takes besides its body.
	callBytes = 4 << 10
	// WaitingBytes is the memory for the queries that wait for their turn on a replica. Dispatch has as much for
	// the commands that wait behind others of their verb and thread, and again for those that do not. Past it: `busy`.
	WaitingBytes = 32 << 20
	// VerbBytes is the part of that which the commands of one verb and thread may take. Past it: `busy`.
	VerbBytes = 8 << 20
)

// Call is one request.
type Call struct {
	// Ref has no Thread if the request is about a project.
	contracts.Ref
	Verb  contracts.Verb
	Body  []byte
	Reply string
	// Traceparent is empty unless the request has a valid one.
	Traceparent string
	// Room is the size that an answer may have.
	Room int
}

// Size returns the size of v in the encoding of the answer.
func (c Call) Size(v any) int {
	body, _ := contracts.EncodingOf(c.Body).Marshal(v) // An error shows when the answer is sent.
	return len(body)
}

// Handler returns the answer, or nil if someone else will send it. An error that
// is no *contracts.Refusal is logged, and answered as busy.
type Handler func(ctx context.Context, call Call) (any, error)

// Endpoint serves the subjects belay.api.*.*.VERB or belay.project.*.VERB.
type Endpoint struct {
	Name    string
	Subject string
	Handle  Handler
	// AtOnce picks the calls for which Handle never waits. They are handled as they arrive, in order.
	AtOnce func(Call) bool

	queue string
}

// Serve answers on the endpoints until ctx ends. It calls ready once they listen.
func Serve(
	ctx context.Context, conn *nats.Conn, log *slog.Logger, name string, ready func(), endpoints ...Endpoint,
) error {
	waiting := &queries{room: semaphore.NewWeighted(WaitingBytes), slots: semaphore.NewWeighted(concurrency)}
	s := server{conn: conn, log: log, queries: waiting}
	ready = sync.OnceFunc(ready)
	// A micro service stops itself when a flood overruns a subscription.
	for ctx.Err() == nil {
		if err := s.serve(ctx, name, ready, endpoints); err != nil {
			return err
		}
	}
	s.queries.wait()
	return nil
}

type server struct {
	conn    *nats.Conn
	log     *slog.Logger
	queries *queries
}

func (s server) serve(ctx context.Context, name string, ready func(), endpoints []Endpoint) error {
	running, stopped := context.WithCancel(ctx)
	defer stopped()
	config := micro.Config{Name: name, Version: "1.0.0", DoneHandler: func(micro.Service) { stopped() }}
	service, err := micro.AddService(s.conn, config)
	if err != nil {
		return err
	}
	defer func() { _ = service.Stop() }() // It only fails if the connection is gone.
	for _, e := range endpoints {
		handler := micro.HandlerFunc(func(r micro.Request) { s.take(ctx, e, r) })
		queue := micro.WithEndpointQueueGroup(cmp.Or(e.queue, micro.DefaultQueueGroup))
		if err := service.AddEndpoint(e.Name, handler, micro.WithEndpointSubject(e.Subject), queue); err != nil {
			return err
		}
	}
	_ = s.conn.Flush() // Without a connection, they will listen once there is one.
	ready()
	<-running.Done()
	return nil
}

func (s server) take(ctx context.Context, e Endpoint, r micro.Request) {
	call, no := parse(r, s.conn.MaxPayload())
	switch {
	case !contracts.MayReply(call.Project, call.Reply):
		s.log.Warn("a request was dropped: its reply subject is no inbox", "subject", r.Subject())
	case no != nil:
		s.refuse(call, no)
	case e.AtOnce != nil && e.AtOnce(call):
		s.answer(ctx, e, call)
	default:
		repeat := r.Headers().Get(contracts.HeaderRepeat) != ""
		s.queries.add(ctx, call, repeat, func() { s.answer(ctx, e, call) }, func() { s.refuse(call, errOverloaded) })
	}
}

// answer publishes the reply itself, because a micro.Request must not be used
// once its handler has returned.
func (s server) answer(ctx context.Context, e Endpoint, call Call) {
	answer, err := e.Handle(ctx, call)
	if err == nil && answer != nil {
		var body []byte
		if body, err = contracts.EncodingOf(call.Body).Marshal(answer); err == nil {
			err = s.conn.Publish(call.Reply, body)
		}
	}
	switch no, refused := errors.AsType[*contracts.Refusal](err); {
	case refused:
		s.refuse(call, no)
	case errors.Is(err, nats.ErrMaxPayload):
		s.refuse(call, contracts.Refuse(contracts.CodeTooLarge,
			"the answer is past the server's max_payload: ask in MessagePack, which is smaller"))
	case err != nil:
		s.log.Warn("a request failed", "thread", call.Ref, "verb", call.Verb, "error", err)
		s.refuse(call, contracts.Refuse(contracts.CodeBusy, "%v: try again", err))
	}
}

func (s server) refuse(call Call, no *contracts.Refusal) { Refuse(s.conn, call.Reply, call.Body, no) }

// Refuse answers a request with a refusal that no journal has, and marks it as a service's error.
func Refuse(conn *nats.Conn, reply string, request []byte, no *contracts.Refusal) {
	body, _ := contracts.EncodingOf(request).Marshal(no.Receipt(contracts.PeekID(request))) // A receipt always encodes.
	// The detail quotes the caller's text, so it stays out of the headers.
	header := nats.Header{micro.ErrorCodeHeader: {string(no.Code)}, micro.ErrorHeader: {string(contracts.Refused)}}
	_ = conn.PublishMsg(&nats.Msg{Subject: reply, Header: header, Data: body}) // The caller times out.
}

func parse(r micro.Request, maxPayload int64) (Call, *contracts.Refusal) {
	const headroom = 4 << 10
	tokens := strings.Split(r.Subject(), ".")
	call := Call{Verb: contracts.Verb(tokens[len(tokens)-1]), Body: r.Data(), Reply: r.Reply()}
	call.Project, call.Room = tokens[2], int(maxPayload)-headroom
	call.Traceparent = contracts.Traceparent(bus.Header(nats.Header(r.Headers()), contracts.HeaderTraceparent))
	switch {
	case tokens[1] == "project":
		return call, contracts.CheckName("project", call.Project)
	case len(tokens) != 5:
		return call, contracts.Refuse(contracts.CodeInvalid,
			"%q is not belay.api.<project>.<thread>.<verb>: names cannot contain dots", contracts.Abridge(r.Subject(), 512))
	}
	call.Thread = tokens[3]
	return call, call.Check()
}

var errOverloaded = contracts.Refuse(contracts.CodeBusy,
	"this replica has more queries than it can answer: ask again shortly, or add a replica")

// queries works on some at a time, and turns away what it cannot get to soon. A
// line would fill with queries whose callers have given up and asked again, and
// never get shorter.
type queries struct {
	room, slots *semaphore.Weighted
	// unanswered has the reply subjects of the queries that wait or are being answered.
	unanswered sync.Map
}

// add never blocks. It drops the repeat of a query that it has already, or a slow
// one would be slowed further by its own copies.
func (q *queries) add(ctx context.Context, call Call, repeat bool, answer, overloaded func()) {
	if _, has := q.unanswered.LoadOrStore(call.Reply, nil); has && repeat {
		return
	}
	size := int64(callBytes + len(call.Body))
	if !q.room.TryAcquire(size) {
		q.unanswered.Delete(call.Reply)
		overloaded()
		return
	}
	go func() {
		defer q.room.Release(size)
		defer q.unanswered.Delete(call.Reply)
		wait, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		if q.slots.Acquire(wait, 1) != nil {
			overloaded()
			return
		}
		defer q.slots.Release(1)
		answer()
	}()
}

// wait returns when every query has had its answer. It takes no more after that.
func (q *queries) wait() { _ = q.room.Acquire(context.Background(), WaitingBytes) }

// FormatCursor returns the cursor for an item's place in a list, which format spells for package fmt.
func FormatCursor(list contracts.Verb, format string, place ...any) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, string(list)+" "+format, place...))
}

// ParseCursor undoes FormatCursor. If text is empty, it leaves what place points to as it is.
func ParseCursor(list contracts.Verb, text, format string, place ...any) error {
	if text == "" {
		return nil
	}
	plain, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		_, err = fmt.Sscanf(string(plain), string(list)+" "+format, place...)
	}
	if err != nil {
		return BadCursor(list, text)
	}
	return nil
}

// BadCursor refuses a text that names no place in a list.
func BadCursor(list contracts.Verb, text string) error {
	return contracts.Refuse(contracts.CodeInvalid,
		`%q is no cursor for %s: give "next" from the page before, or none for the first page`,
		contracts.Abridge(text, contracts.MaxName), list)
}

// ApprovalService is the name under which the approval service must serve.
const ApprovalService = "belay-approval"

// approvalVerbs are the project's verbs that the approval service answers. Projection has the rest.
var approvalVerbs = []contracts.Verb{contracts.VerbGrants, contracts.VerbRevoke, contracts.VerbPolicy}

// ApprovalEndpoint serves one of the approval service's verbs.
func ApprovalEndpoint(verb contracts.Verb, handle Handler) Endpoint {
	// NATS joins the queue groups of one name across all subjects that match. In
	// the default group, some of these calls would go to projection alone.
	subject := contracts.ProjectSubject("*", verb)
	return Endpoint{Name: string(verb), Subject: subject, Handle: handle, queue: ApprovalService}
}

// ProjectionEndpoint passes projection's verbs to handle. It listens for every
// verb, because only a wildcard can refuse those that no one knows.
func ProjectionEndpoint(conn *nats.Conn, handle Handler) Endpoint {
	var known []string
	for _, spec := range contracts.Verbs() {
		if spec.Target == contracts.OnProject {
			known = append(known, string(spec.Verb))
		}
	}
	route := func(ctx context.Context, call Call) (any, error) {
		switch {
		case slices.Contains(approvalVerbs, call.Verb):
			return nil, refuseIfDown(ctx, conn, call.Verb)
		case slices.Contains(known, string(call.Verb)):
			return handle(ctx, call)
		}
		return nil, contracts.Refuse(contracts.CodeInvalid, "%q is no query about a project: use one of %s",
			contracts.Abridge(string(call.Verb), contracts.MaxName), strings.Join(known, ", "))
	}
	return Endpoint{Name: "project", Subject: contracts.ProjectSubject("*", "*"), Handle: route}
}

// refuseIfDown stands in for the server's "no responders", which the wildcard
// keeps the caller from getting.
func refuseIfDown(ctx context.Context, conn *nats.Conn, verb contracts.Verb) error {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	ping, err := micro.ControlSubject(micro.PingVerb, ApprovalService, "")
	if err != nil {
		return err
	}
	if _, err := conn.RequestWithContext(ctx, ping, nil); errors.Is(err, nats.ErrNoResponders) {
		return contracts.Refuse(contracts.CodeBusy,
			"no one is there to answer %s: check that the approval service runs", verb)
	}
	return nil
}
