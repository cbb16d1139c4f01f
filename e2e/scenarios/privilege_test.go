package scenarios

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/pkg/client"
)

var (
	viewer   = auth.Member(contracts.DefaultProject, contracts.RoleViewer)
	sender   = auth.Member(contracts.DefaultProject, contracts.RoleSender)
	approver = auth.Member(contracts.DefaultProject, contracts.RoleApprover)
	stranger = auth.Member("other", contracts.RoleApprover)
	node0    = auth.Node(harness.NodeName(0))
)

func clientAs(t *testing.T, d *harness.Deployment, user auth.User, project string) *client.Client {
	t.Helper()
	c, err := client.Connect(d.NATS.URL(), project, d.As(user))
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// denied reports whether the server turns down what do does on a user's connection.
func denied(t *testing.T, d *harness.Deployment, user auth.User, do func(*nats.Conn) error) bool {
	t.Helper()
	conn := clientAs(t, d, user, "other").Conn()
	defer conn.Close()
	require.NoError(t, do(conn))
	require.NoError(t, conn.Flush())
	return errors.Is(conn.LastError(), nats.ErrPermissionViolation)
}

func TestEachRoleCanDoItsJobAndNoMore(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true})
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	views, sends, approves := clientAs(t, d, viewer, thread.Project), clientAs(t, d, sender, thread.Project), clientAs(t, d, approver, thread.Project)

	_, err := views.Attach(ctx, thread.Thread, "notes.txt", strings.NewReader("notes"))
	require.ErrorIs(t, err, client.ErrForbidden)
	attachment, err := sends.Attach(ctx, thread.Thread, "notes.txt", strings.NewReader("notes"))
	require.NoError(t, err)
	send := &contracts.Send{Text: "work", Setup: thread.Setup, Attachments: []contracts.Attachment{attachment}}
	_, err = views.Do(ctx, thread.Thread, send)
	require.ErrorIs(t, err, client.ErrForbidden)
	_, err = sends.Do(ctx, thread.Thread, send)
	require.NoError(t, err)

	turn := d.Puppet.Turn()
	permission := turn.Ask("c1", "make deploy")
	thread.AwaitPending("q1")
	answer := &contracts.Answer{Request: "q1", Decision: contracts.Allow, Remember: contracts.ScopeThread}
	_, err = sends.Do(ctx, thread.Thread, answer)
	require.ErrorIs(t, err, client.ErrForbidden)
	_, err = approves.Do(ctx, thread.Thread, answer)
	require.NoError(t, err)
	require.Contains(t, permission.Outcome(), "allow")

	// Request and reply works as well as a stored command.
	reply, err := sends.Conn().RequestWithContext(ctx, contracts.APISubject(thread.Ref, contracts.VerbStop), []byte(`{"id":"s1"}`))
	require.NoError(t, err)
	var receipt contracts.Receipt
	require.NoError(t, contracts.Unmarshal(reply.Data, &receipt))
	settled, err := views.AwaitStop(ctx, thread.Thread, receipt)
	require.NoError(t, err)
	require.Equal(t, contracts.StopStopped, settled.Outcome)

	content, err := views.Open(ctx, attachment.Object)
	require.NoError(t, err)
	notes, err := io.ReadAll(content)
	require.NoError(t, err)
	require.Equal(t, "notes", string(notes))
	_, err = views.Threads(ctx, contracts.ThreadsQuery{})
	require.NoError(t, err)
	_, err = views.Nodes(ctx)
	require.ErrorIs(t, err, client.ErrForbidden)
	_, err = approves.Do(ctx, thread.Thread, new(contracts.Delete))
	require.ErrorIs(t, err, client.ErrForbidden)
	for _, s := range []*harness.Service{d.Dispatch, d.Node, d.Approval, d.Projection} {
		_, working, _ := strings.Cut(s.Log(), `"msg":"ready"`)
		require.NotContains(t, working, "Violation", s.Name)
	}
}

// A sender whose request finds no way to dispatch stores it instead, and nothing else would show that.
func TestLeastPrivilegeUsersStoreNoReportAndNoVerdict(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: "approval: {default: allow}"})
	require.NoError(t, nextReceipt(t, post(t, d, "api", thread, contracts.VerbSend, `{"agent": "puppet", "text": "work"}`)).Err())
	turn := d.Puppet.Turn()
	runAllowed(t, thread, turn, "c1", "make")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	inbox, err := d.JS.Stream(t.Context(), contracts.StreamInbox)
	require.NoError(t, err)
	require.Zero(t, inbox.CachedInfo().State.LastSeq)
}

func TestTheServerDeniesWhatAUserHasNoNeedOf(t *testing.T) {
	d, _ := start(t, harness.Options{Secured: true})
	guests := []auth.User{node0, viewer, sender, approver, stranger}
	publish := map[string][]auth.User{
		"belay.events.default.main":                            append(guests, auth.Approval, auth.Projection),
		"$JS.API.STREAM.PURGE.BELAY_EVENTS":                    append(guests, auth.Approval, auth.Projection),
		"$JS.API.STREAM.DELETE.BELAY_EVENTS":                   append(guests, auth.Approval, auth.Projection, auth.Dispatch),
		"$JS.API.STREAM.CREATE.OBJ_belay_blobs_other":          append(guests, auth.Approval, auth.Projection),
		"belay.verdict.default.main.q1":                        append(guests, auth.Projection, auth.Dispatch),
		"belay.report.default.main.node-1":                     append(guests, auth.Approval, auth.Projection, auth.Dispatch),
		"belay.direct.verdict.default.main.q1":                 append(guests, auth.Projection, auth.Dispatch),
		"belay.direct.report.default.main.node-1":              append(guests, auth.Approval, auth.Projection, auth.Dispatch),
		"belay.direct.cmd.default.main.answer":                 append(guests, auth.Approval, auth.Projection),
		"belay.direct.tick.default.main.stored":                append(guests, auth.Approval, auth.Projection),
		"belay.replicas":                                       append(guests, auth.Approval, auth.Projection),
		"belay.orders.node-1":                                  append(guests, auth.Approval, auth.Projection),
		"belay.live.default.main":                              append(guests, auth.Approval, auth.Projection),
		"$KV.belay_grants.default.project.puppet.f":            append(guests, auth.Projection),
		"$KV.belay_nodes.node-1":                               guests,
		"$JS.API.CONSUMER.MSG.NEXT.BELAY_RUNS.node-node-1":     guests,
		"$JS.API.CONSUMER.CREATE.BELAY_EVENTS.mine":            guests,
		"$JS.API.CONSUMER.CREATE.OBJ_belay_blobs_other.mine.x": guests,
		"$JS.API.STREAM.MSG.GET.BELAY_EVENTS":                  guests,
		"$JS.API.STREAM.MSG.GET.BELAY_INBOX":                   guests,
		"belay.cmd.default.main.answer":                        {node0, viewer, sender, stranger, auth.Approval},
		"belay.api.default.main.answer":                        {node0, viewer, sender, stranger, auth.Approval},
		"belay.cmd.default.main.send":                          {node0, viewer, stranger, auth.Approval},
		"belay.api.default.main.events":                        {stranger},
		"belay.project.default.search":                         {stranger, node0},
		"$O.belay_blobs_default.C.x":                           {stranger, viewer},
		"$JS.API.STREAM.INFO.BELAY_EVENTS":                     {stranger},
		"$JS.API.STREAM.NAMES":                                 {stranger},

		// An ack can ask for the next message, and the server takes any five tokens after the consumer's name.
		"$JS.ACK.BELAY_EVENTS.project-default.BELAY_EVENTS.project-other.1.1.1": {stranger},
		"$JS.ACK.BELAY_INBOX.dispatch.BELAY_RUNS.node-node-0.1.1.1":             {node0},
		"$JS.API.STREAM.MSG.GET.OBJ_belay_blobs_default":                        {stranger},
		"$JS.API.DIRECT.GET.OBJ_belay_blobs_default.$O.x":                       {stranger},
		"$JS.API.CONSUMER.MSG.NEXT.BELAY_EVENTS.project-default":                {stranger, node0},
	}
	for subject, users := range publish {
		for _, user := range users {
			require.True(t, denied(t, d, user, func(c *nats.Conn) error { return c.Publish(subject, nil) }), "%s may publish to %s", user, subject)
		}
	}
	subscribe := map[string][]auth.User{
		">":              append(guests, auth.Approval, auth.Projection),
		"belay.direct.>": append(guests, auth.Approval, auth.Projection),
		"belay.direct.report.default.main.node-0": append(guests, auth.Approval, auth.Projection),
		"belay.replicas":          append(guests, auth.Approval, auth.Projection),
		"belay.cmd.>":             guests,
		"belay.orders.node-1":     guests,
		"_INBOX.>":                {stranger, auth.Approval, auth.Projection},
		"belay.reply.default.>":   {stranger, node0},
		"belay.reply.*.>":         {stranger},
		"belay.live.default.main": {stranger},
	}
	for subject, users := range subscribe {
		for _, user := range users {
			require.True(t, denied(t, d, user, func(c *nats.Conn) error {
				_, err := c.SubscribeSync(subject)
				return err
			}), "%s may subscribe to %s", user, subject)
		}
	}
	require.False(t, denied(t, d, viewer, func(c *nats.Conn) error { return c.Publish("belay.api.default.main.get", nil) }))
}

// The server checks no reply subject against permissions. Within one account, each
// of these requests would have its answer stored where the reply subject says.
func TestAReplySubjectLeadsNowhereThatItsSenderCannotGo(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true})
	thread.Send("work")
	turn := d.Puppet.Turn()
	turn.Ask("c1", "make deploy")
	thread.AwaitPending("q1")
	before := thread.Get().Seq

	// A direct get answers with the very bytes that were stored.
	const forged = `{"request":"q1","decision":"allow"}`
	_, err := clientAs(t, d, sender, thread.Project).Attach(t.Context(), thread.Thread, "a", strings.NewReader("makes the store"))
	require.NoError(t, err)
	_, err = d.JS.Publish(t.Context(), "$O.belay_blobs_default.C.forged", []byte(forged))
	require.NoError(t, err)
	const echo = "$JS.API.DIRECT.GET.OBJ_belay_blobs_default.$O.belay_blobs_default.C.forged"

	for _, user := range []auth.User{viewer, sender} {
		conn, err := nats.Connect(d.NATS.URL(), d.As(user), nats.CustomInboxPrefix("belay.reply.default"))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		for _, target := range []string{
			"belay.events.default.main", "belay.cmd.default.main.answer", "belay.verdict.default.main.q1", "belay.cmd.other.main.send",
			"belay.direct.verdict.default.main.q1", "belay.direct.cmd.default.main.answer",
		} {
			require.NoError(t, conn.PublishRequest(echo, target, nil))
		}
		// The server takes one connection's requests in order.
		answer, err := conn.Request(echo, nil, harness.Patience)
		require.NoError(t, err)
		require.JSONEq(t, forged, string(answer.Data))
	}
	node, err := nats.Connect(d.NATS.URL(), d.As(node0))
	require.NoError(t, err)
	defer node.Close()
	require.NoError(t, node.PublishRequest("$JS.API.INFO", "belay.events.default.main", nil))
	_, err = node.Request("$JS.API.INFO", nil, harness.Patience)
	require.NoError(t, err)

	// And dispatch takes a thread's commands in order.
	require.Equal(t, before, thread.Do(new(contracts.Resume)).Seq)
	require.Len(t, thread.Get().Requests, 1)
	require.Empty(t, d.DeadLetters())
}

func TestAProjectReadsItsJournalsFromAConsumerThatTheAdminMade(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true})
	thread.Send("work")
	_, err := d.JS.CreateConsumer(t.Context(), contracts.StreamEvents, jetstream.ConsumerConfig{
		Durable: contracts.ProjectConsumer(thread.Project), FilterSubject: "belay.events.default.*",
	})
	require.NoError(t, err)

	js, err := jetstream.New(clientAs(t, d, viewer, thread.Project).Conn())
	require.NoError(t, err)
	consumer, err := js.Consumer(t.Context(), contracts.StreamEvents, contracts.ProjectConsumer(thread.Project))
	require.NoError(t, err)
	msg, err := consumer.Next()
	require.NoError(t, err)
	require.Contains(t, msg.Headers().Get(contracts.HeaderEvents), "thread.created")
	require.NoError(t, msg.DoubleAck(t.Context()))
}

func TestANodeRunsOnlyTheProjectsThatItServes(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {projects: [other]}"})
	thread.Send("work")
	require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, "does not serve project default")
	require.Empty(t, d.Puppet.Processes())
	require.Equal(t, []string{"work"}, thread.Queue())
}

func TestANodeWhoseCredentialsAreForAnotherPoolDoesNotStart(t *testing.T) {
	d, _ := start(t, harness.Options{Secured: true})
	d.Node.Stop()
	d.Reconfigure("execution: {pool: gpu}")
	status, lastWords := d.Node.StartFailing()
	require.Equal(t, 1, status)
	require.Contains(t, lastWords, "--nodes node-0 --pool gpu")
}
