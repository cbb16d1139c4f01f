package thread

import (
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// stays says why t's workspace cannot leave its node without loss, if it cannot.
func (f *Family) stays(t *Thread) string {
	switch {
	case f.home(t) == "":
		return ""
	case t.Setup.Workspace.Dir != "":
		return fmt.Sprintf("its workspace is the folder %s on node %s", t.Setup.Workspace.Dir, f.home(t))
	}
	return f.files(t).Unsaved
}

// moveOffNode takes t's workspace off its node, if nothing would be lost and no one works in it.
func (d *draft) moveOffNode(t *Thread, reason string) {
	sharers := d.sharers(t)
	if d.stays(t) != "" || slices.ContainsFunc(sharers, func(s *Thread) bool { return s.Env != nil }) {
		return
	}
	for _, s := range sharers {
		if s.Node != "" {
			d.emit(s, "", &contracts.ThreadMoved{LeftNode: s.Node, Reason: reason})
		}
	}
}

// evacuate empties drained nodes without cutting a run short. A thread moves only
// when it has to run, so one that sleeps through a node's repair keeps its folder.
func (d *draft) evacuate() {
	if len(d.drained) == 0 {
		return
	}
	for _, t := range d.Threads {
		switch {
		case t.Env == nil && t.Run == nil, !slices.Contains(d.drained, d.home(t)):
		case t.Env == nil:
			d.moveOffNode(t, "the node is drained")
		case !t.claimed() && len(d.natives(t)) == 0:
			d.close(t, contracts.CloseDrain, "")
		}
	}
}

// shuns reports whether a new environment for t is to be made elsewhere than on node.
func (d *draft) shuns(t *Thread, node string) bool {
	return slices.Contains(d.drained, node) && d.stays(t) == "" &&
		!slices.ContainsFunc(d.sharers(t), func(s *Thread) bool { return s.Env != nil && (!s.closing() || s.quarantined()) })
}

// recover lifts the quarantines of top and its descendants, and takes them off a
// node that is gone.
func (d *draft) recover(top *Thread, nodes Liveness) *contracts.Refusal {
	no := contracts.Refuse(contracts.CodeInvalid, "the thread is not quarantined and cannot leave its node, so there is nothing to recover")
	gone := d.goneNodes(nodes)
	for _, t := range d.subtree(top) {
		recovered := &contracts.ThreadRecovered{Proof: contracts.ProofOperator}
		// A folder that the sender named exists on that node alone.
		if slices.Contains(gone, t.Node) && t.Setup.Workspace.Dir == "" {
			if recovered.LeftNode = t.Node; t == top || t.owns() {
				recovered.Lost = d.files(t).loss(t.Node)
			}
		}
		if t.quarantined() {
			recovered.Epoch = t.Env.Epoch
		}
		if t.quarantined() || t.Env == nil && recovered.LeftNode != "" {
			d.emit(t, "", recovered)
			no = nil
		}
	}
	return no
}

// goneNodes include a node that is back under its name, but with another data folder.
func (f *Family) goneNodes(nodes Liveness) (gone []string) {
	for _, t := range f.Threads {
		if incarnation, known := nodes[t.Node]; known && (incarnation == "" || t.quarantined() && !wire.SameFolder(incarnation, t.Env.Incarnation)) {
			gone = append(gone, t.Node)
		}
	}
	return gone
}

func (files *Files) loss(node string) string {
	text := "Ignored files, the agent's own commits and its session stay behind on node " + node + "."
	if files.Unsaved == "" {
		return text + " The last checkpoint has all other files."
	}
	return text + " So does every change since the last checkpoint: " + contracts.Abridge(files.Unsaved, contracts.MaxLabel) + "."
}

// remade tells t, and the thread whose workspace it shares, what went with a folder
// that t's node has had to make again.
func (d *draft) remade(t *Thread) {
	owner := d.thread(t.Owner)
	if owner.Files.Unsaved == "" {
		return
	}
	lost := &contracts.WorkspaceLost{Node: t.Node, Lost: "Node " + t.Node + " no longer had the folder. Ignored files and the agent's own commits are lost. " +
		"So is every change since the last checkpoint: " + contracts.Abridge(owner.Files.Unsaved, contracts.MaxLabel) + "."}
	d.emit(t, t.claimedRun(), lost)
	if owner != t {
		d.emit(owner, "", lost)
	}
}
