package shim

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// descendants is the target of [Namespace] and [Subreaper]. A walk of /proc may
// miss a process that forks or moves meanwhile. That costs only time: once its
// parents are dead it is the shim's child, and the next walk begins with it.
type descendants struct{ asked map[identity]bool }

func newTarget(isolation Isolation, pid int) target {
	if isolation == ProcessGroup {
		return &group{id: pid}
	}
	return &descendants{asked: map[identity]bool{}}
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

// walk visits each wanted descendant before its children, and calls after for it after them.
// It skips the subtree of one that is not wanted.
func (d *descendants) walk(wanted func(process) bool, visit, after func(process)) {
	children := listChildren()
	var descend func(parent *process, pids []int)
	descend = func(parent *process, pids []int) {
		for _, pid := range pids {
			p, ok := hold(pid, parent)
			if ok && wanted(p) {
				// Listed first, as they move when their parent dies.
				below := children(pid)
				visit(p)
				descend(&p, below)
				after(p)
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

// stat is the part of /proc/PID/stat that matters here.
type stat struct {
	pid     int
	name    string
	state   string
	parent  int
	group   int
	threads int
	start   uint64
	// resident is in bytes.
	resident int64
}

func readStat(pid int) (stat, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return stat{}, err
	}
	st, err := parseStat(data)
	st.pid = pid
	return st, err
}

func parseStat(data []byte) (stat, error) {
	// The name before these fields may itself hold spaces and parentheses.
	begin, end := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	f := strings.Fields(string(data[end+1:]))
	if len(f) < 22 || begin < 0 || end < begin {
		return stat{}, fmt.Errorf("a process's stat has too few fields: %q", data)
	}
	st := stat{name: strconv.Quote(string(data[begin+1 : end])), state: f[0]}
	_, err := fmt.Sscan(strings.Join([]string{f[1], f[2], f[17], f[19], f[21]}, " "),
		&st.parent, &st.group, &st.threads, &st.start, &st.resident)
	st.resident *= int64(os.Getpagesize())
	return st, err
}

func identify(pid int, isolation Isolation) (identity, error) {
	if isolation != Namespace {
		return identity{PID: pid}, nil
	}
	st, err := readStat(pid)
	return identity{PID: pid, Start: st.start}, err
}

// gone reports whether the process has finished exiting. A zombie has, unless
// one of its threads is still at it: the last is what empties a namespace.
func (id identity) gone() (bool, error) {
	st, err := readStat(id.PID)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return st.start != id.Start || st.state == "Z" && st.threads <= 1, nil
}

// A childLister returns the pids of a process's children. It serves one walk.
type childLister func(pid int) []int

func listChildren() childLister {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return scanParents()
	}
	return readChildren
}

// readChildren looks at every thread, as a child is listed under the one that
// forked it.
func readChildren(pid int) (pids []int) {
	for _, thread := range numberedEntries(fmt.Sprintf("/proc/%d/task", pid)) {
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/children", pid, thread))
		pids = append(pids, numbers(strings.Fields(string(data)))...)
	}
	return pids
}

// scanParents is for kernels built without CONFIG_PROC_CHILDREN.
func scanParents() childLister {
	children := map[int][]int{}
	for _, pid := range numberedEntries("/proc") {
		if st, err := readStat(pid); err == nil {
			children[st.parent] = append(children[st.parent], pid)
		}
	}
	return func(pid int) []int { return children[pid] }
}

// numberedEntries returns nothing for a process that has just ended.
func numberedEntries(path string) []int {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	return numbers(names)
}

func numbers(words []string) (all []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			all = append(all, n)
		}
	}
	return all
}
