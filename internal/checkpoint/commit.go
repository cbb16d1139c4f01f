package checkpoint

import (
	"bytes"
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
	m := manifest{Header: h, DeltaLinks: sides(s.Delta, "base/", "files/"), StepLinks: sides(s.Step, "before/", "after/"), Export: s.Export}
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
	names, values := []string{commit, commit + ":manifest", commit + ":repos", commit + ":marks"}, []any{nil, &m, &r, &listed}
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
	listingErr := listing.Wait()
	if err == nil {
		err = listingErr
	}
	if err != nil {
		return State{}, err
	}

	parts := map[string]git.Tree{"base": {}, "files": {}, "before": {}, "after": {}, "exact": {}}
	for path, entry := range tree {
		if part, rest, _ := strings.Cut(path, "/"); parts[part] != nil {
			parts[part][rest] = entry
		}
	}
	s := State{
		Delta: Between(parts["base"], parts["files"]), Step: Between(parts["before"], parts["after"]), Exact: parts["exact"],
		Marks: make(map[string]Mark, len(listed.Paths)), Repos: r.Repos, Export: m.Export,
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
