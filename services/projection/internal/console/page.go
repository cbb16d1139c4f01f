package console

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"html/template"
	"slices"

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
