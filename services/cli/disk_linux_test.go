package cli

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// TestSmallDisks runs the transcripts in testdata/disks, in namespaces where they may mount.
func TestSmallDisks(t *testing.T) {
	t.Parallel()
	const inside = "BELAY_TEST_IN_NAMESPACE"
	if os.Getenv(inside) != "" {
		params := scripts(t, "testdata/disks")
		for name, cmd := range map[string]func(*testscript.TestScript, bool, []string){
			"disk": mountDisk, "fill": fillDisk, "free": requireFree, "noise": noise, "eventually": eventually, "answers": answersWith, "port": freePort,
		} {
			params.Cmds[name] = cmd
		}
		setup := params.Setup
		params.Setup = func(env *testscript.Env) error {
			env.Defer(func() { _ = unix.Unmount(env.Getenv("HOME"), unix.MNT_DETACH) }) // After the audit.
			return setup(env)
		}
		testscript.Run(t, params)
		return
	}
	_, script, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$/"+script, "-test.parallel=8", "-test.timeout=5m", fmt.Sprint("-test.v=", testing.Verbose()))
	cmd.Env = append(os.Environ(), inside+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		t.Skipf("NOT TESTED, as this machine restricts user namespaces: %v", err)
	}
	t.Logf("%s", out)
	require.NoError(t, err)
}

// disk SIZE makes $HOME, where the data folder is, a disk of that size.
func mountDisk(ts *testscript.TestScript, _ bool, args []string) {
	home := ts.Getenv("HOME")
	ts.Check(os.MkdirAll(home, 0o700))
	ts.Check(unix.Mount("tmpfs", home, "tmpfs", 0, "size="+args[0]))
}

// fill NAME writes a file on that disk until no room is left, as another program might.
func fillDisk(ts *testscript.TestScript, _ bool, args []string) {
	if size, _ := room(ts); size > 1<<30 {
		ts.Fatalf("this is not a small disk")
	}
	file, err := os.Create(ts.Getenv("HOME") + "/" + args[0])
	ts.Check(err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		ts.Check(err)
	}
}

func room(ts *testscript.TestScript) (size, free uint64) {
	var stat unix.Statfs_t
	ts.Check(unix.Statfs(ts.Getenv("HOME"), &stat))
	return stat.Blocks * uint64(stat.Bsize), stat.Bavail * uint64(stat.Bsize) //nolint:gosec // A block's size is positive.
}

// free MIB requires that much room on the disk.
func requireFree(ts *testscript.TestScript, _ bool, args []string) {
	least, err := strconv.ParseUint(args[0], 10, 64)
	ts.Check(err)
	if _, free := room(ts); free>>20 < least {
		ts.Fatalf("%d MiB are free", free>>20)
	}
}

// port NAME sets a variable to a port that is free.
func freePort(ts *testscript.TestScript, _ bool, args []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") //nolint:noctx // It does not wait.
	ts.Check(err)
	ts.Setenv(args[0], strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	ts.Check(listener.Close())
}

// noise FILE MIB writes random bytes.
func noise(ts *testscript.TestScript, _ bool, args []string) {
	size, err := strconv.Atoi(args[1])
	ts.Check(err)
	content := make([]byte, size<<20)
	_, _ = rand.Read(content)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), content, 0o600))
}

// eventually REGEXP PROGRAM ARG... repeats a command until its output matches. No event tells of room.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	repeatUntil(ts, args[0], func() string {
		exitOf(ts, args[1], args[2:]...)
		return ts.ReadFile("stdout") + ts.ReadFile("stderr")
	})
}

// answers REGEXP URL repeats a GET until its status and body match.
func answersWith(ts *testscript.TestScript, _ bool, args []string) {
	repeatUntil(ts, args[0], func() string {
		request, err := http.NewRequest(http.MethodGet, args[1], nil) //nolint:noctx // The client has a time-out.
		ts.Check(err)
		request.Header.Set("Authorization", "Bearer "+ts.Getenv("UP_TOKEN"))
		response, err := (&http.Client{Timeout: time.Minute}).Do(request)
		ts.Check(err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprintf("%d %s", response.StatusCode, body)
	})
}

func repeatUntil(ts *testscript.TestScript, pattern string, try func() string) {
	ticks, deadline := time.Tick(500*time.Millisecond), time.Now().Add(time.Minute)
	for got := try(); !regexp.MustCompile(pattern).MatchString(got); got = try() {
		if now := <-ticks; now.After(deadline) {
			ts.Fatalf("no match for %s in %s", pattern, got)
		}
	}
}
