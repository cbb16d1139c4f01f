package execution

import (
	"context"
	"errors"
	"io"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
)

// rationed is the object store, for as long as it has room for new work.
type rationed struct {
	blob.Checkpoints
	gauge *bus.Gauge
}

func (n *node) checkpoints(ref contracts.Ref) rationed {
	return rationed{blob.Checkpoints{JS: n.bus.JS, Ref: ref}, n.store}
}

func (r rationed) Put(ctx context.Context, commit string, bundle io.Reader) error {
	return r.Checkpoints.Put(ctx, commit, &metered{bundle, r.gauge, r.gauge.Usage()})
}

type metered struct {
	io.Reader
	gauge *bus.Gauge
	// usage is as it was at the start, with what has been read since. The gauge lags, but sees the other writers.
	usage bus.Usage
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if m.usage.Used += int64(n); m.usage.Past(bus.WorkMark) || m.gauge.Usage().Past(bus.WorkMark) {
		return 0, errors.New("the store is nearly full: delete threads, or give NATS more room")
	}
	return n, err
}
