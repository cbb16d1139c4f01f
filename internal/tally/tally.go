// Package tally finds in a family's events the figures of each run: the files and
// lines that its diff has. It reads no checkpoint, so it cannot always tell.
package tally

import "github.com/belay-run/belay/contracts"

// Runs follows events in order. It may begin anywhere and may miss some, as the
// reader of one child does. Its zero value is ready.
type Runs struct {
	seq     uint64
	threads map[string]*thread
}

// thread is what is known of the root or of one child.
type thread struct {
	// numbers has the Number of each checkpoint that was named, by commit.
	numbers map[string]uint64
	last    *contracts.CheckpointTaken
	// taken counts the family's checkpoints since the run's changes began. It means
	// something only while counting is set: no event since then was missed.
	taken    int
	counting bool
}

// See takes the next event. For the end of a run whose changes are exactly one
// checkpoint, it returns that checkpoint. The figures of several do not add up, as
// two can change the same line.
func (r *Runs) See(e contracts.Event) (figures *contracts.CheckpointTaken) {
	if e.Seq != r.seq+1 {
		for _, t := range r.threads {
			t.counting = false
		}
	}
	r.seq = e.Seq
	switch t := r.thread(e.Child); data := e.Data.(type) {
	case *contracts.RunStarted:
		t.taken, t.counting = 0, true
	case *contracts.WorkspacePrepared:
		t.note(data.Checkpoint)
	case *contracts.ThreadRewound:
		t.note(data.Checkpoint)
	case *contracts.CheckpointTaken:
		r.take(t, data)
	case *contracts.RunEnded:
		if data.Changes != nil {
			figures = t.figures(*data.Changes)
			t.note(data.Changes.Checkpoint)
		}
		t.counting = false
	default:
	}
	return figures
}

func (r *Runs) thread(child string) *thread {
	if r.threads == nil {
		r.threads = map[string]*thread{}
	}
	if r.threads[child] == nil {
		r.threads[child] = &thread{numbers: map[string]uint64{"": 0}}
	}
	return r.threads[child]
}

func (r *Runs) take(t *thread, taken *contracts.CheckpointTaken) {
	// A node repeats a checkpoint to say that the folder has nothing more.
	if number, known := t.numbers[taken.Commit]; known && number == taken.Number {
		return
	}
	t.note(taken.Checkpoint)
	t.last = taken
	for _, other := range r.threads {
		other.taken++
	}
	if taken.Found {
		t.taken = 0
	}
}

func (t *thread) note(c contracts.Checkpoint) { t.numbers[c.Commit] = c.Number }

func (t *thread) figures(changes contracts.Changes) *contracts.CheckpointTaken {
	if changes.Empty() || t.last == nil || t.last.Found || t.last.Checkpoint != changes.Checkpoint {
		return nil
	}
	from, known := t.numbers[changes.From]
	if known && from+1 == changes.Number || t.counting && t.taken == 1 {
		return t.last
	}
	return nil
}
