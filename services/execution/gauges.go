package execution

import (
	"context"

	"github.com/belay-run/belay/internal/monitor"
)

var (
	slotsGauge        = monitor.Gauge{Name: "belay_node_slots", Help: "The node's max_environments.", Label: "pool"}
	freeSlotsGauge    = monitor.Gauge{Name: "belay_node_free_slots", Help: "New threads that the node can take now.", Label: "pool"}
	environmentsGauge = monitor.Gauge{Name: "belay_node_environments", Help: "Agents that are alive on the node, idle ones too.", Label: "pool"}
)

func (n *node) readGauges(_ context.Context, set monitor.Set) error {
	free := n.slots.room()
	if n.taking.Err() != nil {
		free = 0
	}
	set(slotsGauge, float64(n.slots.limit), n.config.Pool)
	set(freeSlotsGauge, float64(free), n.config.Pool)
	set(environmentsGauge, float64(n.slots.inUse()), n.config.Pool)
	return nil
}
