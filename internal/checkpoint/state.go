package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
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
	return r.Path == o.Path && r.Began == o.Began && r.Branch == o.Branch && r.Upstream == o.Upstream &&
		r.Base == o.Base && r.Head == o.Head && r.On == o.On &&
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

// The commit of a State has this message, and this tree:
//
//	base/, files/    the two sides of the Delta
//	before/, after/  the two sides of the Step
//	exact/           Exact
//	keep/            the other blobs that it refers to, by id
//	tip              a gitlink to Export.Tip
//	manifest         the rest, as MessagePack; apart from these two, which
//	repos, marks     change less often and can be large
const message = "Belay checkpoint, format 2"

type manifest struct {
	// Header makes the commit's id differ from that of any other checkpoint.
	Header Header `json:"header"`
	// These are the changes of submodules' links. No tree can have both a link and
	// the files beneath it.
	DeltaLinks Delta  `json:"delta_links,omitempty"`
	StepLinks  Delta  `json:"step_links,omitempty"`
	Export     Export `json:"export"`
}

type repos struct {
	Repos []Repo `json:"repos"`
}

// marks are two lists, as the encoder sorts only the maps of strings.
type marks struct {
	Paths []string `json:"paths"`
	Marks []byte   `json:"marks"`
}

// Add describes the commit of s to an Import. h.Commit is not known yet.
func (s State) Add(im *git.Import, h Header) error {
	im.Commit(message, "")
	keep := func(e git.Entry) {
		if e.IsBlob() {
			im.Set("keep/"+e.ID, git.Entry{Mode: git.Regular, ID: e.ID})
		}
	}
	put := func(path string, e git.Entry) {
		if e.Exists() {
			im.Set(path, e)
		}
	}
	sides := func(delta Delta, from, to string) Delta {
		links := Delta{}
		for _, path := range slices.Sorted(maps.Keys(delta)) {
			change := delta[path]
			if change.isLink() {
				links[path] = change
				keep(change.Old)
				keep(change.New)
				continue
			}
			put(from+path, change.Old)
			put(to+path, change.New)
		}
		return links
	}
	m := manifest{Header: h, Export: s.Export}
	m.DeltaLinks, m.StepLinks = sides(s.Delta, "base/", "files/"), sides(s.Step, "before/", "after/")
	for path, entry := range s.Exact {
		put("exact/"+path, entry)
	}
	for _, repo := range s.Repos {
		for _, staged := range repo.Staged {
			keep(staged.Entry)
		}
		for _, id := range repo.LFS {
			keep(git.Entry{Mode: git.Regular, ID: id})
		}
	}
	if s.Export.Tip != "" {
		put("tip", git.Entry{Mode: git.Gitlink, ID: s.Export.Tip})
	}
	listed := marks{Paths: slices.Sorted(maps.Keys(s.Marks))}
	for _, path := range listed.Paths {
		listed.Marks = append(listed.Marks, byte(s.Marks[path]))
	}
	for name, value := range map[string]any{"manifest": m, "repos": repos{s.Repos}, "marks": listed} {
		// With its keys in order, what has not changed is the same blob, and is not stored again.
		var content bytes.Buffer
		encoder := msgpack.NewEncoder(&content).SetSortMapKeys(true)
		encoder.SetCustomStructTag("json")
		if err := encoder.Encode(value); err != nil {
			return err
		}
		im.Write(name, content.Bytes())
	}
	return nil
}

func (c Change) isLink() bool { return c.Old.Mode == git.Gitlink || c.New.Mode == git.Gitlink }

// Load reads a checkpoint from a repository that has its chain. Otherwise the error
// is a git.ErrNoObject.
func Load(ctx context.Context, repo git.Runner, c contracts.Checkpoint) (State, error) {
	if err := checkSpan(c.Base, c.Commit); err != nil {
		return State{}, err
	}
	s, err := load(ctx, repo, c.Commit)
	if errors.Is(err, errFormat1) {
		s = State{Export: Export{Tip: c.Commit}, Format1: true}
		if c.Base != "" {
			s.Export.Needs = []string{c.Base}
		}
		s.Delta, err = compareCommits(ctx, repo, c.Base, c.Commit)
	}
	return s, err
}

var errFormat1 = errors.New("the checkpoint has format 1")

func load(ctx context.Context, repo git.Runner, commit string) (State, error) {
	var (
		listing errgroup.Group
		tree    git.Tree
		m       manifest
		r       repos
		listed  marks
	)
	listing.Go(func() (err error) {
		tree, err = repo.Tree(ctx, commit)
		return err
	})
	names := []string{commit, commit + ":manifest", commit + ":repos", commit + ":marks"}
	values := []any{nil, &m, &r, &listed}
	err := repo.Objects(ctx, names, func(i int, object io.Reader) error {
		content, err := io.ReadAll(object)
		switch {
		case err != nil:
			return err
		case i > 0:
			return contracts.Unmarshal(content, values[i])
		case !strings.HasSuffix(string(content), "\n\n"+message+"\n"):
			return errFormat1
		}
		return nil
	})
	if err := cmp.Or(err, listing.Wait()); err != nil {
		return State{}, err
	}

	parts := map[string]git.Tree{"base": {}, "files": {}, "before": {}, "after": {}, "exact": {}}
	for path, entry := range tree {
		if part, rest, _ := strings.Cut(path, "/"); parts[part] != nil {
			parts[part][rest] = entry
		}
	}
	s := State{
		Delta: Between(parts["base"], parts["files"]), Step: Between(parts["before"], parts["after"]),
		Exact: parts["exact"], Marks: make(map[string]Mark, len(listed.Paths)), Repos: r.Repos, Export: m.Export,
	}
	s.Export.Tip = tree["tip"].ID
	maps.Copy(s.Delta, m.DeltaLinks)
	maps.Copy(s.Step, m.StepLinks)
	for i, path := range listed.Paths[:min(len(listed.Paths), len(listed.Marks))] {
		s.Marks[path] = Mark(listed.Marks[i])
	}
	if !m.valid() {
		return State{}, fmt.Errorf("checkpoint %s: %w", commit, errDamaged)
	}
	return s, nil
}

var (
	modeForm = regexp.MustCompile(`^\d{6}$`)
	refForm  = regexp.MustCompile(`^refs/heads/[^\x00-\x20\x7f]+$`)
)

// valid reports whether all that a reader passes to git is what it claims to be. The
// writer of a checkpoint has only the agent's rights, and a reader may have more.
func (m manifest) valid() bool {
	valid := !slices.ContainsFunc(m.Export.Needs, func(id string) bool { return !git.IsID(id) })
	for ref, id := range m.Export.Branches {
		valid = valid && refForm.MatchString(ref) && git.IsID(id)
	}
	for _, links := range []Delta{m.DeltaLinks, m.StepLinks} {
		for _, change := range links {
			for _, e := range []git.Entry{change.Old, change.New} {
				valid = valid && (e == git.Entry{} || modeForm.MatchString(e.Mode) && git.IsID(e.ID))
			}
		}
	}
	return valid
}

// compareCommits is how format 1 is read. An empty from has no files.
func compareCommits(ctx context.Context, repo git.Runner, from, to string) (Delta, error) {
	if from == "" {
		tree, err := repo.Tree(ctx, to)
		return Between(nil, tree), err
	}
	out, err := repo.Output(ctx, "diff-tree", "-r", "-z", "--no-renames", "--raw", from, to)
	delta := Delta{}
	// Each change is ":mode mode id id status", and then a path.
	for records := git.Records(out); len(records) > 1; records = records[2:] {
		fields := strings.Fields(strings.TrimPrefix(records[0], ":"))
		var sides [2]git.Entry
		for i := range sides {
			if fields[i] != "000000" {
				sides[i] = git.Entry{Mode: fields[i], ID: fields[2+i]}
			}
		}
		delta.Set(records[1], sides[0], sides[1])
	}
	return delta, err
}
