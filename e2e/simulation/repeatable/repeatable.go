// Package repeatable builds the simulation so that one seed replays exactly.
package repeatable

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/e2e/internal/overlay"
)

// scale shrinks two figures, so that a short history meets what they govern:
// threads that share a partition, and snapshots. It also leaves out the presets, which
// no history runs, and each heartbeat would look for on the disk.
var scale = []overlay.Edit{
	{In: "internal", Old: "Partitions = 32", New: "Partitions = 2"},
	{In: "internal/journal", Old: "snapshotEvery = 256", New: "snapshotEvery = 24"},
	{In: "services/execution", Old: "for name := range presets {", New: "for name := range map[string]preset{} {"},
}

// Build compiles the simulation into dir, with the given changes to Belay's source,
// and returns the program.
func Build(ctx context.Context, dir string, source *overlay.Overlay) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	goroot, err := ask(ctx, "env", "GOROOT")
	if err != nil {
		return "", err
	}
	root, err := Root(ctx)
	if err != nil {
		return "", err
	}
	if err := source.Apply(filepath.Join(goroot, "src"), goEdits); err != nil {
		return "", fmt.Errorf("edit Go's runtime for the simulation: %w", err)
	}
	if err := source.Apply(root, scale); err != nil {
		return "", fmt.Errorf("scale Belay down for the simulation: %w", err)
	}
	flag, err := source.Write(dir)
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, "simulation")
	build := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-tags=simulation", flag, "-o", program, "github.com/belay-run/belay/e2e/simulation")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the simulation: %w\n%s", err, out)
	}
	return program, nil
}

// Root returns the folder of Belay's source.
func Root(ctx context.Context) (string, error) {
	return ask(ctx, "list", "-m", "-f", "{{.Dir}}", "github.com/belay-run/belay")
}

func ask(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "go", args...).Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", strings.Join(args, " "), err)
	}
	return strings.TrimSpace(string(out)), nil
}
