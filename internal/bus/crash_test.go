package bus_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// serverVariable names a configuration file, and makes the test's program a NATS server
// that can be killed. It shuts down when its stdin ends.
const serverVariable = "BELAY_TEST_NATS_SERVER"

func TestMain(m *testing.M) {
	file := os.Getenv(serverVariable)
	if file == "" {
		m.Run()
		return
	}
	options, err := server.ProcessConfigFile(file)
	if err != nil {
		panic(err)
	}
	s, err := server.NewServer(options)
	if err != nil {
		panic(err)
	}
	s.Start()
	_, _ = io.Copy(io.Discard, os.Stdin)
	s.Shutdown()
	s.WaitForShutdown()
}

// servers are one NATS server or a cluster, as processes.
type servers struct {
	t           *testing.T
	files, urls []string
	running     []*exec.Cmd
	stdins      []io.Closer
}

func newServers(t *testing.T, count int) *servers {
	t.Helper()
	var addresses []string
	var held []net.Listener
	for range 2 * count {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		addresses, held = append(addresses, l.Addr().String()), append(held, l)
	}
	for _, l := range held {
		require.NoError(t, l.Close())
	}
	s, dir, routes := &servers{t: t}, t.TempDir(), addresses[count:]
	for i := range count {
		name := filepath.Join(dir, fmt.Sprint("s", i))
		config := fmt.Sprintf("server_name: s%d\nlisten: %q\njetstream {store_dir: %q}\n", i, addresses[i], name)
		if count > 1 { // With sync_interval: always, a cluster replays its log after a crash, and no key returns.
			config += fmt.Sprintf("cluster {name: c, listen: %q, routes: [\"nats://%s\"]}\n", routes[i], strings.Join(routes, `", "nats://`))
		}
		require.NoError(t, os.WriteFile(name+".conf", []byte(config), 0o600))
		s.files, s.urls = append(s.files, name+".conf"), append(s.urls, addresses[i])
	}
	t.Cleanup(s.kill)
	s.start()
	return s
}

func (s *servers) start() {
	program, err := os.Executable()
	require.NoError(s.t, err)
	for _, file := range s.files {
		cmd := exec.CommandContext(context.Background(), program)
		cmd.Env = []string{serverVariable + "=" + file, "GORACE=atexit_sleep_ms=0"}
		stdin, err := cmd.StdinPipe()
		require.NoError(s.t, err)
		require.NoError(s.t, cmd.Start())
		s.running, s.stdins = append(s.running, cmd), append(s.stdins, stdin)
	}
}

func (s *servers) kill() {
	for _, cmd := range s.running {
		_ = cmd.Process.Kill()
	}
	s.shutDown()
}

func (s *servers) shutDown() {
	for _, stdin := range s.stdins {
		_ = stdin.Close()
	}
	for _, cmd := range s.running {
		_ = cmd.Wait()
	}
	s.running, s.stdins = nil, nil
}

func (s *servers) bus() *bus.Bus {
	conn, err := nats.Connect(strings.Join(s.urls, ","), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))
	require.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	var b *bus.Bus
	eventually(s.t, func(ctx context.Context, c *assert.CollectT) {
		b, err = bus.Open(ctx, conn, len(s.files), slog.New(slog.DiscardHandler))
		require.NoError(c, err)
	})
	return b
}

// eventually repeats a step through elections and until keys have expired.
func eventually(t *testing.T, step func(context.Context, *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		step(ctx, c)
	}, 2*time.Minute, 50*time.Millisecond)
}

func TestARemovedKeyStaysRemovedThroughAKill(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 3} {
		t.Run(fmt.Sprint(count, " servers"), func(t *testing.T) {
			t.Parallel()
			killAfterRemovals(t, newServers(t, count))
		})
	}
}

func killAfterRemovals(t *testing.T, s *servers) {
	t.Helper()
	const stream, prefix = "KV_" + contracts.BucketNodes, "$KV." + contracts.BucketNodes + "."
	b := s.bus()
	k := bus.NewBucket[int](b, contracts.BucketNodes)
	stored := func(ctx context.Context, c *assert.CollectT, key string) *bus.Stored {
		last, err := b.Last(ctx, stream, prefix+key)
		require.NoError(c, err)
		return last
	}
	eventually(t, func(ctx context.Context, c *assert.CollectT) {
		nodes, err := b.JS.Stream(ctx, stream)
		require.NoError(c, err)
		config := nodes.CachedInfo().Config
		config.SubjectDeleteMarkerTTL = time.Second // In place of a minute.
		_, err = b.JS.UpdateStream(ctx, config)
		require.NoError(c, err)
	})
	for _, key := range []string{"kept", "removed", "purged", "unmarked"} {
		for value := range 2 {
			eventually(t, func(ctx context.Context, c *assert.CollectT) { require.NoError(c, k.Set(ctx, key, 0, &value)) })
		}
	}
	// A cluster's snapshot, which a shutdown takes, says which messages were gone by then.
	clustered := len(s.files) > 1
	if clustered {
		s.shutDown()
		s.start()
	}
	eventually(t, func(ctx context.Context, c *assert.CollectT) {
		require.NoError(c, k.Set(ctx, "removed", 0, nil))
		require.NoError(c, k.Purge(ctx, "purged"))
		// This is how an earlier release removed a key.
		_, err := b.Publish(ctx, &nats.Msg{Subject: prefix + "unmarked", Header: nats.Header{"KV-Operation": {"PURGE"}}}, jetstream.WithMsgTTL(time.Second))
		require.NoError(c, err)
		for _, key := range []string{"reaped", "unreaped"} {
			require.NoError(c, k.Update(ctx, key, 0, time.Second, func(*int) (*int, error) { return new(1), nil }))
		}
	})
	eventually(t, func(ctx context.Context, c *assert.CollectT) {
		value, err := k.Reaping().Get(ctx, "reaped")
		require.NoError(c, err)
		require.Nil(c, value)
		require.NoError(c, k.KeepAbsent(ctx, "reaped"))
		require.Nil(c, stored(ctx, c, "unmarked"))
		require.Nil(c, stored(ctx, c, "unreaped"))
	})

	// A server writes its index and its times to live every two minutes, and as it shuts
	// down. One more write outdates the index, so that it is rebuilt after the kill.
	if !clustered {
		s.shutDown()
		s.start()
	}
	eventually(t, func(ctx context.Context, c *assert.CollectT) { require.NoError(c, k.Set(ctx, "kept", 0, new(2))) })
	s.kill()
	s.start()

	eventually(t, func(ctx context.Context, c *assert.CollectT) {
		for _, key := range []string{"removed", "purged", "reaped"} {
			marker := stored(ctx, c, key)
			require.NotNil(c, marker, key)
			require.Empty(c, marker.Data, key)
			require.Empty(c, marker.Header.Get(jetstream.MsgTTLHeader), "the marker of %s stays", key)
		}
		require.NotNil(c, stored(ctx, c, "unmarked"), "the server brings back a key that has no marker")
		values, err := k.List(ctx, "*")
		require.NoError(c, err)
		require.ElementsMatch(c, []int{1, 2}, values, "only that one and the one that was kept")
	})
	if clustered {
		return
	}
	eventually(t, func(ctx context.Context, c *assert.CollectT) {
		heartbeat := stored(ctx, c, "unreaped")
		require.NotNil(c, heartbeat)
		require.NotEmpty(c, heartbeat.Data, "the server has brought it back, and has forgotten its time to live")
	})
	require.Nil(t, get(t, k.Reaping(), "unreaped"))
	eventually(t, func(ctx context.Context, c *assert.CollectT) { require.Empty(c, stored(ctx, c, "unreaped").Data) })
}
