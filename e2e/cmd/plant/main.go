// Plant shows that the simulation can fail. It builds Belay with one fault at a
// time, and takes seeds until that fault is caught. Arguments pick faults by name.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"github.com/belay-run/belay/e2e/simulation/repeatable"
)

// seeds is how many are tried before a fault counts as missed.
const seeds = 1000

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := plantAll(ctx, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "plant:", err)
		os.Exit(1)
	}
}

func plantAll(ctx context.Context, names []string) (missed error) {
	for _, name := range names {
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.name == name }) {
			return fmt.Errorf("there is no fault %q: faults.go names them", name)
		}
	}
	for _, f := range faults {
		if len(names) == 0 || slices.Contains(names, f.name) {
			if err := catch(ctx, f); err != nil {
				missed = errors.Join(missed, fmt.Errorf("%s: %w", f.name, err))
			}
		}
	}
	return missed
}

func catch(ctx context.Context, f fault) error {
	dir, err := os.MkdirTemp("", "plant")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program, err := repeatable.Build(ctx, dir, f.Edit)
	if err != nil {
		return err
	}
	worker, err := repeatable.Start(ctx, program, false)
	if err != nil {
		return err
	}
	defer worker.Close()
	for seed := uint64(1); seed <= seeds; seed++ {
		outcome, err := worker.Run(seed)
		if err != nil {
			return err
		}
		if len(outcome.Violations) > 0 {
			fmt.Printf("%s\n    caught by seed %d: %.160s\n", f.name, seed, outcome.Violations[0])
			return nil
		}
	}
	return fmt.Errorf("%d seeds missed it", seeds)
}
