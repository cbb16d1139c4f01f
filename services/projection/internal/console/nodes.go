package console

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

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
		for _, project := range p.Projects {
			found, err := c.models.Threads(ctx, project, contracts.ThreadsQuery{ListQuery: contracts.ListQuery{Limit: rowsPerPage}, Status: contracts.StatusQuarantined})
			if err != nil {
				return err
			}
			for _, t := range found.Threads {
				p.add("quarantined", "lost-"+t.Ref.String(), "lost", standing{Thread: contracts.Thread{Summary: t}, May: p.Rights(project)})
			}
		}
		if p.Regions["quarantined"] == nil {
			p.add("quarantined", "clear", "no-quarantines", nil)
		}
		return nil
	}
}
