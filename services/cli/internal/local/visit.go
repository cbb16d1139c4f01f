//go:build unix

package local

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/service"
)

// Visit is a command's use of a deployment. It keeps one that is OnDemand alive.
type Visit struct {
	Deployment
	folder Folder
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
	v := &Visit{folder: folder}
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

// Folder returns that of a deployment that is OnDemand.
func (v *Visit) Folder() Folder { return v.folder }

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
	d, alive := v.folder.running()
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
