package simulation

import (
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
	"github.com/belay-run/belay/internal/checkpoint"
)

// save is a checkpoint that git's worker has made.
type save struct {
	checkpoint.Header
	notes string
}

var objects = "OBJ_" + contracts.BlobBucket(contracts.DefaultProject)

// forked holds a fork's first event against its source, as that was at any time since the fork was asked for.
func (w *witness) forked(f *family, created *contracts.ThreadCreated, asked time.Time) {
	w.count("thread.created by a fork")
	at := created.Fork
	source := w.family(at.Thread)
	conversation, ended := source.talk.at[at.Run]
	if !ended {
		w.violate("%s was forked from run %q of %s, which has not ended", f.ref.Thread, at.Run, at.Thread)
	}
	if !slices.Contains(source.files[at.Run], at.Commit) && !slices.Contains(source.files[""], at.Commit) {
		w.violate("%s begins with checkpoint %q, which is not that of run %s of %s", f.ref.Thread, at.Commit, at.Run, at.Thread)
	}
	if gone := source.erasures.gone[created.Title]; !gone.IsZero() && asked.After(gone.Add(staleness)) {
		w.violate("%s has the title %s, which was redacted from %s", f.ref.Thread, created.Title, at.Thread)
	}
	f.fork, f.talk.now[""] = at, f.erasures.inherit(source.erasures, conversation, asked)
}

// opened is called with the notes that a root's agent finds in its folder. They are those
// that a fork began with, and then only the thread's own.
func (w *witness) opened(t *tree, found string) {
	f, inherited := w.family(t.thread), ""
	if f.fork != nil {
		inherited = w.saves[f.fork.Commit].notes
	}
	own, kept := strings.CutPrefix(found, inherited)
	foreign := slices.ContainsFunc(strings.Fields(own), func(text string) bool { return !strings.HasSuffix(text, "@"+t.thread) })
	if (!kept || foreign) && !f.lost[t.epoch] {
		w.violate("the agent of %s finds the notes %q, and its thread began with %q", t.record, found, inherited)
	}
	if inherited != "" {
		w.count("agents that found a fork's files")
	}
}

// borrowed returns what a fork needs, and has no copy of. Its source may be deleted at any time.
func (w *world) borrowed(f *family) (lacks []string) {
	if f.fork == nil || f.deleted {
		return nil
	}
	needs := []string{f.fork.Transcript}
	for commit := f.fork.Commit; commit != ""; commit = w.saves[commit].Parent {
		if needs = append(needs, contracts.CheckpointObject(f.ref.Thread, commit)); w.saves[commit].Whole {
			break
		}
	}
	stored := w.broker.Contents(objects)
	return slices.DeleteFunc(needs, func(name string) bool {
		return strings.HasPrefix(name, f.ref.Thread+"/") && slices.ContainsFunc(stored, func(m *broker.Message) bool { return objectOf(m) == name })
	})
}

// objectOf returns the name in an object's description, and nothing for a chunk.
func objectOf(m *broker.Message) string {
	_, encoded, _ := strings.Cut(m.Subject, ".M.")
	name, _ := base64.URLEncoding.DecodeString(encoded)
	return string(name)
}
