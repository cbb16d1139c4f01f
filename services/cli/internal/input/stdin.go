// Package input reads what the user types or pipes in: a message's text, and answers to requests.
package input

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

// stdinPatience is how long stdin may keep a command waiting before the user is told.
const stdinPatience = 3 * time.Second

// Noter takes the remarks about a wait.
type Noter interface {
	Note(format string, args ...any)
}

// Stdin is stdin, being read to its end. Its writer may be slow, or a parent process may
// only have left it open, so whoever waits for it says so.
type Stdin struct {
	// began is closed at the first byte, and ended once data and err are set.
	began, ended chan struct{}
	data         []byte
	err          error
	user         Noter
}

// ReadStdin starts to read. It takes one byte more than limit, if there is one.
func ReadStdin(user Noter, limit int64) *Stdin {
	in := &Stdin{began: make(chan struct{}), ended: make(chan struct{}), user: user}
	go func() {
		defer close(in.ended)
		stdin := bufio.NewReader(os.Stdin)
		if _, err := stdin.Peek(1); err == nil {
			close(in.began)
			in.data, in.err = io.ReadAll(io.LimitReader(stdin, limit+1))
		} else if !errors.Is(err, io.EOF) {
			in.err = exit.Usagef("cannot read stdin: %v", err).Try("Give it a file or a pipe.")
		}
	}()
	return in
}

// All waits for the end.
func (in *Stdin) All(ctx context.Context) ([]byte, error) {
	for slow := time.After(stdinPatience); ; {
		select {
		case <-in.ended:
			return in.data, in.err
		case <-slow:
			in.user.Note("Reading stdin until it ends.")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// IfAny is All for a command that may not have been meant to read stdin. If that stays
// silent, it goes on without, unless a person is watching or stdin is a program's output.
func (in *Stdin) IfAny(ctx context.Context, watched bool) ([]byte, error) {
	for silent := time.After(stdinPatience); ; {
		select {
		case <-in.began:
			return in.All(ctx)
		case <-in.ended:
			if len(in.data) == 0 {
				return nil, nil // That covers a stdin which cannot be read, as under nohup.
			}
			return in.data, in.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-silent:
		}
		if !watched && !isPipeline() {
			in.user.Note("Nothing came on stdin in %s, so the message goes without it. "+
				"--stdin text waits, and --stdin none does not look.", stdinPatience)
			return nil, nil
		}
		in.user.Note("Waiting for text on stdin, to add it to the message. --stdin none goes without.")
	}
}

// isPipeline reports whether stdin is some process's stdout, as in `make test | belay run`,
// where a long silence is no sign that nothing will come. Only Linux can tell.
func isPipeline() bool {
	outputs, _ := filepath.Glob("/proc/[0-9]*/fd/1") // The pattern is valid.
	return slices.ContainsFunc(outputs, IsStdin)
}

// Decode obeys and drops a byte order mark, which PowerShell writes.
func Decode(data []byte) string {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil {
		return string(data)
	}
	return string(decoded)
}

// IsStdin reports whether a path leads to stdin's pipe, or names stdin as such.
func IsStdin(path string) bool {
	file, err := os.Stat(path)
	stdin, _ := os.Stdin.Stat() // SameFile takes nil for no match.
	return path == "/dev/stdin" || err == nil && file.Mode()&os.ModeNamedPipe != 0 && os.SameFile(file, stdin)
}

// IsDash reports whether the arguments say that the text is on stdin.
func IsDash(words []string) bool { return slices.Equal(words, []string{"-"}) }

// Text joins words, or reads stdin if they are a dash. It is for text that cannot be attached.
func Text(ctx context.Context, user Noter, words ...string) (string, error) {
	if !IsDash(words) {
		return strings.Join(words, " "), nil
	}
	data, err := ReadStdin(user, contracts.MaxBody).All(ctx)
	if len(data) > contracts.MaxBody {
		return "", contracts.Refuse(contracts.CodeTooLarge,
			"stdin has more than %d KiB: give a shorter text", contracts.MaxBody>>10)
	}
	return Decode(data), err
}
