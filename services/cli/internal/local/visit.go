//go:build unix

package local

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/service"
)

// Visit is a command's use of a deployment. It keeps one that is OnDemand alive.
type Visit struct {
	Deployment
	folder Folder
	seat   *os.File
}

// Join finds the local deployment, or starts one. That has the configuration that is
// named, or with the zero value the folder's own.
func Join(ctx context.Context, need Need, named Configuration) (*Visit, error) {
	timed, cancel := context.WithTimeout(ctx, joinLimit)
	defer cancel()
	v, err := join(timed, need, named)
	if err != nil && timed.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("the Belay on this machine did not get ready in %s: look at %s in its data folder, and at the room on that disk: %w", joinLimit, logFile, err)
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
	if v.seat, err = folder.lock(ctx, guestsLock, unix.LOCK_SH); err != nil {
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
	if err := f.keepPiped(named); err != nil {
		return Deployment{}, err
	}
	return f.spawn(ctx, named.File)
}

// Folder returns that of a deployment that is OnDemand.
func (v *Visit) Folder() Folder { return v.folder }

// Leave ends the visit. The last visitor of a deployment that is OnDemand waits
// until it has shut down, with all its agents; the others learn that it stays.
func (v *Visit) Leave(ctx context.Context) (stays bool) {
	if v.seat == nil {
		return false
	}
	defer v.seat.Close()
	if !v.OnDemand {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err := poll(ctx, func() bool {
		defer tryLock(v.seat, unix.LOCK_UN)
		if tryLock(v.seat, unix.LOCK_EX) { // No guest is left, and the host is gone or yet to notice.
			return v.Gone()
		}
		stays = tryLock(v.seat, unix.LOCK_SH) // That fails while the host shuts down.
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
