package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

const benchPackage = "github.com/belay-run/belay/e2e/bench"

// A rival is a contender with a server of its own, and a build tag.
type rival struct{ title, tag, program, variable string }

var rivals = []rival{
	{"Restate", "restate", "restate-server", "BELAY_RESTATE"},
	{"Temporal", "temporal", "temporal", "BELAY_TEMPORAL"},
}

// A suite is one call of go test.
type suite struct {
	pkg, samples string
	benchmarks   []string
}

var suites = []suite{
	{benchPackage, "1000x", []string{
		"Turn", "Verdict", "Stop", "StopFamily", "ManyThreads", "LongHistory", "Chunks", "Up", "Environment",
		"SandboxStart", "SandboxModelCall", "SandboxBuild",
	}},
	{benchPackage + "/agents", "30x", []string{"RealTurn"}},
}

// run returns what go test prints, and shows it on standard error meanwhile.
func run(ctx context.Context, only string) (_ []byte, failed error) {
	chosen, parts, err := choose(only)
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	for _, s := range chosen {
		pattern := "^Benchmark(" + strings.Join(s.benchmarks, "|") + ")$" + parts
		args := []string{"test", s.pkg, "-run=^$", "-bench=" + pattern, "-benchtime=" + s.samples, "-timeout=1h"}
		if slices.Contains(s.benchmarks, "Turn") {
			args = append(args, "-tags="+strings.Join(rivalTags(), ","))
		}
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Stdout, cmd.Stderr = io.MultiWriter(&output, os.Stderr), os.Stderr
		if err := cmd.Run(); err != nil {
			failed = errors.Join(failed, fmt.Errorf("the benchmarks of %s: %w", s.pkg, err))
		}
	}
	return output.Bytes(), failed
}

// choose matches the benchmarks' names with what precedes the first slash. The rest
// is for go test to match their parts with.
func choose(only string) (chosen []suite, parts string, _ error) {
	names, _, _ := strings.Cut(only, "/")
	pattern, err := regexp.Compile(names)
	if err != nil {
		return nil, "", fmt.Errorf("--only: %w", err)
	}
	var all []string
	for _, s := range suites {
		all = append(all, s.benchmarks...)
		s.benchmarks = slices.DeleteFunc(slices.Clone(s.benchmarks), func(name string) bool {
			return !pattern.MatchString(name) && !pattern.MatchString("Benchmark"+name)
		})
		if len(s.benchmarks) > 0 {
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		return nil, "", fmt.Errorf("--only %q matches none of %s", only, strings.Join(all, ", "))
	}
	return chosen, only[len(names):], nil
}

func rivalTags() (tags []string) {
	for _, r := range rivals {
		if r.find() {
			tags = append(tags, r.tag)
		} else {
			fmt.Fprintf(os.Stderr, "bench: %s is left out: put %s on PATH, or name it in %s\n", r.title, r.program, r.variable)
		}
	}
	return tags
}

// find leaves the program's path where the benchmark looks for it.
func (r rival) find() bool {
	for _, program := range []string{os.Getenv(r.variable), r.program} {
		if path, err := exec.LookPath(program); err == nil {
			return os.Setenv(r.variable, path) == nil
		}
	}
	return false
}
