// Package httpapi serves /v1: Belay's commands and queries over HTTP. One table
// of routes makes both the handler and its OpenAPI document.
package httpapi

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/seats"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/model"
)

type api struct {
	models model.Reader
	bus    *bus.Bus
	pools  seats.Pools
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
func New(models model.Reader, b *bus.Bus, pools seats.Pools, log *slog.Logger) http.Handler {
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
		return contracts.Refuse(contracts.CodeNotFound, "a thread has no %q: GET events, schedules, changes, diff or export, or POST attachments or one of %v",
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
		return contracts.Refuse(codeMethod, "this route does not take %s: use %s", contracts.Abridge(c.r.Method, contracts.MaxName), allowed)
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
	if pool, n := c.seatsFor(r); pool != nil {
		leave, err := pool.Take(ctx, n)
		if err != nil {
			return err
		}
		defer leave()
	}
	return r.serve(ctx, c)
}

// seatsFor returns no pool for status, which must always answer, and for the routes that
// get their seat from relay.Git.
func (c *call) seatsFor(r route) (_ *seats.Pool, n int) {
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
	case r.streams && c.wantsStream():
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
		return contracts.Refuse(codeForbidden, "this takes the role %s in project %s, and yours is %s: ask the operator for it",
			needs, c.ref.Project, has)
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
