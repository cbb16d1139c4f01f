// Package origin fetches the repositories that a node allows, and clones them.
//
// The node keeps one mirror of each repository. Only a fetch into a mirror has the
// node's git credentials, and each clone is made from the mirror.
//
// Git in a sandbox has no credentials, and fetches through a [Relay]: relay.go says which
// repositories, steer.go leads git there, and serve.go and lfs.go answer it.
package origin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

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
	swept       sync.Once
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
	// lazy keeps the branches out of the mirror, for a repository that is only asked for single objects.
	lazy bool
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
// and be empty. It gets no files and no index: the caller checks them out. Its objects
// are copies: through a hard link, its agent could damage those of every other checkout.
//
// The clone of a local partial clone is partial too, and may have to fetch to check out.
func (o *Origin) Clone(ctx context.Context, dir string, known contracts.Checkpoint) (at Start, err error) {
	err = o.withMirror(ctx, func(m *mirror) (err error) {
		if at, err = m.startOf(ctx, known); err != nil {
			return err
		}
		return m.clone(ctx, dir, at)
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

var (
	// transportKey matches the settings that say how to reach a repository.
	transportKey = regexp.MustCompile(`^((credential|url|http)\..*|core\.(sshcommand|askpass)|` +
		`ssh\.variant|safe\.directory)$`)
	// transportVariable matches those of git's own variables that do. The others
	// could point it at another repository, or have it print secrets.
	transportVariable = regexp.MustCompile(`^GIT_(SSH|SSL_|ASKPASS=|HTTP_|PROXY_|EXEC_PATH=)`)
	secretKey         = regexp.MustCompile(`\.(helper|extraheader)$`)
	helperOutput      = regexp.MustCompile(`(password=|invalid credential line: )\S+`)
)

// credentials are how the node reached repositories when it started.
type credentials struct {
	env []string
	// trusted is a configuration file with the node's safe.directory settings.
	trusted string
	secrets []string
	// err is kept until a thread needs a repository.
	err error
}

func readCredentials(environ []string) (c credentials) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	user := git.Runner{Dir: "/", Env: environ, UserConfig: true}.With("GIT_DIR=" + os.DevNull)
	settings, err := user.Output(ctx, "config", "--list", "-z")
	version, versionErr := user.Output(ctx, "version")
	if err := cmp.Or(err, versionErr); err != nil {
		c.err = fmt.Errorf("the node could not read its git settings (%w): mend that, and restart the node", err)
		return c
	}

	// Before 2.32, only the lack of a home keeps git from the user's configuration.
	dropHome := strings.HasPrefix(version, "git version 2.31.")
	c.env = slices.DeleteFunc(slices.Clone(environ), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "GIT_") && !transportVariable.MatchString(variable) ||
			dropHome && (name == "HOME" || name == "XDG_CONFIG_HOME")
	})
	count := 0
	for key, value := range eachSetting(settings) {
		if !transportKey.MatchString(key) {
			continue
		}
		c.env = append(c.env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, key))
		c.env = append(c.env, fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, value))
		count++
		switch {
		case key == "safe.directory":
			c.trusted += "[safe]\n\tdirectory = " + quote(value) + "\n"
		case secretKey.MatchString(key) && len(strings.Fields(value)) > 1:
			words := strings.Fields(strings.TrimPrefix(value, "!"))
			c.secrets = append(c.secrets, strings.Join(words, " "))
			if len(words) > 1 && strings.HasSuffix(key, "header") {
				c.secrets = append(c.secrets, words[len(words)-1])
			}
		}
	}
	c.env = append(c.env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", count))
	return c
}

// applyTo returns a Runner for a mirror that can reach the mirror's origin.
func (c credentials) applyTo(mirror git.Runner) (git.Runner, error) {
	if c.err != nil {
		return git.Runner{}, c.err
	}
	// The git that serves a local repository gets no settings from the environment.
	trusted := filepath.Join(mirror.Dir, "trusted")
	return mirror.With(c.env...).With("GIT_CONFIG_GLOBAL=" + trusted), git.Rewrite(trusted, c.trusted)
}

// hide keeps secrets out of an error, which every viewer of the thread will see.
// Git quotes a helper that fails, and a server may quote a header.
func (c credentials) hide(err error) error {
	if failure, ok := errors.AsType[*git.Error](err); ok {
		for _, secret := range c.secrets {
			failure.Stderr = strings.ReplaceAll(failure.Stderr, secret, "[hidden]")
		}
		failure.Stderr = helperOutput.ReplaceAllString(failure.Stderr, "$1[hidden]")
	}
	return err
}

// eachSetting yields the keys and values that git config --list -z printed.
func eachSetting(listing string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for setting := range strings.SplitSeq(listing, "\x00") {
			key, value, hasValue := strings.Cut(setting, "\n")
			if !hasValue {
				value = "true"
			}
			if key != "" && !yield(key, value) {
				return
			}
		}
	}
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote writes text as a value or a subsection's name in a configuration file, or
// as one of a list of paths.
func quote(text string) string { return `"` + escapes.Replace(text) + `"` }
