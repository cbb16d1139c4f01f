package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) events() *cobra.Command {
	var (
		after  uint64
		follow bool
	)
	cmd := &cobra.Command{
		Use:               "events THREAD",
		Short:             "List a thread's events, one on each line",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			thread, err := a.get(ctx, args[0])
			if err != nil {
				return err
			}
			read, scope := a.history, subtreeOf(thread)
			if follow {
				read = a.live
			}
			for e, err := range read(ctx, args[0], after) {
				if follow && refusedAs(err, contracts.CodeDeleted) {
					return nil
				}
				if err == nil && scope.takes(e) {
					err = a.print(e, func() error { return a.printEvent(e) })
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "start after this `seq`")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for more, until Ctrl-C")
	return cmd
}

func (a *app) printEvent(e contracts.Event) error {
	data, err := contracts.JSON.Marshal(e.Data)
	if err == nil {
		_, err = fmt.Fprintf(a.out, "%4d  %s  %-3s  %-3s  %-20s  %s\n",
			e.Seq, e.Time.Local().Format("15:04:05.000"), cmp.Or(e.Child, "-"), cmp.Or(e.Run, "-"), e.Type, data)
	}
	return err
}

// history yields the events that a thread has so far.
func (a *app) history(ctx context.Context, thread string, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		for {
			page, err := a.client.Events(ctx, thread, contracts.EventsQuery{After: after})
			if err != nil {
				yield(contracts.Event{}, err)
				return
			}
			for _, e := range page.Events {
				if after = e.Seq; !yield(e, nil) {
					return
				}
			}
			if after >= page.Seq {
				return
			}
		}
	}
}

// live yields a thread's events as they come. Nothing follows a tombstone, so it
// ends there with the error that a query would get.
func (a *app) live(ctx context.Context, thread string, after uint64) iter.Seq2[contracts.Event, error] {
	events := a.client.Watch(ctx, thread, after)
	return func(yield func(contracts.Event, error) bool) {
		for e, err := range events {
			if !yield(e, err) {
				return
			}
			if _, deleted := e.Data.(*contracts.ThreadDeleted); deleted {
				yield(contracts.Event{}, contracts.Refuse(contracts.CodeDeleted, "thread %s was deleted", thread))
				return
			}
		}
	}
}
