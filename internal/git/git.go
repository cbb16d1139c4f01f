// Package git is the one way in which Belay runs the git program: without a shell,
// prompts, hooks or background work, and by default with no settings but those it is given.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// ErrMissing says that there is no git program to run.
var ErrMissing = errors.New("the git program was not found: install git 2.31 or later, and put it on the PATH")

// guards outrank every configuration file.
var guards = []string{
	"-c", "core.hooksPath=" + os.DevNull,
	"-c", "core.fsmonitor=false",
	"-c", "gc.auto=0",
	"-c", "maintenance.auto=false",
}

// Runner says where git runs. Its zero value runs it in the current folder.
type Runner struct {
	// Dir is the working directory.
	Dir string
	// Env is all of git's environment but PATH and GIT_NO_LAZY_FETCH, which it may replace.
	Env []string
	// UserConfig lets git read the system's and the user's configuration.
	UserConfig bool
	// Supervised is for a caller whose whole process tree is killed by another. Git
	// then stays in the caller's process group.
	Supervised bool
	// Warnings, if set, gets what git writes to its stderr.
	Warnings io.Writer
}

// With returns a Runner that has further variables.
func (r Runner) With(env ...string) Runner {
	r.Env = slices.Concat(r.Env, env)
	return r
}

// Run runs a git command that has no input, and no output of interest.
func (r Runner) Run(ctx context.Context, args ...string) error {
	return r.Pipe(ctx, io.Discard, "", args...)
}

// Output returns what a git command prints, without its last line break.
func (r Runner) Output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := r.Pipe(ctx, &out, "", args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// Pipe is [Runner.Stream] for an input that is at hand.
func (r Runner) Pipe(ctx context.Context, w io.Writer, input string, args ...string) error {
	if input == "" {
		return r.Stream(ctx, w, nil, args...)
	}
	return r.Stream(ctx, w, strings.NewReader(input), args...)
}

// Stream gives input to a git command, and copies what it prints to w. When ctx
// ends, it kills git and all that git started.
func (r Runner) Stream(ctx context.Context, w io.Writer, input io.Reader, args ...string) error {
	running, kill := context.WithCancel(ctx)
	defer kill()

	var stderr tail
	cmd := exec.CommandContext(running, "git", slices.Concat(guards, args)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = r.Dir, r.environ(), input, &stderr
	if r.Warnings != nil {
		cmd.Stderr = io.MultiWriter(&stderr, r.Warnings)
	}
	// A shared ssh connection outlives git, and keeps its stderr open. Stdout is
	// copied here so that this delay cannot cut off a slow reader.
	cmd.WaitDelay = time.Second
	if !r.Supervised {
		isolate(cmd)
	}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if errors.Is(err, exec.ErrNotFound) {
		return ErrMissing
	}
	if err == nil {
		if _, err := io.Copy(w, stdout); err != nil {
			kill()
			_ = cmd.Wait() // It was killed for the reason that is returned.
			return err
		}
		err = cmd.Wait()
	}
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("git %s: %w", args[0], context.Cause(ctx))
	}
	return &Error{Command: args[0], Stderr: stderr.String(), cause: err}
}

func (r Runner) environ() []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "GIT_NO_LAZY_FETCH=1"}
	if !r.UserConfig {
		env = append(env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ATTR_NOSYSTEM=1")
	}
	return slices.Concat(env, r.Env, []string{
		"LC_ALL=C",
		"GIT_TERMINAL_PROMPT=0",
		"GIT_NO_REPLACE_OBJECTS=1",
		// The others are remote helpers, and ext:: runs any command.
		"GIT_ALLOW_PROTOCOL=file:git:http:https:ssh",
	})
}

// Error says that git failed. It leaves out the arguments and the user and
// password of any URL, as they may be secret.
type Error struct {
	Command string
	// Stderr is the end of what git said.
	Stderr string
	cause  error
}

func (e *Error) Error() string {
	if e.Stderr == "" {
		return "git " + e.Command + ": " + e.cause.Error()
	}
	return "git " + e.Command + ": " + e.Stderr
}

func (e *Error) Unwrap() error { return e.cause }

const longestStderr = 2048

var userInfo = regexp.MustCompile(`://[^/\s]*@`)

// tail keeps the last whole lines that were written to it.
type tail struct {
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if extra := len(t.kept) - longestStderr; extra > 0 {
		t.kept, t.cut = t.kept[extra:], true
	}
	return len(p), nil
}

func (t *tail) String() string {
	kept := t.kept
	if t.cut {
		// Half of a URL would not be known for one.
		_, kept, _ = bytes.Cut(kept, []byte("\n"))
	}
	text := strings.Join(strings.Fields(strings.ToValidUTF8(string(kept), "?")), " ")
	return userInfo.ReplaceAllString(text, "://")
}

// ExitCode returns the status with which git exited, or -1 if err is of another kind.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

var (
	// webSecrets has the user and password of a web address, and its query.
	webSecrets = regexp.MustCompile(`(?i)^(https?://)(?:[^/]*@)?([^?#]*).*`)
	password   = regexp.MustCompile(`^(\w+://[^/@:]*):[^/]*@`)
)

// WithoutSecrets takes all that may be a token out of a repository's address. The user
// of an ssh address stays: it is no secret, and a login needs it.
func WithoutSecrets(address string) string {
	return password.ReplaceAllString(webSecrets.ReplaceAllString(address, "$1$2"), "$1@")
}
