package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// TestScripts runs the transcripts in testdata against real deployments.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, scripts(t, "testdata"))
}

func scripts(t *testing.T, dir string) testscript.Params {
	t.Helper()
	return testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", env.WorkDir+"/home")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Defer(func() { verifyAtEnd(env) })
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"up": up, "down": down, "exits": exits, "await": await, "keep": keepMatch, "forge": forge, "browse": browse, "repository": repository,
			"keep_path": keepPath, "bury": bury, "await_letters": awaitLetters,
			// empty points NATS_URL at a server that has nothing.
			"empty": func(ts *testscript.TestScript, _ bool, _ []string) { ts.Setenv("NATS_URL", natstest.Server(t)) },
			// bare points NATS_URL at a server that has the streams and no services.
			"bare": func(ts *testscript.TestScript, _ bool, _ []string) {
				url := natstest.Server(t)
				natstest.Bus(t, url)
				ts.Setenv("NATS_URL", url)
			},
		},
	}
}

// verifyAtEnd audits what a script has left in the default data folder.
func verifyAtEnd(env *testscript.Env) {
	cmd := exec.Command("belay", "verify") //nolint:noctx // The script's context has ended.
	for _, name := range []string{"HOME", "PATH", "TMPDIR", "GORACE"} {
		cmd.Env = append(cmd.Env, name+"="+env.Getenv(name))
	}
	out, err := cmd.CombinedOutput()
	if nothingStored := bytes.Contains(out, []byte(local.ErrNone.Error())); err != nil && !nothingStored {
		env.T().Fatal("belay verify: ", err, "\n", string(out))
	}
}

// repository DIR commits a folder's files to a new repository, and prints the commit.
func repository(ts *testscript.TestScript, _ bool, args []string) {
	const script = `cd "$0" && git init -q -b main && git add . && git -c user.name=Ada -c user.email=ada@example.com commit -qm start && git rev-parse HEAD`
	ts.Check(ts.Exec("sh", "-c", script, args[0]))
}

// forge SUBJECT BODY stores a message behind the back of the Belay at NATS_URL. Negated, it
// expects a stream that cannot write, which gives no answer.
func forge(ts *testscript.TestScript, negated bool, args []string) {
	conn, err := nats.Connect(ts.Getenv("NATS_URL"))
	ts.Check(err)
	defer conn.Close()
	if negated {
		if ack, err := conn.Request(args[0], []byte(args[1]), time.Second); err == nil && !bytes.Contains(ack.Data, []byte(`"error"`)) {
			ts.Fatalf("the message was stored: %s", ack.Data)
		}
		return
	}
	_, err = conn.Request(args[0], []byte(args[1]), time.Minute)
	ts.Check(err)
}

// browse URL [TOKEN] follows redirects with a fresh cookie jar, and prints the last status and path.
func browse(ts *testscript.TestScript, _ bool, args []string) {
	request, err := http.NewRequest(http.MethodGet, args[0], nil) //nolint:noctx // The client has a time-out.
	ts.Check(err)
	if len(args) > 1 {
		request.Header.Set("Authorization", "Bearer "+args[1])
	}
	jar, err := cookiejar.New(nil)
	ts.Check(err)
	response, err := (&http.Client{Jar: jar, Timeout: time.Minute}).Do(request)
	ts.Check(err)
	defer response.Body.Close()
	fmt.Fprintln(ts.Stdout(), response.StatusCode, response.Request.URL.Path)
}

// up [FLAG...] starts `belay up`, and sets UP_PID, UP_URL, UP_HTTP and UP_TOKEN once it is ready.
func up(ts *testscript.TestScript, _ bool, args []string) {
	cmd := exec.Command("belay", append([]string{"up", "--json", "--port=0", "--http-port=0"}, args...)...) //nolint:noctx // Defer ends it.
	cmd.Dir, cmd.Stderr = ts.MkAbs("."), os.Stderr
	for _, name := range []string{"HOME", "PATH", "TMPDIR", "GORACE"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	out, err := cmd.StdoutPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	ts.Defer(func() {
		if cmd.ProcessState == nil {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			_ = cmd.Wait()
		}
	})
	ups.Store(ts, cmd)
	line, err := bufio.NewReader(out).ReadBytes('\n')
	ts.Check(err)
	var address local.Address
	ts.Check(json.Unmarshal(line, &address))
	ts.Setenv("UP_PID", strconv.Itoa(cmd.Process.Pid))
	ts.Setenv("UP_URL", address.NATSURL)
	ts.Setenv("UP_HTTP", address.HTTPURL)
	ts.Setenv("UP_TOKEN", address.Token)
}

// down [crash] ends the latest up, and expects a clean exit unless it is a crash.
func down(ts *testscript.TestScript, _ bool, args []string) {
	latest, _ := ups.LoadAndDelete(ts)
	cmd := latest.(*exec.Cmd)
	if len(args) > 0 {
		ts.Check(cmd.Process.Kill())
		_ = cmd.Wait()
		return
	}
	ts.Check(cmd.Process.Signal(syscall.SIGTERM))
	ts.Check(cmd.Wait())
}

// exits CODE PROGRAM ARG... is exec with an exact exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if got := exitOf(ts, args[1], args[2:]...); strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit code %d, want %s", got, args[0])
	}
}

// await THREAD TYPE [FLAG...] waits for an event. A command in the background may
// have yet to start Belay or to create the thread, and nothing announces those.
func await(ts *testscript.TestScript, _ bool, args []string) {
	watch := append([]string{"watch", args[0], "--until", args[1]}, args[2:]...)
	code := exitOf(ts, "belay", watch...)
	for deadline := time.Now().Add(time.Minute); (code == exit.NotFound || code == exit.Unreachable) && time.Now().Before(deadline); {
		code = exitOf(ts, "belay", watch...)
	}
	if code != exit.OK {
		ts.Fatalf("exit code %d", code)
	}
}

// keep NAME REGEXP sets a variable to what the first group matches in stdout.
func keepMatch(ts *testscript.TestScript, _ bool, args []string) {
	found := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if found == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], found[1])
}

func exitOf(ts *testscript.TestScript, program string, args ...string) int {
	err := ts.Exec(program, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	ts.Check(err)
	return 0
}

// ups holds the latest `belay up` of each script.
var ups sync.Map
