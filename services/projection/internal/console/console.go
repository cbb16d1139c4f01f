// Package console serves the pages for people.
//
// A page is a frame around regions, and a region is a list of parts. The
// same address, asked for as an event stream, draws the page again whenever the
// rows change, and sends the parts that differ. Each connection starts
// from nothing, so a reload or another replica cannot lose or double anything.
//
// Pages only read. Their script posts commands to the HTTP API.
package console

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"hash/fnv"
	"html/template"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/services/projection/internal/access"
	"github.com/belay-run/belay/services/projection/internal/model"
)

//go:embed templates static
var files embed.FS

var templates = template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))

type console struct {
	models model.Reader
	bus    *bus.Bus
	pools  admission.Pools
	log    *slog.Logger
	fleet  *fleet
	// redrawing has a value for each live page that is being drawn.
	redrawing chan struct{}
}

// New returns the console. With oidc, its sign-in page offers the identity provider.
func New(models model.Reader, b *bus.Bus, pools admission.Pools, log *slog.Logger, oidc bool) http.Handler {
	c := &console{models: models, bus: b, pools: pools, log: log, fleet: &fleet{bus: b}}
	c.redrawing = make(chan struct{}, redrawsAtOnce)
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /signin", func(w http.ResponseWriter, r *http.Request) { c.signIn(w, r, oidc) })
	mux.HandleFunc("GET /{$}", c.home)
	mux.Handle("GET /p/{project}", c.serve(c.threads))
	mux.Handle("GET /p/{project}/new", c.serve(c.newThread))
	mux.Handle("GET /p/{project}/t/{thread}", c.serve(c.thread))
	mux.Handle("GET /p/{project}/t/{thread}/changes", c.serve(c.changes))
	mux.Handle("GET /inbox", c.serve(c.inbox))
	mux.Handle("GET /nodes", c.serve(c.nodes))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		c.fail(w, r, contracts.Refuse(contracts.CodeNotFound, "there is no such page"))
	})
	return mux
}

func (c *console) home(w http.ResponseWriter, r *http.Request) {
	projects, err := c.projects(r.Context())
	if err != nil {
		c.fail(w, r, err)
		return
	}
	http.Redirect(w, r, "/p/"+firstOf(projects), http.StatusSeeOther)
}

func firstOf(projects []string) string {
	if len(projects) == 0 || slices.Contains(projects, contracts.DefaultProject) {
		return contracts.DefaultProject
	}
	return projects[0]
}

var signInErrors = map[string]string{
	"token":  "That token is not known here. Check that you copied all of it.",
	"link":   "That link has expired. Run “belay console” for a new one.",
	"oidc":   "Your identity provider did not sign you in. Try again.",
	"groups": "None of your groups has a role in Belay. Ask an admin to add one.",
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request, oidc bool) {
	data := map[string]any{"OIDC": oidc, "Next": r.FormValue("next"), "Error": signInErrors[r.FormValue("error")]}
	c.write(w, http.StatusOK, "signin", data)
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, err error) {
	no, refused := errors.AsType[*contracts.Refusal](err)
	status, title, back := http.StatusServiceUnavailable, "Belay cannot show this now", "/"
	switch {
	case !refused:
		c.log.Warn("a page failed", "path", r.URL.Path, "error", err)
		no = contracts.Refuse(contracts.CodeBusy, "something went wrong on the server: try again shortly")
	case no.Code == contracts.CodeNotFound:
		status, title = http.StatusNotFound, "Not found"
	case no.Code == contracts.CodeDeleted:
		status, title, back = http.StatusGone, "Deleted", "/p/"+r.PathValue("project")
	case no.Code != contracts.CodeBusy:
		status, title = http.StatusBadRequest, "That address is not right"
	}
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	name := access.From(r.Context()).Name
	c.write(w, status, "failure", map[string]any{"Title": title, "Detail": no.Detail, "Back": back, "Name": name})
}

func (c *console) serve(open func(*http.Request) view) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		project, who := r.PathValue("project"), access.From(r.Context())
		if project != "" && (contracts.CheckName("project", project) != nil || who.Role(project) == access.Nobody) {
			c.fail(w, r, contracts.Refuse(contracts.CodeNotFound, "there is no such project, or you have no role in it"))
			return
		}
		// A replica that lags shows what it has, under a banner.
		_ = c.models.CatchUp(r.Context())
		pool := c.pools.Reads
		if wantsStream(r) {
			pool = c.pools.LivePages
		}
		release, err := pool.Take(r.Context(), 1)
		if err != nil {
			c.fail(w, r, err)
			return
		}
		defer release()
		draw := open(r)
		if wantsStream(r) {
			c.stream(w, r, project, draw)
		} else if p, err := c.draw(r.Context(), project, draw); err != nil {
			c.fail(w, r, err)
		} else {
			c.write(w, http.StatusOK, p.Frame, p)
		}
	}
}

func (c *console) draw(ctx context.Context, project string, draw view) (p *page, err error) {
	p = &page{Regions: regions{}, Who: access.From(ctx), Project: project}
	if p.Projects, err = c.projects(ctx); err != nil {
		return nil, err
	}
	open := 0
	for _, project := range p.Projects {
		n, err := c.models.Open(ctx, project)
		if err != nil {
			return nil, err
		}
		open += n
	}
	p.set("badge", open)
	if progress := c.models.Progress(); progress.Lagging {
		p.set("lag", progress)
	}
	if err := draw(ctx, p); err != nil {
		return nil, err
	}
	return p, p.err
}

func (c *console) projects(ctx context.Context) ([]string, error) {
	existing, err := c.models.Projects(ctx)
	return access.From(ctx).Projects(existing), err
}

func (c *console) write(w http.ResponseWriter, status int, name string, data any) {
	var out bytes.Buffer
	if err := templates.ExecuteTemplate(&out, name, data); err != nil {
		c.log.Error("a page cannot be drawn", "template", name, "error", err)
		http.Error(w, "This page cannot be drawn. The server's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Vary", "Accept")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // The browser has gone.
}

const (
	// redrawEvery catches what no commit announces, such as a node's load. Each
	// drawing sends something, so the browser can also tell a dead connection.
	redrawEvery = 3 * time.Second
	// A page rests between two drawings for leastRest, and ten times as long as one took.
	leastRest = 40 * time.Millisecond
	// redrawsAtOnce bounds the memory of the drawings that one commit sets off.
	redrawsAtOnce = 16
)

func wantsStream(r *http.Request) bool { return r.Header.Get("Accept") == "text/event-stream" }

// stream sends a page's changes until the request ends. After a failure the
// browser comes back by itself.
func (c *console) stream(w http.ResponseWriter, r *http.Request, project string, draw view) {
	ctx, control := r.Context(), http.NewResponseController(w)
	w.Header().Set("Content-Type", "text/event-stream")
	var sent regions
	for {
		select {
		case c.redrawing <- struct{}{}:
		case <-ctx.Done():
			return
		}
		changed, began := c.models.Changed(project), time.Now()
		update, drawn, err := c.redraw(ctx, project, draw, sent)
		if no, ok := errors.AsType[*contracts.Refusal](err); ok && no.Code == contracts.CodeDeleted {
			_, _ = fmt.Fprint(w, "event: gone\ndata:\n\n") // A browser that misses it gets it when it is back.
		}
		if err != nil {
			return
		}
		rest := max(leastRest, min(10*time.Since(began), redrawEvery))
		if _, err := w.Write(update); err != nil || control.Flush() != nil {
			return
		}
		sent = drawn

		if retry.Pause(ctx, rest) != nil {
			return
		}
		select {
		case <-changed:
		case <-time.After(redrawEvery):
		case <-ctx.Done():
			return
		}
	}
}

// redraw returns the message for a browser that has the parts that were sent, and the
// parts that it then has. Those lack their HTML, which is never needed again. It ends
// the turn that its caller has taken.
func (c *console) redraw(ctx context.Context, project string, draw view, sent regions) ([]byte, regions, error) {
	defer func() { <-c.redrawing }()
	p, err := c.draw(ctx, project, draw)
	if err != nil {
		return nil, nil, err
	}
	// The first drawing is whole: a region that it leaves out is empty.
	update := map[string]any{"whole": sent == nil, "regions": differences(sent, p.Regions)}
	text, _ := contracts.JSON.Marshal(update) // It is all strings.
	for _, parts := range p.Regions {
		for i := range parts {
			parts[i].HTML = ""
		}
	}
	return fmt.Appendf(nil, "data: %s\n\n", text), p.Regions, nil
}

// mostHTML is the size in bytes from which a region takes no more parts. Markup can make
// thirty times as much of a text.
const mostHTML = 4 << 20

// view draws a page. A live page has the same view called again and again.
type view func(context.Context, *page) error

// page is one drawing.
type page struct {
	// Frame names the template around the regions, and Data is for that.
	Frame, Title string
	Data         any
	Regions      regions

	Who access.Principal
	// Project is empty on a page about all of Projects.
	Project  string
	Projects []string
	err      error
}

// regions has the parts of each region of a page, by its name.
type regions = map[string][]part

// part is what the browser replaces as a whole, and only if its Version changes.
type part struct {
	ID      string        `json:"id"`
	Version string        `json:"version"`
	HTML    template.HTML `json:"html,omitempty"`
}

// render draws a template as a part.
func (p *page) render(id, name string, data any) part {
	var out bytes.Buffer
	if err := templates.ExecuteTemplate(&out, name, data); err != nil {
		p.err = err
	}
	sum := fnv.New64a()
	_, _ = sum.Write(out.Bytes())                                                // A hash takes anything.
	return part{id, fmt.Sprintf("%x", sum.Sum64()), template.HTML(out.String())} //nolint:gosec // A template made it.
}

// add draws a template as the next part of a region.
func (p *page) add(region, id, name string, data any) {
	p.Regions[region] = append(p.Regions[region], p.render(id, name, data))
}

// isFull reports whether a region has mostHTML.
func (p *page) isFull(region string) bool {
	size := 0
	for _, drawn := range p.Regions[region] {
		size += len(drawn.HTML)
	}
	return size >= mostHTML
}

// set draws a region that is the one template of its name.
func (p *page) set(name string, data any) { p.add(name, name+"-part", name, data) }

// Region is for the frames.
func (p *page) Region(name string) any { return map[string]any{"Name": name, "Parts": p.Regions[name]} }

// Home is the project that the navigation leads to.
func (p *page) Home() string { return cmp.Or(p.Project, firstOf(p.Projects)) }

// rights say which controls to draw. The API is what enforces them.
type rights struct{ Send, Answer, Recover, Delete bool }

func (p *page) Rights(project string) rights {
	may := map[contracts.Verb]bool{}
	for _, spec := range contracts.Verbs() {
		may[spec.Verb] = p.Who.Role(project) >= spec.Role
	}
	return rights{
		Send: may[contracts.VerbSend], Answer: may[contracts.VerbAnswer],
		Recover: may[contracts.VerbRecover], Delete: may[contracts.VerbDelete],
	}
}

// differences lists all the parts of each region that differs, with HTML for those that do.
func differences(before, after regions) regions {
	changed := regions{}
	for name := range before {
		if after[name] == nil {
			changed[name] = []part{}
		}
	}
	for name, parts := range after {
		if slices.EqualFunc(before[name], parts, func(a, b part) bool { return a.ID == b.ID && a.Version == b.Version }) {
			continue
		}
		had := map[string]string{}
		for _, p := range before[name] {
			had[p.ID] = p.Version
		}
		for _, p := range parts {
			if had[p.ID] == p.Version {
				p.HTML = ""
			}
			changed[name] = append(changed[name], p)
		}
	}
	return changed
}
