package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/belay-run/belay/internal/git"
)

var errDamaged = errors.New("what is stored is damaged")

// Header comes before the pack of a stored checkpoint.
type Header struct {
	Commit string `json:"-"`
	// Parent is the checkpoint before, if there is one.
	Parent string `json:"parent,omitempty"`
	// Whole is set if the pack needs nothing of the Parent's.
	Whole bool `json:"whole,omitempty"`
	// format1 is set for a git bundle, whose Parent may be the workspace's base.
	format1 bool
}

func (h Header) String() string {
	kind := "step"
	if h.Whole {
		kind = "whole"
	}
	return fmt.Sprintf("# belay checkpoint 2\n%s %s after %s\n\n", kind, h.Commit, cmp.Or(h.Parent, "none"))
}

const id = `([0-9a-f]{64}|[0-9a-f]{40})`

var (
	headerForm  = regexp.MustCompile(`^# belay checkpoint 2\n(whole|step) ` + id + ` after (?:` + id + `|none)\n\n`)
	format1Form = regexp.MustCompile(`^# v2 git bundle\n(?:-` + id + ` \n)?` + id + ` refs/heads/checkpoint\n\n`)
)

func readHeader(r *bufio.Reader, commit string) (h Header, err error) {
	const longest = 200
	start, err := r.Peek(longest)
	if err != nil && !errors.Is(err, io.EOF) {
		return h, err
	}
	match := headerForm.FindStringSubmatch(string(start))
	if match != nil {
		h = Header{Whole: match[1] == "whole", Commit: match[2], Parent: match[3]}
	} else if match = format1Form.FindStringSubmatch(string(start)); match != nil {
		h = Header{Whole: match[1] == "", Parent: match[1], Commit: match[2], format1: true}
	}
	if match == nil || h.Commit != commit || !h.Whole && h.Parent == "" {
		return h, errDamaged
	}
	_, err = r.Discard(len(match[0]))
	return h, err
}

// read hands a checkpoint's pack to use.
func read(ctx context.Context, open Source, commit string, use func(pack io.Reader) error) (h Header, err error) {
	if err := cmp.Or(ctx.Err(), checkID(commit)); err != nil {
		return h, err
	}
	stored, err := open(ctx, commit)
	if err == nil {
		defer stored.Close()
		r := bufio.NewReader(stored)
		if h, err = readHeader(r, commit); err == nil {
			err = use(r)
		}
	}
	if err != nil {
		return h, fmt.Errorf("reading checkpoint %s: %w", commit, err)
	}
	return h, nil
}

func checkID(commit string) error {
	if !git.IsID(commit) {
		return fmt.Errorf("%.80q is not a commit's id: give all of its digits", commit)
	}
	return nil
}

// checkSpan allows an empty from.
func checkSpan(from, commit string) error {
	return cmp.Or(checkID(commit), checkID(cmp.Or(from, commit)))
}
