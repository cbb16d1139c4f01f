package approval

import (
	"context"
	"os"
	"time"
)

// settleTime is how long a file must have been left alone to count as saved.
const settleTime = 100 * time.Millisecond

// version tells one state of a file from the next. It is taken by path and through
// symbolic links, so it also sees an editor's rename and Kubernetes' swap of a link.
type version struct {
	// info is nil if the file cannot be found.
	info os.FileInfo
}

func stat(path string) *version {
	info, _ := os.Stat(path) // Reading the file gives the same error.
	return &version{info}
}

func (v *version) is(other *version) bool {
	if other == nil {
		return false
	}
	a, b := v.info, other.info
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

// settle waits until the version is settleTime old, and is false if ctx ends first.
// A missing file gets that time too, as some editors move the old one away first.
func (v *version) settle(ctx context.Context) bool {
	wait := settleTime
	if v.info != nil {
		wait -= max(time.Since(v.info.ModTime()), 0)
	}
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}
