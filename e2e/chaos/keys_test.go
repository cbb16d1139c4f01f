//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// longIdle lets the traces of removed keys expire, and then the servers write down
// their state, which they do every two minutes.
const longIdle = nodeTTL + 3*time.Minute

// crashWhenIdle kills everything long after a node has died, a drain was undone and
// the leases were released. The users have stopped.
func (u *users) crashWhenIdle() {
	d := u.d
	living, dead := d.processes["execution"][0], d.processes["execution"][1]
	undone := d.drain(living)
	undone.begin()
	undone.end()
	u.settle()
	d.awaitNothingLeft()
	dead.Kill()
	d.log("begun: a long idle time, without " + dead.Name)
	pause(d.t.Context(), longIdle)
	crash := kill("", slices.DeleteFunc(d.of(everything...), func(p *process) bool { return p == dead })...)
	crash.begin()
	crash.end()
	d.log("ended: a long idle time, with a crash")
	d.checkKeys(living)
	dead.Start()
}

func (d *deployment) drain(node *process) fault {
	by := func(verb string, do func(context.Context, string) error) func() {
		return func() {
			d.eventually(node.Name+" is "+verb, func(ctx context.Context) error { return do(ctx, node.Name) })
		}
	}
	return fault{kind: "drain node", target: node.Name, begin: by("drained", d.client.Drain), end: by("undrained", d.client.Undrain), least: 3 * time.Second}
}

// checkKeys is for a deployment at rest. It has each server lead in turn, as only the leader is read.
func (d *deployment) checkKeys(alive ...*process) {
	for _, server := range d.of("server") {
		for _, bucket := range []string{contracts.BucketNodes, contracts.BucketDrains, contracts.BucketLeases, contracts.BucketStops} {
			d.lead(server, "KV_"+bucket)
		}
		d.eventually("no removed key is back on "+server.Name, func(ctx context.Context) error {
			nodes, err := d.client.Nodes(ctx)
			for _, n := range nodes {
				if n.Draining || n.Alive != slices.ContainsFunc(alive, func(p *process) bool { return p.Name == n.Name }) {
					return fmt.Errorf("of %s, alive is %t and draining is %t", n.Name, n.Alive, n.Draining)
				}
			}
			return errors.Join(err, isEmpty[contracts.Lease](ctx, d, contracts.BucketLeases), isEmpty[contracts.StopMarker](ctx, d, contracts.BucketStops))
		})
	}
}

func isEmpty[T any](ctx context.Context, d *deployment, bucket string) error {
	values, err := bus.NewBucket[T](bus.Over(d.js), bucket).List(ctx, ">")
	if len(values) > 0 {
		return fmt.Errorf("%s has %+v", bucket, values)
	}
	return err
}
