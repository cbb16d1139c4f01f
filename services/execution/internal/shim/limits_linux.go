package shim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// census returns the live processes of the tree.
func (d *descendants) census() (live []stat) {
	note := func(pid int) {
		if st, err := readStat(pid); err == nil && pid != os.Getpid() && (st.state != "Z" || st.threads > 1) {
			live = append(live, st)
		}
	}
	if os.Getpid() != 1 {
		d.walk(all, func(p process) { note(p.PID) }, pass)
		return live
	}
	for _, pid := range numberedEntries("/proc") { // It has only the tree, and this is much less work.
		note(pid)
	}
	return live
}

// bound ends what takes the tree past a limit, and says what that was. Cgroups would be exact, but
// an ordinary user or a pod has none to give.
func (d *descendants) bound(limits sandbox.Plan, program int) (said string) {
	if limits.Memory == 0 && limits.Processes == 0 {
		return ""
	}
	live := d.census()
	offenders := crowd(live, limits.Processes, program)
	why := fmt.Sprintf("the environment passed %d processes and threads. sandbox.processes raises that.", limits.Processes)
	if len(offenders) == 0 {
		offenders = hog(live, limits.Memory)
		why = fmt.Sprintf("the environment passed %s of memory. sandbox.memory raises that.",
			humanize.IBytes(uint64(limits.Memory))) //nolint:gosec // It is not negative.
	}
	if len(offenders) == 0 {
		return ""
	}
	first := slices.MinFunc(offenders, func(a, b stat) int { return cmp.Compare(a.start, b.start) })
	what := first.name // Its arguments could have a secret.
	if len(offenders) > 1 {
		what += fmt.Sprintf(" and %d more", len(offenders)-1)
	}
	said = "The sandbox's resources wall ended " + what + ", as " + why
	doomed := map[identity]bool{}
	for _, st := range offenders {
		doomed[identity{st.pid, st.start}] = true
	}
	d.walk(all, func(p process) {
		switch {
		case !doomed[p.identity]:
			return
		case p.PID == first.pid:
			p.tell(said)
		}
		if id, err := unix.Getpgid(p.PID); err == nil && p.child && len(offenders) > 1 && id != program {
			signalGroup(id, unix.SIGKILL) // As in kill, for one that forks faster than this walks.
		}
		_ = p.signal(unix.SIGKILL)
	}, pass)
	return said
}

// crowd returns the process groups that must go for the tree to be within its limit, the largest
// first. Agents give each command a group of its own. The program's goes last.
func crowd(live []stat, limit, program int) (offenders []stat) {
	sizes, total := map[int]int{}, 0
	for _, st := range live {
		sizes[st.group] += st.threads
		total += st.threads
	}
	if limit == 0 || total <= limit {
		return nil
	}
	own := sizes[program]
	delete(sizes, program)
	doomed := map[int]bool{program: own > limit}
	if own > limit {
		total -= own
	}
	for _, id := range slices.SortedFunc(maps.Keys(sizes), func(a, b int) int { return sizes[b] - sizes[a] }) {
		if total > limit {
			doomed[id], total = true, total-sizes[id]
		}
	}
	offenders = slices.DeleteFunc(slices.Clone(live), func(st stat) bool { return !doomed[st.group] })
	if len(offenders) > 1 {
		offenders = slices.DeleteFunc(offenders, func(st stat) bool { return st.pid == program })
	}
	return offenders
}

// hog returns the largest process, if the tree is over its limit.
func hog(live []stat, limit int64) []stat {
	var resident, total, most int64
	for _, st := range live {
		resident += st.resident
	}
	if limit == 0 || resident <= limit {
		return nil
	}
	// That sum is quick, but has a shared page many times, and files that the kernel could drop.
	var largest stat
	for _, st := range live {
		size := ownMemory(st)
		total += size
		if size > most {
			largest, most = st, size
		}
	}
	if total <= limit {
		return nil
	}
	return []stat{largest}
}

// ownMemory is a process's share of the memory that no file on a disk backs.
func ownMemory(st stat) (size int64) {
	rollup := readMemory(st.pid, "smaps_rollup")
	if len(rollup) == 0 {
		return st.resident
	}
	for line := range strings.Lines(string(rollup)) {
		var name string
		var kibibytes int64
		if _, err := fmt.Sscan(line, &name, &kibibytes); err == nil && (name == "Pss_Anon:" || name == "Pss_Shmem:") {
			size += kibibytes << 10
		}
	}
	return size
}

// tell writes to a process's stderr, where the agent that started it will read why it ended.
func (p process) tell(text string) {
	if fd, err := unix.PidfdGetfd(p.pidfd, unix.Stderr, 0); err == nil {
		_ = briefly(func() error {
			_, err := unix.Write(fd, []byte("belay: "+text+"\n"))
			return errors.Join(err, unix.Close(fd))
		})
	}
}

// readMemory returns a file of /proc that looks into a process's memory, or nothing.
func readMemory(pid int, name string) []byte {
	return briefly(func() []byte {
		content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // It may have ended since.
		return content
	})
}

// briefly leaves a call behind that a stuck process holds up, as the shim must stay free to kill.
func briefly[T any](call func() T) (result T) {
	done := make(chan T, 1)
	go func() { done <- call() }()
	select {
	case result = <-done:
	case <-time.After(maxPause):
	}
	return result
}

// leftRunning returns what the program has started besides its own parts, which are below it and
// share its process group. Of a shell and the command in it, only the command is named.
func (d *descendants) leftRunning(program int) (commands []string) {
	const most = 16
	live := d.census()
	parents, isParent := map[int]int{}, map[int]bool{}
	for _, st := range live {
		parents[st.pid], isParent[st.parent] = st.parent, true
	}
	for _, st := range live {
		top := st.pid
		for range live { // The list is of no one moment, so it could have a loop.
			if parents[parents[top]] == 0 {
				break
			}
			top = parents[top]
		}
		if !isParent[st.pid] && (top != program || st.group != program) && len(commands) < most {
			commands = append(commands, commandLine(st.pid))
		}
	}
	return commands
}

// commandLine is cut far beyond what is shown of it, so that a secret in that part can be recognised.
func commandLine(pid int) string {
	const longest = 8 << 10
	line := readMemory(pid, "cmdline")
	words := strings.Fields(strings.ReplaceAll(string(line[:min(len(line), longest)]), "\x00", " "))
	return cmp.Or(strings.ToValidUTF8(strings.Join(words, " "), "\uFFFD"), "a process")
}
