package cli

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
)

// stdinPatience is how long stdin may keep a command waiting before the user is told.
const stdinPatience = 3 * time.Second

// inflow is stdin, being read to its end. Its writer may be slow, or a parent process may
// only have left it open, so whoever waits for it says so.
type inflow struct {
	// began is closed at the first byte, and ended once data and err are set.
	began, ended chan struct{}
	data         []byte
	err          error
	note         func(format string, args ...any)
}

// readStdin starts to read. It takes one byte more than limit, if there is one.
func (a *app) readStdin(limit int64) *inflow {
	in := &inflow{began: make(chan struct{}), ended: make(chan struct{}), note: a.note}
	go func() {
		defer close(in.ended)
		stdin := bufio.NewReader(os.Stdin)
		if _, err := stdin.Peek(1); err == nil {
			close(in.began)
			in.data, in.err = io.ReadAll(io.LimitReader(stdin, limit+1))
		} else if !errors.Is(err, io.EOF) {
			in.err = usage("cannot read stdin: %v", err).try("Give it a file or a pipe.")
		}
	}()
	return in
}

// all waits for the end.
func (in *inflow) all(ctx context.Context) ([]byte, error) {
	for slow := time.After(stdinPatience); ; {
		select {
		case <-in.ended:
			return in.data, in.err
		case <-slow:
			in.note("Reading stdin until it ends.")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// ifAny is all for a command that may not have been meant to read stdin. If that stays
// silent, it goes on without, unless a person is watching or stdin is a program's output.
func (in *inflow) ifAny(ctx context.Context, watched bool) ([]byte, error) {
	for silent := time.After(stdinPatience); ; {
		select {
		case <-in.began:
			return in.all(ctx)
		case <-in.ended:
			if len(in.data) == 0 {
				return nil, nil // That covers a stdin which cannot be read, as under nohup.
			}
			return in.data, in.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-silent:
		}
		if watched || isPipeline() {
			in.note("Waiting for text on stdin, to add it to the message. --stdin none goes without.")
			continue
		}
		in.note("Nothing came on stdin in %s, so the message goes without it. --stdin text waits, and --stdin none does not look.", stdinPatience)
		return nil, nil
	}
}

// isPipeline reports whether stdin is some process's stdout, as in `make test | belay run`,
// where a long silence is no sign that nothing will come. Only Linux can tell.
func isPipeline() bool {
	outputs, _ := filepath.Glob("/proc/[0-9]*/fd/1") // The pattern is valid.
	return slices.ContainsFunc(outputs, isStdin)
}

// decodeText obeys and drops a byte order mark, which PowerShell writes.
func decodeText(data []byte) string {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil {
		return string(data)
	}
	return string(decoded)
}

// isStdin reports whether a path leads to stdin's pipe, or names stdin as such.
func isStdin(path string) bool {
	file, err := os.Stat(path)
	stdin, _ := os.Stdin.Stat() // SameFile takes nil for no match.
	return path == "/dev/stdin" || err == nil && file.Mode()&os.ModeNamedPipe != 0 && os.SameFile(file, stdin)
}

func isDash(words []string) bool { return slices.Equal(words, []string{"-"}) }

// textOf joins words, or reads stdin if they are a dash. It is for text that cannot be attached.
func (a *app) textOf(ctx context.Context, words []string) (string, error) {
	if !isDash(words) {
		return strings.Join(words, " "), nil
	}
	data, err := a.readStdin(contracts.MaxBody).all(ctx)
	if len(data) > contracts.MaxBody {
		return "", contracts.Refuse(contracts.CodeTooLarge, "stdin has more than %d KiB: give a shorter text", contracts.MaxBody>>10)
	}
	return decodeText(data), err
}
