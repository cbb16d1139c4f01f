// Package httpapi serves /v1: Belay's commands and queries over HTTP. One table
// of routes makes both the handler and its OpenAPI document.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/model"
)

type api struct {
	models model.Reader
	bus    *bus.Bus
	pools  admission.Pools
	log    *slog.Logger
}

// call is a request that has been let in.
type call struct {
	*api
	w   http.ResponseWriter
	r   *http.Request
	who access.Principal
	ref contracts.Ref
	// client works on the path's project, or else on the default one.
	client *client.Client
}

// New returns the handler for /v1. It expects a principal in each request's context.
//
// Each replica of projection serves every route, and catches up before it answers. So once you have a receipt,
// you can read that write on any of them, and one that is too far behind answers 503. Query parameters have the
// names of the JSON fields, and an unknown one is an error. For the next page, pass `next` as `cursor`.
//
// While dispatch is down, a thread lacks `waits_for` and its folders' `away`, and its `schedules`, `changes`,
// `diff` and `export` are 503. `grants`, `revoke` and `policy` need the approval service, and `diff` and `export`
// need git on the replica's machine.
func New(models model.Reader, b *bus.Bus, pools admission.Pools, log *slog.Logger) http.Handler {
	a := &api{models: models, bus: b, pools: pools, log: log}
	paths := map[string]map[string]route{}
	for _, r := range routes() {
		if paths[r.path] == nil {
			paths[r.path] = map[string]route{}
		}
		paths[r.path][r.method] = r
	}
	mux := http.NewServeMux()
	for path, methods := range paths {
		mux.Handle(path, a.handler(func(ctx context.Context, c *call) error { return c.serve(ctx, methods) }))
	}
	mux.Handle(threadPath+"/{verb}", a.handler(func(_ context.Context, c *call) error {
		return contracts.Refuse(contracts.CodeNotFound,
			"a thread has no %q: GET events, outcome, schedules, changes, diff or export, or POST attachments or one of %v",
			contracts.Abridge(c.r.PathValue("verb"), contracts.MaxName), contracts.CommandVerbs())
	}))
	mux.Handle("/", a.handler(func(_ context.Context, c *call) error {
		return contracts.Refuse(contracts.CodeNotFound, "there is no route %q: /v1/openapi.json lists those that there are",
			contracts.Abridge(c.r.URL.Path, contracts.MaxLabel))
	}))
	return mux
}

func (a *api) handler(serve func(context.Context, *call) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		c := &call{api: a, w: w, r: r, who: access.From(r.Context())}
		c.ref = contracts.Ref{Project: r.PathValue("project"), Thread: r.PathValue("thread")}
		if err := serve(r.Context(), c); err != nil {
			c.fail(err)
		}
	}
}

func (c *call) serve(ctx context.Context, methods map[string]route) (err error) {
	r, ok := methods[c.r.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		c.w.Header().Set("Allow", allowed)
		return contracts.Refuse(codeMethod, "this route does not take %s: use %s",
			contracts.Abridge(c.r.Method, contracts.MaxName), allowed)
	}
	project := contracts.DefaultProject
	if c.ref.Project != "" {
		if no := c.admit(r.role); no != nil {
			return no
		}
		project = c.ref.Project
	}
	if c.client, err = client.New(c.bus.Conn, project); err != nil {
		return err
	}
	if pool, n := c.slotsFor(r); pool != nil {
		release, err := pool.Take(ctx, n)
		if err != nil {
			return err
		}
		defer release()
	}
	return r.serve(ctx, c)
}

// slotsFor returns no pool for status, which must always answer, and for the routes that
// get their slot from relay.Git.
func (c *call) slotsFor(r route) (_ *admission.Pool, n int) {
	switch bytes := reflect.TypeFor[file](); {
	case r.id == "status", r.id == "diff", r.id == "export":
		return nil, 0
	case r.id == string(contracts.VerbStop), r.id == string(contracts.VerbAnswer):
		return c.pools.Urgent, 1
	case r.body == bytes && c.r.ContentLength < 0:
		return c.pools.Uploads, contracts.MaxAttachment
	case r.body == bytes:
		const least = 1 << 20 // So their number is bounded too.
		return c.pools.Uploads, int(min(max(c.r.ContentLength, least), contracts.MaxAttachment))
	case r.body != nil:
		return c.pools.Commands, 1
	case r.answer == bytes:
		return c.pools.Downloads, 1
	case r.verb == contracts.VerbEvents && c.wantsStream():
		return c.pools.Streams, 1
	default:
		return c.pools.Reads, 1
	}
}

// admit looks nothing up, so its answer cannot tell whether a project exists.
func (c *call) admit(needs access.Role) *contracts.Refusal {
	if no := contracts.CheckName("project", c.ref.Project); no != nil {
		return no
	}
	switch has := c.who.Role(c.ref.Project); {
	case has == access.Nobody:
		return contracts.Refuse(contracts.CodeNotFound, "you have no such project: /v1/projects lists yours")
	case has < needs:
		return contracts.Refuse(codeForbidden,
			"this takes the role %s in project %s, and yours is %s: ask the operator for it", needs, c.ref.Project, has)
	case c.ref.Thread != "":
		return c.ref.Check()
	}
	return nil
}

func (c *call) reply(status int, mediaType string, body any) error {
	text, err := contracts.JSON.Marshal(body)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", mediaType)
	c.w.WriteHeader(status)
	_, _ = c.Write(append(text, '\n')) // If it fails, no one is left to tell.
	return nil
}

// Write sends a part of the answer at once.
func (c *call) Write(part []byte) (int, error) {
	n, err := c.w.Write(part)
	if err == nil {
		err = http.NewResponseController(c.w).Flush()
	}
	return n, err
}

// The codes that only HTTP has.
const (
	// codeForbidden says that your role is too low. A project in which you have none is `not_found`, whether
	// it exists or not.
	codeForbidden contracts.Code = "forbidden"
	// codeMethod says that the route does not take the method.
	codeMethod contracts.Code = "method_not_allowed"
	// codeUnavailable says that a service does not answer. If the problem has an `id`, the command may have been
	// stored: keep that key.
	codeUnavailable contracts.Code = "unavailable"
	// codeInternal says that the service's log has the cause.
	codeInternal contracts.Code = "internal"
)

// statuses lacks the codes that are about a thread's state, such as unsaved and damaged.
// Those are conflicts.
var statuses = map[contracts.Code]int{
	contracts.CodeInvalid:     http.StatusBadRequest,
	contracts.CodeNotFound:    http.StatusNotFound,
	contracts.CodeDeleted:     http.StatusGone,
	contracts.CodeTooLarge:    http.StatusRequestEntityTooLarge,
	contracts.CodeIDConflict:  http.StatusUnprocessableEntity,
	contracts.CodeUnsupported: http.StatusUnprocessableEntity,
	contracts.CodeBusy:        http.StatusServiceUnavailable,
	codeForbidden:             http.StatusForbidden,
	codeMethod:                http.StatusMethodNotAllowed,
	codeUnavailable:           http.StatusServiceUnavailable,
	codeInternal:              http.StatusInternalServerError,
}

// problem is an error in the form of RFC 9457, as `application/problem+json`. A 503 comes with `Retry-After`.
type problem struct {
	Title  string         `json:"title"`
	Status int            `json:"status"`
	Code   contracts.Code `json:"code"`
	Detail string         `json:"detail"`
	// Receipt is set if a command was refused, and ID if it may have been stored.
	Receipt *contracts.Receipt `json:"receipt,omitempty"`
	ID      string             `json:"id,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

func newProblem(code contracts.Code, detail string) *problem {
	status := cmp.Or(statuses[code], http.StatusConflict)
	return &problem{Title: http.StatusText(status), Status: status, Code: code, Detail: detail}
}

func refused(receipt contracts.Receipt) *problem {
	p := newProblem(receipt.Code, receipt.Detail)
	p.Receipt = &receipt
	return p
}

func (c *call) problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if no, ok := errors.AsType[*contracts.Refusal](err); ok {
		return newProblem(no.Code, no.Detail)
	}
	switch {
	case errors.Is(err, client.ErrUnavailable):
		return newProblem(codeUnavailable, err.Error())
	case errors.Is(err, context.DeadlineExceeded), c.r.Context().Err() != nil, !c.bus.Conn.IsConnected():
		return newProblem(codeUnavailable, "this replica is shutting down, or has no answer from NATS: try again shortly")
	}
	c.log.Error("an HTTP request failed", "route", c.r.Pattern, "error", err)
	return newProblem(codeInternal, "the request failed: the log of the projection service says why")
}

func (c *call) fail(err error) {
	p := c.problemOf(err)
	if p.Status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	_ = c.reply(p.Status, mediaProblem, p) // A problem always encodes.
}
