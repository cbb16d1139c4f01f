package origin

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// A partial clone cannot be fetched from, as its git would have to send objects that
// it lacks. So the mirror's own git reads that clone's objects, and none of its settings.

// partialMark is a file in each mirror that has been filled in that way. A plain
// fetch would take such a mirror's history for complete, and never fill its gaps.
const partialMark = "partial"

func (m *mirror) isPartial() bool {
	return m.traits.partial || m.repo.Common != "" && m.has(partialMark)
}

// copyRefs gives the mirror the branches and tags of a partial clone.
func (m *mirror) copyRefs(ctx context.Context) error {
	var tips []string
	var updates, deletions strings.Builder
	for name, id := range m.listing.ids {
		if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/") {
			tips = append(tips, id)
			fmt.Fprintf(&updates, "update %s %s\n", name, id)
		}
	}
	if err := m.copyObjects(ctx, tips...); err != nil {
		return err
	}
	old, err := m.local.Output(ctx, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags")
	if err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(old, isNewline) {
		if m.listing.ids[name] == "" {
			fmt.Fprintf(&deletions, "delete %s\n", name)
		}
	}
	// One transaction cannot replace the branch a with a/b.
	if err := m.local.Pipe(ctx, io.Discard, deletions.String(), "update-ref", "--stdin"); err != nil {
		return err
	}
	return m.local.Pipe(ctx, io.Discard, updates.String(), "update-ref", "--stdin")
}

// copyObjects copies what the source has of the history of tips. It goes through all
// of that history, as the source may have filled a gap in it since the last time.
func (m *mirror) copyObjects(ctx context.Context, tips ...string) error {
	if err := git.Rewrite(m.file(partialMark), ""); err != nil {
		return err
	}
	both := m.local.With("GIT_ALTERNATE_OBJECT_DIRECTORIES=" + quote(filepath.Join(m.repo.Common, "objects")))
	if err := m.copyShallow(ctx, both); err != nil {
		return err
	}
	var reachable strings.Builder
	if err := both.Pipe(ctx, &reachable, lines(tips), "rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"); err != nil {
		return err
	}
	wanted, err := missing(ctx, m.local, reachable.String())
	if err != nil || len(wanted) == 0 {
		return err
	}
	return both.Pipe(ctx, io.Discard, lines(wanted), "pack-objects", "--quiet", "--delta-base-offset", m.file("objects/pack/pack"))
}

// copyShallow notes the commits at which history is cut off: those of the source,
// and those of the mirror whose parent is still not to be had.
func (m *mirror) copyShallow(ctx context.Context, both git.Runner) error {
	old := strings.Fields(gitdir.ReadSmall(m.file("shallow")))
	cuts := strings.Fields(gitdir.ReadSmall(filepath.Join(m.repo.Common, "shallow")))
	cuts = slices.DeleteFunc(cuts, func(id string) bool { return !git.IsID(id) })
	if len(old)+len(cuts) == 0 {
		return nil
	}
	var parents strings.Builder
	for _, id := range old {
		parents.WriteString(id + "^\n")
	}
	orphans, err := missing(ctx, both.With("GIT_SHALLOW_FILE="), parents.String())
	if err != nil {
		return err
	}
	for _, name := range orphans {
		cuts = append(cuts, strings.TrimSuffix(name, "^"))
	}
	if len(cuts) == 0 {
		return os.Remove(m.file("shallow"))
	}
	slices.Sort(cuts)
	if err := git.Rewrite(m.file("shallow.lock"), lines(slices.Compact(cuts))); err != nil {
		return err
	}
	return os.Rename(m.file("shallow.lock"), m.file("shallow"))
}

// missing returns those of the names, one a line, that repo has no object for.
func missing(ctx context.Context, repo git.Runner, names string) (lacking []string, err error) {
	var answers strings.Builder
	err = repo.Pipe(ctx, &answers, names, "cat-file", "--buffer", "--batch-check=%(objecttype)")
	for answer := range strings.Lines(answers.String()) {
		if name, lacks := strings.CutSuffix(answer, " missing\n"); lacks {
			lacking = append(lacking, name)
		}
	}
	return lacking, err
}

func lines(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, "\n") + "\n"
}

func isNewline(r rune) bool { return r == '\n' }
