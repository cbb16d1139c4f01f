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
	"sync"
	"syscall"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"
)

// OnDemandFlag is the flag of `belay up` that sets Options.OnDemand.
const OnDemandFlag = "on-demand"

// wakeSubject asks for the node. The reply is empty, or says why it did not start.
const wakeSubject = "belay.local.wake"

// onlyFolders is the request of a visitor who needs no agent.
const onlyFolders = "folders"

// attend starts the node when a visitor asks for it. The context that it returns
// ends when the last visitor has left.
func (h *host) attend(ctx context.Context, guests *os.File, startNode func(agents bool)) (_ context.Context, end func(), err error) {
	conn, err := nats.Connect("", nats.InProcessServer(h.server), nats.Token(h.token))
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var attending sync.WaitGroup
	end = func() { cancel(); attending.Wait(); conn.Close() }
	calls, err := conn.SubscribeSync(wakeSubject)
	if err = errors.Join(err, conn.Flush()); err != nil {
		end()
		return nil, nil, err
	}
	attending.Go(func() {
		for call, err := calls.NextMsgWithContext(ctx); err == nil; call, err = calls.NextMsgWithContext(ctx) {
			var problem []byte
			startNode(string(call.Data) != onlyFolders)
			if ctx.Err() != nil {
				problem = []byte(context.Cause(ctx).Error())
			}
			_ = call.Respond(problem)
		}
	})
	attending.Go(func() {
		defer cancel()
		_ = poll(ctx, func() bool { return tryLock(guests, unix.LOCK_EX) })
	})
	return ctx, end, nil
}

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
	up := exec.CommandContext(context.WithoutCancel(ctx), self, "up", "--"+OnDemandFlag, "--port=0", "--data="+string(f), "--config="+configFile)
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
