package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Standing is how one of Belay's streams compares with what this release would create.
type Standing struct {
	Stream      string       `json:"stream"`
	Missing     bool         `json:"missing,omitempty"`
	Replicas    int          `json:"replicas"`
	Differences []Difference `json:"differences,omitempty"`
	// Trouble says which copies are not at work.
	Trouble string `json:"trouble,omitempty"`
	// mended is what to create, or to update it to.
	mended jetstream.StreamConfig
}

// Has reports whether any difference has one of the remedies.
func (s Standing) Has(remedies ...Remedy) bool {
	return slices.ContainsFunc(s.Differences, func(d Difference) bool { return slices.Contains(remedies, d.Remedy) })
}

// Survey compares the streams, buckets and projects' object stores with what Belay
// needs of them. It changes nothing.
func (b *Bus) Survey(ctx context.Context, replicas int) ([]Standing, error) {
	names, err := b.streamNames(ctx)
	if err != nil {
		return nil, err
	}
	wanted := layout()
	for _, project := range projectsAmong(names) {
		wanted = append(wanted, objectStream(contracts.BlobBucket(project)))
	}
	var standings []Standing
	for _, want := range wanted {
		want.Replicas = replicas
		if !names[want.Name] {
			// The journals come first. What is added later is as durable as they are.
			if len(standings) > 0 {
				want.Replicas = standings[0].mended.Replicas
			}
			standings = append(standings, Standing{Stream: want.Name, Missing: true, Replicas: want.Replicas, mended: want})
			continue
		}
		stream, err := b.JS.Stream(ctx, want.Name)
		if err != nil {
			return nil, fmt.Errorf("read the settings of %s: %w", want.Name, err)
		}
		mended, differences := compare(stream.CachedInfo().Config, want)
		standings = append(standings, Standing{
			Stream: want.Name, Replicas: mended.Replicas, Differences: differences, Trouble: trouble(stream.CachedInfo().Cluster), mended: mended,
		})
	}
	return standings, nil
}

func trouble(cluster *jetstream.ClusterInfo) string {
	if cluster == nil || len(cluster.Replicas) == 0 {
		return ""
	}
	if cluster.Leader == "" {
		return "it has no leader"
	}
	for _, peer := range cluster.Replicas {
		if peer.Offline {
			return "its copy on server " + peer.Name + " is offline"
		}
	}
	return ""
}

// Mend creates a stream that is missing, or makes the changes whose remedy is Update.
func (b *Bus) Mend(ctx context.Context, s Standing) (err error) {
	switch {
	case s.Missing:
		// A service that starts meanwhile may be first.
		if _, err = b.JS.CreateStream(ctx, s.mended); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil
		}
	case s.Has(Update):
		_, err = b.JS.UpdateStream(ctx, s.mended)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.Stream, err)
	}
	return nil
}

// Projects lists those that have an object store.
func (b *Bus) Projects(ctx context.Context) ([]string, error) {
	names, err := b.streamNames(ctx)
	return projectsAmong(names), err
}

// Restoring reports whether a restore has begun and not finished.
func (b *Bus) Restoring(ctx context.Context) (bool, error) {
	names, err := b.streamNames(ctx)
	return names[StreamRestore], err
}

func projectsAmong(streams map[string]bool) (projects []string) {
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		if project, ok := strings.CutPrefix(name, objectStream(contracts.BlobBucket("")).Name); ok {
			projects = append(projects, project)
		}
	}
	return projects
}

func (b *Bus) streamNames(ctx context.Context) (map[string]bool, error) {
	lister, names := b.JS.StreamNames(ctx), map[string]bool{}
	for name := range lister.Name() {
		names[name] = true
	}
	return names, cmp.Or(lister.Err(), ctx.Err())
}
