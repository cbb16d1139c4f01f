// Simulate makes histories of package simulation, and says which broke a guarantee.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/e2e/internal/overlay"
	"github.com/belay-run/belay/e2e/simulation/repeatable"
)

var (
	from  = flag.Uint64("from", 1, "the first `seed`")
	count = flag.Int("histories", 100_000, "how many to make")
	limit = flag.Duration("for", 0, "stop after this long")
	jobs  = flag.Int("jobs", runtime.NumCPU(), "how many seeds to take at a time")
	all   = flag.Bool("all", false, "go on however many seeds fail, and after one that crashes or spins")
	seed  = flag.Uint64("replay", 0, "print each step of this one `seed`")
	built = flag.String("program", "", "run this `build` of the simulation, as plant -keep leaves it")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "simulate:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	program := *built
	if program == "" {
		dir, err := os.MkdirTemp("", "simulate")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if program, err = repeatable.Build(ctx, dir, overlay.New()); err != nil {
			return err
		}
	}
	if *seed != 0 {
		*from, *count, *jobs = *seed, 1, 1
	}

	t := &tally{began: time.Now(), counts: map[string]int{}, digests: map[uint64]string{}}
	g, working := errgroup.WithContext(ctx)
	for range *jobs {
		g.Go(func() error { return t.work(working, program) })
	}
	err := g.Wait()
	if err == nil && *seed == 0 {
		err = t.replay(ctx, program)
	}
	t.print()
	if len(t.broken) > 0 {
		return errors.Join(err, errors.New("see what happened with `make simulate SEED=n`"))
	}
	return err
}

type tally struct {
	began time.Time

	mu        sync.Mutex
	taken     uint64
	broken    []uint64
	histories int
	counts    map[string]int
	digests   map[uint64]string
}

func (t *tally) work(ctx context.Context, program string) error {
	for {
		failed, err := t.useWorker(ctx, program)
		if err == nil || !*all || failed == 0 || ctx.Err() != nil {
			return err
		}
		t.add(failed, repeatable.Outcome{Violations: []string{err.Error()}})
	}
}

// useWorker takes seeds until there are no more, or one of them ends the process.
func (t *tally) useWorker(ctx context.Context, program string) (failed uint64, err error) {
	worker, err := repeatable.Start(ctx, program, *seed != 0)
	if err != nil {
		return 0, err
	}
	defer worker.Close()
	for seed, more := t.take(); more; seed, more = t.take() {
		outcome, err := worker.Run(seed)
		if err != nil {
			return seed, err
		}
		t.add(seed, outcome)
	}
	return 0, nil
}

func (t *tally) take() (seed uint64, more bool) {
	const enough = 30
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.histories >= *count || len(t.broken) >= enough && !*all || *limit > 0 && time.Since(t.began) > *limit {
		return 0, false
	}
	t.taken++
	return *from + t.taken - 1, true
}

func (t *tally) add(seed uint64, outcome repeatable.Outcome) {
	const replayEvery, progressEvery = 50, 5000
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(outcome.Violations) > 0 {
		t.broken = append(t.broken, seed)
		fmt.Printf("seed %d: %.400s\n", seed, outcome.Violations[0])
	}
	if t.histories += outcome.Histories; t.histories%progressEvery < outcome.Histories {
		fmt.Printf("%d histories after %s\n", t.histories, time.Since(t.began).Round(time.Second))
	}
	for what, n := range outcome.Counts {
		t.counts[what] += n
	}
	if (seed-*from)%replayEvery == 0 && outcome.Digest != "" {
		t.digests[seed] = outcome.Digest
	}
}

// replay takes a sample of the seeds again, in another process and another order.
func (t *tally) replay(ctx context.Context, program string) error {
	worker, err := repeatable.Start(ctx, program, false)
	if err != nil {
		return err
	}
	defer worker.Close()
	for _, seed := range slices.Backward(slices.Sorted(maps.Keys(t.digests))) {
		outcome, err := worker.Run(seed)
		if err != nil {
			return err
		}
		if outcome.Digest != t.digests[seed] {
			return fmt.Errorf("seed %d came out differently the second time: some code takes a chance that the seed does not decide", seed)
		}
	}
	fmt.Printf("%d seeds were replayed, and came out the same.\n", len(t.digests))
	return nil
}

func (t *tally) print() {
	for _, what := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Printf("%12d %s\n", t.counts[what], what)
	}
	fmt.Printf("%d histories from seeds %d to %d, in %s. Seeds with a violation: %d.\n",
		t.histories, *from, *from+t.taken-1, time.Since(t.began).Round(time.Second), len(t.broken))
	if len(t.broken) > 0 {
		fmt.Println("They are", slices.Sorted(slices.Values(t.broken)))
	}
}
