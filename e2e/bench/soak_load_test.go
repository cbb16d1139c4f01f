package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// A chore is one strand of the soak's load. Its nth round leaves as much at work as it found.
type chore struct {
	name  string
	every time.Duration
	round func(ctx context.Context, n int) error
}

func chores(d *harness.Deployment) []chore {
	u := user{d.Client, d.Projection.URL(), d.Token("viewer")}
	return []chore{
		{"turns", 400 * time.Millisecond, u.takeTurn},
		{"Stops", 4 * time.Second, u.watchAndStop},
		{"new threads", 5 * time.Second, u.leadLife},
		{"lists", 2 * time.Second, u.list},
	}
}

// takeTurn keeps eight agents warm, and their histories growing.
func (u user) takeTurn(ctx context.Context, n int) error {
	return u.converse(ctx, fmt.Sprint("warm", n%8))
}

// watchAndStop has an agent stream, until a watcher over HTTP has come and gone.
func (u user) watchAndStop(ctx context.Context, _ int) error {
	const thread = "streaming"
	sent, err := u.Do(ctx, thread, toTrivial(trivial.Stream))
	if err == nil {
		err = u.peek(ctx, thread, sent.Seq)
	}
	if err != nil {
		return err
	}
	return u.stop(ctx, thread)
}

func (u user) peek(ctx context.Context, thread string, after uint64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.url+"/v1/projects/default/threads/"+thread+"/events", http.NoBody)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+u.token)
	request.Header.Set("Accept", "text/event-stream")
	request.Header.Set("Last-Event-ID", fmt.Sprint(after))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if strings.Contains(lines.Text(), `"type":"agent.text"`) {
			return nil
		}
	}
	return errors.Join(fmt.Errorf("the watcher heard no text: %s", response.Status), lines.Err())
}

// leadLife starts a thread that changes a file. Of two, one is archived with its
// agent warm, and the other is stopped and deleted.
func (u user) leadLife(ctx context.Context, n int) error {
	thread := fmt.Sprint("brief", n)
	if err := u.changeFile(ctx, thread); err != nil {
		return err
	}
	var end contracts.Command = new(contracts.Archive)
	if n%2 == 1 {
		if err := u.stop(ctx, thread); err != nil {
			return err
		}
		end = new(contracts.Delete)
	}
	_, err := u.Do(ctx, thread, end)
	return err
}

func (u user) changeFile(ctx context.Context, thread string) error {
	sent, err := u.Do(ctx, thread, &contracts.Send{Text: "date >note", Setup: contracts.Setup{Agent: "shell"}})
	if err != nil {
		return err
	}
	request, err := next[*contracts.RequestPending](ctx, u.Client, thread, sent.Seq)
	if err != nil {
		return err
	}
	if _, err := u.Do(ctx, thread, &contracts.Answer{Request: request.ID, Decision: contracts.Allow}); err != nil {
		return err
	}
	ended, err := u.awaitCompleted(ctx, thread, sent)
	if err == nil && (ended.Changes == nil || ended.Changes.Empty()) {
		err = errors.New("the new file is in no checkpoint")
	}
	return err
}

func (u user) list(ctx context.Context, _ int) error {
	_, err := u.Threads(ctx, contracts.ThreadsQuery{})
	return err
}
