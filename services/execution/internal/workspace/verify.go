package workspace

import (
	"context"
	"io"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
)

// Verify says whether a save first reads back the checkpoints that it would rest on. If
// any of them is damaged, the folder is saved afresh.
type Verify int

const (
	// Never is for a save that someone is waiting for, and that another will follow.
	Never Verify = iota
	// WhenDue is every time for a short chain. A longer one is read less often, so that
	// a save reads no more than its share on average.
	WhenDue
	// Always is for a folder that may be given up.
	Always
)

// A save's share of a chain.
const (
	shareOfLinks = 16
	shareOfBytes = 8 << 20
)

// verifier remembers when a folder's chain is due to be read back.
type verifier struct{ savesToSkip int64 }

func (v *verifier) findsDamage(ctx context.Context, when Verify, open checkpoint.Source, c contracts.Checkpoint) bool {
	if when == Never {
		return false
	}
	if v.savesToSkip--; when == WhenDue && v.savesToSkip >= 0 {
		return false
	}
	var (
		links int64
		read  counted
	)
	err := checkpoint.Check(ctx, func(ctx context.Context, commit string) (io.ReadCloser, error) {
		link, err := open(ctx, commit)
		links, read.Reader = links+1, link
		return struct {
			io.Reader
			io.Closer
		}{&read, link}, err
	}, c)
	if v.savesToSkip = 0; err == nil {
		v.savesToSkip = max(links/shareOfLinks, read.size/shareOfBytes)
	}
	return err != nil
}

type counted struct {
	io.Reader
	size int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.size += int64(n)
	return n, err
}
