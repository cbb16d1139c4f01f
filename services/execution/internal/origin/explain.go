package origin

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// These match the words of git, curl and ssh for why a fetch failed.
var (
	noConnection = regexp.MustCompile(`(?i)could not resolve|unable to look up|(failed|unable) to connect|connection (refused|reset|timed out)|is unreachable|no route to host`)
	noTrust      = regexp.MustCompile(`(?i)host key verification|ssl certificate|certificate (verif|subject)|verification failed`)
	serverFault  = regexp.MustCompile(`returned error: (5\d\d|429)`)
	// A server may say "not found" of a repository that it hides from strangers.
	noAccess = regexp.MustCompile(`(?i)authenticat|username|password|credential|denied|access rights|not found|returned error: 40[1347]`)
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
	return fmt.Errorf("node %s could not fetch the repository %s (%w): %s", o.mirrors.node, o.workspace.Repo, cause, remedy)
}
