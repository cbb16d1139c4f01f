//go:build linux

package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// figures count what happened, by topic and kind.
type figures map[string]map[string]int

func (f figures) count(topic string, kind any) {
	if f[topic] == nil {
		f[topic] = map[string]int{}
	}
	f[topic][fmt.Sprint(kind)]++
}

func (f figures) countHistory(h *history) {
	seen, kinds := map[string]bool{}, map[string]string{}
	for _, d := range h.decisions {
		if seen[d.receipt.ID] {
			f.count("commands repeated later", d.receipt.Status)
		} else {
			f.count("commands", d.command.Verb())
			f.count("receipts", strings.TrimSpace(fmt.Sprint(d.receipt.Status, " ", d.receipt.Code)))
		}
		seen[d.receipt.ID] = true
	}
	for _, e := range h.events {
		switch data := e.Data.(type) {
		case *contracts.RunEnded:
			f.count("runs", data.Outcome)
		case *contracts.StopSettled:
			f.count("Stops", data.Outcome)
		case *contracts.RequestSettled:
			f.count("requests", data.Outcome)
		case *contracts.ChildEnded:
			f.count(kinds[e.Child], data.Outcome)
		case *contracts.ChildCreated:
			kinds[e.Child] = string(data.Kind) + " children"
		case *contracts.ThreadCreated:
			if data.Fork != nil {
				f.count("what befell threads", "forked")
			}
		case *contracts.ThreadMoved, *contracts.ThreadRewound, *contracts.ThreadArchived, *contracts.ThreadDeleted, *contracts.ThreadRedacted,
			*contracts.CheckpointTaken, *contracts.CheckpointFailed, *contracts.SaveEnded, *contracts.ScheduleFired:
			f.count("what befell threads", e.Type)
		case *contracts.ThreadRecovered:
			f.count("quarantines lifted", data.Proof)
		default:
		}
	}
	for _, fact := range h.facts {
		if fact.Kind != evidence.Alive {
			f.count("agents' own notes", fact.Kind)
		}
	}
}

func (f figures) String() string {
	var out strings.Builder
	for _, topic := range slices.Sorted(maps.Keys(f)) {
		total, parts := 0, []string{}
		for _, kind := range slices.Sorted(maps.Keys(f[topic])) {
			total, parts = total+f[topic][kind], append(parts, fmt.Sprint(kind, " ", f[topic][kind]))
		}
		fmt.Fprintf(&out, "%6d %s: %s\n", total, topic, strings.Join(parts, ", "))
	}
	return out.String()
}
