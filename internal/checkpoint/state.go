package checkpoint

import (
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/git"
)

// State is all that a checkpoint says of a workspace. Its paths start at the top of the
// work tree, and lead on into submodules and other nested repositories.
type State struct {
	// Delta leads from the base to what `git add -A` would commit in each repository.
	Delta Delta
	// Exact has the files whose bytes git would not give back, as they are in the folder.
	Exact git.Tree
	Marks map[string]Mark
	// Repos are in the order of their paths, so each follows the one that it lies in.
	Repos []Repo

	// Step leads from the checkpoint before, less what came with a new base.
	Step Delta
	// Export is what a bundle of the checkpoint has.
	Export Export
	// Format1 is set if it was read from that format. The next checkpoint must be whole.
	Format1 bool
}

// Same reports whether a restore of either state gives the same workspace.
func (s State) Same(other State) bool {
	return maps.Equal(s.Delta, other.Delta) && maps.Equal(s.Exact, other.Exact) && maps.Equal(s.Marks, other.Marks) &&
		slices.EqualFunc(s.Repos, other.Repos, Repo.equal)
}

// Repo returns the repository at a path, or nil.
func (s State) Repo(path string) *Repo {
	i := slices.IndexFunc(s.Repos, func(r Repo) bool { return r.Path == path })
	if i < 0 {
		return nil
	}
	return &s.Repos[i]
}

// HasWork reports whether a nested repository has anything that its origin lacks.
func (s State) HasWork(nested Repo) bool {
	for path := range s.Delta {
		if strings.HasPrefix(path+"/", nested.Path+"/") {
			return true
		}
	}
	return len(nested.Tips()) > 0 || len(nested.Staged) > 0
}

// Delta has the files that differ between two states, by path.
type Delta map[string]Change

// Change is both sides of a file.
type Change struct{ Old, New git.Entry }

// Between returns what leads from one tree to another.
func Between(from, to git.Tree) Delta {
	delta := Delta{}
	for path, entry := range to {
		delta.Set(path, from[path], entry)
	}
	for path, entry := range from {
		if _, stays := to[path]; !stays {
			delta.Set(path, entry, git.Entry{})
		}
	}
	return delta
}

// Set leaves out a file whose two sides are the same.
func (d Delta) Set(path string, from, to git.Entry) {
	if from == to {
		delete(d, path)
	} else {
		d[path] = Change{Old: from, New: to}
	}
}

// Apply changes a tree in place.
func (d Delta) Apply(tree git.Tree) {
	for path, change := range d {
		tree.Set(path, change.New)
	}
}

// Mark says what is special about a path.
type Mark uint8

// The marks. Their values are stored.
const (
	// Filtered is a file whose bytes git gives back through its filters and conversions.
	Filtered Mark = 1 << iota
	// Absent is a file that git would commit, and the folder lacks, as in a sparse checkout.
	Absent
	// Omitted is a file, or a folder, that could not be saved as it was.
	Omitted
	// These three are flags of the index.
	SkipWorktree
	AssumeUnchanged
	IntentToAdd
)

// Has reports whether m has any of the marks.
func (m Mark) Has(marks Mark) bool { return m&marks != 0 }

// Repo is what one repository has besides its files.
type Repo struct {
	// Path is empty for the workspace's own.
	Path string `json:"path,omitempty"`
	// Began is a commit that its origin has. Nothing that it leads to is stored.
	Began string `json:"began,omitempty"`
	// Branch is the origin's branch that the workspace began from.
	Branch string `json:"branch,omitempty"`
	// Upstream is that branch as it was last fetched. A push of the agent's does not move it.
	Upstream string `json:"upstream,omitempty"`
	// Base is the commit whose files the Delta starts from, at Path.
	Base string `json:"base,omitempty"`

	// Head is the commit of HEAD, unless that is unborn, and On its branch, unless it is detached.
	Head string `json:"head,omitempty"`
	On   string `json:"on,omitempty"`
	// Refs are stored with their history. Fetched are the origin's, which a restore sets
	// if it has their objects. A value is an id, or the name of another ref.
	Refs    map[string]string `json:"refs,omitempty"`
	Fetched map[string]string `json:"fetched,omitempty"`
	// Stashes start with the oldest.
	Stashes []Stash `json:"stashes,omitempty"`
	// Pending are the commits that an unfinished merge, a rebase or an outer repository refers to.
	Pending []string `json:"pending,omitempty"`
	// Staged is how the index differs from Head.
	Staged []Staged `json:"staged,omitempty"`

	// Config has the settings that decide what git sees, and where it fetches.
	Config []Setting `json:"config,omitempty"`
	// Files are small files of the git folder, by name. LFS has the ids of the blobs
	// with the Git LFS objects that the agent made, by the names that LFS gives them.
	Files map[string]string `json:"files,omitempty"`
	LFS   map[string]string `json:"lfs,omitempty"`
}

// Stash is one entry of `git stash list`.
type Stash struct {
	ID      string `json:"id"`
	Message string `json:"message"`
}

// Staged is an entry of the index, or the lack of one.
type Staged struct {
	Path  string    `json:"path"`
	Entry git.Entry `json:"entry"`
	// Stage is above 0 for a side of a conflict.
	Stage int `json:"stage,omitempty"`
}

// Setting is one line of a repository's own configuration.
type Setting struct {
	// Scope is local or worktree.
	Scope string `json:"scope"`
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Tips returns the objects whose history is stored, sorted.
func (r Repo) Tips() []string {
	tips := slices.Concat([]string{r.Head, r.Base}, slices.Collect(maps.Values(r.Refs)), r.Pending)
	for _, stash := range r.Stashes {
		tips = append(tips, stash.ID)
	}
	tips = slices.DeleteFunc(tips, func(id string) bool { return id == r.Began || !git.IsID(id) })
	slices.Sort(tips)
	return slices.Compact(tips)
}

func (r Repo) equal(o Repo) bool {
	return r.Path == o.Path && r.Began == o.Began && r.Branch == o.Branch && r.Upstream == o.Upstream && r.Base == o.Base && r.Head == o.Head && r.On == o.On &&
		maps.Equal(r.Refs, o.Refs) && maps.Equal(r.Fetched, o.Fetched) && slices.Equal(r.Stashes, o.Stashes) &&
		slices.Equal(r.Pending, o.Pending) && slices.Equal(r.Staged, o.Staged) && slices.Equal(r.Config, o.Config) &&
		maps.Equal(r.Files, o.Files) && maps.Equal(r.LFS, o.LFS)
}

// Export describes a bundle.
type Export struct {
	// Tip is HEAD, or a commit on top of it with what is uncommitted.
	Tip string `json:"-"`
	// Branches are the other branches that have commits of the agent's.
	Branches map[string]string `json:"branches,omitempty"`
	// Needs are the commits that a repository must have to fetch it.
	Needs []string `json:"needs,omitempty"`
}

// Empty reports whether the bundle would have no commit.
func (e Export) Empty() bool {
	return len(e.Branches) == 0 && (e.Tip == "" || slices.Contains(e.Needs, e.Tip))
}
