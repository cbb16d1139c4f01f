package git

import (
	"bytes"
	"errors"
	"os/exec"
	"regexp"
	"strings"
)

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
