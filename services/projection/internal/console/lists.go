package console

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

const rowsPerPage = 50

var statuses = []contracts.Status{
	contracts.StatusRunning, contracts.StatusWaiting, contracts.StatusPaused, contracts.StatusStarting,
	contracts.StatusStopping, contracts.StatusQuarantined, contracts.StatusIdle, contracts.StatusArchived,
}

func (c *console) threads(r *http.Request) view {
	query := r.URL.Query()
	list := contracts.ListQuery{Cursor: query.Get("cursor"), Limit: rowsPerPage}
	text, status, agent := strings.TrimSpace(query.Get("q")), contracts.Status(query.Get("status")), query.Get("agent")
	return func(ctx context.Context, p *page) error {
		p.Frame, p.Title = "threads", "Threads"
		p.Data = map[string]any{"Text": text, "Status": status, "Statuses": statuses, "Agent": agent, "Agents": c.agents(ctx)}
		var next string
		if text != "" {
			found, err := c.models.Search(ctx, p.Project, contracts.SearchQuery{ListQuery: list, Text: text})
			if err != nil {
				return err
			}
			// A thread shows once, with its latest hit.
			shown := map[string]bool{}
			for _, hit := range found.Hits {
				if t := hit.Thread; !shown[t.Thread] && (status == "" || status == t.Status) && (agent == "" || agent == t.Agent) {
					shown[t.Thread] = true
					p.add("rows", "thread-"+t.Thread, "row", row{t, hit.Excerpt, addressOf(hit)})
				}
			}
			next = found.Next
		} else {
			found, err := c.models.Threads(ctx, p.Project, contracts.ThreadsQuery{ListQuery: list, Status: status, Agent: agent})
			if err != nil {
				return err
			}
			for _, t := range found.Threads {
				p.add("rows", "thread-"+t.Thread, "row", row{t, "", address(t.Ref, "")})
			}
			next = found.Next
		}
		if next != "" {
			older := maps.Clone(query)
			older.Set("cursor", next)
			p.set("older", "?"+older.Encode())
		} else if p.Regions["rows"] == nil {
			narrowed := text != "" || status != "" || agent != ""
			data := map[string]any{"Narrowed": narrowed, "Project": p.Project, "May": p.Rights(p.Project)}
			p.add("rows", "none", "no-threads", data)
		}
		return nil
	}
}

type row struct {
	contracts.Summary
	Excerpt, Address string
}

// addressOf leads to a page of the transcript that has the hit.
func addressOf(hit contracts.Hit) string {
	before := ""
	if end := hit.Seq + mostEntries; end < hit.Thread.Seq {
		before = fmt.Sprint(end)
	}
	seq := fmt.Sprint(hit.Seq)
	return withQuery(address(hit.Thread.Ref, ""), "child", hit.Child, "before", before, "hit", seq) + "#e" + seq
}

func (c *console) newThread(*http.Request) view {
	name := client.NewID()
	return func(ctx context.Context, p *page) error {
		p.Frame, p.Title, p.Data = "new", "New thread", map[string]any{"Name": name, "Agents": c.agents(ctx)}
		return nil
	}
}

// agents are those that some node can start.
func (c *console) agents(ctx context.Context) (names []string) {
	nodes, _ := c.fleet.list(ctx) // The forms work without them.
	for _, node := range nodes {
		for _, agent := range node.Agents {
			if agent.Problem == "" {
				names = append(names, agent.Name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// fleet shares one look at the nodes among all the pages that are drawn in a second.
type fleet struct {
	bus *bus.Bus

	mu     sync.Mutex
	readAt time.Time
	nodes  []client.Node
	err    error
}

func (f *fleet) list(ctx context.Context) ([]client.Node, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) < time.Second {
		return f.nodes, f.err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	var anyProject *client.Client
	if anyProject, f.err = client.New(f.bus.Conn, contracts.DefaultProject); f.err == nil {
		f.nodes, f.err = anyProject.Nodes(ctx)
	}
	f.readAt = time.Now()
	return f.nodes, f.err
}

func (c *console) nodes(*http.Request) view {
	return func(ctx context.Context, p *page) error {
		p.Frame, p.Title = "nodes", "Nodes"
		if nodes, err := c.fleet.list(ctx); err != nil || len(nodes) == 0 {
			p.add("fleet", "none", "no-nodes", err != nil)
		} else {
			for _, node := range nodes {
				p.add("fleet", "node-"+node.Name, "node", node)
			}
		}
		query := contracts.ThreadsQuery{Status: contracts.StatusQuarantined}
		query.Limit = rowsPerPage
		for _, project := range p.Projects {
			found, err := c.models.Threads(ctx, project, query)
			if err != nil {
				return err
			}
			for _, t := range found.Threads {
				lost := threadState{Thread: contracts.Thread{Summary: t}, May: p.Rights(project)}
				p.add("quarantined", "lost-"+t.Ref.String(), "lost", lost)
			}
		}
		if p.Regions["quarantined"] == nil {
			p.add("quarantined", "clear", "no-quarantines", nil)
		}
		return nil
	}
}
