package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/belay-run/belay/contracts"
)

// keep_path PROGRAM... leaves only these programs and belay on the PATH.
func keepPath(ts *testscript.TestScript, _ bool, programs []string) {
	dir := ts.MkAbs("bin")
	ts.Check(os.Mkdir(dir, 0o700))
	for _, name := range append(programs, "belay") {
		path, err := exec.LookPath(name)
		ts.Check(err)
		ts.Check(os.Symlink(path, filepath.Join(dir, name)))
	}
	ts.Setenv("PATH", dir)
}

// bury SUBJECT BODY stores a dead letter, as dispatch would.
func bury(ts *testscript.TestScript, _ bool, args []string) {
	conn, err := nats.Connect(ts.Getenv("NATS_URL"))
	ts.Check(err)
	defer conn.Close()
	_, err = conn.RequestMsg(&nats.Msg{Subject: "belay.dead.unaddressed", Header: nats.Header{contracts.HeaderSubject: {args[0]}}, Data: []byte(args[1])}, time.Minute)
	ts.Check(err)
}

// await_letters N waits for that dead letter, which nothing announces.
func awaitLetters(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		ts.Check(ts.Exec("belay", "admin", "dead", "list", "--json"))
		if strconv.Itoa(strings.Count(ts.ReadFile("stdout"), `"number":`)) == args[0] {
			return
		}
	}
	ts.Fatalf("there are not %s dead letters", args[0])
}
