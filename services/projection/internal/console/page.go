package console

import (
	"bytes"
	"context"
	"fmt"
	"hash/fnv"
	"html/template"
	"net/http"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/projection/internal/access"
)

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
	Regions      map[string][]part

	Who access.Principal
	// Project is empty on a page about all of Projects.
	Project  string
	Projects []string
	err      error
}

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
func (p *page) Home() string {
	if p.Project == "" {
		return firstOf(p.Projects)
	}
	return p.Project
}

// rights say which controls to draw. The API is what enforces them.
type rights struct{ Send, Answer, Recover, Delete bool }

func (p *page) Rights(project string) rights {
	role := p.Who.Role(project)
	return rights{Send: role >= access.Sender, Answer: role >= access.Approver, Recover: role >= access.Admin, Delete: role >= access.Admin}
}

func (c *console) serve(open func(*http.Request) view) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		project := r.PathValue("project")
		if project != "" && (contracts.CheckName("project", project) != nil || access.From(r.Context()).Role(project) == access.Nobody) {
			c.fail(w, r, contracts.Refuse(contracts.CodeNotFound, "there is no such project, or you have no role in it"))
			return
		}
		// A replica that lags shows what it has, under a banner.
		_ = c.models.CatchUp(r.Context())
		pool := c.pools.Reads
		if wantsStream(r) {
			pool = c.pools.LivePages
		}
		leave, err := pool.Take(r.Context(), 1)
		if err != nil {
			c.fail(w, r, err)
			return
		}
		defer leave()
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
	p = &page{Regions: map[string][]part{}, Who: access.From(ctx), Project: project}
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
