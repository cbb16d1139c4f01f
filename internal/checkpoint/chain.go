package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

const longestChain = 100_000

// walk visits c's checkpoint and then its parents, for as long as they are needed to
// read it and to reach c.From. It returns the headers of those after c.From.
func walk(c contracts.Changes, visit func(commit string) (Header, error)) (span []Header, err error) {
	if err := checkSpan(c.From, c.Commit); err != nil {
		return nil, err
	}
	seen, reached := map[string]bool{}, c.From == ""
	for commit := c.Commit; ; {
		if seen[commit] || len(seen) == longestChain {
			return nil, fmt.Errorf("the chain of checkpoints behind %s has no end: %w", c.Commit, errDamaged)
		}
		seen[commit] = true
		h, err := visit(commit)
		if err != nil {
			return nil, err
		}
		if !reached {
			span, reached = append(span, h), h.Parent == c.From
		}
		first := h.Parent == "" || h.format1 && h.Parent == c.Base
		switch {
		case !reached && first:
			return nil, fmt.Errorf("checkpoint %s does not descend from %s", c.Commit, c.From)
		// In format 1, the steps of a span have all that it takes to compare its ends.
		case reached && (first || h.Whole || h.format1 && c.From != ""):
			return span, nil
		}
		commit = h.Parent
	}
}

// Check reads back all that a restore of c needs. It does not need the git program.
func Check(ctx context.Context, open Source, c contracts.Checkpoint) error {
	if c.Commit == "" {
		return nil
	}
	_, err := walk(contracts.Changes{Checkpoint: c}, func(commit string) (Header, error) { return CheckLink(ctx, open, commit) })
	return err
}

// CheckLink reads back one checkpoint, without those before it.
func CheckLink(ctx context.Context, open Source, commit string) (Header, error) {
	return read(ctx, open, commit, func(pack io.Reader) error {
		_, err := copyObjects(io.Discard, pack, git.FormatOf(commit))
		return err
	})
}

// Copy gives to all that a restore of c needs. It does not need the git program.
func Copy(ctx context.Context, from Source, to Store, c contracts.Checkpoint) error {
	if c.Commit == "" {
		return nil
	}
	var missing []string
	_, err := walk(contracts.Changes{Checkpoint: c}, func(commit string) (Header, error) {
		has, err := to.Has(ctx, commit)
		if has || err != nil {
			return Header{Whole: true}, err
		}
		missing = append(missing, commit)
		return read(ctx, from, commit, func(io.Reader) error { return nil })
	})
	if err != nil {
		return err
	}
	// The oldest goes first, so that to never has a checkpoint without its parent.
	for _, commit := range slices.Backward(missing) {
		stored, err := from(ctx, commit)
		if err == nil {
			err = errors.Join(to.Put(ctx, commit, stored), stored.Close())
		}
		if err != nil {
			return fmt.Errorf("copying checkpoint %s: %w", commit, err)
		}
	}
	return nil
}

// Gather adds the packs of c's chain to a Pack, and returns the headers of the
// checkpoints after c.From, the latest first.
func Gather(ctx context.Context, pack *Pack, open Source, c contracts.Changes) ([]Header, error) {
	return walk(c, func(commit string) (Header, error) { return read(ctx, open, commit, pack.Add) })
}
