package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/pkg/git"
)

const (
	signature = "# v2 git bundle\n"
	storedRef = "refs/heads/checkpoint"
	// submodule is the mode of an entry whose id belongs to another repository.
	submodule = "160000"

	longestChain = 100_000
)

var errDamaged = errors.New("the stored bundle is damaged")

// Counts says how a checkpoint differs from its parent.
type Counts struct{ Files, Added, Removed int }

// Write writes the bundle of a commit in repo. Parent is empty if it has none.
func Write(ctx context.Context, w io.Writer, repo git.Runner, parent, commit string) (Counts, error) {
	if err := checkSpan(parent, commit); err != nil {
		return Counts{}, err
	}
	changes, err := repo.Output(ctx, "diff-tree", "-r", "-t", "-z", "--no-renames", "--raw", "--numstat", cmp.Or(parent, git.EmptyTree), commit)
	if err != nil {
		return Counts{}, err
	}
	objects, counts := parseChanges(changes)
	ends := []string{"rev-parse", commit, commit + "^{tree}"}
	if parent != "" {
		ends = append(ends, parent, parent+"^{tree}")
	}
	roots, err := repo.Output(ctx, ends...)
	if err != nil {
		return Counts{}, err
	}
	return counts, writeBundle(ctx, w, repo, parent, commit, append(strings.Fields(roots), objects...), storedRef)
}

// parseChanges reads the output of diff-tree -z --raw --numstat.
func parseChanges(changes string) (objects []string, counts Counts) {
	records := strings.Split(changes, "\x00")
	// Each change is ":mode mode id id status", and then a path.
	for ; len(records) > 1 && strings.HasPrefix(records[0], ":"); records = records[2:] {
		fields := strings.Fields(records[0][1:])
		for side, mode := range fields[:2] {
			if mode != "000000" && mode != submodule {
				objects = append(objects, fields[2+side])
			}
		}
	}
	for _, record := range records {
		if fields := strings.SplitN(record, "\t", 3); len(fields) == 3 {
			added, _ := strconv.Atoi(fields[0]) // A binary file has "-", and no lines.
			removed, _ := strconv.Atoi(fields[1])
			counts = Counts{counts.Files + 1, counts.Added + added, counts.Removed + removed}
		}
	}
	return objects, counts
}

func writeBundle(ctx context.Context, w io.Writer, repo git.Runner, prerequisite, commit string, objects []string, refs ...string) error {
	header := signature
	if prerequisite != "" {
		header += "-" + prerequisite + " \n"
	}
	for _, ref := range refs {
		header += commit + " " + ref + "\n"
	}
	if _, err := io.WriteString(w, header+"\n"); err != nil {
		return err
	}
	// Deltas that name their base by its distance stay valid when packs are joined.
	return repo.Pipe(ctx, w, strings.Join(objects, "\n")+"\n", "pack-objects", "--quiet", "--stdout", "--delta-base-offset")
}

// read hands a checkpoint's pack to use, and returns the checkpoint's parent.
func read(ctx context.Context, open Source, commit string, use func(pack io.Reader) error) (parent string, err error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	bundle, err := open(ctx, commit)
	if err == nil {
		defer bundle.Close()
		r := bufio.NewReader(bundle)
		if parent, err = readHeader(r, commit); err == nil {
			err = use(r)
		}
	}
	if err != nil {
		return "", fmt.Errorf("reading checkpoint %s: %w", commit, err)
	}
	return parent, nil
}

func readHeader(r *bufio.Reader, commit string) (parent string, err error) {
	var lines []string
	for len(lines) < 4 && !slices.Contains(lines, "\n") {
		line, err := r.ReadSlice('\n')
		if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
			return "", errDamaged
		} else if err != nil {
			return "", err
		}
		if id, ok := strings.CutPrefix(strings.TrimSpace(string(line)), "-"); ok && parent == "" && git.IsID(id) {
			parent = id
		} else {
			lines = append(lines, string(line))
		}
	}
	if !slices.Equal(lines, []string{signature, commit + " " + storedRef + "\n", "\n"}) {
		return "", errDamaged
	}
	return parent, nil
}

func checkID(commit string) error {
	if !git.IsID(commit) {
		return fmt.Errorf("%.80q is not a commit's id: give all of its 40 digits", commit)
	}
	return nil
}

// checkSpan allows an empty from.
func checkSpan(from, commit string) error {
	return cmp.Or(checkID(commit), checkID(cmp.Or(from, commit)))
}

// checkStep bounds a walk from child to parent. Looking back half of the way finds
// any loop within two rounds of it.
func checkStep(commit string, walked []string) error {
	if len(walked) >= longestChain || len(walked) > 0 && walked[len(walked)/2] == commit {
		return fmt.Errorf("the chain of checkpoints behind %s has no end: the stored bundles are damaged", walked[0])
	}
	return checkID(commit)
}
