package thread

import (
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const nodeDrained = "the node is drained"

// stays says why t's workspace cannot leave its node without loss, if it cannot.
func (f *Family) stays(t *Thread) string {
	switch {
	case f.home(t) == "":
		return ""
	case t.inDir():
		return fmt.Sprintf("its workspace is the folder %s on node %s", t.Setup.Workspace.Dir, f.home(t))
	}
	return f.files(t).unsaved()
}

// evacuate empties drained nodes without cutting a run short. A thread moves only
// when it has to run, so one that sleeps through a node's repair keeps its folder.
func (d *draft) evacuate() {
	if len(d.drained.Nodes) == 0 {
		return
	}
	for _, t := range d.Threads {
		switch {
		case t.Env == nil && t.Run == nil, !slices.Contains(d.drained.Nodes, d.home(t)):
		case t.Env == nil:
			d.giveUp(d.thread(t.Owner), nodeDrained)
		case !t.claimed() && len(d.natives(t)) == 0 && t.unprompted() == nil:
			d.close(t, contracts.CloseDrain, "")
		}
	}
}

// shuns reports whether a new environment for t is to be made elsewhere than on node.
func (d *draft) shuns(t *Thread, node string) bool {
	return slices.Contains(d.drained.Nodes, node) && (d.home(t) == "" || d.gate(d.thread(t.Owner)) != mustStay) &&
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
		if slices.Contains(gone, t.Node) && !t.inDir() {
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
	text := "Ignored files and the agent's session stay behind on node " + node + "."
	if files.lacks() == "" {
		return text + " The last checkpoint has all other files, and the agent's commits."
	}
	return text + " So does all that no checkpoint has: " + contracts.Abridge(files.lacks(), contracts.MaxLabel) + "."
}

// lose tells t, and the thread whose workspace it shares, what went with a folder that
// its node no longer has, if any work is known to have.
func (d *draft) lose(t *Thread) {
	owner, node := d.thread(t.Owner), d.home(t)
	if owner.Files.unsaved() == "" {
		return
	}
	lost := &contracts.WorkspaceLost{Node: node, Lost: "Node " + node + " no longer had the folder. Ignored files are lost. " +
		"So is all that no checkpoint has: " + contracts.Abridge(owner.Files.unsaved(), contracts.MaxLabel) + "."}
	d.emit(t, t.claimedRun(), lost)
	if owner != t {
		d.emit(owner, "", lost)
	}
}
