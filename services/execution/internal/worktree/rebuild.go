package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// rebuild gives one repository what a checkpoint has of it, in the steps objects,
// settings, refs, index and flags.
type rebuild struct {
	*repository
	target checkpoint.Repo
	// made is set if the repository was not there.
	made bool
}

// restored is the reason in the reflog of a ref that a rebuild has set.
const restored = "belay: restore"

func beginRebuild(ctx context.Context, sh *shadow, target checkpoint.Repo) (b rebuild, err error) {
	dir := sh.abs(target.Path)
	_, found := gitdir.Read(filepath.Join(dir, ".git"))
	if !found {
		if err := sh.userGit().Run(ctx, "init", "--quiet", "--object-format="+sh.format, "--", dir); err != nil {
			return b, err
		}
	}
	b = rebuild{target: target, made: !found}
	if b.repository, err = openRepository(ctx, sh, target.Path); err != nil {
		return b, err
	}
	if !b.isReal() {
		return b, errors.New("another repository has its place, and names its objects in another way")
	}
	// No agent is alive, so any lock is left from a git that was killed.
	return b, gitdir.Sweep(b.dir.Own)
}

// objects gives the repository all that the target refers to.
func (b rebuild) objects(ctx context.Context) error {
	t := b.target
	if t.Began != "" && !has(ctx, b.shadow.bare(), t.Began) {
		if err := b.fetch(ctx); err != nil {
			return err
		}
	}
	if shallow := t.Files["shallow"]; shallow != "" {
		if err := replace(b.gitFile("shallow"), strings.NewReader(shallow)); err != nil {
			return err
		}
	}
	ids := append(t.Tips(), strings.Fields(t.Began)...)
	for _, staged := range t.Staged {
		if staged.Entry.IsBlob() {
			ids = append(ids, staged.Entry.ID)
		}
	}
	had, err := b.git.Sizes(ctx, ids)
	if err != nil {
		return err
	}
	var revisions []string
	for _, id := range ids {
		if _, has := had[id]; !has {
			revisions = append(revisions, id)
		}
	}
	if _, has := had[t.Began]; has && len(revisions) > 0 {
		revisions = append(revisions, "^"+t.Began)
	}
	return cmp.Or(b.copyObjects(ctx, revisions), b.restoreLFS(ctx, t.LFS))
}

// fetch gets the commit that a submodule began with from its origin, as the agent or
// the setup command did.
func (b rebuild) fetch(ctx context.Context) error {
	url := strings.ReplaceAll(config(b.target.Config).get("remote.origin.url"), folderName, b.shadow.Path)
	fetch := func(refspec string) error {
		return b.git.Run(ctx, "fetch", "--quiet", "--no-recurse-submodules", "--no-write-fetch-head", "--", url, refspec)
	}
	if err := fetch("+refs/heads/*:refs/remotes/origin/*"); err != nil || has(ctx, b.git, b.target.Began) {
		return err
	}
	return fetch(b.target.Began)
}

func (b rebuild) copyObjects(ctx context.Context, revisions []string) error {
	if len(revisions) == 0 {
		return nil
	}
	pack, err := os.Create(b.shadow.temp("pack"))
	if err != nil {
		return err
	}
	defer os.Remove(pack.Name())
	defer pack.Close()
	missing, index := "--missing=error", []string{"index-pack", "--stdin"}
	if config(b.target.Config).isPartial() { // Its origin has the rest.
		missing, index = "--missing=allow-any", append(index, "--promisor")
	}
	ids, err := b.pooled().Lines(ctx, revisions, "rev-list", "--objects", missing, "--stdin")
	if err == nil {
		list := strings.Join(append(ids, ""), "\n")
		err = b.pooled().Pipe(ctx, pack, list, "pack-objects", "--quiet", "--delta-base-offset", "--stdout")
	}
	if err != nil {
		return err
	}
	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return b.git.Stream(ctx, io.Discard, pack, index...)
}

// settings restores the configuration, the rules and any work in progress.
func (b rebuild) settings(ctx context.Context) error {
	type key struct{ scope, name string }
	values := func(settings []checkpoint.Setting) map[key][]string {
		byKey := map[key][]string{}
		for _, s := range settings {
			byKey[key{s.Scope, s.Key}] = append(byKey[key{s.Scope, s.Key}], s.Value)
		}
		return byKey
	}
	present, wanted := values(b.config.saved(b.shadow.Path)), values(b.target.Config)
	file := map[string]string{
		"local": filepath.Join(b.dir.Common, "config"), "worktree": filepath.Join(b.dir.Own, "config.worktree"),
	}
	for k := range present {
		if !slices.Equal(present[k], wanted[k]) {
			// With 5, the key is not in this file, but in one that it includes.
			err := b.git.Run(ctx, "config", "--file", file[k.scope], "--unset-all", k.name)
			if err != nil && git.ExitCode(err) != 5 {
				return err
			}
		}
	}
	for _, s := range b.target.Config {
		if k := (key{s.Scope, s.Key}); !slices.Equal(present[k], wanted[k]) {
			value := strings.ReplaceAll(s.Value, folderName, b.shadow.Path)
			if err := b.git.Run(ctx, "config", "--file", file[s.Scope], "--add", "--", s.Key, value); err != nil {
				return err
			}
		}
	}

	for _, name := range savedFiles {
		if _, stays := b.target.Files[name]; !stays && name != "shallow" {
			if err := os.RemoveAll(b.gitFile(name)); err != nil {
				return err
			}
		}
	}
	for name, content := range b.target.Files {
		if filepath.IsLocal(name) {
			if err := replace(b.gitFile(name), strings.NewReader(content)); err != nil {
				return err
			}
		}
	}
	return nil
}

// refs restores the refs, the stashes and HEAD.
func (b rebuild) refs(ctx context.Context) error {
	t := b.target
	_, present, err := b.readHead(ctx)
	if err != nil {
		return err
	}
	had, err := b.git.Sizes(ctx, onlyIDs(slices.Collect(maps.Values(t.Fetched))))
	if err != nil {
		return err
	}
	wanted := map[string]string{}
	maps.Copy(wanted, t.Fetched)
	maps.Copy(wanted, t.Refs)

	var removals, updates []string
	for _, ref := range present {
		if wanted[ref.name] == "" {
			removals = append(removals, "delete "+ref.name)
		}
	}
	links := map[string]string{}
	for name, value := range wanted {
		_, has := had[value]
		switch {
		case valueOf(present, name) == value:
		case !git.IsID(value):
			links[name] = value
		case has || t.Refs[name] != "":
			updates = append(updates, "update "+name+" "+value)
		}
	}
	if t.On != "" {
		links["HEAD"] = t.On
	}
	// One transaction could not replace the branch a with a/b.
	for _, commands := range [][]string{removals, updates} {
		if _, err := b.git.Lines(ctx, commands, "update-ref", "--no-deref", "-m", restored, "--stdin"); err != nil {
			return err
		}
	}
	for _, stash := range t.Stashes {
		message := cmp.Or(stash.Message, "stash")
		if err := b.git.Run(ctx, "update-ref", "--create-reflog", "-m", message, stashRef, stash.ID); err != nil {
			return err
		}
	}
	for name, target := range links {
		if err := b.git.Run(ctx, "symbolic-ref", "--", name, target); err != nil {
			return err
		}
	}
	if t.On == "" && t.Head != "" {
		return b.git.Run(ctx, "update-ref", "--no-deref", "-m", restored, "HEAD", t.Head)
	}
	return nil
}

// index restores the entries of the index.
func (b rebuild) index(ctx context.Context) error {
	if err := b.git.Run(ctx, "read-tree", cmp.Or(b.target.Head, "--empty")); err != nil {
		return err
	}
	// A path must leave before the sides of its conflict come, or a folder of its name.
	var removals, entries []string
	none := strings.Repeat("0", 2*git.NewHash(b.shadow.format).Size())
	for _, s := range b.target.Staged {
		removals = append(removals, "0 "+none+"\t"+s.Path)
		if s.Entry.Exists() {
			entries = append(entries, fmt.Sprintf("%s %s %d\t%s", s.Entry.Mode, s.Entry.ID, s.Stage, s.Path))
		}
	}
	return b.edit(ctx, append(removals, entries...), "update-index", "-z", "--index-info")
}

// flags completes the index, once the files are in place.
func (b rebuild) flags(ctx context.Context, marks map[string]checkpoint.Mark) error {
	marked := func(mark checkpoint.Mark) (names []string) {
		for path, m := range marks {
			// Git can only be told to add a file that is there.
			if _, err := lstat(b.shadow.abs(path)); m.Has(mark) && (mark != checkpoint.IntentToAdd || err == nil) {
				names = append(names, b.name(path))
			}
		}
		return names
	}
	err := errors.Join(
		b.edit(ctx, marked(checkpoint.IntentToAdd),
			"add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"),
		b.edit(ctx, marked(checkpoint.SkipWorktree), "update-index", "-z", "--skip-worktree", "--stdin"),
		b.edit(ctx, marked(checkpoint.AssumeUnchanged), "update-index", "-z", "--assume-unchanged", "--stdin"),
	)
	// This may fail, as it only saves the next git some time.
	_ = b.git.Run(ctx, "update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
	return err
}

// edit gives records to a git that changes the index. The sparse patterns did not keep
// them out when they were added, so they must not now.
func (b rebuild) edit(ctx context.Context, records []string, args ...string) error {
	if len(records) == 0 {
		return nil
	}
	repo := configured(b.git, "core.sparseCheckout=false").With("GIT_LITERAL_PATHSPECS=1")
	return repo.Pipe(ctx, io.Discard, git.JoinRecords(records), args...)
}
