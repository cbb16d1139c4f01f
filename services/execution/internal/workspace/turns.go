package workspace

import (
	"sync"

	"github.com/belay-run/belay/services/execution/internal/disk"
)

// turns has the folders in which an agent is at work. Threads that know nothing of each
// other can name the same one.
type turns struct{ folders sync.Map }

// Occupy keeps any thread from rewinding the folder, until leave is called.
func (f *Folder) Occupy() (leave func()) {
	f.keeper.turns.folders.Store(f, nil)
	return func() { f.keeper.turns.folders.Delete(f) }
}

// around names a thread whose agent is at work in a named folder, above it or below it.
func (t *turns) around(asker *Folder) string {
	for key := range t.folders.Range {
		f := key.(*Folder)
		_, below := disk.Within(asker.path, f.path)
		_, above := disk.Within(f.path, asker.path)
		if f.named && asker.named && (below || above) {
			if f.ref.Project != asker.ref.Project {
				return "a thread of another project"
			}
			return "thread " + f.ref.Thread
		}
	}
	return ""
}
