// Package origin fetches the repositories that a node allows, and clones them.
//
// The node keeps one mirror of each repository. Only a fetch into a mirror has the
// node's git credentials, and each clone is made from the mirror.
package origin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/git"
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

// Allow returns the repository of a workspace, if a rule of the node's allows it.
func (m *Mirrors) Allow(ws contracts.Workspace) (*Origin, error) {
	s := findSource(ws.Repo)
	for _, rule := range m.allowed {
		if matches(rule.URL, s.address) {
			return &Origin{Rule: rule, mirrors: m, workspace: ws, source: s}, nil
		}
	}
	name := ws.Repo
	if withoutEnding(s.address) != withoutEnding(name) {
		name += ", which is " + withoutEnding(s.address) + ","
	}
	return nil, fmt.Errorf("the repository %s is not among node %s's execution.repositories: "+
		"add it there, or choose another", name, m.node)
}

// escapesPath matches what could make an address lead elsewhere than it seems to: a server
// may take %2e%2e for "..", and curl takes ? or # for the end of the host's name.
var escapesPath = regexp.MustCompile(`(?i)[/:]\.\.|/\.(/|$)|[\\?#]|%(2e|2f|5c|25|00)`)

func matches(pattern, address string) bool {
	if pattern == "**" {
		return true
	}
	if path, local := localPath(pattern); local {
		if star := strings.Index(path, "*"); star >= 0 {
			slash := strings.LastIndex(path[:star], "/")
			pattern = filepath.Join(disk.Resolved(path[:slash+1]), path[slash:])
		} else {
			// A rule that names a subfolder does not allow the repository around it.
			named, _ := sourceAt(path)
			pattern = named.address
		}
	}
	pattern, address = withoutEnding(pattern), withoutEnding(address)
	if pattern == address {
		return true
	}
	if !filepath.IsAbs(address) && escapesPath.MatchString(address) {
		return false
	}
	pattern, open := strings.CutSuffix(pattern, "**")
	form := strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `[^/:]*`)
	if open {
		form += ".+"
	}
	matched, err := regexp.MatchString("^"+form+"$", address)
	return matched && err == nil
}

// withoutEnding drops the endings that make no difference to which repository is meant.
func withoutEnding(address string) string {
	return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(address, "/"), ".git"), "/")
}

// These match the words of git, curl and ssh for why a fetch failed.
var (
	noConnection = regexp.MustCompile(`(?i)could not resolve|unable to look up|(failed|unable) to connect|` +
		`connection (refused|reset|timed out)|is unreachable|no route to host`)
	noTrust = regexp.MustCompile(`(?i)host key verification|ssl certificate|` +
		`certificate (verif|subject)|verification failed`)
	serverFault = regexp.MustCompile(`returned error: (5\d\d|429)`)
	// A server may say "not found" of a repository that it hides from strangers.
	noAccess = regexp.MustCompile(`(?i)authenticat|username|password|credential|denied|` +
		`access rights|not found|returned error: 40[1347]`)
)

// explain adds the remedy to a failure of git's to read the source.
func (o *Origin) explain(err error) error {
	failure, refused := errors.AsType[*git.Error](err)
	if !refused || disk.Full(err) {
		return err
	}
	return o.unreachable(err, o.remedy(failure.Stderr)+", and resume the thread")
}

func (o *Origin) remedy(said string) string {
	switch {
	case o.bundle:
		return "put a whole bundle there, as `git bundle create FILE --all` makes"
	case o.isLocal() && strings.Contains(said, "dubious ownership"):
		return "give it to the node's user, or add it to that user's safe.directory and restart the node"
	case o.isLocal():
		return "check that the node's user can read it and that `git fsck` passes there"
	case noConnection.MatchString(said):
		return "check its address and that the node can reach that host"
	case noTrust.MatchString(said):
		return "have the node's user trust that host's key or certificate"
	case serverFault.MatchString(said):
		return "wait until its server works again"
	case noAccess.MatchString(said):
		return "check its address and the node's git credentials"
	}
	return "check that `git clone` takes that address on the node"
}

func (o *Origin) unreachable(cause error, remedy string) error {
	node, repo := o.mirrors.node, o.workspace.Repo
	return fmt.Errorf("node %s could not fetch the repository %s (%w): %s", node, repo, cause, remedy)
}
