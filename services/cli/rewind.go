package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) rewind() *cobra.Command {
	var rewind contracts.Rewind
	points := func(ctx context.Context, args []string) []string {
		if rewind.Undo {
			return a.rewindIDs(ctx, args)
		}
		return a.endedRuns(ctx, args)
	}
	cmd := a.onFolders(&cobra.Command{
		Use:   "rewind THREAD (RUN | --undo [REWIND])",
		Short: "Take a thread's files and conversation back to the end of a run",
		Long: `Take a thread's files and conversation back to the end of a run, in place. In a
checkout, its commits, branches and stashes go back too. In a folder that was given
with --dir only the files do, whoever has edited them since.

The present is saved first. --undo goes back to just before the latest rewind, or
the one that is named, and is a rewind too.`,
		Example:           "  belay rewind fix r1\n  belay rewind fix --undo",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.complete(a.threadNames, points),
		PreRunE:           func(_ *cobra.Command, args []string) error { return aimRewind(&rewind, args[1:]) },
	}, func(ctx context.Context, args []string) error { return a.goBack(ctx, args[0], &rewind) })
	cmd.Flags().StringVar(&rewind.Run, "run", "", "the `run` to go back to, in place of RUN")
	cmd.Flags().BoolVar(&rewind.Undo, "undo", false, "go back to just before a rewind")
	completeFlag(cmd, "run", a.choices(a.endedRuns))
	return cmd
}

// aimRewind takes the word after the thread, if there is one, as a run or as a rewind.
func aimRewind(rewind *contracts.Rewind, words []string) error {
	word := strings.Join(words, "")
	switch {
	case rewind.Undo && rewind.Run != "":
		return usage("--undo goes back to before a rewind, and --run to the end of a run").try("Give one of them.")
	case len(words) > 0 && strings.TrimSpace(word) == "": // A script's unset variable must not mean the latest.
		return usage("the name after the thread is empty").try("Give a run such as r1, or with --undo a rewind such as w1.")
	case rewind.Undo:
		rewind.Rewind = word
	case word != "" && rewind.Run != "" && !strings.EqualFold(word, rewind.Run):
		return usage("both %q and %q are given as the run", word, rewind.Run).try("Give one of them.")
	case word == "" && rewind.Run == "":
		return usage("no run to go back to is given").try("Name one, such as r1, or give --undo. `belay show THREAD` has the runs.")
	default:
		rewind.Run = cmp.Or(rewind.Run, word)
	}
	return nil
}

func (a *app) goBack(ctx context.Context, thread string, rewind *contracts.Rewind) error {
	receipt, err := a.do(ctx, thread, rewind)
	if err != nil {
		return err
	}
	rewound, err := awaited(ctx, a, thread, "the node to rewind", func(ctx context.Context) (*contracts.ThreadRewound, error) {
		return a.client.AwaitRewind(ctx, thread, receipt)
	})
	switch {
	case errors.Is(err, client.ErrRewindFailed):
		return explain(err).try("The conversation is as it was, and so are the files unless this says otherwise.")
	case err != nil:
		return explain(err).try("The rewind stands, and its node carries it out when it can. To wait for that, repeat this with --id %s.%s", receipt.ID, a.nodeAdvice(err))
	}
	result := struct {
		contracts.Receipt
		Rewound *contracts.ThreadRewound `json:"rewound"`
	}{receipt, rewound}
	return a.print(result, func() error {
		a.out.Println(screen.Plain, "rewound "+thread+" to "+story.Point(rewound.RewindPoint)+": its files and its conversation")
		if rewound.Unsaved != "" {
			a.note("Not all is as it was then: %s", rewound.Unsaved)
		}
		if t, err := a.client.Get(ctx, thread); err == nil && t.Workspace.Dir != "" { // Only a remark depends on it.
			a.note("In %s only files were changed. A repository there keeps its commits and branches.", t.Workspace.Dir)
		}
		a.note("What was there is saved. To bring it back: %s", a.belay("rewind %s --undo %s", thread, rewound.Rewind))
		return nil
	})
}
