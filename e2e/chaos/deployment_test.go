//go:build linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/daemon"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

// nodeTTL is about as long as an election, so some outages cost runs and some do not.
const nodeTTL = 8 * time.Second

const belayConfig = `
nats: {replicas: 3}
agents:
  able: {command: [%[1]q, -evidence, %[2]q]}
  plain: {command: [%[1]q, -evidence, %[2]q, -plain]}
  task: {command: [%[1]q, -evidence, %[2]q, -task]}
execution: {node: %[4]s, node_ttl: %[3]s, cancel_grace: 1500ms, kill_grace: 300ms, idle_timeout: 2s, stop_timeout: 20s, drain_timeout: 2s}
sandbox: {write: [%[2]q]}
approval: {default: ask, park_after: 2s, expire_after: 1m}
`

// The servers tell clients of no address, and each other of one that leads nowhere,
// so nothing finds a way around its links.
const serverConfig = `
server_name: %[1]s
listen: %[5]q
http: %[7]q
jetstream {store_dir: %[1]s, sync_interval: always, max_file_store: 2GB}
cluster {name: chaos, listen: %[6]q, no_advertise: true, advertise: %[2]q, routes: [%[3]s], ping_interval: 2s}
accounts {
  BELAY {jetstream {max_file: %[4]d}, users: [{user: belay, password: belay}]}
  SYS {users: [{user: system, password: system}]}
}
system_account: SYS
no_auth_user: belay
`

var ready = regexp.MustCompile(`"msg":"(ready)"`)

// port is one of those that a server listens on.
type port struct{ server, purpose string }

type process = daemon.Process

// deployment is three servers and two of each service.
type deployment struct {
	t   *testing.T
	dir string
	// processes are by kind: server, or the name of a service.
	processes map[string][]*process
	links     []*link
	addresses map[port]string
	// disks are by the name of their process.
	disks map[string]*disk
	// serversSpared is read-locked by an erasure, and locked by faults that take a server away.
	serversSpared sync.RWMutex
	// diary has the faults and the failed waits, which inVain counts.
	diary  *os.File
	inVain atomic.Int64

	// No fault aims at the links of these connections.
	conn, system *nats.Conn
	js           jetstream.JetStream
	client       *client.Client
	record       *recorder
}

var (
	services   = []string{"dispatch", "execution", "approval", "projection"}
	everything = append([]string{"server"}, services...)
)

func deploy(t *testing.T) *deployment {
	t.Helper()
	if errNoMounts != nil {
		t.Skip(errNoMounts)
	}
	dir, err := os.MkdirTemp(daemon.Scratch(), "belay-chaos-") // A failed test keeps it.
	require.NoError(t, err)
	d := &deployment{t: t, dir: dir, processes: map[string][]*process{}, addresses: map[port]string{}, disks: map[string]*disk{}}
	d.diary, err = os.Create(filepath.Join(dir, "diary"))
	require.NoError(t, err)
	t.Cleanup(d.remove)

	d.write("evidence", "")
	d.addServers(harness.ServerBinary(t))
	for _, service := range services {
		d.addService(service, service+"1")
		d.addService(service, service+"2")
	}
	for _, p := range d.of("server") {
		p.Start()
	}
	d.conn, d.system = d.connect("test"), d.connect("system", nats.UserInfo("system", "system"))
	d.js, err = jetstream.New(d.conn)
	require.NoError(t, err)
	d.client, err = client.New(d.conn, contracts.DefaultProject)
	require.NoError(t, err)
	require.True(t, d.prepareStore())
	for _, p := range d.of(services...) {
		p.Start()
	}
	var watchers sync.WaitGroup
	t.Cleanup(watchers.Wait)
	d.record = newRecorder(bus.Over(d.js))
	watchers.Go(func() { d.record.follow(t.Context()) })
	for _, p := range d.of(everything...) {
		watchers.Go(func() { d.supervise(t.Context(), p) })
	}
	require.True(t, d.awaitReady())
	return d
}

// addServers runs each under the script of the shipped deployments, which restarts it after a failed write.
func (d *deployment) addServers(binary string) {
	script, err := filepath.Abs("../../deploy/nats/serve.sh")
	require.NoError(d.t, err)
	for _, name := range []string{"server1", "server2", "server3"} {
		env := []string{"STORE_DIR=" + name, "PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH")}
		d.add("server", name, env, "/bin/sh", script, "--config", name+".conf")
		for _, purpose := range []string{"clients", "routes", "monitor"} {
			d.addresses[port{name, purpose}] = reserve(d.t)
		}
	}
	nowhere := reserve(d.t)
	for _, server := range d.processes["server"] {
		at := func(purpose string) string { return d.addresses[port{server.Name, purpose}] }
		routes := d.linksFrom(server.Name, "routes", `"nats://%s"`)
		d.write(server.Name+".conf", fmt.Sprintf(serverConfig, server.Name, nowhere, routes, storeLimit(), at("clients"), at("routes"), at("monitor")))
	}
}

func (d *deployment) addService(service, name string) {
	env := []string{"NATS_URL=" + d.linksFrom(name, "clients", "nats://%s"), "PATH=" + os.Getenv("PATH"), "HOME=" + d.dir, "GORACE=atexit_sleep_ms=0"}
	d.write(name+".belay.yaml", fmt.Sprintf(belayConfig, harness.Program(d.t, "chaos/agent"), d.evidenceFile(), nodeTTL, name))
	d.add(service, name, env, harness.Binary(d.t, "belay-"+service), "--config", name+".belay.yaml", "--data", filepath.Join(d.dir, name))
}

func (d *deployment) add(kind, name string, env []string, args ...string) {
	p := &process{T: d.t, Name: name, Dir: d.dir, Args: args, Env: append(env, d.mark(name)), Script: kind == "server"}
	if kind != "dispatch" && kind != "approval" {
		d.disks[name] = newDisk(d.t, filepath.Join(d.dir, name))
		p.MayEnd = d.disks[name].wasFull
	}
	d.processes[kind] = append(d.processes[kind], p)
}

// mark is in the environment of a process. A node passes it on to its agents,
// because its name makes it a part of the locale.
func (d *deployment) mark(name string) string {
	return harness.MarkVariable + "=" + filepath.Join(d.dir, name)
}

// linksFrom makes a link to each other server, and lists their addresses.
func (d *deployment) linksFrom(name, purpose, format string) string {
	var urls []string
	for _, server := range d.processes["server"] {
		if server.Name != name {
			l := newLink(d.t, name, server.Name, d.addresses[port{server.Name, purpose}])
			d.links, urls = append(d.links, l), append(urls, fmt.Sprintf(format, l.address()))
		}
	}
	return strings.Join(urls, ",")
}

func (d *deployment) connect(name string, options ...nats.Option) *nats.Conn {
	conn, err := nats.Connect(d.linksFrom(name, "clients", "nats://%s"), append(options,
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(200*time.Millisecond),
		nats.PingInterval(time.Second), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	require.NoError(d.t, err)
	d.t.Cleanup(conn.Close)
	return conn
}

func (d *deployment) of(kinds ...string) (processes []*process) {
	for _, kind := range kinds {
		processes = slices.Concat(processes, d.processes[kind])
	}
	return processes
}

func (d *deployment) awaitReady() bool {
	return d.eventually("every service is ready", func(context.Context) error {
		for _, p := range d.of(services...) {
			if p.Said(ready) == "" {
				return fmt.Errorf("%s is not", p.Name)
			}
		}
		return nil
	})
}

func (d *deployment) evidenceFile() string { return filepath.Join(d.dir, "evidence") }

func (d *deployment) write(name, text string) {
	assert.NoError(d.t, os.WriteFile(filepath.Join(d.dir, name), []byte(text), 0o600))
}

func (d *deployment) remove() {
	for _, p := range d.of(everything...) {
		p.Kill()
		if log, _ := os.ReadFile(p.LogFile()); strings.Contains(string(log), "WARNING: DATA RACE") {
			d.t.Errorf("%s has a data race", p.Name)
		}
	}
	for _, k := range d.disks {
		k.unmount(d.t.Failed())
	}
	assert.NoError(d.t, d.diary.Close())
	if d.t.Failed() {
		_ = os.Rename(d.evidenceFile(), d.evidenceFile()+".jsonl") // This ends any writer that was leaked.
		d.t.Logf("the logs, stores, journals and evidence are kept in %s", d.dir)
		return
	}
	require.NoError(d.t, os.RemoveAll(d.dir))
}
