package auth

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// deployment is a real server that includes a folder's auth.conf.
type deployment struct {
	Folder
	t      *testing.T
	server *server.Server
}

func deploy(t *testing.T, users ...User) deployment {
	t.Helper()
	d := deployment{Folder: Folder(filepath.Join(t.TempDir(), "creds")), t: t}
	_, err := d.Issue(Order{Users: users})
	require.NoError(t, err)
	file := filepath.Join(filepath.Dir(string(d.Folder)), "nats.conf")
	require.NoError(t, os.WriteFile(file, []byte("listen: 127.0.0.1:-1\njetstream {store_dir: \""+t.TempDir()+"\"}\ninclude creds/auth.conf\n"), 0o600))
	options, err := server.ProcessConfigFile(file)
	require.NoError(t, err)
	options.NoSigs, options.NoLog = true, true
	d.server, err = server.NewServer(options)
	require.NoError(t, err)
	d.server.Start()
	t.Cleanup(func() {
		d.server.Shutdown()
		d.server.WaitForShutdown()
	})
	require.True(t, d.server.ReadyForConnections(time.Minute))
	return d
}

func (d deployment) change(order Order) {
	d.t.Helper()
	_, err := d.Issue(order)
	require.NoError(d.t, err)
	require.NoError(d.t, d.server.Reload())
}

// handOut copies a user's file, as it is now.
func (d deployment) handOut(u User) string {
	d.t.Helper()
	content, err := os.ReadFile(d.Creds(u))
	require.NoError(d.t, err)
	file := filepath.Join(d.t.TempDir(), "user.creds")
	require.NoError(d.t, os.WriteFile(file, content, 0o600))
	return file
}

func (d deployment) connect(file string, options ...nats.Option) (*nats.Conn, error) {
	u, _ := Inspect(file, contracts.DefaultPool)
	conn, err := nats.Connect(d.server.ClientURL(), append(options, nats.UserCredentials(file), nats.CustomInboxPrefix(u.Inbox(cmp.Or(u.Project(), contracts.DefaultProject))),
		nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	if err == nil {
		d.t.Cleanup(conn.Close)
	}
	return conn, err
}

func (d deployment) as(file string) *nats.Conn {
	d.t.Helper()
	conn, err := d.connect(file)
	require.NoError(d.t, err)
	return conn
}

// answer serves the projects' requests, from Belay's own account.
func (d deployment) answer() {
	d.t.Helper()
	conn := d.as(d.Creds(Admin))
	_, err := conn.Subscribe("belay.api.>", func(m *nats.Msg) { _ = m.Respond([]byte("heard")) })
	require.NoError(d.t, errors.Join(err, conn.Flush()))
}

func requireHeard(t *testing.T, conn *nats.Conn, project string) {
	t.Helper()
	reply, err := conn.Request(contracts.APISubject(contracts.Ref{Project: project, Thread: "t"}, contracts.VerbEvents), nil, 10*time.Second)
	require.NoError(t, err)
	require.Equal(t, "heard", string(reply.Data))
}

func TestAReloadAddsUsersAndKeepsTheOldOnes(t *testing.T) {
	web, api := Member("web", contracts.RoleViewer), Member("api", contracts.RoleViewer)
	d := deploy(t, web, Node("n1"))
	old := d.handOut(web)
	connected, node := d.as(old), d.as(d.Creds(Node("n1")))
	d.answer()
	_, err := node.Subscribe(wire.PartSubject("n1"), func(m *nats.Msg) { _ = m.Respond(nil) })
	require.NoError(t, errors.Join(err, node.Flush()))

	d.change(Order{Users: []User{web, api}})
	requireHeard(t, connected, "web")
	requireHeard(t, d.as(old), "web")
	requireHeard(t, d.as(d.Creds(api)), "api")
	requireHeard(t, node, "web")
	_, err = d.as(d.Creds(Dispatch)).Request(wire.PartSubject("n1"), nil, 10*time.Second)
	require.NoError(t, err)
	_, err = node.Request("$JS.API.INFO", nil, 10*time.Second)
	require.NoError(t, err)
}

func TestAReloadEndsARevokedUser(t *testing.T) {
	for _, u := range []User{Member("web", contracts.RoleSender), Approval} {
		d := deploy(t, u)
		old, closed := d.handOut(u), make(chan struct{})
		_, err := d.connect(old, nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
		require.NoError(t, err)

		d.change(Order{Revoke: []User{u}, Users: []User{u}})
		select {
		case <-closed:
		case <-time.After(10 * time.Second):
			require.Fail(t, "it is still connected", u)
		}
		_, err = d.connect(old)
		require.ErrorIs(t, err, nats.ErrAuthorization)
		d.as(d.Creds(u))
	}
}

func TestTheLongestNamesConnect(t *testing.T) {
	name := strings.Repeat("n", contracts.MaxName)
	d := deploy(t)
	d.answer()
	users := []User{Node(name), Member(name, contracts.RoleApprover)}
	d.change(Order{Users: users, Pool: name})
	for _, u := range users {
		requireHeard(t, d.as(d.Creds(u)), name)
	}
}

func TestOnlyTheServersFileIsForOthersToRead(t *testing.T) {
	folder := Folder(filepath.Join(t.TempDir(), "creds"))
	_, err := folder.Issue(Order{Users: []User{Node("n1")}})
	require.NoError(t, err)
	require.NoError(t, filepath.Walk(string(folder), func(path string, info fs.FileInfo, err error) error {
		require.True(t, path == folder.Config() || info.Mode().Perm()&0o077 == 0, "%s is %s", path, info.Mode())
		return err
	}))
}

func TestBadOrdersChangeNothing(t *testing.T) {
	folder := Folder(t.TempDir())
	for _, u := range []User{"root", Node(""), Node("a.b"), Node("../x"), Member("*", contracts.RoleViewer), "project.web.owner", Member("web", contracts.RoleAdmin), Node(strings.Repeat("n", contracts.MaxName+1))} {
		_, err := folder.Issue(Order{Users: []User{u}})
		require.Error(t, err, u)
	}
	require.NoDirExists(t, folder.keys())

	_, err := folder.Issue(Order{})
	require.NoError(t, err)
	_, err = folder.Issue(Order{Revoke: []User{Admin, Node("typo")}})
	require.ErrorContains(t, err, "no user node.typo")
	require.FileExists(t, folder.Creds(Admin))

	require.NoError(t, os.Remove(folder.keys("account.belay.nk")))
	_, err = folder.Issue(Order{})
	require.ErrorContains(t, err, "put them back")
}

func TestInspectNamesWhatAFileLacks(t *testing.T) {
	folder := Folder(t.TempDir())
	users, err := folder.Issue(Order{Users: []User{Node("n1"), Member("web", contracts.RoleApprover)}, Pool: "gpu"})
	require.NoError(t, err)
	for _, u := range users {
		found, lacks := Inspect(folder.Creds(u), "gpu")
		require.Equal(t, u, found)
		require.Empty(t, lacks, u)
	}
	_, lacks := Inspect(folder.Creds(Node("n1")), "cpu")
	require.Contains(t, lacks, "$JS.API.CONSUMER.MSG.NEXT.BELAY_RUNS.pool-cpu")
}

func TestDispatchLearnsTheServersLimitAndNothingElseOfTheSystemAccount(t *testing.T) {
	d := deploy(t, Node("n1"))
	conn := d.as(d.Creds(Dispatch))
	answer, err := conn.Request(bus.ServersSubject, nil, 10*time.Second)
	require.NoError(t, err)
	require.Contains(t, string(answer.Data), `"max_storage"`)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	found, err := bus.NewCeiling(bus.Over(js)).Find(t.Context())
	require.NoError(t, err)
	require.Equal(t, d.server.JetStreamConfig().MaxStore, found)

	_, err = d.as(d.Creds(Admin)).Request("$SYS.REQ.SERVER.PING.JSZ", nil, 10*time.Second)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}

func TestAMemberMaySendTheVerbsOfItsRoleAndNoOthers(t *testing.T) {
	for subject, may := range map[string][]contracts.Role{
		"belay.api.web.*.get": Roles, "belay.project.web.threads": Roles,
		"belay.cmd.web.*.stop": Roles[1:], "belay.api.web.*.stop": Roles[1:], "$O.belay_blobs_web.>": Roles[1:],
		"belay.cmd.web.*.answer": Roles[2:], "belay.project.web.revoke": Roles[2:],
		"belay.cmd.web.*.delete": nil, "belay.api.web.*.recover": nil, "belay.cmd.web.*.get": nil,
	} {
		for _, role := range Roles {
			granted := slices.Contains(memberRights("web", role).publish, subject)
			require.Equal(t, slices.Contains(may, role), granted, "%s by %s", subject, role)
		}
	}
}

func TestOnlyAProjectsSendersForwardAndOnlyTheNamedNodeHears(t *testing.T) {
	sender, viewer := Member("web", contracts.RoleSender), Member("web", contracts.RoleViewer)
	d := deploy(t, sender, viewer, Node("n1"), Node("n2"))
	web, api := contracts.Ref{Project: "web", Thread: "t"}, contracts.Ref{Project: "api", Thread: "t"}
	denied := func(conn *nats.Conn, err error) bool {
		require.NoError(t, errors.Join(err, conn.Flush()))
		return errors.Is(conn.LastError(), nats.ErrPermissionViolation)
	}
	for _, name := range []string{"n1", "n2"} {
		node := d.as(d.Creds(Node(name)))
		_, err := node.Subscribe(wire.NodeForwards(name), func(m *nats.Msg) { _ = m.Respond([]byte(name + " " + wire.ForwardRef(m.Subject).String())) })
		require.False(t, denied(node, err))
	}
	overhearing := d.as(d.Creds(viewer))
	overheard, err := overhearing.SubscribeSync(contracts.ReplyPrefix("web") + ".>")
	require.False(t, denied(overhearing, err))
	for _, u := range []User{sender, Admin} {
		conn := d.as(d.Creds(u))
		answers, err := conn.SubscribeSync(wire.ForwardInbox + ".answers")
		require.NoError(t, err)
		for _, name := range []string{"n1", "n2"} {
			require.NoError(t, conn.PublishRequest(wire.ForwardSubject(web, name), answers.Subject, nil))
			answer, err := answers.NextMsg(10 * time.Second)
			require.NoError(t, err, u)
			require.Equal(t, name+" web.t", string(answer.Data))
		}
	}
	require.NoError(t, overhearing.Flush())
	heard, _, _ := overheard.Pending()
	require.Zero(t, heard)

	for u, subject := range map[User]string{sender: wire.ForwardSubject(api, "n1"), viewer: wire.ForwardSubject(web, "n1"), Node("n2"): wire.ForwardSubject(web, "n1")} {
		conn := d.as(d.Creds(u))
		require.True(t, denied(conn, conn.Publish(subject, nil)), "%s sends", u)
		conn = d.as(d.Creds(u))
		_, err := conn.SubscribeSync(wire.ForwardSubject(web, "n1"))
		require.True(t, denied(conn, err), "%s listens", u)
	}
}
