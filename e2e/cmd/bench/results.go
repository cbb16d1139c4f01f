package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"golang.org/x/perf/benchfmt"
)

type results struct {
	machine string
	// figures are by benchmark, as in Turn/belay, and then by unit.
	figures map[string]map[string]float64
}

// figure is NaN if it was not measured, and so is all that is worked out from it.
func (r results) figure(benchmark, unit string) float64 {
	if value, measured := r.figures[benchmark][unit]; measured {
		return value
	}
	return math.NaN()
}

// parse reads the output of go test -bench. Of repeated results, the last counts.
func parse(output io.Reader) (results, error) {
	r := results{figures: map[string]map[string]float64{}}
	lines := benchfmt.NewReader(output, "")
	for lines.Scan() {
		result, ok := lines.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		base, parts := result.Name.Parts()
		name, cores := string(base), "1"
		for _, part := range parts {
			if procs, ok := strings.CutPrefix(string(part), "-"); ok {
				cores = procs
			} else {
				name += string(part)
			}
		}
		r.machine = fmt.Sprintf("%s × %s, %s/%s", cores, cmp.Or(result.GetConfig("cpu"), "unknown CPU"), result.GetConfig("goos"), result.GetConfig("goarch"))
		r.figures[name] = map[string]float64{}
		for _, v := range result.Values {
			r.figures[name][v.Unit] = v.Value
		}
	}
	if lines.Err() == nil && len(r.figures) == 0 {
		return r, errors.New("the output has no benchmark's result")
	}
	return r, lines.Err()
}
