// Bench runs the benchmarks that have a target, and says which targets are met.
// It fails if a benchmark does, and not for a missed target.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
)

var (
	asJSON = flag.Bool("json", false, "print JSON")
	only   = flag.String("only", "", "run only the benchmarks that match this `regexp`, as with go test -bench")
	from   = flag.String("from", "", "run nothing, and report on the output in this `file`")
	save   = flag.String("save", "", "keep the benchmarks' own output in this `file`, for --from or benchstat")
	chart  = flag.String("chart", "", "draw the contenders in this SVG `file`, if they were all measured")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := bench(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is no flag: choose benchmarks with --only", flag.Arg(0))
	case *from != "" && (*only != "" || *save != ""):
		return errors.New("--from runs nothing, so leave out --only and --save")
	case *from != "":
		output, err := os.ReadFile(*from)
		if err != nil {
			return err
		}
		return present(output)
	}
	output, failed := run(ctx, *only)
	if len(output) == 0 {
		return failed
	}
	if *save != "" {
		failed = errors.Join(failed, os.WriteFile(*save, output, 0o600))
	}
	return errors.Join(failed, present(output)) // What was measured before a failure still stands.
}

func present(output []byte) error {
	results, err := parse(bytes.NewReader(output))
	if err != nil {
		return err
	}
	r := judge(results)
	if *asJSON {
		out := json.NewEncoder(os.Stdout)
		out.SetIndent("", "  ")
		err = out.Encode(r)
	} else {
		err = r.print(os.Stdout)
	}
	if err != nil || *chart == "" {
		return err
	}
	if len(r.Contenders) < len(contenders) {
		fmt.Fprintf(os.Stderr, "bench: not every contender was measured, so %s is left as it is\n", *chart)
		return nil
	}
	return os.WriteFile(*chart, draw(r), 0o644) //nolint:gosec // It is for the docs.
}
