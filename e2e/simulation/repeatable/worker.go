package repeatable

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Outcome is what a seed came to.
type Outcome struct {
	// Histories counts its threads, each with all its children.
	Histories  int
	Violations []string
	// Digest covers each event and each write, with its time.
	Digest string
	// Counts has how often each fault and each kind of event came up.
	Counts map[string]int
}

// Worker is a process that takes one seed at a time.
type Worker struct {
	cmd    *exec.Cmd
	seeds  io.WriteCloser
	output io.Reader
	reader *json.Decoder
}

// Start runs a program from [Build]. With trace, it prints each step. The settings
// are added to its environment.
func Start(ctx context.Context, program string, trace bool, settings ...string) (_ *Worker, err error) {
	w := &Worker{cmd: exec.CommandContext(ctx, program, "-test.timeout=0", fmt.Sprint("-trace=", trace))}
	// Without a PATH, the nodes find the same agents on every machine.
	w.cmd.Env, w.cmd.Stderr = append([]string{"GOMAXPROCS=1", "GOGC=off", "TMPDIR=" + filepath.Dir(program)}, settings...), os.Stdout
	if w.seeds, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if w.output, err = w.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	w.reader = json.NewDecoder(w.output)
	return w, w.cmd.Start()
}

// Run makes the histories of a seed. An error means that it ended the process.
func (w *Worker) Run(seed uint64) (outcome Outcome, err error) {
	// Code that spins stops virtual time. Go then prints its goroutines, and exits. A seed
	// takes under a second, unless the machine is busy.
	defer time.AfterFunc(2*time.Minute, func() { _ = w.cmd.Process.Signal(syscall.SIGQUIT) }).Stop()
	if _, err = fmt.Fprintln(w.seeds, seed); err == nil {
		err = w.reader.Decode(&outcome)
	}
	if err != nil {
		_ = w.seeds.Close()
		said, _ := io.ReadAll(io.MultiReader(w.reader.Buffered(), w.output))
		return outcome, fmt.Errorf("seed %d ended the simulation (%w): %s", seed, err, said)
	}
	return outcome, nil
}

// Close ends the process. Run has reported whatever went wrong with it.
func (w *Worker) Close() { _, _ = w.seeds.Close(), w.cmd.Wait() }
