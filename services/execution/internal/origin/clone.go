package origin

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// clone writes what git clone --no-checkout would. That command will not do itself:
// from a shallow mirror it takes only what branches and tags lead to, and fails if
// the mirror is partial too.
func (m *mirror) clone(ctx context.Context, dir string, at Start, link bool) error {
	// The refs are written below as files, whatever a later git would choose.
	fresh := git.Runner{Dir: dir}.With("GIT_DEFAULT_REF_FORMAT=files")
	if err := fresh.Run(ctx, "init", "--quiet", "--object-format="+m.listing.format); err != nil {
		return err
	}
	gitDir := filepath.Join(dir, ".git")
	if err := m.giveObjects(ctx, filepath.Join(gitDir, "objects"), link); err != nil {
		return err
	}
	files, err := m.refFiles(ctx, at)
	if err != nil {
		return err
	}
	config, err := os.ReadFile(filepath.Join(gitDir, "config"))
	if err != nil {
		return err
	}
	files["config"] = string(config) + m.settings(at)
	if m.has("shallow") {
		files["shallow"] = gitdir.ReadSmall(m.file("shallow"))
	}
	if m.traits.partial {
		// Git lets only the objects of such packs refer to what it does not have.
		packs, _ := fs.Glob(os.DirFS(gitDir), "objects/pack/*.pack") // Only a bad pattern fails.
		for _, pack := range packs {
			files[strings.TrimSuffix(pack, ".pack")+".promisor"] = ""
		}
	}
	for name, content := range files {
		path := filepath.Join(gitDir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := git.Rewrite(path, content); err != nil {
			return err
		}
	}
	return nil
}

// giveObjects copies the mirror's objects if they may not or cannot be linked.
func (m *mirror) giveObjects(ctx context.Context, to string, link bool) error {
	if link && gitdir.Pin(ctx, m.file("objects"), to) == nil {
		return nil
	}
	if err := cmp.Or(context.Cause(ctx), os.RemoveAll(to)); err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(m.file("objects")))
}

// refFiles returns the files that hold a clone's HEAD and refs, by their names.
func (m *mirror) refFiles(ctx context.Context, at Start) (map[string]string, error) {
	var listed strings.Builder
	if err := m.local.Pipe(ctx, &listed, "", "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"); err != nil {
		return nil, err
	}
	files := map[string]string{"packed-refs": strings.ReplaceAll(listed.String(), " refs/heads/", " refs/remotes/origin/")}
	if strings.Contains(listed.String(), " refs/heads/"+m.listing.head+"\n") {
		files["refs/remotes/origin/HEAD"] = "ref: refs/remotes/origin/" + m.listing.head + "\n"
	}
	branch := "refs/heads/" + cmp.Or(at.Branch, "main")
	switch {
	case at.Commit == "":
		files["HEAD"] = "ref: " + branch + "\n"
	case at.Branch == "":
		files["HEAD"] = at.Commit + "\n"
	default:
		files["HEAD"] = "ref: " + branch + "\n"
		files[branch] = at.Commit + "\n"
	}
	return files, nil
}

// settings returns a clone's remotes, and what its branch follows.
func (m *mirror) settings(at Start) string {
	var text strings.Builder
	fmt.Fprintf(&text, "[remote \"origin\"]\n\turl = %s\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n", quote(m.url))
	if m.traits.partial && len(m.traits.promisors) == 0 {
		text.WriteString("\tpromisor = true\n") // Without any, git takes the gaps for damage.
	}
	for i, p := range m.traits.promisors {
		fmt.Fprintf(&text, "[remote \"promisor-%d\"]\n\turl = %s\n\tpromisor = true\n\tskipFetchAll = true\n", i+1, quote(p.url))
		if p.filter != "" {
			fmt.Fprintf(&text, "\tpartialCloneFilter = %s\n", quote(p.filter))
		}
	}
	if at.Branch != "" {
		fmt.Fprintf(&text, "[branch %s]\n\tremote = origin\n\tmerge = %s\n", quote(at.Branch), quote("refs/heads/"+at.Branch))
	}
	return text.String()
}
