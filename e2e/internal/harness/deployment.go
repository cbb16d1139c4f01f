package harness

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/pkg/client"
)

// Patience is how long a wait lasts before it fails the test.
const Patience = puppet.Patience

// MarkVariable marks the processes of a deployment. Nodes pass it on to their
// agents, because its name makes it a part of the locale.
const MarkVariable = "LC_BELAY_TEST"

// Options adjust a deployment. The zero value gives Belay's defaults.
type Options struct {
	// Config is the services' YAML file. The agent named puppet is added to it. If
	// that has a command already, it is a wrapper, and gets the puppet as arguments.
	Config string
	// Puppet describes that agent.
	Puppet puppet.Traits
	// NodeEnv is added to the nodes' environment, which has PATH, and a HOME and
	// a TMPDIR of their own.
	NodeEnv []string
	// Walled keeps agents from the test's temporary folders, which are otherwise in sandbox.write.
	Walled bool
	// Unprivileged starts the nodes as an ordinary user, who gets the test's temporary folders.
	Unprivileged bool
	// SyncAlways makes the server sync every write.
	SyncAlways bool
	// Cluster starts three servers, each with a replica of every stream. All connect to the first.
	Cluster bool
	// InMemory keeps the server's files off the disk, if the host has the room. A write
	// to a disk that others are using can take longer than a short node_ttl allows.
	InMemory bool
	// HTTP makes each projection replica serve at its [Service.URL], to the holders
	// of [Deployment.Token]. Config may add to the http section.
	HTTP bool
	// Secured gives each service its own least-privilege user, and the test the admin's.
	// BELAY_TEST_SECURED=1 sets it for every test.
	Secured bool
	// Monitor makes each service serve health and metrics at its [Service.MonitorURL].
	Monitor bool
	// Env is added to every service's environment.
	Env []string
	// Release is a folder with the programs of an earlier release. They write the
	// credentials, and each service runs them until its [Service.Upgrade].
	Release string
}

// Deployment is a running Belay.
type Deployment struct {
	NATS                                 *Server
	Dispatch, Node, Approval, Projection *Service
	Puppet                               *puppet.Puppet

	// Client works on the default project. Conn and JS are its connection.
	Client *client.Client
	Conn   *nats.Conn
	JS     jetstream.JetStream

	// Creds is set if the deployment is secured. It has users for Projects.
	Creds auth.Folder

	tb       testing.TB
	options  Options
	dir      string
	mark     string
	services []*Service
	links    []*Link
	dead     []*jetstream.RawStreamMsg
}

// Start starts one of each service, and waits until all are ready.
func Start(tb testing.TB, options Options) *Deployment {
	tb.Helper()
	d := &Deployment{tb: tb, options: options, dir: tb.TempDir(), mark: MarkVariable + "=" + rand.Text()}
	d.NATS, d.Puppet = startServer(tb, options, d.secure()), puppet.New(tb, options.Puppet)
	d.writeConfig(d.configFile(), "")
	d.connect()
	tb.Cleanup(d.closeLinks)
	tb.Cleanup(d.finish)

	d.Dispatch, d.Node, d.Approval, d.Projection = d.add("dispatch"), d.add("execution"), d.add("approval"), d.add("projection")
	d.startServices()
	return d
}

func (d *Deployment) startServices() {
	d.tb.Helper()
	var ready []<-chan struct{}
	for _, s := range d.services {
		ready = append(ready, s.launch())
	}
	for i, s := range d.services {
		s.awaitReady(ready[i])
	}
}

// Outage kills every service and stops NATS, calls during, and starts them all again.
func (d *Deployment) Outage(during func()) {
	d.tb.Helper()
	for _, s := range d.running() {
		s.Kill()
	}
	d.NATS.Stop()
	during()
	d.NATS.Start()
	d.startServices()
	require.NoError(d.tb, d.Conn.FlushTimeout(Patience))
}

// Reconfigure replaces [Options.Config] under the running services.
func (d *Deployment) Reconfigure(config string) {
	d.tb.Helper()
	d.options.Config = config
	d.writeConfig(d.configFile(), "")
	for _, s := range d.services {
		if s.listen != "" {
			d.writeConfig(s.config, s.listen)
		}
	}
}

// Add starts a further replica of a service. For execution, that is a further node.
func (d *Deployment) Add(name string) *Service {
	d.tb.Helper()
	s := d.add(name)
	s.Start()
	return s
}

func (d *Deployment) add(name string) *Service {
	s := &Service{Name: name, Data: filepath.Join(d.dir, fmt.Sprint(name, len(d.services))), tb: d.tb, config: d.configFile(), release: d.options.Release}
	home, tmp := s.makeData()
	s.env = []string{"NATS_URL=" + d.NATS.URL(), "GORACE=atexit_sleep_ms=0", "PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + tmp}
	s.env = append(s.env, d.options.Env...)
	if d.options.Monitor {
		s.monitor = freeAddress(d.tb)
	}
	if d.Creds != "" {
		s.env = append(s.env, "NATS_CREDS="+d.Creds.Creds(d.userOf(name)))
	}
	if name == "execution" {
		s.env = slices.Concat(s.env, d.options.NodeEnv, []string{d.mark})
		s.unprivileged = d.options.Unprivileged && os.Geteuid() == 0
	}
	if name == "projection" && d.options.HTTP {
		s.config, s.listen = s.Data+".yaml", freeAddress(d.tb)
		d.writeConfig(s.config, s.listen)
	}
	d.services = append(d.services, s)
	return s
}

func (d *Deployment) configFile() string { return filepath.Join(d.dir, "belay.yaml") }

// writeConfig writes the shared file, or that of a replica with an address to listen on.
func (d *Deployment) writeConfig(file, listen string) {
	config := map[string]any{}
	require.NoError(d.tb, yaml.Unmarshal([]byte(d.options.Config), &config))
	if listen != "" {
		d.addHTTP(config, listen)
	}
	if d.options.Cluster {
		section(config, "nats")["replicas"] = ClusterSize
	}
	if execution := section(config, "execution"); execution["drain_timeout"] == nil {
		execution["drain_timeout"] = "0s" // A puppet finishes nothing by itself.
	}
	entry := section(section(config, "agents"), "puppet")
	wrapper, _ := entry["command"].([]any)
	entry["command"] = append(wrapper, Program(d.tb, "internal/puppet/cmd/puppet"), d.Puppet.Socket())
	if d.options.Release == "" { // An earlier release knows no such section.
		walls := section(config, "sandbox")
		open, _ := walls["write"].([]any)
		if !d.options.Walled {
			open = append(open, filepath.Dir(d.dir))
		}
		walls["write"] = append(open, filepath.Dir(d.Puppet.Socket()))
	}
	text, err := yaml.Marshal(config)
	require.NoError(d.tb, err)
	require.NoError(d.tb, os.WriteFile(file+".new", text, 0o600))
	require.NoError(d.tb, os.Rename(file+".new", file)) // No service reads half a file.
}

func section(parent map[string]any, key string) map[string]any {
	if parent[key] == nil {
		parent[key] = map[string]any{}
	}
	return parent[key].(map[string]any)
}

func (d *Deployment) connect() {
	var err error
	d.Conn, err = nats.Connect(d.NATS.URL(), d.As(auth.Admin), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // Tests make slow readers on purpose.
	require.NoError(d.tb, err)
	d.tb.Cleanup(d.Conn.Close)
	d.JS, err = jetstream.New(d.Conn)
	require.NoError(d.tb, err)
	d.Client, err = client.New(d.Conn, contracts.DefaultProject)
	require.NoError(d.tb, err)
}
