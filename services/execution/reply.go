package execution

import (
	"context"
	"fmt"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/pkg/client"
)

// longestReply is more than any model can read.
const longestReply = 4 << 20

// wholeReply reads from the journal the reply of which a task's result is the end. It
// looks further back each time, as that reply is mostly among the last events.
func (e *environment) wholeReply(ctx context.Context, task contracts.Task) (string, error) {
	c, err := client.New(e.node.bus.Conn, e.seat.Project)
	if err != nil {
		return "", err
	}
	journal, err := c.Events(ctx, e.seat.Thread, contracts.EventsQuery{Limit: 1})
	if err != nil {
		return "", err
	}
	for back := uint64(contracts.MaxPage); ; back *= 4 {
		search := newReplySearch(task.Result)
		span := wire.Span{After: journal.Seq - min(back, journal.Seq), Through: journal.Seq}
		switch err := e.replaySpan(ctx, task.Task, span, search.see); {
		case err != nil:
			return "", err
		case search.found != "":
			return search.found, nil
		case span.After == 0:
			return "", fmt.Errorf("the journal has no reply of %s that ends as its result does", task.Task)
		}
	}
}

// A replySearch finds a task's last reply with a certain end. It goes by the end because
// a person's run on the task has replies too, which are no results.
type replySearch struct {
	end   string
	reply transcript.Reply
	// begun is set once the start of a reply has been seen.
	begun bool
	found string
}

func newReplySearch(result string) *replySearch {
	const enough = 1 << 10
	return &replySearch{end: result[max(len(result)-enough, len("…")):], reply: transcript.Reply{Most: longestReply}}
}

func (s *replySearch) see(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.AgentText:
		s.reply.Add(data)
	case *contracts.ToolStarted, *contracts.RunStarted, *contracts.RunEnded:
		if said := s.reply.Take(); s.begun && said != "" && strings.HasSuffix(said, s.end) {
			s.found = said
		}
		s.begun = true
	default:
	}
}
