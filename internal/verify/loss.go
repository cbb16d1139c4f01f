package verify

import "github.com/belay-run/belay/contracts"

// admitStray lets the commit that tells of a loss quarantine an environment whose start was lost.
func (j *Journal) admitStray(e *contracts.Event, t *thread) {
	data, quarantines := e.Data.(*contracts.ThreadQuarantined)
	if !quarantines || t.env != nil || !j.tellsOfLoss {
		return
	}
	if data.Epoch <= j.epochs {
		j.fault(stoppedMeansStopped, e, "uses the stale epoch %d", data.Epoch)
	}
	j.atCommitEnd(func() { j.epochs = max(j.epochs, data.Epoch) })
	t.env = &environment{epoch: data.Epoch, node: data.Node, ready: true}
	if home := t.files.node(); home == "" || home == data.Node {
		t.node = data.Node
	}
}
