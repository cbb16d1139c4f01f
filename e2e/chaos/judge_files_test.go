//go:build linux

package chaos

import (
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// files is a set of names that is never changed.
type files map[string]bool

func (f files) with(more files) files {
	both := files{}
	maps.Copy(both, f)
	maps.Copy(both, more)
	return both
}

func (f files) without(others files) (rest []string) {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(name string) bool { return others[name] })
}

func filesOf(names []string) files {
	f := files{}
	for _, name := range names {
		f[name] = true
	}
	return f
}

// point is the end of a run: the files that its checkpoint must have, and those that it may.
type point struct{ must, may files }

// workspace follows a family's files through its journal. The users never discard
// work, and no folder is destroyed, so nothing but a rewind excuses a missing file.
type workspace struct {
	// folder has what the runs that have ended wrote, and saved those of them that a checkpoint is said to have.
	folder, saved files
	// may has the file of each message that was delivered.
	may files
	// began is the folder as each run found it.
	began  map[string]files
	points map[string]point
}

func (w *workspace) goTo(p point) { w.folder, w.saved, w.may = p.must, p.must, p.may }

// checkFiles returns nil if it cannot tell what the workspace began with.
func (t *trial) checkFiles() *workspace {
	w, facts := &workspace{began: map[string]files{}, points: map[string]point{}}, t.fileFacts()
	for _, e := range t.events {
		switch data := e.Data.(type) {
		case *contracts.ThreadCreated:
			if data.Fork == nil {
				break
			}
			source := (&trial{history: t.source}).checkFiles()
			if source == nil || !t.source.whole() {
				return nil
			}
			w.goTo(source.points[data.Fork.Run])
		case *contracts.RunStarted:
			w.began[e.Run] = w.folder
		case *contracts.MessageDelivered:
			name, _, _ := strings.Cut(data.Text, " ")
			w.may = w.may.with(files{name: true})
		case *contracts.RunEnded:
			had := t.checkRunFiles(e, w, facts[e.Run])
			if w.folder = w.folder.with(had); data.Changes == nil || data.Changes.Unsaved == "" {
				w.saved = w.saved.with(had)
			}
			w.points[e.Run] = point{w.saved, w.may}
		case *contracts.ThreadRewound:
			w.goTo(w.points[data.To])
		default:
		}
	}
	return w
}

// checkRunFiles returns the files that the run has left.
func (t *trial) checkRunFiles(end contracts.Event, w *workspace, facts []evidence.Fact) files {
	had := w.began[end.Run]
	for _, fact := range facts {
		named := filesOf(fact.Files)
		if fact.Kind == evidence.Wrote {
			had = had.with(named)
			continue
		}
		if missing := had.without(named); len(missing) > 0 {
			t.fail(t.at(fact.Time), "run %s lacks the files %v, which earlier runs wrote", end.Run, missing)
		}
		if strange := named.without(w.may); len(strange) > 0 {
			t.fail(t.at(fact.Time), "run %s has the files %v, which are from no run that led to it", end.Run, strange)
		}
	}
	return had
}

// fileFacts gives each to the run that its prompt was last delivered to.
func (t *trial) fileFacts() map[string][]evidence.Fact {
	deliveries, byRun := map[string][]contracts.Event{}, map[string][]evidence.Fact{}
	for _, e := range t.events {
		if delivered, ok := e.Data.(*contracts.MessageDelivered); ok {
			deliveries[delivered.Text] = append(deliveries[delivered.Text], e)
		}
	}
	for _, fact := range t.facts {
		if fact.Kind != evidence.Saw && fact.Kind != evidence.Wrote {
			continue
		}
		for _, e := range slices.Backward(deliveries[fact.Text]) {
			if e.Time.Before(fact.Time) {
				byRun[e.Run] = append(byRun[e.Run], fact)
				break
			}
		}
	}
	return byRun
}
