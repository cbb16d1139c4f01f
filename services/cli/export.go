package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// export is the command line of belay export.
type export struct {
	thread, run, file string
	bundle            bool
}

func (a *app) export() *cobra.Command {
	var x export
	cmd := &cobra.Command{
		Use:   "export THREAD",
		Short: "Write all that a thread has changed as a patch or a git bundle",
		Long: `Write all that a thread has changed, binary files included, as a patch for
git apply or as a bundle for git fetch. It exits with 7 if that would be empty.

A bundle has the agent's own commits on the branch belay/THREAD, one more for what
is uncommitted, and its other branches under their own names. Edits inside a
submodule are in the patch, but not in the bundle.`,
		Example: `  belay export fix | git apply
  belay export fix --bundle -o fix.bundle && git fetch fix.bundle belay/fix:belay/fix`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.anyThreadNames),
		PreRunE:           func(*cobra.Command, []string) error { return a.checkOutput(&x) },
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			x.thread = args[0]
			return a.handOver(ctx, x)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&x.run, "run", "", "take the files as they were at the end of this `run`")
	flags.BoolVar(&x.bundle, "bundle", false, "write a git bundle with the branch belay/THREAD")
	flags.StringVarP(&x.file, "output", "o", "", "the `file` to write (default: stdout)")
	completeFlag(cmd, "run", a.choices(a.endedRuns))
	return cmd
}

func (a *app) checkOutput(x *export) error {
	if x.file == "-" {
		x.file = ""
	}
	switch info, err := os.Lstat(x.file); {
	case x.file == "" && a.json:
		return usage("an export is no JSON").try("Give -o FILE, and --json then describes that file.")
	case x.file == "" && x.bundle && a.out.Terminal:
		return usage("a bundle is not for a terminal").try("Give -o FILE, or send it to a pipe.")
	case err == nil && !info.Mode().IsRegular():
		return usage("%s is not a plain file, and -o would replace it", x.file).try("Give a file's name, or leave -o out for stdout.")
	}
	return nil
}

func (a *app) handOver(ctx context.Context, x export) error {
	changes, err := a.changes(ctx, x.thread, x.run)
	if err != nil {
		return err
	}
	write, format := a.client.Patch, "patch"
	if x.bundle {
		write, format = a.client.Bundle, "bundle"
	}
	// Half of a patch may apply, so none of it goes out until it is whole.
	var content bytes.Buffer
	if changes.Commit != "" {
		err = write(ctx, &content, x.thread, changes)
	}
	// A bundle with neither a commit nor a change is refused.
	empty := content.Len() == 0 && (err == nil || x.bundle && refusedAs(err, contracts.CodeNotFound))
	if err != nil && !empty {
		return err
	}
	if changes.Unsaved != "" {
		if err := a.qualify(x.thread, "", changes, empty); err != nil {
			return err
		}
	}
	switch {
	case empty:
		return fail(exitNotFound, "unchanged", "there is nothing to export: the files are those of the base")
	case x.file == "":
		err = a.writePatch(content.String())
	default:
		result := struct {
			contracts.Changes
			File   string `json:"file"`
			Format string `json:"format"`
		}{changes, x.file, format}
		if err = replaceFile(x.file, content.Bytes()); err == nil {
			err = a.say(result, "wrote the %s %s", format, x.file)
		}
	}
	if err != nil {
		return err
	}
	a.note("%s", x.advice(changes))
	return a.noteGaps(ctx, x, changes)
}

// noteGaps says what the export cannot carry.
func (a *app) noteGaps(ctx context.Context, x export, changes contracts.Changes) error {
	gaps, err := a.client.Gaps(ctx, x.thread, changes)
	if gaps.LFS > 0 {
		a.note("It has only the pointers of the files that the agent added to Git LFS (%d). First have the thread run `git lfs push --all origin`, once they are committed.", gaps.LFS)
	}
	if len(gaps.Submodules) > 0 && x.bundle {
		a.note("It lacks the work in the submodules %q. A patch has their files.", gaps.Submodules)
	}
	if gaps.Conflicts {
		a.note("A merge or a rebase is unfinished, so some files have the markers of a conflict.")
	}
	return err
}

// advice says how to use what was written.
func (x export) advice(changes contracts.Changes) string {
	file := "FILE"
	if quoted, err := syntax.Quote(x.file, syntax.LangPOSIX); err == nil && x.file != "" {
		file = quoted
	}
	how := "git apply " + file
	if x.bundle {
		how = fmt.Sprintf("git fetch %s belay/%[2]s:belay/%[2]s", file, x.thread)
	}
	switch {
	case changes.Node != "":
		return fmt.Sprintf("The thread's folder has these changes already. In a copy of it as it was before, use `%s`.", how)
	case changes.Base == "":
		return fmt.Sprintf("The thread began with no files. In a new repository, use `%s`.", how)
	case x.bundle:
		return fmt.Sprintf("In a clone that has commit %s, use `%s`.", changes.Base, how)
	}
	return fmt.Sprintf("At the top of a clone at commit %s, use `%s`.", changes.Base, how)
}

// replaceFile leaves the file as it was if it cannot write all of the content.
func replaceFile(name string, content []byte) error {
	part, err := os.CreateTemp(filepath.Dir(name), ".belay-*")
	if err == nil {
		defer os.Remove(part.Name())
		_, err = part.Write(content)
		if err = errors.Join(err, part.Close()); err == nil {
			err = os.Rename(part.Name(), name)
		}
	}
	if cause, ok := errors.AsType[syscall.Errno](err); ok { // The rest would name the part.
		return fmt.Errorf("cannot write %s: %w", name, cause)
	}
	return err
}
