package shim

import (
	"os"

	"golang.org/x/sys/unix"
)

// descendants is the target of [Namespace] and [Subreaper]. A walk of /proc may
// miss a process that forks or moves meanwhile. That costs only time: once its
// parents are dead it is the shim's child, and the next walk begins with it.
type descendants struct {
	list  func() childLister
	asked map[identity]bool
}

func newTarget(isolation Isolation, pid int) target {
	if isolation == ProcessGroup {
		return &group{id: pid}
	}
	return &descendants{list: listChildren, asked: map[identity]bool{}}
}

// terminate spares what a process starts after it was asked, for as long as
// that process lives: it may be cleaning up.
func (d *descendants) terminate() {
	d.walk(func(p process) bool { return !d.asked[p.identity] }, func(p process) {
		d.asked[p.identity] = true
		_ = p.signal(unix.SIGTERM)
		_ = p.signal(unix.SIGCONT)
	}, pass)
}

func (d *descendants) kill() {
	d.walk(all, func(p process) {
		_ = p.signal(unix.SIGKILL)
		// A process that keeps forking and exiting is always a step ahead of a
		// walk, but no fork escapes a signal to its group. The unreaped child
		// pins the group's id, and the shim's session keeps strangers out of it.
		if p.child {
			if id, err := unix.Getpgid(p.PID); err == nil {
				signalGroup(id, unix.SIGKILL)
			}
		}
	}, pass)
}

// suspend begins with the parents, and resume ends with them. So no shell sees its job
// stop, and moves it to the background.
func (d *descendants) suspend() { d.walk(all, func(p process) { _ = p.signal(unix.SIGSTOP) }, pass) }

func (d *descendants) resume() { d.walk(all, pass, func(p process) { _ = p.signal(unix.SIGCONT) }) }

func all(process) bool { return true }

func pass(process) {}

func (d *descendants) empty(childless bool) bool { return childless }

// walk visits each wanted descendant before its children, and leaves it after them.
// It skips the subtree of one that is not wanted.
func (d *descendants) walk(wanted func(process) bool, visit, leave func(process)) {
	children := d.list()
	var descend func(parent *process, pids []int)
	descend = func(parent *process, pids []int) {
		for _, pid := range pids {
			p, ok := hold(pid, parent)
			if ok && wanted(p) {
				// Listed first, as they move when their parent dies.
				below := children(pid)
				visit(p)
				descend(&p, below)
				leave(p)
			}
			p.release()
		}
	}
	descend(nil, children(os.Getpid()))
}

// A process is a descendant that can be signalled with no risk that its pid has
// passed to a stranger: it has a pidfd, or only the shim can reap it.
type process struct {
	identity
	pidfd int // negative if the kernel gave none
	child bool
}

// hold reports whether pid is a child of parent or of the shim. It opens the
// pidfd before it checks, so if the pid is reused in between, the pidfd names
// the dead process and signals to it do nothing.
func hold(pid int, parent *process) (process, bool) {
	p := process{pidfd: -1}
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		p.pidfd = fd
	}
	st, err := readStat(pid)
	if err != nil || pid <= 1 {
		return p, false
	}
	p.identity = identity{PID: pid, Start: st.start}
	p.child = st.parent == os.Getpid()
	if p.child {
		return p, true
	}
	// The parent's pid means that process only if it is still there afterwards.
	return p, p.pidfd >= 0 && parent != nil && st.parent == parent.PID && parent.signal(0) == nil
}

func (p process) signal(sig unix.Signal) error {
	if p.child {
		return unix.Kill(p.PID, sig)
	}
	return unix.PidfdSendSignal(p.pidfd, sig, nil, 0)
}

func (p process) release() {
	if p.pidfd >= 0 {
		_ = unix.Close(p.pidfd)
	}
}
