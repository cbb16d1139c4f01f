package driver

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// link is the connection to the agent, with the one lock that guards every part of the
// driver. Messages, replies and timers all run under it, so items keep the order of
// their causes. Its own methods expect the lock to be held, unless they say otherwise.
type link struct {
	*rpc.Conn
	sync.Mutex
	// filesHideImages is set for an agent that cannot take files beside images.
	filesHideImages bool

	// session is empty until it is open.
	session acp.SessionId
	// One of these is set for good when the teardown begins: cancelled if the agent has
	// been asked to stop, and abandoned if it can no longer be asked.
	cancelled, abandoned bool
}

// do takes the lock for f.
func (l *link) do(f func()) {
	l.Lock()
	defer l.Unlock()
	f()
}

// locked takes the lock for f, and returns its result.
func locked[T any](l *link, f func() T) T {
	l.Lock()
	defer l.Unlock()
	return f()
}

// isOpen is false while a session is being loaded. The agent then replays its past,
// which must not be reported again.
func (l *link) isOpen() bool { return l.session != "" }

func (l *link) isEnding() bool { return l.cancelled || l.abandoned }

func (l *link) isMain(session acp.SessionId) bool { return session == "" || session == l.session }

// after runs f under the lock once d has passed, unless stop has been called under the lock.
func (l *link) after(d time.Duration, f func()) (stop func()) {
	stopped := false
	timer := time.AfterFunc(d, func() {
		l.Lock()
		defer l.Unlock()
		if !stopped {
			f()
		}
	})
	return func() {
		stopped = true
		timer.Stop()
	}
}

// await takes the lock to call begin, and then waits without it until that is done.
func (l *link) await(ctx context.Context, begin func(done func(error))) error {
	result := make(chan error, 1)
	l.do(func() { begin(func(err error) { result <- err }) })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// request sends a request, and runs done under the lock if a reply comes.
func (l *link) request(method string, params any, done func(result json.RawMessage, err error)) {
	l.Go(method, params, func(result json.RawMessage, err error) { l.do(func() { done(result, err) }) })
}

func (l *link) sendPrompt(content []acp.ContentBlock, done func(result json.RawMessage, err error)) {
	l.request(acp.AgentMethodSessionPrompt, acp.PromptRequest{SessionId: l.session, Prompt: l.adapt(content)}, done)
}

// sendSteer offers content to the prompt in progress. It counts as declined only on a
// clear no, as only then is it safe to send again.
func (l *link) sendSteer(content []acp.ContentBlock, answered func(declined bool)) {
	params := map[string]any{
		"sessionId": l.session, "prompt": l.adapt(content),
		// Otherwise a steer that comes too late starts a turn that nobody owns.
		"_meta": map[string]any{"steering": map[string]any{"idleBehavior": "promptRequired"}},
	}
	l.request("_session/steering", params, func(result json.RawMessage, err error) {
		outcome := lenient[struct{ Outcome string }](result).Outcome
		answered(err != nil || outcome == "promptRequired" || outcome == "failed")
	})
}

func (l *link) sendCancel() {
	l.Notify(acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: l.session})
}

// adapt spells files out as text for an agent that cannot take them beside images.
func (l *link) adapt(content []acp.ContentBlock) []acp.ContentBlock {
	if !l.filesHideImages || !slices.ContainsFunc(content, func(c acp.ContentBlock) bool { return c.Image != nil }) {
		return content
	}
	for i, c := range content {
		switch {
		case c.ResourceLink != nil:
			content[i] = acp.TextBlock("\nAttached file: " + c.ResourceLink.Uri + "\n")
		case c.Resource != nil:
			content[i] = acp.TextBlock("\nAttached file: " + c.Resource.Resource.TextResourceContents.Uri + "\n" + textOf(c))
		}
	}
	return content
}
