// Package api answers request and reply subjects, as a NATS micro service.
package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

const (
	// concurrency bounds the queries that one replica works on at a time.
	concurrency = 64
	// WaitingBytes is the memory for the queries that wait for their turn, and again for the commands.
	WaitingBytes = 32 << 20
	// VerbBytes is the part that one verb of one thread may take.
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
func Serve(ctx context.Context, conn *nats.Conn, log *slog.Logger, name string, ready func(), endpoints ...Endpoint) error {
	s := server{conn: conn, log: log, queries: newQueries()}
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
	service, err := micro.AddService(s.conn, micro.Config{Name: name, Version: "1.0.0", DoneHandler: func(micro.Service) { stopped() }})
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
		s.queries.add(ctx, call, repeat, func() { s.answer(ctx, e, call) }, func(no *contracts.Refusal) { s.refuse(call, no) })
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
		s.refuse(call, contracts.Refuse(contracts.CodeTooLarge, "the answer is past the server's max_payload: ask in MessagePack, which is smaller"))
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
	call := Call{Verb: contracts.Verb(tokens[len(tokens)-1]), Body: r.Data(), Reply: r.Reply(), Room: int(maxPayload) - headroom}
	call.Project = tokens[2]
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
