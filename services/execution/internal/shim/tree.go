package shim

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// Spec describes a program, and the terms on which its tree may live.
type Spec struct {
	Isolation Isolation
	Path      string        // not looked up in PATH
	Args      []string      // with argv[0]
	Env       []string      // the whole environment; nil is an empty one
	Dir       string        // empty for the node's own
	KillGrace time.Duration // between SIGTERM and SIGKILL
	Record    string        // a new file on a local disk: see [Prove]
	Until     time.Time     // the first deadline: see [Tree.Extend]
	// SuspendAfter, if set, takes the place of the deadlines. When Extend has not been
	// called for that long, not counting a sleep, the tree is stopped until it is.
	SuspendAfter time.Duration

	User *syscall.Credential // nil for the node's own
	// Walls is nil for none. Those of sandbox.Namespaces need [Namespace].
	Walls *sandbox.Plan
	// Listen are ports of the loopback that such walls give the tree, for [Tree.Listeners].
	Listen []int
}

func (s Spec) hasNamespaces() bool { return s.Walls != nil && s.Walls.Method == sandbox.Namespaces }

// Start runs a program under a new shim, and returns once it was executed.
// After an error nothing is running and no record is left. Otherwise the caller
// must call [Tree.Kill], close Stdin and Stdout, and remove the record.
func Start(spec Spec) (*Tree, error) {
	record, err := createRecord(spec.Record, spec.Isolation)
	if err != nil {
		return nil, fmt.Errorf("create the shim's record: %w", err)
	}
	tree, err := start(spec, record)
	// From here on the shim alone holds the record's lock.
	closeAll(record)
	if err != nil {
		return nil, errors.Join(err, os.Remove(spec.Record))
	}
	return tree, nil
}

func start(spec Spec, record *os.File) (_ *Tree, err error) {
	var stdin, stdout, stderr pipe
	defer func() {
		closeAll(stdin.r, stdout.w, stderr.w)
		if err != nil {
			closeAll(stdin.w, stdout.r, stderr.r)
		}
	}()
	for _, p := range []*pipe{&stdin, &stdout, &stderr} {
		if *p, err = newPipe(); err != nil {
			return nil, err
		}
	}
	tail, err := newTail(stderr.r)
	if err != nil {
		return nil, err
	}
	shim, err := spawn(spec, record, stdin.r, stdout.w, stderr.w)
	if err != nil {
		return nil, err
	}
	if err = shim.listen(spec.Listen); err == nil {
		err = handOver(spec, shim, record)
	}
	if err != nil {
		shim.discard()
		return nil, err
	}

	t := &Tree{
		Stdin:     stdin.w,
		Stdout:    stdout.r,
		isolation: spec.Isolation,
		shim:      shim,
		stderr:    tail,
		deadlines: make(chan instant, 1),
		kill:      make(chan struct{}, 1),
		notices:   make(chan string, mostNotices),
		started:   make(chan struct{}),
		exited:    make(chan struct{}),
		done:      make(chan struct{}),
	}
	go t.watch()
	shim.nudgeUntil(t.started)
	if t.startErr != nil {
		return nil, t.startErr
	}
	go t.sendOrders()
	return t, nil
}

// handOver gives the shim its program. The record says so first: one that does
// not is taken as proof that nothing ever ran.
func handOver(spec Spec, shim *child, record *os.File) error {
	id, err := identify(shim.cmd.Process.Pid, spec.Isolation)
	if err != nil {
		return fmt.Errorf("identify the shim: %w", err)
	}
	if err := note(record, facts{Shim: &id}); err != nil {
		return fmt.Errorf("write the shim's record: %w", err)
	}
	if err := shim.encoder.Encode(program{Spec: spec, Deadline: instantOf(spec.Until)}); err != nil {
		return fmt.Errorf("send the program to the shim: %w", err)
	}
	return nil
}

// ErrUnproven means that processes of a tree may still be alive, and that
// waiting longer will not settle it.
var ErrUnproven = errors.New("the agent's processes are not proven dead")

// A Tree is a program and all its descendants. Its methods are safe for
// concurrent use.
type Tree struct {
	// Stdin and Stdout are pipes to the program. Close unblocks a Write or a
	// Read. Kill leaves them open, so that the output can be read to its end.
	Stdin  io.WriteCloser
	Stdout io.ReadCloser

	isolation Isolation
	shim      *child
	stderr    *tail

	extending sync.Mutex
	deadlines chan instant // holds the latest one that is not yet sent
	kill      chan struct{}
	killOnce  sync.Once
	notices   chan string

	// watch sets each value before it closes the channel above it.
	started  chan struct{}
	startErr error
	exited   chan struct{}
	reason   string
	done     chan struct{}
	killErr  error
	ended    []string
}

// mostNotices bounds what a tree that keeps passing its limits can have said.
const mostNotices = 16

// Notices says what was ended for passing a limit. It is closed when the shim has ended.
func (t *Tree) Notices() <-chan string { return t.notices }

// Listeners are those of Spec.Listen, in its order. They are closed when the shim has ended.
func (t *Tree) Listeners() []net.Listener { return t.shim.listeners }

// Dial connects to a port of the tree's loopback.
func (t *Tree) Dial(ctx context.Context, port int) (net.Conn, error) {
	dialer := net.Dialer{Control: t.shim.door.control}
	conn, err := dialer.DialContext(ctx, "tcp4", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		if conn, v6 := dialer.DialContext(ctx, "tcp6", fmt.Sprint("[::1]:", port)); v6 == nil {
			return conn, nil
		}
	}
	return conn, err
}

// Ended returns the commands that the program had left running, once Kill has returned nil.
func (t *Tree) Ended() []string {
	select {
	case <-t.done:
		return t.ended
	default:
		return nil
	}
}

// Pipes returns Stdin and Stdout.
func (t *Tree) Pipes() (io.WriteCloser, io.ReadCloser) { return t.Stdin, t.Stdout }

// Extend replaces the tree's deadline, and never blocks. When the deadline
// passes, the shim kills the tree with no grace.
func (t *Tree) Extend(until time.Time) {
	t.extending.Lock()
	defer t.extending.Unlock()
	select {
	case <-t.deadlines:
	default:
	}
	t.deadlines <- instantOf(until)
}

// Exited is closed when the program, or the shim, has ended. Descendants may
// live on until [Tree.Kill].
func (t *Tree) Exited() <-chan struct{} { return t.exited }

// ExitReason says how the program ended. It is empty until [Tree.Exited].
func (t *Tree) ExitReason() string {
	select {
	case <-t.exited:
		return t.reason
	default:
		return ""
	}
}

// Stderr returns the last 4 KiB that the tree has written to its stderr.
func (t *Tree) Stderr() string { return t.stderr.String() }

// Kill sends SIGTERM to every process of the tree, and SIGKILL after the grace.
// It returns nil once they are proven dead, or else [ErrUnproven]. If ctx ends
// first the killing goes on, and Kill may be called again.
func (t *Tree) Kill(ctx context.Context) error {
	t.killOnce.Do(func() {
		t.kill <- struct{}{}
		go t.shim.nudgeUntil(t.done)
	})
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	select {
	case <-t.done:
		return t.killErr
	default:
		return ctx.Err()
	}
}

// sendOrders is the one place that a full control pipe can block.
func (t *Tree) sendOrders() {
	for {
		var next order
		select {
		case next.Until = <-t.deadlines:
		case <-t.kill:
			next.Kill = true
		case <-t.done:
			return
		}
		if t.shim.encoder.Encode(next) != nil {
			return // The shim is gone, which watch reports.
		}
	}
}

// watch follows the shim's reports to their end, and reaps it.
func (t *Tree) watch() {
	// A shim that dies here may have started the program, so the caller gets a
	// tree, and learns from Kill what can be proven.
	if first, err := t.shim.next(); err == nil && first.Failure != nil {
		t.shim.wait()
		t.startErr = first.Failure
		close(t.started)
		return
	}
	close(t.started)

	dead, said := false, 0
	for r, err := t.shim.next(); err == nil; r, err = t.shim.next() {
		if r.Exited != "" {
			t.reason = r.Exited
			close(t.exited)
		}
		if r.Notice != "" && said < mostNotices {
			t.notices <- r.Notice
			said++
		}
		dead, t.ended = dead || r.Dead, append(t.ended, r.Ending...)
	}
	close(t.notices)
	state := t.shim.wait()
	t.stderr.close()

	if t.reason == "" {
		t.reason = fmt.Sprintf("the shim ended (%v)", state)
		close(t.exited)
	}
	// Process 1 cannot be reaped before the rest of its namespace has been.
	collapsed := t.isolation == Namespace && state != nil
	if !dead && !collapsed {
		t.killErr = fmt.Errorf("%w: their %s shim ended before them (%v)", ErrUnproven, t.isolation, state)
	}
	close(t.done)
}

const (
	tailSize = 4 << 10
	// pipeLimit is the most that a pipe holds. To read no more at a time keeps
	// an endless writer from holding up the reader.
	pipeLimit = 1 << 20
)

// A tail drains a pipe and keeps the end of what came through. It never waits
// for EOF, as a process beyond the shim's reach may hold the pipe open.
type tail struct {
	file *os.File
	conn syscall.RawConn

	mu   sync.Mutex
	last []byte
}

// newTail drains file until EOF, or until it is closed.
func newTail(file *os.File) (*tail, error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	t := &tail{file: file, conn: conn}
	go t.follow()
	return t, nil
}

func (t *tail) follow() {
	for ended := false; !ended; {
		err := t.conn.Read(func(fd uintptr) (done bool) {
			var empty bool
			empty, ended = t.drain(fd)
			return !empty
		})
		if err != nil {
			return
		}
	}
}

// drain reads what the pipe holds now.
func (t *tail) drain(fd uintptr) (empty, ended bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var buf [tailSize]byte
	for total := 0; total < pipeLimit; {
		n, err := syscall.Read(int(fd), buf[:])
		if n <= 0 {
			empty = errors.Is(err, syscall.EAGAIN)
			return empty, !empty
		}
		total += n
		keep := min(len(t.last), tailSize-n)
		t.last = append(append(t.last[:0], t.last[len(t.last)-keep:]...), buf[:n]...)
	}
	return false, false
}

// catchUp does nothing once the pipe is closed.
func (t *tail) catchUp() {
	_ = t.conn.Control(func(fd uintptr) { t.drain(fd) })
}

// String includes all that was written before the call. The cut may have split
// a character, so bytes that are not UTF-8 are left out.
func (t *tail) String() string {
	t.catchUp()
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(string(t.last), "")
}

func (t *tail) close() {
	t.catchUp()
	closeAll(t.file)
}

// Isolation is the means by which a tree is held together, and so what its
// proof of death is worth.
type Isolation string

// The isolations, strongest first. The package comment says what each proves.
const (
	Namespace    Isolation = "namespace"
	Subreaper    Isolation = "subreaper"
	ProcessGroup Isolation = "process_group"
)

// Choose returns the isolation named want or, for "auto", the strongest that
// this host allows. It starts a shim to find out, as seccomp, AppArmor and
// container runtimes each refuse at a different step.
func Choose(want string) (Isolation, error) {
	isolation := Isolation(want)
	if want == "auto" {
		for _, strong := range []Isolation{Namespace, Subreaper} {
			if probe(strong) == nil {
				return strong, nil
			}
		}
		isolation = ProcessGroup
	}
	if err := probe(isolation); err != nil {
		return "", err
	}
	return isolation, nil
}

func probe(isolation Isolation) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	shim, err := spawn(Spec{Isolation: isolation}, null, null, null, null)
	if err != nil {
		return err
	}
	shim.discard()
	return nil
}

// ProbeWalls returns nil if this host can raise walls by a method. It raises some to find out.
func ProbeWalls(isolation Isolation, method sandbox.Method) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	tree, err := start(Spec{
		Isolation: isolation, Path: "/bin/sh", Args: []string{"sh", "-c", ":"}, Dir: "/", Until: time.Now().Add(readyTimeout),
		Walls: &sandbox.Plan{Method: method, Mounts: sandbox.System()},
	}, null)
	if err != nil {
		return err
	}
	return errors.Join(tree.Kill(context.Background()), tree.Stdin.Close(), tree.Stdout.Close())
}

func (i Isolation) unavailable(cause error) error {
	return fmt.Errorf("isolation %s is not available on this host: %w: %s", i, cause, remedy(i))
}

const (
	readyTimeout  = 30 * time.Second
	nudgeInterval = 100 * time.Millisecond
)

// shimEnv is the shim's whole environment. GORACE spares a build with the race
// detector its second of sleep at exit, for which every Kill would wait.
var shimEnv = []string{"GOMAXPROCS=1", "GOGC=25", "GORACE=atexit_sleep_ms=0"}

// A child is a shim as the node sees it.
type child struct {
	cmd              *exec.Cmd
	control, reports *os.File
	encoder          *gob.Encoder
	decoder          *gob.Decoder
	door             *door
	listeners        []net.Listener
}

func (c *child) listen(ports []int) error {
	config := net.ListenConfig{Control: c.door.control}
	for _, port := range ports {
		listener, err := config.Listen(context.Background(), "tcp4", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return fmt.Errorf("open a port in the sandbox: %w", err)
		}
		c.listeners = append(c.listeners, listener)
	}
	return nil
}

// spawn returns a shim that has set up its isolation and waits for a program.
func spawn(spec Spec, record, stdin, stdout, stderr *os.File) (*child, error) {
	isolation, args := spec.Isolation, []string{processName, string(spec.Isolation)}
	if spec.hasNamespaces() {
		args = append(args, walledArgument)
		if isolation != Namespace {
			return nil, fmt.Errorf("isolation %s has no namespaces", isolation)
		}
	}
	if !slices.Contains([]Isolation{Namespace, Subreaper, ProcessGroup}, isolation) {
		return nil, fmt.Errorf("unknown isolation %q: use auto, namespace, subreaper or process_group", string(isolation))
	}
	if Invoked() {
		// Each copy would otherwise start another, without end.
		return nil, errors.New("this process was started as a shim: call shim.Main first thing in main")
	}
	self, err := Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program's own binary: %w", err)
	}
	control, err := newPipe()
	if err != nil {
		return nil, err
	}
	reports, err := newPipe()
	if err != nil {
		closeAll(control.r, control.w)
		return nil, err
	}
	door, doorway, err := newDoor()
	if err != nil {
		closeAll(control.r, control.w, reports.r, reports.w)
		return nil, err
	}
	c := &child{
		door: door,
		cmd: &exec.Cmd{
			Path:        self,
			Args:        args,
			Env:         shimEnv,
			Stderr:      stderr,
			ExtraFiles:  []*os.File{control.r, reports.w, record, stdin, stdout, doorway},
			SysProcAttr: shimAttr(isolation, spec.hasNamespaces()),
		},
		control: control.w, encoder: gob.NewEncoder(control.w),
		reports: reports.r, decoder: gob.NewDecoder(reports.r),
	}
	err = c.cmd.Start()
	closeAll(control.r, reports.w, doorway)
	if err != nil {
		c.close()
		return nil, isolation.unavailable(err)
	}
	if err := c.ready(); err != nil {
		c.discard()
		return nil, isolation.unavailable(err)
	}
	return c, nil
}

func (c *child) ready() error {
	defer awake.AfterFunc(readyTimeout, func() { _ = c.reports.Close() })()
	r, err := c.next()
	if err != nil {
		return fmt.Errorf("the shim did not answer: %w", err)
	}
	if r.Failure != nil {
		return r.Failure
	}
	return nil
}

func (c *child) next() (r report, err error) {
	err = c.decoder.Decode(&r)
	return r, err
}

// nudgeUntil waits for done, and keeps the shim going meanwhile: SIGSTOP cannot
// be caught, and outside a namespace the tree is able to send it.
func (c *child) nudgeUntil(done <-chan struct{}) {
	tick := time.NewTicker(nudgeInterval)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return
		case <-tick.C:
			_ = c.cmd.Process.Signal(syscall.SIGCONT)
		}
	}
}

// discard ends a shim that has not been given a program.
func (c *child) discard() {
	_ = c.cmd.Process.Kill()
	c.wait()
}

// wait reaps the shim. It returns nil only if something else already has.
func (c *child) wait() *os.ProcessState {
	_ = c.cmd.Wait()
	c.close()
	return c.cmd.ProcessState
}

func (c *child) close() {
	closeAll(c.control, c.reports)
	_ = c.door.conn.Close()
	for _, listener := range c.listeners {
		_ = listener.Close()
	}
}

type pipe struct{ r, w *os.File }

func newPipe() (pipe, error) {
	r, w, err := os.Pipe()
	return pipe{r, w}, err
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
