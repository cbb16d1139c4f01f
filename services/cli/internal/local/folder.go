//go:build unix

package local

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
)

// What a folder holds besides the services' own folders.
const (
	hostLock   = "host.lock"
	startLock  = "start.lock"
	guestsLock = "guests.lock"
	recordFile = "deployment.json"
	tokenFile  = "token"
	logFile    = "on-demand.log"
	storeDir   = "nats"
)

// ChooseFolder returns dir, or else BELAY_DATA, or else the user's default.
func ChooseFolder(dir string) (Folder, error) {
	if dir := cmp.Or(dir, os.Getenv("BELAY_DATA")); dir != "" {
		dir, err := filepath.Abs(dir)
		return Folder(dir), err
	}
	state, err := stateDir()
	return Folder(filepath.Join(state, "data")), err
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "belay"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: set BELAY_DATA to a folder for Belay's data", err)
	}
	return filepath.Join(home, ".local", "state", "belay"), nil
}

// Forget drops the configuration that the folder remembers.
func (f Folder) Forget() error {
	if file, err := f.Remembered(); err != nil || file == "" {
		return err
	}
	lock, err := f.open(hostLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	if !tryLock(lock, unix.LOCK_EX) {
		return fmt.Errorf("a Belay is running in %s, and keeps its configuration: shut it down first", f)
	}
	if err := os.Remove(f.path(memoryFile)); err != nil {
		return err
	}
	return f.allRunUnder("")
}

func (f Folder) open(name string) (*os.File, error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w: choose another with BELAY_DATA", err)
	}
	return os.OpenFile(f.path(name), os.O_RDWR|os.O_CREATE, 0o600)
}

// token returns the folder's token, and makes one the first time.
func (f Folder) token() (string, error) {
	kept, err := os.ReadFile(f.path(tokenFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if token := strings.TrimSpace(string(kept)); token != "" {
		return token, nil
	}
	token := rand.Text()
	return token, os.WriteFile(f.path(tokenFile), []byte(token+"\n"), 0o600)
}

func tryLock(file *os.File, how int) bool { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) == nil }

// lock waits for a lock, which lasts until the file is closed.
func (f Folder) lock(ctx context.Context, name string, how int) (*os.File, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, err
	}
	if err := poll(ctx, func() bool { return tryLock(file, how) }); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// poll stands in for a blocking flock, which no context could end.
func poll(ctx context.Context, done func() bool) error {
	for !done() {
		if err := retry.Pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// publish writes the record, which counts until it is withdrawn.
func (f Folder) publish(d Deployment) (withdraw func(), err error) {
	// A reader must never see the record unlocked or half written.
	file, err := os.CreateTemp(string(f), recordFile)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	err = errors.Join(err, json.NewEncoder(file).Encode(d), os.Rename(file.Name(), f.path(recordFile)))
	withdraw = func() {
		_ = os.Remove(f.path(recordFile))
		_ = file.Close()
	}
	if err != nil {
		withdraw()
	}
	return withdraw, err
}

// running returns the deployment that runs in the folder, if one does.
func (f Folder) running() (d Deployment, ok bool) {
	file, err := os.Open(f.path(recordFile))
	if err != nil {
		return d, false
	}
	defer file.Close()
	ok = !tryLock(file, unix.LOCK_SH) && json.NewDecoder(file).Decode(&d) == nil
	return d, ok
}

// InForce reads the configuration that is named, or else that of the local deployment,
// whether that runs or is yet to be started.
func InForce(named string) (Configuration, error) {
	folder, err := ChooseFolder("")
	if err != nil { // Without a home there is no folder to remember anything.
		return Folder("").Configuration(named)
	}
	d, found := folder.find()
	if named != "" || !found {
		return folder.Configuration(named)
	}
	c := Configuration{File: d.Config, Source: FromRunning}
	if c.Config, err = config.Load(c.File); err != nil {
		return c, ConfigError{err}
	}
	return c, nil
}

// Advertise leaves a pointer to the folder, for commands that are not told of it.
func (f Folder) Advertise() (withdraw func(), err error) {
	dir, err := pointerDir()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	pointer := filepath.Join(dir, fmt.Sprintf("%.8x", sha256.Sum256([]byte(f))))
	withdraw = func() { _ = os.Remove(pointer) }
	withdraw() // One may be left from a crash.
	return withdraw, os.Symlink(string(f), pointer)
}

func pointerDir() (string, error) {
	state, err := stateDir()
	return filepath.Join(state, "deployments"), err
}

// find returns the deployment in f. Failing that, and unless BELAY_DATA insists
// on f, it returns the latest of those that are advertised.
func (f Folder) find() (latest Deployment, ok bool) {
	if d, ok := f.running(); ok || os.Getenv("BELAY_DATA") != "" {
		return d, ok
	}
	dir, err := pointerDir()
	if err != nil {
		return latest, false
	}
	pointers, _ := os.ReadDir(dir) // It does not exist before the first `belay up`.
	for _, pointer := range pointers {
		if d, alive := Folder(filepath.Join(dir, pointer.Name())).running(); alive && d.Since.After(latest.Since) {
			latest, ok = d, true
		}
	}
	return latest, ok
}

// Visit is a command's use of a deployment. It keeps one that is OnDemand alive.
type Visit struct {
	Deployment
	// Folder is set unless the deployment is a `belay up` that was running already.
	Folder Folder
	// lock is this visitor's hold on guestsLock.
	lock *os.File
}

// Join finds the local deployment, or starts one. That has the configuration that is
// named, or with the zero value the folder's own.
func Join(ctx context.Context, need Need, named Configuration) (*Visit, error) {
	timed, cancel := context.WithTimeout(ctx, joinLimit)
	defer cancel()
	v, err := join(timed, need, named)
	if err != nil && timed.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("the Belay on this machine did not get ready in %s: "+
			"look at %s in its data folder, and at the room on that disk: %w", joinLimit, logFile, err)
	}
	return v, err
}

// joinLimit covers another deployment's shutdown, and the start of one with a large store.
const joinLimit = 2 * time.Minute

func join(ctx context.Context, need Need, named Configuration) (*Visit, error) {
	folder, err := ChooseFolder("")
	if err != nil {
		return nil, err
	}
	d, found := folder.find()
	if found && !d.OnDemand {
		return &Visit{Deployment: d}, nil
	}
	_, err = os.Stat(folder.path(storeDir))
	mayStart := need == Agents || need >= History && err == nil
	if !found && !mayStart {
		return nil, ErrNone
	}

	// The lock below would make the folder before the host can.
	if !found {
		if err := folder.makeWay(named); err != nil {
			return nil, err
		}
	}

	// This waits out a deployment that is shutting down, which holds the lock alone.
	v := &Visit{Folder: folder}
	if v.lock, err = folder.lock(ctx, guestsLock, unix.LOCK_SH); err != nil {
		return nil, err
	}
	if v.Deployment, err = folder.ensure(ctx, mayStart, named); err == nil && v.OnDemand && need >= Folders {
		err = wake(ctx, v.NATSURL, need)
	}
	if err != nil {
		v.Leave(ctx)
		return nil, err
	}
	return v, nil
}

func (f Folder) makeWay(c Configuration) (err error) {
	if c.File == "" {
		if c, err = f.Configuration(""); err != nil {
			return err
		}
	}
	return service.MakeWay(string(f), c.Config)
}

// ensure returns the deployment that runs in the folder, or starts one. Visitors take turns, so only one does.
func (f Folder) ensure(ctx context.Context, mayStart bool, named Configuration) (Deployment, error) {
	turn, err := f.lock(ctx, startLock, unix.LOCK_EX)
	if err != nil {
		return Deployment{}, err
	}
	defer turn.Close()
	if d, ok := f.running(); ok {
		return d, nil
	}
	if !mayStart {
		return Deployment{}, ErrNone
	}
	if err := named.keepPiped(); err != nil {
		return Deployment{}, err
	}
	return f.spawn(ctx, named.File)
}

// Leave ends the visit. The last visitor of a deployment that is OnDemand waits
// until it has shut down, with all its agents; the others learn that it stays.
func (v *Visit) Leave(ctx context.Context) (stays bool) {
	if v.lock == nil {
		return false
	}
	defer v.lock.Close()
	if !v.OnDemand {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err := poll(ctx, func() bool {
		defer tryLock(v.lock, unix.LOCK_UN)
		if tryLock(v.lock, unix.LOCK_EX) { // No guest is left, and the host is gone or yet to notice.
			return v.Gone()
		}
		stays = tryLock(v.lock, unix.LOCK_SH) // That fails while the host shuts down.
		return stays
	})
	return stays || err != nil
}

// Gone reports whether a deployment that is OnDemand has ended, as by a crash.
// Unlike a `belay up`, it does not come back at the same address.
func (v *Visit) Gone() bool {
	if !v.OnDemand {
		return false
	}
	d, alive := v.Folder.running()
	return !alive || d.PID != v.PID
}

// OnDemandFlag is the flag of `belay up` that sets Options.OnDemand.
const OnDemandFlag = "on-demand"

// wakeSubject asks for the node. The reply is empty, or says why it did not start.
const wakeSubject = "belay.local.wake"

// onlyFolders is the request of a visitor who needs no agent.
const onlyFolders = "folders"

// wake has a deployment that is OnDemand start its node.
func wake(ctx context.Context, url string, need Need) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	var request []byte
	if need == Folders {
		request = []byte(onlyFolders)
	}
	reply, err := conn.RequestWithContext(ctx, wakeSubject, request)
	if err == nil && len(reply.Data) > 0 {
		err = errors.New(string(reply.Data))
	}
	return err
}

// spawn starts a deployment in a process of its own, so that it can outlast
// this visitor for another's sake.
func (f Folder) spawn(ctx context.Context, configFile string) (Deployment, error) {
	self, err := os.Executable()
	if err != nil {
		return Deployment{}, err
	}
	log, err := os.OpenFile(f.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return Deployment{}, err
	}
	defer log.Close()
	up := exec.CommandContext(context.WithoutCancel(ctx), self,
		"up", "--"+OnDemandFlag, "--port=0", "--data="+string(f), "--config="+configFile)
	up.Stderr = log
	// Ctrl-C at the visitor's terminal must leave it running, to carry out the Stop.
	up.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out, err := up.StdoutPipe()
	if err != nil {
		return Deployment{}, err
	}
	if err := up.Start(); err != nil {
		return Deployment{}, err
	}
	// Until it is ready, it does not notice that its visitors have left.
	abandon := context.AfterFunc(ctx, func() {
		_ = up.Process.Signal(syscall.SIGTERM)
		_ = out.Close()
	})
	_, _ = bufio.NewReader(out).ReadString('\n') // It prints a line when it is ready, or exits.
	go func() { _ = up.Wait() }()
	if !abandon() {
		return Deployment{}, ctx.Err()
	}
	if d, ok := f.running(); ok {
		return d, nil
	}
	said, _ := os.ReadFile(log.Name())
	if len(said) == 0 && errors.Is((&reserve{folder: f}).tryWrite(), unix.ENOSPC) { // Its log had no room either.
		return Deployment{}, f.full()
	}
	return Deployment{}, fmt.Errorf("could not start Belay: %s", strings.TrimSpace(string(said)))
}
