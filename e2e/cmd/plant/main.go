// Plant shows that the simulation can fail. It runs Belay with one fault at a
// time, and takes seeds until that fault is caught. Arguments pick faults by
// name, or by folder, such as internal/thread.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/e2e/simulation/repeatable"
)

var (
	seeds = flag.Uint64("seeds", 1000, "how many to try before a fault counts as missed")
	jobs  = flag.Int("jobs", runtime.NumCPU(), "how many faults to take at a time")
	quick = flag.Bool("quick", false, "build all the faults, and catch only a few that the first seeds meet")
	keep  = flag.String("keep", "", "leave the build in this `folder`, for simulate -program")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := plantAll(ctx, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "plant:", err)
		os.Exit(1)
	}
}

func plantAll(ctx context.Context, names []string) error {
	if *quick {
		names = append(names, quickFaults...)
	}
	picked, err := pick(names)
	if err != nil {
		return err
	}
	dir := *keep
	if dir == "" {
		if dir, err = os.MkdirTemp("", "plant"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	built := picked
	if *quick {
		built = faults
	}
	program, err := build(ctx, dir, built)
	if err != nil {
		return err
	}
	var g errgroup.Group
	g.SetLimit(*jobs)
	missed := make([]error, len(picked))
	for n, f := range picked {
		g.Go(func() error {
			if err := catch(ctx, program, f); err != nil {
				missed[n] = fmt.Errorf("%s: %w", f.name, err)
			}
			return nil
		})
	}
	return errors.Join(g.Wait(), errors.Join(missed...))
}

func build(ctx context.Context, dir string, faults []fault) (program string, err error) {
	root, err := repeatable.Root(ctx)
	if err != nil {
		return "", err
	}
	source, err := switches(root, faults)
	if err != nil {
		return "", err
	}
	return repeatable.Build(ctx, dir, source)
}

func catch(ctx context.Context, program string, f fault) error {
	worker, err := repeatable.Start(ctx, program, false, chosen+"="+f.name)
	if err != nil {
		return err
	}
	defer worker.Close()
	for seed := uint64(1); seed <= *seeds; seed++ {
		outcome, err := worker.Run(seed)
		if err != nil {
			return err
		}
		if len(outcome.Violations) > 0 {
			fmt.Printf("%s\n    caught by seed %d: %.160s\n", f.name, seed, outcome.Violations[0])
			return holdsWithout(ctx, program, seed)
		}
	}
	return fmt.Errorf("%d seeds missed it", *seeds)
}

// holdsWithout makes sure that it was the planted fault which a seed caught.
func holdsWithout(ctx context.Context, program string, seed uint64) error {
	worker, err := repeatable.Start(ctx, program, false)
	if err != nil {
		return err
	}
	defer worker.Close()
	outcome, err := worker.Run(seed)
	if err == nil && len(outcome.Violations) > 0 {
		return fmt.Errorf("seed %d fails without it too: see why with `make simulate SEED=%[1]d`", seed)
	}
	return err
}
