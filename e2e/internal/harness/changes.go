package harness

import (
	"context"
	"encoding/base64"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Changes returns what changed in a run, or in all if run is empty.
func (t *Thread) Changes(run string) contracts.Changes {
	t.d.tb.Helper()
	changes, err := t.d.Client.Changes(context.Background(), t.Thread, contracts.ChangesQuery{Run: run})
	require.NoError(t.d.tb, err)
	return changes
}

// Diff spells out [Thread.Changes].
func (t *Thread) Diff(run string) string {
	t.d.tb.Helper()
	return t.export(t.d.Client.Diff, run)
}

// Patch exports all changes for git apply.
func (t *Thread) Patch() string {
	t.d.tb.Helper()
	return t.export(t.d.Client.Patch, "")
}

// Bundle exports all changes for git fetch.
func (t *Thread) Bundle() string {
	t.d.tb.Helper()
	return t.export(t.d.Client.Bundle, "")
}

func (t *Thread) export(write func(context.Context, io.Writer, string, contracts.Changes) error, run string) string {
	t.d.tb.Helper()
	var out strings.Builder
	require.NoError(t.d.tb, write(context.Background(), &out, t.Thread, t.Changes(run)))
	return out.String()
}

// Objects returns the names of the thread's objects in the store. The library's
// List would wait for ever for one that is erased meanwhile.
func (t *Thread) Objects() (names []string) {
	t.d.tb.Helper()
	bucket := contracts.BlobBucket(t.Project)
	for subject := range t.d.Streams()["OBJ_"+bucket].Subjects {
		if encoded, ok := strings.CutPrefix(subject, "$O."+bucket+".M."); ok {
			name, err := base64.URLEncoding.DecodeString(encoded)
			require.NoError(t.d.tb, err)
			if strings.HasPrefix(string(name), t.Thread+"/") {
				names = append(names, string(name))
			}
		}
	}
	slices.Sort(names)
	return names
}

// Streams returns the server's streams, with how many messages each subject has.
func (d *Deployment) Streams() map[string]jetstream.StreamState {
	d.tb.Helper()
	states, names := map[string]jetstream.StreamState{}, d.JS.StreamNames(context.Background())
	for name := range names.Name() {
		info, err := d.stream(name).Info(context.Background(), jetstream.WithSubjectFilter(">"))
		require.NoError(d.tb, err)
		states[name] = info.State
	}
	require.NoError(d.tb, names.Err())
	return states
}
