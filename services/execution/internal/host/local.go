package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/hosts"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/origin"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// proxyPort is the proxy's on a loopback that is the sandbox's own. It is below those that
// the kernel hands out, so it is never that of Belay's tools.
const proxyPort = 23128

// Locals returns the chooser that puts each environment on this machine.
func (m Machine) Locals(c *Confinement, tools *toolserver.Server) Chooser {
	gitOnly := home.Furniture{Git: agents.UsersGit(c.Environ)}
	return func(seat wire.Seat, launch *wire.Launch) Host {
		l := &Local{machine: m, confinement: c, tools: tools, project: seat.Project, furniture: gitOnly}
		l.furniture.Git.Copied = &l.gitSources
		l.folder = home.Folder{Path: filepath.Join(c.data, home.Area, workspace.FileName(seat)), User: c.User}
		if launch != nil {
			l.agent, l.named = launch.Agent, launch.Workspace.Dir
		}
		return l
	}
}

// Local is the Host that runs one environment's trees on this machine, each under a shim.
type Local struct {
	machine        Machine
	confinement    *Confinement
	tools          *toolserver.Server
	project, agent string
	// named is the workspace, if the sender has named a folder.
	named  string
	folder home.Folder

	// Open sets the proxy's port, and its listener if that is on the host's loopback.
	port     int
	listener net.Listener
	// Admit sets these. Without it, the furniture is only what git needs.
	proxy     *proxy.Proxy
	furniture home.Furniture
	// gitSources are the files that the furniture for git was last made from.
	gitSources home.Sources
	// RelayGit sets this.
	relay atomic.Pointer[origin.Relay]

	mu sync.Mutex
	// tree and view are those of the setup command, and then of the agent.
	tree   *shim.Tree
	view   *view
	denied []string
}

// Sandbox is the machine's.
func (l *Local) Sandbox() contracts.Sandbox { return l.machine.Sandbox }

// Open offers the tools, and chooses the proxy's address.
func (l *Local) Open(ctx context.Context, tools []contracts.Tool, b toolserver.Backend) (o agents.Options, err error) {
	// Under belay up, all projects are one person's.
	if err := l.machine.mayShare(l.project); err != nil && !l.confinement.personal {
		return o, err
	}
	if err := l.checkWorkspace(l.named); err != nil {
		return o, err
	}
	if err := l.choosePort(ctx); err != nil {
		return o, err
	}
	if l.port != 0 {
		o.Sandbox, b.Briefing = &agents.Sandbox{Home: l.home(), Proxy: l.proxyURL()}, briefing(l.machine)
	}
	reach, err := l.tools.Open(ctx, tools, b)
	o.ToolServer = &reach
	return o, err
}

// choosePort leaves the port at 0 if there is to be no proxy.
func (l *Local) choosePort(ctx context.Context) (err error) {
	switch l.machine.method {
	case sandbox.Namespaces:
		l.port = proxyPort
	case sandbox.Landlock:
		if l.listener, err = new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0"); err != nil {
			return fmt.Errorf("listen for the sandbox's connections: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = l.listener.Close() })
		l.port = l.listener.Addr().(*net.TCPAddr).Port
	}
	return nil
}

// checkWorkspace refuses one that would leave nothing outside the walls.
func (l *Local) checkWorkspace(dir string) error {
	if dir == "" || l.machine.method == "" {
		return nil
	}
	home, dir := disk.Resolved(cmp.Or(l.confinement.Home(), "/")), disk.Resolved(dir)
	// Where the thread's HOME is mounted over the user's, a folder above that is safe.
	if dir == "/" || dir == home || l.machine.method == sandbox.Landlock && sandbox.Within(dir, home) {
		return fmt.Errorf("the workspace %s would give the agent all your files and keys: "+
			"start a thread in a folder within it, or set sandbox.mode to off", dir)
	}
	return nil
}

func (l *Local) proxyURL() string { return "http://127.0.0.1:" + strconv.Itoa(l.port) }

// home is the thread's HOME, as its processes name it. With namespaces it takes the place of
// the user's, so that every path to a toolchain holds.
func (l *Local) home() string {
	if l.machine.method != sandbox.Namespaces {
		return l.folder.Home()
	}
	return cmp.Or(l.confinement.Home(), homeless)
}

// homeless is the path of a thread's HOME if the user has none.
const homeless = "/home/belay"

// Admit furnishes the HOME, and starts the proxy.
func (l *Local) Admit(ctx context.Context, launch agents.Launch, gate proxy.Gate) error {
	l.furniture = launch.Furniture
	l.furniture.Git.Copied = &l.gitSources
	if l.port == 0 {
		return nil
	}
	if err := l.furnish(ctx); err != nil {
		return err
	}
	settings := proxy.Config{Gate: gate, Models: launch.Models, Environ: os.Environ()}
	for _, text := range l.machine.config.Sandbox.Hosts {
		pattern, err := hosts.ParsePattern(text)
		if err != nil {
			return err
		}
		settings.Open = append(settings.Open, pattern)
	}
	l.startProxy(ctx, settings)
	return nil
}

func (l *Local) startProxy(ctx context.Context, settings proxy.Config) {
	settings.Git = http.HandlerFunc(l.serveGit)
	l.proxy = proxy.New(ctx, settings)
	if l.listener != nil {
		go l.proxy.Serve(l.listener)
	}
}

func (l *Local) furnish(ctx context.Context) error {
	if err := l.folder.Make(); err != nil {
		return err
	}
	return l.folder.Furnish(ctx, l.furniture)
}

// Start gives the tree the user and the walls of all code that an agent can choose.
func (l *Local) Start(ctx context.Context, spec Spec) (Tree, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	spec.Isolation = l.machine.Isolation
	if user := l.confinement.User; user != nil {
		spec.User = &user.Credential
	}
	view, err := l.wall(ctx, &spec)
	if err != nil {
		return nil, err
	}
	tree, err := shim.Start(spec.Spec)
	if err != nil {
		return nil, err
	}
	for i, listener := range tree.Listeners() {
		if port := spec.Listen[i]; port == l.port {
			go l.proxy.Serve(listener)
		} else {
			go relay(listener, port)
		}
	}
	go func() {
		for text := range tree.Notices() {
			if spec.Passed != nil {
				spec.Passed(text)
			}
		}
	}()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !spec.Git {
		l.tree, l.view = tree, view
	} else if view != nil {
		l.denied = view.denied
	}
	return tree, nil
}

// wall gives a spec its walls, and the variables that go with them. It returns nil if they leave it all files.
func (l *Local) wall(ctx context.Context, spec *Spec) (*view, error) {
	cfg, method := l.machine.config.Sandbox, l.machine.method
	if cfg.Mode == config.SandboxOff {
		return nil, nil
	}
	spec.Walls = &sandbox.Plan{Method: method, Memory: int64(cfg.Memory), Processes: cfg.Processes}
	if method == "" {
		return nil, nil
	}
	if err := l.checkWorkspace(spec.Dir); err != nil {
		return nil, err
	}
	if err := l.RefreshGit(ctx); err != nil {
		return nil, err
	}
	l.steerGit(spec)
	env := parseVariables(spec.Env)
	if spec.Git { // They lead to the user's own settings, of which the HOME has what is safe.
		delete(env, "XDG_CONFIG_HOME")
		delete(env, "GIT_CONFIG_GLOBAL")
	}
	v := &view{confinement: l.confinement, folder: l.folder, moved: method == sandbox.Namespaces}
	v.compose(*spec, l.home(), cfg)
	v.addToolchains(*spec, env, l.furniture.Folders)
	v.hide(policy.Unreadable(l.confinement.rules(), l.project, l.agent, spec.Dir))
	if spec.Git { // A layer serves one tree at a time.
		v.freeze()
	}
	spec.Walls.Mounts, spec.Walls.Hide = v.mounts, v.hidden
	spec.Walls.Layers, spec.Walls.Home = l.folder.Layers(), l.folder.Home()

	env["HOME"], env["TMPDIR"], env[home.PathVariable] = l.home(), "/tmp", env["PATH"]
	if method == sandbox.Landlock {
		env["TMPDIR"] = l.folder.Tmp()
		if err := v.link(); err != nil {
			return nil, err
		}
	}
	if l.proxy != nil {
		env.useProxy(l.port)
	}
	if l.proxy != nil && method == sandbox.Namespaces {
		spec.Listen = l.ownPorts()
		for _, port := range cfg.Ports {
			if !slices.Contains(spec.Listen, port) {
				spec.Listen = append(spec.Listen, port)
			}
		}
	}
	spec.Env = env.list()
	return v, nil
}

// ownPorts are Belay's, on the sandbox's loopback.
func (l *Local) ownPorts() []int { return []int{l.port, l.tools.Port()} }

// relay joins each connection in the sandbox to the same port of the host's loopback.
func relay(listener net.Listener, port int) {
	// Each costs the node two descriptors, which its other threads need too.
	const mostConnections = 512
	places := make(chan struct{}, mostConnections)
	for {
		places <- struct{}{}
		inside, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-places }()
			defer inside.Close()
			outside, err := new(net.Dialer).DialContext(context.Background(), "tcp", "localhost:"+strconv.Itoa(port))
			if err != nil {
				return
			}
			defer outside.Close()
			var copying sync.WaitGroup
			copying.Go(func() { pour(inside, outside) })
			pour(outside, inside)
			copying.Wait()
		}()
	}
}

// pour copies one direction of a connection, and passes its end on.
func pour(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		_ = to.Close()
	}
	_ = to.(*net.TCPConn).CloseWrite()
}

// Dial goes into the agent's own network. Without one, the port would be any of the node's.
func (l *Local) Dial(ctx context.Context, port int) (net.Conn, error) {
	l.mu.Lock()
	tree := l.tree
	l.mu.Unlock()
	switch {
	case l.machine.method != sandbox.Namespaces:
		return nil, fmt.Errorf("the agent has no network of its own, so port %d is the node's: open it there", port)
	case slices.Contains(l.ownPorts(), port), slices.Contains(l.machine.config.Sandbox.Ports, port):
		return nil, fmt.Errorf("port %d leads out of the sandbox, and is not the agent's: have it listen on another", port)
	case tree == nil:
		return nil, errors.New("the agent has not started yet")
	}
	return tree.Dial(ctx, port)
}

// Explain judges by what the latest tree has in sight.
func (l *Local) Explain(output string) contracts.SandboxBlocked {
	l.mu.Lock()
	v := l.view
	l.mu.Unlock()
	if v == nil {
		return contracts.SandboxBlocked{}
	}
	return explain(v, output)
}

// Denied is as the worker was started.
func (l *Local) Denied() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.denied
}

// Prove reads the shim's record.
func (*Local) Prove(ctx context.Context, record string) error {
	_, err := shim.Prove(ctx, record)
	return err
}
