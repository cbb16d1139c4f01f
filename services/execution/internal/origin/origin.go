// Package origin fetches the repositories that a node allows, and clones them.
//
// The node keeps one mirror of each repository. Only a fetch into a mirror has the
// node's git credentials, and each clone is made from the mirror.
package origin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// Mirrors has the repositories of one node. It is safe for concurrent use.
type Mirrors struct {
	dir, node   string
	allowed     []config.Repository
	credentials credentials
	locks       disk.Locks
}

// New returns the mirrors in dir. It notes the git credentials that the node has now,
// in environ and in git's configuration, as agents may later write to the latter.
func New(dir, node string, allowed []config.Repository, environ []string) *Mirrors {
	m := &Mirrors{dir: dir, node: node, allowed: allowed}
	if len(allowed) > 0 {
		m.credentials = readCredentials(environ)
	}
	return m
}

// Origin is a repository that the node allows.
type Origin struct {
	// Rule is the first that allows it.
	Rule config.Repository

	mirrors   *Mirrors
	workspace contracts.Workspace
	source
}

// Dir returns the mirror, a bare repository that may not exist yet.
func (o *Origin) Dir() string {
	return filepath.Join(o.mirrors.dir, fmt.Sprintf("%.12x", sha256.Sum256([]byte(o.address))))
}

// Fetch brings the mirror up to date, and finds the start. Unless known is the zero
// value, its commit is known.Start().
func (o *Origin) Fetch(ctx context.Context, known contracts.Checkpoint) (at Start, err error) {
	err = o.withMirror(ctx, func(m *mirror) (err error) {
		at, err = m.startOf(ctx, known)
		return err
	})
	return at, err
}

// Clone fetches, and makes dir/.git with HEAD at the start. The folder dir must exist
// and be empty. It gets no files and no index: the caller checks them out. Link allows
// hard links to the mirror's objects.
//
// The clone of a local partial clone is partial too, and may have to fetch to check out.
func (o *Origin) Clone(ctx context.Context, dir string, known contracts.Checkpoint, link bool) (at Start, err error) {
	err = o.withMirror(ctx, func(m *mirror) (err error) {
		if at, err = m.startOf(ctx, known); err != nil {
			return err
		}
		return m.clone(ctx, dir, at, link)
	})
	return at, err
}
