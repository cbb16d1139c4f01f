package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/services/projection/internal/model"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

const (
	timelineRuns = 20
	// slowStart is how long a thread is quiet before dispatch is asked what it waits for.
	slowStart = 2 * time.Second
)

// threadState is a thread, and what the reader may do about it.
type threadState struct {
	contracts.Thread
	May rights
	// Agents are those that the composer offers.
	Agents []string
}

// Active reports whether a Stop has more to end than a warm agent.
func (s threadState) Active() bool {
	busy := func(c contracts.Child) bool { return c.Status != contracts.StatusIdle }
	return s.Status != contracts.StatusIdle || len(s.Background) > 0 || slices.ContainsFunc(s.Children, busy)
}

func (s threadState) Archived() bool { return s.Status == contracts.StatusArchived }

// Steerable reports whether the reader can give the thread work.
func (s threadState) Steerable() bool { return s.May.Send && !s.Archived() }

// Saving reports whether a save or a rewind waits for a node.
func (s threadState) Saving() bool {
	return slices.ContainsFunc(s.Folders, func(f contracts.Folder) bool { return f.Saving })
}

// Unsaved returns the folders with work that the store lacks.
func (s threadState) Unsaved() []contracts.Folder {
	return slices.DeleteFunc(slices.Clone(s.Folders), func(f contracts.Folder) bool { return f.Unsaved == "" })
}

// AtRisk reports whether some work would be lost with a folder that Belay removes.
func (s threadState) AtRisk() bool { return s.Workspace.Dir == "" && len(s.Unsaved()) > 0 }

func refIn(r *http.Request) contracts.Ref {
	return contracts.Ref{Project: r.PathValue("project"), Thread: r.PathValue("thread")}
}

func (c *console) thread(r *http.Request) view {
	t := &transcript{ref: refIn(r), child: r.FormValue("child")}
	t.before, _ = strconv.ParseUint(r.FormValue("before"), 10, 63) // Anything else shows the latest.
	t.hit, _ = strconv.ParseUint(r.FormValue("hit"), 10, 63)
	actions := &wholeActions{bus: c.bus}
	var agents []string
	if !wantsStream(r) { // They are in the frame, which a stream leaves alone.
		agents = c.agents(r.Context())
	}
	return func(ctx context.Context, p *page) error {
		if no := t.ref.Check(); no != nil {
			return no
		}
		thread, err := c.models.Thread(ctx, t.ref, t.child)
		if err != nil {
			return err
		}
		work, err := c.models.Work(ctx, t.ref, t.child, timelineRuns)
		if err != nil {
			return err
		}
		if err := t.advance(ctx, c.models, thread.Seq); err != nil {
			return err
		}
		if time.Since(thread.UpdatedAt) > slowStart {
			relay.AddAbsences(ctx, c.bus.Conn, &thread)
		}
		s := threadState{thread, p.Rights(p.Project), agents}
		p.Frame, p.Title, p.Data = "thread", cmp.Or(thread.Title, t.ref.Thread), s

		p.set("heading", s)
		p.set("trouble", s)
		t.draw(p, s, work.Conversation)
		defer actions.forgetUnused()
		children := conversation.ChildrenOf(thread.Children)
		elsewhere := func(r contracts.Request) bool { return !children.Within(r.Child, thread.Child) }
		open := slices.DeleteFunc(slices.Clone(thread.Requests), elsewhere)
		p.addCards(ctx, actions, p.Project, contracts.RequestPage{Requests: open})
		p.addQueue(s)
		p.set("suggestions", thread.Offer)
		p.set("plan", work.Plan)
		p.set("family", branchesOf(thread, ""))
		p.set("workspace", s)
		p.set("manage", s)
		p.set("usage", thread.Usage)
		p.set("timeline", barsOf(work.Runs))
		return nil
	}
}

func (p *page) addQueue(s threadState) {
	if len(s.Queue) == 0 {
		return
	}
	p.add("queue", "queue-head", "queue-head", s)
	for i, q := range s.Queue[:min(len(s.Queue), rowsPerPage)] {
		item := map[string]any{"In": s, "Message": q, "First": i == 0, "Last": i == len(s.Queue)-1, "Up": "", "Down": ""}
		// A move names the message to go before, or none for the end.
		if i > 0 {
			item["Up"] = s.Queue[i-1].ID
		}
		if i+2 < len(s.Queue) {
			item["Down"] = s.Queue[i+2].ID
		}
		p.add("queue", fmt.Sprintf("queued-%x", q.ID), "queued", item)
	}
}

type branch struct {
	contracts.Child
	Address  string
	Current  bool
	Branches []branch
}

func branchesOf(t contracts.Thread, parent string) (branches []branch) {
	for _, c := range t.Children {
		if c.Parent == parent {
			branches = append(branches, branch{c, address(t.Ref, c.Child), c.Child == t.Child, branchesOf(t, c.Child)})
		}
	}
	return branches
}

// bar is a run in the timeline. Its spans are percentages of the longest run.
type bar struct {
	model.Run
	Total time.Duration
	Spans []span
}

type span struct {
	Name        string
	Length      time.Duration
	Left, Width float64
}

func barsOf(runs []model.Run) (bars []bar) {
	longest := time.Duration(1)
	for _, r := range runs {
		longest = max(longest, r.Starting+r.Thinking+r.Tools+r.Waiting+r.Closing)
	}
	percent := func(d time.Duration) float64 { return 100 * float64(d) / float64(longest) }
	for _, r := range runs {
		b := bar{Run: r}
		for i, length := range []time.Duration{r.Starting, r.Thinking, r.Tools, r.Waiting, r.Closing} {
			name := []string{"starting", "model", "tools", "waiting", "closing"}[i]
			b.Spans, b.Total = append(b.Spans, span{name, length, percent(b.Total), percent(length)}), b.Total+length
		}
		bars = append(bars, b)
	}
	return bars
}
