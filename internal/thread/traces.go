package thread

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// mostTraces bounds each list in Traces, as they go into a tombstone or a work item.
const mostTraces = 256

// Traces is what it takes to have the nodes forget a conversation. No list is changed in place.
type Traces struct {
	// Nodes are those that have had a run, the latest last.
	Nodes []string
	// Sessions are those of a release whose nodes kept no list of their own.
	Sessions []string
	// Redacted covers all redactions so far.
	Redacted wire.Forget
	// Tainted are the Nodes at the last of those.
	Tainted []string
}

// latest returns list with item at its end.
func latest(list []string, item string) []string {
	if len(list) > 0 && list[len(list)-1] == item {
		return list
	}
	others := slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
	return append(others[max(0, len(others)+1-mostTraces):], item)
}

// applyTraces is the part of apply that concerns them.
func (f *Family) applyTraces(e contracts.Event) {
	switch traces := &f.Traces; data := e.Data.(type) {
	case *contracts.RunStarted:
		traces.Nodes = latest(traces.Nodes, data.Node)
	case *contracts.EnvironmentReady:
		if !data.Commits && contracts.CheckName("session", data.Session) == nil {
			traces.Sessions = latest(traces.Sessions, data.Session)
		}
	case *contracts.ThreadRedacted:
		traces.Tainted, traces.Redacted = traces.Nodes, wire.Forget{
			Redaction: data.ID, Through: f.Epochs, Children: len(f.Threads) - 1,
			Sessions: strings.Join(traces.Sessions, " "), Attachments: withDigests(traces.Redacted.Attachments, data.Objects),
		}
	default:
	}
}

// withDigests adds objects to a [wire.Forget]'s Attachments.
func withDigests(attachments string, objects []string) string {
	const sha256Length = 64
	digests := strings.Fields(attachments)
	for _, object := range objects {
		_, digest, _ := strings.Cut(object, "/")
		if len(digest) != sha256Length || strings.Trim(digest, "0123456789abcdef") != "" {
			return wire.AllAttachments // Its name does not tell its content.
		}
		digests = append(digests, digest[:wire.DigestLength])
	}
	if attachments == wire.AllAttachments || len(digests) > mostTraces {
		return wire.AllAttachments
	}
	return strings.Join(digests, " ")
}

// remains asks the nodes to remove all that they have of a deleted family, or what a
// redacted one must no longer have there.
func (f *Family) remains() (work []wire.Work) {
	seat := wire.Seat{Ref: f.Ref}
	for _, node := range f.Traces.Tainted {
		work = append(work, wire.Work{Seat: seat, Node: node, Forget: f.Traces.Redacted})
	}
	discard := wire.Discard{Deleted: true, Before: f.Tombstone.Generations, Children: f.Tombstone.Children}
	for _, node := range f.Tombstone.Nodes {
		work = append(work, wire.Work{Seat: seat, Node: node, Discard: discard, Forget: wire.Forget{Sessions: strings.Join(f.Tombstone.Sessions, " ")}})
	}
	return work
}
