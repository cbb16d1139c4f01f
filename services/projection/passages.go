package projection

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/internal/wording"
)

// passageBytes is the size from which a reply goes on in a new passage. Each batch
// that adds to a passage rewrites it.
const passageBytes = 32 << 10

// titleKey stands where a message has its id. No id has a newline.
const titleKey = "\ntitle"

// passage is what a search can find: a title, a message, or one of the agent's up to
// its next thought. That is indexed once, when it has stopped growing.
type passage struct {
	id      int64
	ref     contracts.Ref
	child   string
	seq     uint64
	message string
	// draft is set while the agent can take it back.
	draft   bool
	growing bool
	text    string
}

// foldText notes what an event says. Id is the event's row, and rest ends its commit.
func (f *family) foldText(ctx context.Context, w *writer, id int64, e contracts.Event, rest []contracts.Event) error {
	if err := f.settleDraft(ctx, w, e); err != nil {
		return err
	}
	p := &passage{id: id, ref: f.state.Ref, child: e.Child, seq: e.Seq}
	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		p.message, p.text = titleKey, ownTitle(data.Title, e.Child, rest)
	case *contracts.ChildCreated:
		p.message, p.text = titleKey, ownTitle(data.Title, e.Child, rest)
	case *contracts.ThreadTitled:
		p.message, p.text = titleKey, data.Title
		if err := f.forget(ctx, w, e.Child, titleKey); err != nil {
			return err
		}
	case *contracts.MessageQueued:
		if wording.StandIn(data.Message) == "" {
			p.message, p.text = data.ID, data.Text
		}
	case *contracts.MessageEdited:
		p.message, p.text = data.ID, data.Text
		if err := f.forget(ctx, w, e.Child, data.ID); err != nil {
			return err
		}
	case *contracts.MessageRemoved:
		return f.forget(ctx, w, e.Child, data.ID)
	case *contracts.AgentText:
		p.draft, p.growing, p.text = true, true, data.Text
		return f.extendReply(ctx, w, p)
	case *contracts.AgentThought:
		return f.finishReply(ctx, w, e.Child)
	default:
	}
	if p.text == "" {
		return nil
	}
	return f.finish(ctx, w, p)
}

// settleDraft keeps or drops the passages of the agent's message, if the event ends that.
func (f *family) settleDraft(ctx context.Context, w *writer, e contracts.Event) error {
	const drafts = ` WHERE project = ? AND thread = ? AND child = ? AND draft`
	owner := []any{f.state.Ref.Project, f.state.Ref.Thread, e.Child}
	switch new(conversation.Fold).Add(e).Draft {
	case conversation.DraftGoesOn:
	case conversation.DraftEnds:
		reply, err := f.reply(ctx, w, e.Child)
		if err != nil {
			return err
		}
		if reply != nil {
			reply.draft = false
		}
		if err := f.finishReply(ctx, w, e.Child); err != nil || f.draftless[e.Child] {
			return err
		}
		f.draftless[e.Child] = true
		return w.exec(ctx, `UPDATE passages INDEXED BY drafts SET draft = 0`+drafts, owner...)
	case conversation.DraftRetracted:
		f.replies[e.Child] = nil
		for {
			p := passage{ref: f.state.Ref}
			if found, err := w.lookUp(ctx, `SELECT id, growing, text FROM passages INDEXED BY drafts`+drafts, owner, &p.id, &p.growing, &p.text); !found {
				return err
			}
			if err := f.drop(ctx, w, p); err != nil {
				return err
			}
		}
	}
	return nil
}

// ownTitle leaves out a title that only repeats the first message, which would be found twice.
func ownTitle(title, child string, rest []contracts.Event) string {
	for _, e := range rest {
		m, ok := e.Data.(*contracts.MessageQueued)
		if ok && e.Child == child && strings.HasPrefix(strings.Join(strings.Fields(m.Text), " "), strings.TrimSuffix(title, "…")) {
			return ""
		}
	}
	return title
}

// reply returns a child's growing reply, or nil.
func (f *family) reply(ctx context.Context, w *writer, child string) (*passage, error) {
	if p, known := f.replies[child]; known {
		return p, nil
	}
	p := &passage{ref: f.state.Ref, child: child, draft: true, growing: true}
	found, err := w.lookUp(ctx, `SELECT id, seq, text FROM passages INDEXED BY growing_by_child WHERE project = ? AND thread = ? AND child = ? AND growing`,
		[]any{p.ref.Project, p.ref.Thread, child}, &p.id, &p.seq, &p.text)
	if !found {
		p = nil
	}
	f.replies[child] = p
	return p, err
}

func (f *family) extendReply(ctx context.Context, w *writer, chunk *passage) error {
	reply, err := f.reply(ctx, w, chunk.child)
	switch {
	case err != nil, chunk.text == "":
		return err
	case reply == nil:
		f.replies[chunk.child] = chunk
	case len(reply.text) < passageBytes:
		reply.text += chunk.text
	default:
		// The last word may go on in the chunk, so it moves there, unless it is all there is.
		whole := cmp.Or(strings.TrimRightFunc(reply.text, inWord), reply.text)
		reply.text, chunk.text = whole, reply.text[len(whole):]+chunk.text
		f.replies[chunk.child] = chunk
		return f.finish(ctx, w, reply)
	}
	return nil
}

func (f *family) finishReply(ctx context.Context, w *writer, child string) error {
	reply, err := f.reply(ctx, w, child)
	if reply == nil || err != nil {
		return err
	}
	f.replies[child] = nil
	return f.finish(ctx, w, reply)
}

func (f *family) finish(ctx context.Context, w *writer, p *passage) error {
	if p.draft {
		f.draftless[p.child] = false
	}
	p.growing, f.finished = false, append(f.finished, p)
	return p.save(ctx, w)
}

// forget drops the passage of a queued message, or of a title.
func (f *family) forget(ctx context.Context, w *writer, child, message string) error {
	p := passage{ref: f.state.Ref}
	found, err := w.lookUp(ctx, `
		SELECT id, text FROM passages
		WHERE project = ? AND thread = ? AND child = ? AND message = ? AND message != '' ORDER BY id DESC LIMIT 1`,
		[]any{p.ref.Project, p.ref.Thread, child, message}, &p.id, &p.text)
	if !found {
		return err
	}
	return f.drop(ctx, w, p)
}

func (p *passage) save(ctx context.Context, w *writer) error {
	if p == nil {
		return nil
	}
	return w.exec(ctx, `REPLACE INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		p.id, p.ref.Project, p.ref.Thread, p.child, p.seq, p.message, p.draft, p.growing, p.text)
}

func index(ctx context.Context, w *writer, passages []*passage) error {
	// FTS5 writes a segment whenever an id is lower than the one before.
	slices.SortFunc(passages, func(a, b *passage) int { return cmp.Compare(a.id, b.id) })
	for _, p := range passages {
		if err := w.exec(ctx, `INSERT INTO words (rowid, terms) VALUES (?, ?)`, p.id, terms(p.ref.Project, p.text)); err != nil {
			return err
		}
	}
	return nil
}
