package conversation

import (
	"maps"

	"github.com/belay-run/belay/contracts"
)

// recentCheckpoints is how far back the numbers of checkpoints are kept. Only the last
// and the one before it are ever looked up.
const recentCheckpoints = 16

// figures finds the files and lines that each run's diff has. It reads no checkpoint,
// so it cannot always tell.
type figures struct {
	seq     uint64
	threads map[string]*checkpoints
}

// checkpoints is what is known of the root or of one child.
type checkpoints struct {
	// numbers has the Number of each checkpoint that was named, by commit.
	numbers map[string]uint64
	last    *contracts.CheckpointTaken
	// taken counts the family's checkpoints since the run's changes began. It means
	// something only while counting is set: no event since then was missed.
	taken    int
	counting bool
}

// see takes the next event. For the end of a run whose changes are exactly one
// checkpoint, it returns that checkpoint. The figures of several do not add up, as
// two can change the same line.
func (f *figures) see(e contracts.Event) (found *contracts.CheckpointTaken) {
	if e.Seq != f.seq+1 {
		for _, t := range f.threads {
			t.counting = false
		}
	}
	f.seq = e.Seq
	switch t := f.thread(e.Child); data := e.Data.(type) {
	case *contracts.RunStarted:
		t.taken, t.counting = 0, true
	case *contracts.WorkspacePrepared:
		t.note(data.Checkpoint)
	case *contracts.ThreadRewound:
		t.note(data.Checkpoint)
	case *contracts.CheckpointTaken:
		f.take(t, data)
	case *contracts.RunEnded:
		if data.Changes != nil {
			found = t.soleChange(*data.Changes)
			t.note(data.Changes.Checkpoint)
		}
		t.counting = false
	}
	return found
}

func (f *figures) thread(child string) *checkpoints {
	if f.threads == nil {
		f.threads = map[string]*checkpoints{}
	}
	if f.threads[child] == nil {
		f.threads[child] = &checkpoints{numbers: map[string]uint64{"": 0}}
	}
	return f.threads[child]
}

func (f *figures) take(t *checkpoints, taken *contracts.CheckpointTaken) {
	// A node repeats a checkpoint to say that the folder has nothing more.
	if number, known := t.numbers[taken.Commit]; known && number == taken.Number {
		return
	}
	t.note(taken.Checkpoint)
	t.last = taken
	for _, other := range f.threads {
		other.taken++
	}
	if taken.Found {
		t.taken = 0
	}
}

func (t *checkpoints) note(c contracts.Checkpoint) {
	maps.DeleteFunc(t.numbers, func(_ string, number uint64) bool { return number+recentCheckpoints < c.Number })
	t.numbers[c.Commit] = c.Number
}

func (t *checkpoints) soleChange(changes contracts.Changes) *contracts.CheckpointTaken {
	if changes.Empty() || t.last == nil || t.last.Found || t.last.Checkpoint != changes.Checkpoint {
		return nil
	}
	from, known := t.numbers[changes.From]
	if known && from+1 == changes.Number || t.counting && t.taken == 1 {
		return t.last
	}
	return nil
}
