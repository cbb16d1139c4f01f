package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/localrepo"
)

const (
	// repoPatience is the longest that a command waits to look at a local repository.
	repoPatience = 5 * time.Second
	// namesShown is how many names a note gives of each kind of work that is left behind.
	namesShown = 3
)

// vetRepo replaces a subfolder with its repository, and tells what a new thread gets
// of a repository on this machine.
func (a *app) vetRepo(ctx context.Context, w *contracts.Workspace, isNew bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, repoPatience, fmt.Errorf("it takes over %s", repoPatience))
	defer cancel()
	repo, err := localrepo.Find(ctx, w.Repo)
	// Only a local deployment is known to see the same folders.
	if errors.Is(err, localrepo.ErrNoRepository) && isNew && a.visit != nil {
		return usage("%s is not in a git repository", w.Repo).try("Give --dir to work in that folder as it is, or run `git init` there and commit.")
	}
	if err != nil {
		return nil // The node says what is wrong, if anything is.
	}
	typed := w.Repo
	w.Repo = cmp.Or(repo.Top, typed)
	if !isNew {
		return nil
	}
	if repo.Top != "" {
		a.note("%s is part of the repository %s. The thread gets all of that, and starts at its top.", typed, repo.Top)
	}
	ref := strings.TrimSpace(w.Ref)
	start := repo.Start(ctx, ref)
	a.noteStart(start, ref)
	// Uncommitted work is no part of another commit that was asked for.
	if ref == "" || start.Commit == repo.Start(ctx, "HEAD").Commit {
		a.noteLeftBehind(ctx, repo)
	}
	return nil
}

func (a *app) noteStart(start localrepo.Start, ref string) {
	switch {
	case start == localrepo.Start{}:
		// The node says that there is no such ref, unless it is there by then.
	case start.Commit == "":
		a.note("Branch %s has no commit yet.", start.Branch)
	case start.Branch != "":
		a.note("The checkout starts from branch %s, now at %.12s.", start.Branch, start.Commit)
	default:
		a.note("The checkout starts from %s, now at %.12s, on no branch.", cmp.Or(ref, "HEAD"), start.Commit)
	}
}

func (a *app) noteLeftBehind(ctx context.Context, repo localrepo.Repo) {
	left, err := repo.Uncommitted(ctx)
	if err != nil {
		a.note("Only what is committed is checked out. Could not tell whether that leaves anything behind (%v).", err)
		return
	}
	a.noteLeft(left.Changed, "file with uncommitted changes", "files with uncommitted changes")
	a.noteLeft(left.Untracked, "untracked file", "untracked files")
	a.noteLeft(left.Stashes, "stash", "stashes")
	if len(left.Changed)+len(left.Untracked)+len(left.Stashes) > 0 {
		a.note("A checkout has only what is committed. For the agent to have the rest, commit it and start a new thread, or use --dir.")
	}
}

func (a *app) noteLeft(names []string, one, many string) {
	if len(names) == 0 {
		return
	}
	kind := many
	if len(names) == 1 {
		kind = one
	}
	var shown []string
	for _, name := range names[:min(len(names), namesShown)] {
		shown = append(shown, strconv.Quote(contracts.Abridge(name, contracts.MaxLabel)))
	}
	list := strings.Join(shown, ", ")
	if more := len(names) - len(shown); more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	a.note("Left behind: %d %s (%s).", len(names), kind, list)
}
