// Package changes has the two subcommands that hand over what a thread has changed in its files.
package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// reader is what diff and export share: the changes of a thread, or of one of its runs.
type reader struct {
	*session.Thread
	run     string
	changes contracts.Changes
}

// command adds --run and --child, and has cmd run do once the changes are known.
func (r *reader) command(cmd *cobra.Command, runHelp string, do func(context.Context) error) *cobra.Command {
	cmd.ValidArgsFunction = complete.Args(r.Thread, complete.AllThreads)
	cmd.RunE = command.OnThread(r.Thread, local.History, func(ctx context.Context, _ []string) (err error) {
		r.changes, err = r.Client.Changes(ctx, r.Name, contracts.ChangesQuery{Child: r.Child, Run: r.run})
		if err != nil {
			return err
		}
		return do(ctx)
	})
	cmd.Flags().StringVar(&r.run, "run", "", runHelp)
	complete.Flag(cmd, "run", r.Thread, complete.EndedRuns)
	return command.WithChild(r.Thread, cmd)
}

// qualify says what the changes may lack. If they are empty as well, it cannot be
// known whether anything has changed, and that is an error.
func (r *reader) qualify(run string, empty bool) error {
	during := ""
	if run != "" {
		during = " during " + run
	}
	switch unsaved := r.changes.Unsaved; {
	case empty && unsaved != "":
		return exit.Unsavedf("cannot tell what has changed%s: %s", during, unsaved).
			Try("What is saved has no change. Mend the cause and run %s.", r.Suggest("save %s", r.Name))
	case empty:
		r.Note("Nothing has changed%s.", during)
	case unsaved != "":
		r.Note("The files may have changed further: %s", unsaved)
	}
	return nil
}

// writePatch keeps the exact bytes for a program, since an escaped patch would not apply.
func (r *reader) writePatch(patch string) (err error) {
	if r.Out.Terminal {
		story.Patch(r.Out, patch)
	} else {
		_, err = io.WriteString(os.Stdout, patch)
	}
	return err
}

// Diff returns `belay diff`.
func Diff(t *session.Thread) *cobra.Command {
	r := &reader{Thread: t}
	var stat bool
	cmd := r.command(&cobra.Command{
		Use:   "diff THREAD",
		Short: "Show what a thread has changed in its files",
		Long: `Show what a thread has changed in its files, as of its last checkpoint. A run in
progress is not in it yet. Binary files are only named: ` + "`belay export`" + ` has them.
Edits inside a submodule are shown too. Work that is not saved is named on stderr,
and if there is no other change to show, it exits with 14.`,
		Example: "  belay diff fix --stat\n  belay diff fix --run r2",
	}, "show only what changed during this `run`", func(ctx context.Context) error {
		if stat {
			return r.showStat(ctx)
		}
		return r.showDiff(ctx)
	})
	cmd.Flags().BoolVar(&stat, "stat", false, "list the files, with the lines added and removed")
	return cmd
}

func (r *reader) showDiff(ctx context.Context) error {
	var patch strings.Builder
	if err := r.Client.Diff(ctx, &patch, r.Name, r.changes); err != nil {
		return err
	}
	if err := r.qualify(r.run, patch.Len() == 0); err != nil {
		return err
	}
	result := struct {
		contracts.Changes
		Patch string `json:"patch"`
	}{r.changes, patch.String()}
	return r.Print(result, func() error { return r.writePatch(result.Patch) })
}

func (r *reader) showStat(ctx context.Context) error {
	files, err := r.Client.Stat(ctx, r.Name, r.changes)
	if err == nil {
		err = r.qualify(r.run, len(files) == 0)
	}
	switch {
	case err != nil:
		return err
	case r.JSON:
		return r.WriteJSON(struct {
			contracts.Changes
			Files []contracts.FileChange `json:"files"`
		}{r.changes, files})
	case len(files) == 0:
		return nil
	}
	rows := [][]string{{"ADDED", "REMOVED", "FILE"}}
	var added, removed int
	for _, f := range files {
		row := []string{strconv.Itoa(f.Added), strconv.Itoa(f.Removed), f.Path}
		if f.Binary {
			row = []string{"binary", "", f.Path}
		}
		rows = append(rows, row)
		added, removed = added+f.Added, removed+f.Removed
	}
	if err := r.Out.Table(rows); err != nil {
		return err
	}
	_, err = fmt.Fprintln(r.Out, wording.Tally(len(files), added, removed))
	return err
}

// export is one `belay export`.
type export struct {
	reader
	// file is empty for stdout.
	file   string
	bundle bool
}

// Export returns `belay export`.
func Export(t *session.Thread) *cobra.Command {
	x := &export{reader: reader{Thread: t}}
	cmd := x.command(&cobra.Command{
		Use:   "export THREAD",
		Short: "Write all that a thread has changed as a patch or a git bundle",
		Long: `Write all that a thread has changed, binary files included, as a patch for
git apply or as a bundle for git fetch. It exits with 7 if that would be empty.

A bundle has the agent's own commits on the branch belay/THREAD, one more for what
is uncommitted, and its other branches under their own names. Edits inside a
submodule are in the patch, but not in the bundle.`,
		Example: `  belay export fix | git apply
  belay export fix --bundle -o fix.bundle && git fetch fix.bundle belay/fix:belay/fix`,
		PreRunE: x.checkOutput,
	}, "take the files as they were at the end of this `run`", x.write)
	cmd.Flags().BoolVar(&x.bundle, "bundle", false, "write a git bundle with the branch belay/THREAD")
	cmd.Flags().StringVarP(&x.file, "output", "o", "", "the `file` to write (default: stdout)")
	return cmd
}

func (x *export) checkOutput(*cobra.Command, []string) error {
	if x.file == "-" {
		x.file = ""
	}
	switch info, err := os.Lstat(x.file); {
	case x.file == "" && x.JSON:
		return exit.Usagef("an export is no JSON").Try("Give -o FILE, and --json then describes that file.")
	case x.file == "" && x.bundle && x.Out.Terminal:
		return exit.Usagef("a bundle is not for a terminal").Try("Give -o FILE, or send it to a pipe.")
	case err == nil && !info.Mode().IsRegular():
		return exit.Usagef("%s is not a plain file, and -o would replace it", x.file).
			Try("Give a file's name, or leave -o out for stdout.")
	}
	return nil
}

func (x *export) write(ctx context.Context) (err error) {
	fetch, format := x.Client.Patch, "patch"
	if x.bundle {
		fetch, format = x.Client.Bundle, "bundle"
	}
	// Half of a patch may apply, so none of it goes out until it is whole.
	var content bytes.Buffer
	if x.changes.Commit != "" {
		err = fetch(ctx, &content, x.Name, x.changes)
	}
	// A bundle with neither a commit nor a change is refused.
	empty := content.Len() == 0 && (err == nil || x.bundle && exit.RefusedAs(err, contracts.CodeNotFound))
	if err != nil && !empty {
		return err
	}
	if x.changes.Unsaved != "" {
		if err := x.qualify("", empty); err != nil {
			return err
		}
	}
	switch {
	case empty:
		return exit.Fail(exit.NotFound, "unchanged", "there is nothing to export: the files are those of the base")
	case x.file == "":
		err = x.writePatch(content.String())
	default:
		err = x.writeFile(content.Bytes(), format)
	}
	if err != nil {
		return err
	}
	x.Remark(x.advice())
	return x.noteGaps(ctx)
}

func (x *export) writeFile(content []byte, format string) error {
	if err := local.WriteFile(x.file, content); err != nil {
		if cause, ok := errors.AsType[syscall.Errno](err); ok { // The rest would name the temporary file.
			return fmt.Errorf("cannot write %s: %w", x.file, cause)
		}
		return err
	}
	result := struct {
		contracts.Changes
		File   string `json:"file"`
		Format string `json:"format"`
	}{x.changes, x.file, format}
	return x.Say(result, "wrote the %s %s", format, x.file)
}

// advice says how to use what was written.
func (x *export) advice() string {
	file := "FILE"
	if quoted, err := syntax.Quote(x.file, syntax.LangPOSIX); err == nil && x.file != "" {
		file = quoted
	}
	how := "git apply " + file
	if x.bundle {
		how = fmt.Sprintf("git fetch %s belay/%[2]s:belay/%[2]s", file, x.Name)
	}
	switch {
	case x.changes.Node != "":
		return fmt.Sprintf("The thread's folder has these changes already. In a copy of it as it was before, use `%s`.", how)
	case x.changes.Base == "":
		return fmt.Sprintf("The thread began with no files. In a new repository, use `%s`.", how)
	case x.bundle:
		return fmt.Sprintf("In a clone that has commit %s, use `%s`.", x.changes.Base, how)
	}
	return fmt.Sprintf("At the top of a clone at commit %s, use `%s`.", x.changes.Base, how)
}

// noteGaps says what the export cannot carry.
func (x *export) noteGaps(ctx context.Context) error {
	gaps, err := x.Client.Gaps(ctx, x.Name, x.changes)
	if gaps.LFS > 0 {
		x.Note("It has only the pointers of the files that the agent added to Git LFS (%d). "+
			"First have the thread run `git lfs push --all origin`, once they are committed.", gaps.LFS)
	}
	if len(gaps.Submodules) > 0 && x.bundle {
		x.Note("It lacks the work in the submodules %q. A patch has their files.", gaps.Submodules)
	}
	if gaps.Conflicts {
		x.Note("A merge or a rebase is unfinished, so some files have the markers of a conflict.")
	}
	return err
}
