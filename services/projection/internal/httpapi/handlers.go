package httpapi

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/model"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

const (
	// headerKey is a command's `id`. A refusal stays with its key, so try a refused command again with a new one.
	// The `actor` is always the name of the token or the sign-in, whatever the body says.
	headerKey = "Idempotency-Key"
	// decideWithin is how long a command waits for its receipt. One that is stored but not decided by then gets
	// 202 and its `id`. It will be decided, and sending it again with that key fetches the receipt.
	decideWithin = 5 * time.Second
)

// undecided answers a command that is stored, and has no receipt yet.
type undecided struct {
	ID     string `json:"id"`
	Detail string `json:"detail"`
}

func commandRoute(spec contracts.VerbSpec) route {
	r := raw[none, contracts.Receipt](func(ctx context.Context, c *call, _ none) error { return c.do(ctx, spec.Verb) })
	r.method, r.command, r.body = http.MethodPost, true, spec.Body
	return r.of(spec)
}

func (c *call) do(ctx context.Context, verb contracts.Verb) error {
	body, err := c.body(contracts.MaxBody, "send long texts as attachments")
	if err != nil {
		return err
	}
	key := c.r.Header.Get(headerKey)
	cmd, no := contracts.ParseCommand(verb, body)
	if no != nil {
		return refused(no.Receipt(cmp.Or(key, contracts.PeekID(body))))
	}
	head := cmd.Head()
	if key != "" && head.ID != "" && key != head.ID {
		no := contracts.Refuse(contracts.CodeInvalid, `%s and the body's "id" differ: give only one of them`, headerKey)
		return refused(no.Receipt(key))
	}
	head.ID, head.Actor = cmp.Or(key, head.ID), c.who.Name

	ctx, cancel := context.WithTimeout(ctx, decideWithin)
	defer cancel()
	ctx = client.WithTraceparent(ctx, c.r.Header.Get(contracts.HeaderTraceparent))
	receipt, err := c.client.Do(ctx, c.ref.Thread, cmd)
	switch {
	case err == nil:
		return c.reply(http.StatusOK, mediaJSON, receipt)
	case errors.Is(err, client.ErrUndecided):
		const remedy = ": to get its receipt, send it again with this id as the " + headerKey
		return c.reply(http.StatusAccepted, mediaJSON, undecided{ID: head.ID, Detail: client.ErrUndecided.Error() + remedy})
	}
	no, ok := errors.AsType[*contracts.Refusal](err)
	switch {
	case !ok: // It may have been stored, so this is no refusal.
		p := newProblem(codeUnavailable, err.Error())
		p.ID = head.ID
		return p
	case receipt.Status != contracts.Refused:
		receipt = no.Receipt(head.ID)
	}
	return refused(receipt)
}

func revoke(ctx context.Context, c *call, _ none) (grant contracts.Grant, err error) {
	body, err := c.body(contracts.MaxBody, `send only "grant"`)
	if err != nil {
		return grant, err
	}
	var revocation contracts.Revocation
	if no := contracts.Parse(body, &revocation); no != nil {
		return grant, no
	}
	revocation.Actor = c.who.Name
	return c.client.Revoke(ctx, revocation)
}

// projectRead is a query of the projection's database.
type projectRead[Q, A any] func(model.Reader, context.Context, string, Q) (A, error)

// fresh makes a read see every commit that was stored before the request.
func fresh[Q, A any](read projectRead[Q, A]) func(context.Context, *call, Q) (A, error) {
	return func(ctx context.Context, c *call, query Q) (answer A, err error) {
		if err := c.models.CatchUp(ctx); err != nil {
			return answer, err
		}
		return read(c.models, ctx, c.ref.Project, query)
	}
}

type replicaStatus struct {
	Name string `json:"name"`
	// Roles is by project, with "*" for all.
	Roles    map[string]string `json:"roles"`
	Progress model.Progress    `json:"progress"`
	Store    storeStatus       `json:"store"`
}

type storeStatus struct {
	// Writable is set if dispatch has just found that every stream takes writes.
	Writable bool `json:"writable"`
	// Problem and Remedy are there if it is not writable, or is so full that new work is refused.
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
}

func tryStore(ctx context.Context, b *bus.Bus) storeStatus {
	switch health, err := bus.AskHealth(ctx, b.Conn); {
	case err != nil:
		return storeStatus{
			Problem: "dispatch, which tries the writes, does not answer",
			Remedy:  "check that NATS and the dispatch service run",
		}
	case health.Problem == "" && health.Usage.Past(bus.WorkMark):
		problem := "the store is nearly full, " + health.Usage.String()
		return storeStatus{Writable: true, Problem: problem, Remedy: health.Usage.Remedy()}
	default:
		return storeStatus{Writable: health.Problem == "", Problem: health.Problem, Remedy: health.Remedy}
	}
}

// status does not catch up, so that it answers on a replica that lags.
func status(ctx context.Context, c *call, _ none) (replicaStatus, error) {
	roles := map[string]string{}
	for project, role := range c.who.Roles {
		roles[project] = role.String()
	}
	return replicaStatus{Name: c.who.Name, Roles: roles, Progress: c.models.Progress(), Store: tryStore(ctx, c.bus)}, nil
}

type projectList struct {
	Projects []string `json:"projects"`
}

func projects(ctx context.Context, c *call, _ none) (projectList, error) {
	if err := c.models.CatchUp(ctx); err != nil {
		return projectList{}, err
	}
	existing, err := c.models.Projects(ctx)
	return projectList{Projects: append([]string{}, c.who.Projects(existing)...)}, err
}

type nodeList struct {
	Nodes []client.Node `json:"nodes"`
}

// nodes is for everyone, as a node's record names no project and no thread.
func nodes(ctx context.Context, c *call, _ none) (nodeList, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	all, err := c.client.Nodes(ctx)
	return nodeList{Nodes: all}, err
}

func grants(ctx context.Context, c *call, query contracts.GrantsQuery) (contracts.GrantPage, error) {
	return c.client.Grants(ctx, query)
}

func policy(ctx context.Context, c *call, _ none) (contracts.PolicyStatus, error) {
	return c.client.Policy(ctx)
}

type threadQuery struct {
	Child string `json:"child,omitempty"`
}

func thread(ctx context.Context, c *call, query threadQuery) (state contracts.Thread, err error) {
	if err := c.models.CatchUp(ctx); err != nil {
		return state, err
	}
	if state, err = c.models.Thread(ctx, c.ref, query.Child); err == nil {
		relay.AddAbsences(ctx, c.bus.Conn, &state)
	}
	return state, err
}

func outcome(ctx context.Context, c *call, query contracts.OutcomeQuery) (contracts.Outcome, error) {
	return c.client.Outcome(ctx, c.ref.Thread, query)
}

func threadSchedules(ctx context.Context, c *call, _ none) (contracts.ScheduleList, error) {
	return c.client.Schedules(ctx, c.ref.Thread)
}

const (
	// headerLastEvent resumes a stream after that seq, on any replica, with no gap and no repeat. It wins over `after`.
	headerLastEvent = "Last-Event-ID"
	// keepAlive is how often a quiet stream gets a comment. It is well under
	// the minute after which proxies close a quiet connection.
	keepAlive = 15 * time.Second
)

func (c *call) wantsStream() bool {
	return strings.Contains(strings.ToLower(strings.Join(c.r.Header.Values("Accept"), ",")), mediaStream)
}

func events(ctx context.Context, c *call, query contracts.EventsQuery) error {
	streams := c.wantsStream()
	if streams {
		if query.Limit != 0 {
			return contracts.Refuse(contracts.CodeInvalid, "a stream has no limit: leave it out, or accept %s", mediaJSON)
		}
		// The header wins, as a browser that reconnects keeps the first URL.
		if no := set(reflect.ValueOf(&query.After).Elem(), headerLastEvent, c.r.Header.Get(headerLastEvent)); no != nil {
			return no
		}
		query.Limit = 1 // The page only shows that the thread exists, while a status can still say so.
	}
	if err := c.models.CatchUp(ctx); err != nil {
		return err
	}
	page, err := c.models.Events(ctx, c.ref, query)
	switch {
	case err != nil:
		return err
	case !streams:
		return c.reply(http.StatusOK, mediaJSON, page)
	}
	c.stream(ctx, query.After)
	return nil
}

// stream sends events until ctx ends, the client stops reading, or the model fails.
//
// With `Accept: text/event-stream`, `events` sends each event as JSON, with its `seq` as the id. If the replica
// cannot go on, or the thread is deleted, it sends an event named `problem` and ends the stream. A client can
// always come back with the last id that it got.
func (c *call) stream(ctx context.Context, after uint64) {
	c.w.Header().Set("Content-Type", mediaStream)
	c.w.Header().Set("X-Accel-Buffering", "no")
	ctx, cancel := context.WithCancel(ctx)
	var writing sync.Mutex
	send := func(part []byte) {
		writing.Lock()
		defer writing.Unlock()
		if _, err := c.Write(part); err != nil {
			cancel()
		}
	}
	send([]byte("retry: 1000\n\n"))

	quiet := time.NewTicker(keepAlive)
	defer quiet.Stop()
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer cancel()
	keeper.Go(func() {
		for {
			select {
			case <-quiet.C:
				send([]byte(": keep-alive\n\n"))
			case <-ctx.Done():
				return
			}
		}
	})
	// Nothing is read ahead, so a client that stalls holds only the batch that is being sent.
	for batch, err := range c.models.Follow(ctx, c.ref, after) {
		var part []byte
		if err == nil {
			part, err = asStream(batch)
		}
		if err != nil {
			text, _ := contracts.JSON.Marshal(c.problemOf(err)) // A problem always encodes.
			send(fmt.Appendf(nil, "event: problem\ndata: %s\n\n", text))
			return
		}
		send(part)
		quiet.Reset(keepAlive)
	}
}

func asStream(events []contracts.Event) (part []byte, err error) {
	for _, event := range events {
		text, err := contracts.JSON.Marshal(event) // JSON has no raw line breaks, so it is one field.
		if err != nil {
			return nil, err
		}
		part = fmt.Appendf(part, "id: %d\ndata: %s\n\n", event.Seq, text)
	}
	return part, nil
}

func object(ctx context.Context, c *call, _ none) error {
	name := c.r.PathValue("object")
	if name == "" {
		return contracts.Refuse(contracts.CodeInvalid,
			`the path names no object: add the "object" of an attachment or an output`)
	}
	content, err := c.client.Open(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return c.download("", func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

type attachQuery struct {
	// Name is the file name that the agent sees.
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
}

func attach(ctx context.Context, c *call, query attachQuery) (contracts.Attachment, error) {
	content, err := c.body(contracts.MaxAttachment, "put the file in the workspace instead")
	if err != nil {
		return contracts.Attachment{}, err
	}
	attachment, err := c.client.Attach(ctx, c.ref.Thread, query.Name, bytes.NewReader(content))
	attachment.MediaType = query.MediaType
	return attachment, err
}

func changes(ctx context.Context, c *call, query contracts.ChangesQuery) (contracts.Changes, error) {
	return c.client.Changes(ctx, c.ref.Thread, query)
}

func diff(ctx context.Context, c *call, query contracts.ChangesQuery) error {
	return c.downloadChanges(ctx, query, "diff", (*client.Client).Diff)
}

type exportQuery struct {
	contracts.ChangesQuery
	// Format is patch, which is the default, or bundle.
	Format string `json:"format,omitempty"`
}

func export(ctx context.Context, c *call, query exportQuery) error {
	switch strings.ToLower(strings.TrimSpace(query.Format)) {
	case "", "patch":
		return c.downloadChanges(ctx, query.ChangesQuery, "patch", (*client.Client).Patch)
	case "bundle":
		return c.downloadChanges(ctx, query.ChangesQuery, "bundle", (*client.Client).Bundle)
	}
	return contracts.Refuse(contracts.CodeInvalid, "format is %q: use patch or bundle",
		contracts.Abridge(query.Format, contracts.MaxName))
}

// formatter writes changes in one of the ways that git has.
type formatter func(c *client.Client, ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error

func (c *call) downloadChanges(ctx context.Context, query contracts.ChangesQuery, ext string, write formatter) error {
	found, err := changes(ctx, c, query)
	if err != nil {
		return err
	}
	name := strings.Join(strings.Fields(c.ref.Thread+" "+query.Child+" "+query.Run), "-") + "." + ext
	return relay.Git(ctx, c.pools, func(ctx context.Context) error {
		return c.download(name, func(w io.Writer) error { return write(c.client, ctx, w, c.ref.Thread, found) })
	})
}

// download answers with a file. The name may be empty.
//
// A diff, an export or an object is always an `application/octet-stream` attachment and never a page, because an
// agent chose the bytes. A failure within the first 32 KiB is a problem like any other. After that the replica
// breaks the connection. A download does not say what is unsaved: `changes` does.
func (c *call) download(name string, write func(io.Writer) error) error {
	file := &fileAnswer{call: c, name: name}
	// The buffer also lets a failure near the start still be a problem with its cause.
	buffer := bufio.NewWriterSize(file, admission.Piece)
	err := write(buffer)
	if err == nil {
		err = buffer.Flush()
	}
	switch {
	case err == nil:
		file.begin() // It may be empty.
	case file.begun:
		c.log.Warn("a download was cut short", "route", c.r.Pattern, "error", err)
		panic(http.ErrAbortHandler) // Only a broken connection tells the client that it lacks a part.
	}
	return err
}

// fileAnswer leaves the headers alone until there is content.
type fileAnswer struct {
	call  *call
	name  string
	begun bool
}

func (f *fileAnswer) begin() {
	disposition := "attachment"
	if f.name != "" {
		disposition = mime.FormatMediaType(disposition, map[string]string{"filename": f.name})
	}
	f.call.w.Header().Set("Content-Type", mediaBytes)
	f.call.w.Header().Set("Content-Disposition", disposition)
	f.begun = true
}

func (f *fileAnswer) Write(part []byte) (int, error) {
	if !f.begun {
		f.begin()
	}
	return f.call.Write(part)
}
