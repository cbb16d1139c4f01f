package thread

import (
	"cmp"

	"github.com/belay-run/belay/contracts"
)

// command applies the checks that all verbs share, and then the verb's own rule.
func (d *draft) command(in Command) *contracts.Refusal {
	switch {
	case d.Deleted:
		return d.Absent()
	case in.Objection != nil:
		return in.Objection
	}
	head := in.Body.Head()
	d.actor = head.Actor
	d.receipt = &contracts.Receipt{ID: in.ID, Status: contracts.Accepted}

	if c, ok := in.Body.(*contracts.Fork); ok {
		return d.fork(in, c)
	}
	if no := cmp.Or(d.create(in.Body), d.whileArchived(in.Body)); no != nil {
		return no
	}
	t := d.thread(head.Child)
	if t == nil {
		return d.noChild(head.Child)
	}

	switch c := in.Body.(type) {
	case *contracts.Send:
		if no := d.erases(c.Attachments); no != nil {
			return no
		}
		return d.send(t, in, c)
	case *contracts.Promote:
		return d.promote(t, c)
	case *contracts.Edit:
		return d.edit(t, c)
	case *contracts.Move:
		return d.reorder(t, c)
	case *contracts.Remove:
		return d.remove(t, c)
	case *contracts.Resume:
		d.resume(t)
		return nil
	case *contracts.Stop:
		return d.stop(t, in.ID, c)
	case *contracts.Answer:
		return d.answer(c)
	case *contracts.Schedule:
		return d.schedule(t, in.ID, c)
	case *contracts.Unschedule:
		return d.unschedule(c)
	case *contracts.Recover:
		return d.recover(t, in.Nodes)
	case *contracts.Archive:
		return d.archive(c)
	case *contracts.Save:
		return d.save(c)
	case *contracts.Rewind:
		return d.rewind(*in.Target)
	case *contracts.Unarchive:
		d.unarchive()
		return nil
	case *contracts.Delete:
		return d.delete("")
	case *contracts.Redact:
		return d.redact(in.Selection)
	}
	return contracts.Refuse(contracts.CodeUnsupported, "this release cannot %s", in.Verb)
}

// Missing is the refusal for a thread that does not exist.
func Missing(ref contracts.Ref) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound,
		"project %s has no thread %s: check the name, or create it by sending a message", ref.Project, ref.Thread)
}

func (f *Family) noChild(child string) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound, "thread %s has no child %q: get the thread to see its children", f.Ref.Thread, child)
}
