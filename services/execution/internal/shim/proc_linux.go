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
)

// stat is the part of /proc/PID/stat that matters here.
type stat struct {
	state   string
	parent  int
	threads int
	start   uint64
}

func readStat(pid int) (stat, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return stat{}, err
	}
	return parseStat(data)
}

func parseStat(data []byte) (stat, error) {
	// The name before these fields may itself hold spaces and parentheses.
	f := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(f) < 20 {
		return stat{}, fmt.Errorf("a process's stat has too few fields: %q", data)
	}
	st := stat{state: f[0]}
	_, err := fmt.Sscan(f[1]+" "+f[17]+" "+f[19], &st.parent, &st.threads, &st.start)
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
func readChildren(pid int) []int {
	var pids []int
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

func numbers(words []string) []int {
	var all []int
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			all = append(all, n)
		}
	}
	return all
}
