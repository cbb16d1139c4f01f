package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

// Why a cluster is refused.
var (
	ErrNotEmpty = errors.New("the cluster has journals")
	ErrInUse    = errors.New("Belay is running against the cluster") //nolint:staticcheck // It is a name.
)

// Vacant returns nil if a backup may be restored into the cluster. It changes nothing.
func Vacant(ctx context.Context, b *bus.Bus) error {
	interrupted, err := b.Restoring(ctx)
	if err != nil {
		return err
	}
	if !interrupted {
		if err := requireNoJournals(ctx, b); err != nil {
			return err
		}
	}
	return requireNoServices(ctx, b)
}

func requireNoJournals(ctx context.Context, b *bus.Bus) error {
	switch last, err := b.Last(ctx, contracts.StreamEvents, everyJournal); {
	case last != nil:
		return ErrNotEmpty
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil
	default:
		return err
	}
}

func requireNoServices(ctx context.Context, b *bus.Bus) error {
	for name, service := range map[string]string{"dispatch": "belay", "approval": api.ApprovalService, "projection": "belay-projection"} {
		ask, cancel := context.WithTimeout(ctx, times.Exchange)
		_, err := b.Conn.RequestWithContext(ask, micro.APIPrefix+".PING."+service, nil)
		// One that listens and does not answer may only be frozen.
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		} else if !errors.Is(err, nats.ErrNoResponders) {
			return fmt.Errorf("%w: %s is connected", ErrInUse, name)
		}
	}
	nodes, err := bus.NewBucket[contracts.Node](b, contracts.BucketNodes).List(ctx, "*")
	if len(nodes) > 0 {
		return fmt.Errorf("%w: node %s has sent a heartbeat within its node_ttl", ErrInUse, nodes[0].Name)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

// seize keeps services from starting, and clears what an earlier attempt has left.
func seize(ctx context.Context, b *bus.Bus) error {
	if err := Vacant(ctx, b); err != nil {
		return err
	}
	journals, err := b.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return err
	}
	config := journals.CachedInfo().Config
	_, err = b.JS.CreateStream(ctx, jetstream.StreamConfig{
		Name: bus.StreamRestore, Description: "No service starts while this exists", Replicas: config.Replicas,
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return err
	}
	// A new stream has no consumers, which would send the whole past to the webhooks again,
	// and another time of creation, by which projection knows to discard its database.
	if err := b.JS.DeleteStream(ctx, contracts.StreamEvents); err != nil {
		return err
	}
	config.FirstSeq = 0
	if _, err := b.JS.CreateStream(ctx, config); err != nil {
		return err
	}
	// What clients have sent to the new cluster is decided after the restore.
	spared := []string{contracts.StreamEvents, contracts.StreamInbox, contracts.StreamDead}
	for _, name := range slices.DeleteFunc(bus.StreamNames(), func(name string) bool { return slices.Contains(spared, name) }) {
		if err := b.Purge(ctx, name, ">"); err != nil {
			return fmt.Errorf("empty %s: %w", name, err)
		}
	}
	return nil
}

// release lets the services start, unless one slipped in just before seize.
func release(ctx context.Context, b *bus.Bus) error {
	if err := requireNoServices(ctx, b); err != nil {
		return err
	}
	return b.JS.DeleteStream(ctx, bus.StreamRestore)
}
