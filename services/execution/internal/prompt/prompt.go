// Package prompt turns orders into what an agent is sent: a message with its attachments, the
// continuation of a run that was paused, and the conversation so far for an agent that lacks it.
package prompt

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/pkg/client"
)

// Larger attachments reach the agent as a link to a file.
const (
	embeddedImage = 5 << 20
	embeddedText  = 256 << 10
)

// imageTypes are those that the models take.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// Composer writes the prompts of one environment.
type Composer struct {
	Bus  *bus.Bus
	Log  *slog.Logger
	Seat wire.Seat
	// Patience bounds the fetching of one object.
	Patience time.Duration
	// Keep writes a file for the agent to read.
	Keep func(name string, data []byte) (path string, err error)

	// transcript goes before the next prompt.
	transcript string
}

// Compose returns the content of a prompt, a steer or a continuation, for an agent that accepts so much.
func (c *Composer) Compose(
	ctx context.Context, o wire.Order, accepts acp.PromptCapabilities,
) ([]acp.ContentBlock, error) {
	var content []acp.ContentBlock
	if c.transcript != "" {
		content = append(content, acp.TextBlock(c.transcript))
	}
	m := cmp.Or(o.Prompt, o.Steer, new(contracts.Message))
	if m.Text != "" {
		content = append(content, acp.TextBlock(m.Text))
	}
	for _, a := range m.Attachments {
		block, err := c.attach(ctx, a, accepts)
		if err != nil {
			return nil, fmt.Errorf("attachment %s could not be fetched: %w", cmp.Or(a.Name, a.Object), err)
		}
		content = append(content, block)
	}
	if o.Continue != nil {
		block, err := c.continuation(ctx, o)
		if err != nil {
			return nil, err
		}
		content = append(content, block)
	}
	c.transcript = ""
	return content, nil
}

func (c *Composer) attach(
	ctx context.Context, a contracts.Attachment, accepts acp.PromptCapabilities,
) (acp.ContentBlock, error) {
	data, err := c.Fetch(ctx, a.Object)
	if err != nil {
		return acp.ContentBlock{}, err
	}
	name := contracts.Abridge(filepath.Base(cmp.Or(a.Name, a.Object)), 200)
	if !filepath.IsLocal(name) || name == "." {
		name = "attachment"
	}
	mediaType := cmp.Or(a.MediaType, mime.TypeByExtension(filepath.Ext(name)), http.DetectContentType(data))
	mediaType, _, _ = strings.Cut(mediaType, ";")
	if accepts.Image && slices.Contains(imageTypes, mediaType) && len(data) <= embeddedImage {
		return acp.ImageBlock(base64.StdEncoding.EncodeToString(data), mediaType), nil
	}

	path, err := c.Keep(name, data)
	if err != nil {
		return acp.ContentBlock{}, err
	}
	uri := (&url.URL{Scheme: "file", Path: path}).String()
	if accepts.EmbeddedContext && len(data) <= embeddedText && utf8.Valid(data) {
		return acp.ResourceBlock(acp.EmbeddedResourceResource{
			TextResourceContents: &acp.TextResourceContents{Uri: uri, MimeType: &mediaType, Text: string(data)},
		}), nil
	}
	link := acp.ResourceLinkBlock(name, uri)
	link.ResourceLink.MimeType = &mediaType
	return link, nil
}

// Fetch reads an attachment or a patch from the object store.
func (c *Composer) Fetch(ctx context.Context, object string) (data []byte, err error) {
	ctx, cancel := awake.WithTimeout(ctx, c.Patience)
	defer cancel()
	err = retry.Do(ctx, c.Log, "fetch an attachment", func() error {
		r, err := blob.Open(ctx, c.Bus.JS, c.Seat.Project, object)
		if errors.Is(err, blob.ErrNotFound) {
			return retry.Permanent(errors.New("it is no longer in the object store: remove the message, and send it again"))
		}
		if err != nil {
			return err
		}
		defer r.Close()
		// The object may have been replaced since dispatch checked its size.
		data, err = io.ReadAll(io.LimitReader(r, contracts.MaxAttachment+1))
		if len(data) > contracts.MaxAttachment {
			return retry.Permanent(fmt.Errorf("it is larger than %d MiB", contracts.MaxAttachment>>20))
		}
		return err
	})
	return data, err
}

// Recall reads the conversation so far, and puts it before the next prompt. It is for an
// agent that cannot restore its session.
func (c *Composer) Recall(ctx context.Context, launch wire.Launch) error {
	spans := launch.Spans
	if len(spans) == 0 {
		spans = []wire.Span{{Through: launch.History}}
	}
	t, err := transcript.Read(ctx, c.Bus.JS, transcript.Source{
		Project: c.Seat.Project, Inherited: launch.Inherited, Spans: spans, Patience: c.Patience / 2,
		Replay: func(ctx context.Context, span wire.Span, see func(contracts.Event)) error {
			return c.replay(ctx, c.Seat.Child, span, see)
		},
	})
	if err == nil {
		c.transcript = t.String()
	}
	return err
}

// replay passes on the events of one thread of the family, each once and in order.
func (c *Composer) replay(ctx context.Context, child string, span wire.Span, see func(contracts.Event)) error {
	reader, err := client.New(c.Bus.Conn, c.Seat.Project)
	if err != nil {
		return err
	}
	after := span.After
	return retry.Do(ctx, c.Log, "read the conversation", func() error {
		for event, err := range reader.Watch(ctx, c.Seat.Thread, after) {
			if err != nil {
				return err
			}
			after = event.Seq
			if event.Child == child {
				see(event)
			}
			if after >= span.Through {
				return nil
			}
		}
		return ctx.Err()
	})
}

// longestReply is more than any model can read.
const longestReply = 4 << 20

// WholeReply reads from the journal the reply of which a task's result is the end. It
// looks further back each time, as that reply is mostly among the last events.
func (c *Composer) WholeReply(ctx context.Context, task contracts.Task) (string, error) {
	reader, err := client.New(c.Bus.Conn, c.Seat.Project)
	if err != nil {
		return "", err
	}
	journal, err := reader.Events(ctx, c.Seat.Thread, contracts.EventsQuery{Limit: 1})
	if err != nil {
		return "", err
	}
	for back := uint64(contracts.MaxPage); ; back *= 4 {
		search := newReplySearch(task.Result)
		span := wire.Span{After: journal.Seq - min(back, journal.Seq), Through: journal.Seq}
		switch err := c.replay(ctx, task.Task, span, search.see); {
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
	end := result[max(len(result)-enough, len("…")):]
	return &replySearch{end: end, reply: transcript.Reply{Most: longestReply}}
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
	}
}
