//go:build linux

package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

var objectStream = "OBJ_" + contracts.BlobBucket(contracts.DefaultProject)

func (d *deployment) storeFolder(server *process) string {
	return filepath.Join(d.disks[server.Name].path, "jetstream")
}

func (d *deployment) streamFolder(server *process, stream string) string {
	return filepath.Join(d.storeFolder(server), "BELAY", "streams", stream)
}

func (d *deployment) raftFolder(server *process, group string) string {
	return filepath.Join(d.storeFolder(server), "SYS", "_js_", group)
}

// loseTails brings a server back without the last writes of its streams, of their Raft
// logs, or of both. A write that only it and one other had would then be with a minority,
// so it stays down until both others have everything.
func (d *deployment) loseTails(r *rand.Rand, server *process) fault {
	type cut struct {
		stream       string
		blocks, raft int64
	}
	var cuts []cut
	var words []string
	for _, stream := range append(bus.StreamNames(), objectStream) {
		size := func() int64 { return r.Int64N(2) * (1 + r.Int64N(4000)) }
		c := cut{stream, size(), size()}
		cuts, words = append(cuts, c), append(words, fmt.Sprintf("%s:%d+%d", stream, c.blocks, c.raft))
	}
	return fault{
		kind: "server loses tails", target: server.Name + " " + strings.Join(words, " "), needsServers: true,
		begin: func() {
			d.awaitCurrent(objectStream, "") // The first checkpoint makes it.
			server.Kill()
			for _, c := range cuts {
				if group, ok := d.awaitCurrent(c.stream, server.Name); ok {
					d.cutTail(d.streamFolder(server, c.stream), c.blocks)
					d.cutTail(d.raftFolder(server, group), c.raft)
				}
			}
		},
		end: func() {
			server.Start()
			for _, c := range cuts {
				d.awaitCurrent(c.stream, "")
			}
		},
	}
}

// awaitCurrent waits until every server but one has all of a stream's Raft log, and names that log.
func (d *deployment) awaitCurrent(name, but string) (group string, ok bool) {
	ok = d.eventuallyEach(attempt/3, "the copies of "+name+" are current", func(ctx context.Context) error {
		stream, err := d.js.Stream(ctx, name)
		if err != nil {
			return err
		}
		cluster := stream.CachedInfo().Cluster
		if group = cluster.RaftGroup; cluster.Leader == "" || cluster.Leader == but {
			return fmt.Errorf("its leader is %q", cluster.Leader)
		}
		if i := slices.IndexFunc(cluster.Replicas, func(p *jetstream.PeerInfo) bool { return p.Name != but && (!p.Current || p.Lag > 0) }); i >= 0 {
			return fmt.Errorf("one is %+v", *cluster.Replicas[i])
		}
		return nil
	})
	return group, ok
}

// cutTail shortens the last block, mostly in the middle of a message. The index goes
// too, as it may be a later write. A nats-server whose index is ahead of its blocks takes
// the missing messages for deleted, and never fetches them from the others.
func (d *deployment) cutTail(folder string, by int64) {
	if by == 0 {
		return
	}
	assert.NoError(d.t, os.RemoveAll(filepath.Join(folder, "msgs", "index.db")))
	blocks, _ := filepath.Glob(filepath.Join(folder, "msgs", "*.blk")) // Only a bad pattern is an error.
	if assert.NotEmpty(d.t, blocks, folder) {
		last := slices.MaxFunc(blocks, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
		if info, err := os.Stat(last); assert.NoError(d.t, err) {
			assert.NoError(d.t, os.Truncate(last, max(info.Size()-by, 0)))
		}
	}
}

// compareCopies finds a server whose copy of a stream has silently gone its own way,
// which would show only once it leads.
func (d *deployment) compareCopies() {
	type state struct {
		Messages uint64 `json:"messages"`
		Last     uint64 `json:"last_seq"`
	}
	d.eventually("the servers have the same messages", func(ctx context.Context) error {
		copies := map[string][]state{}
		for _, p := range d.of("server") {
			body, err := d.monitor(ctx, p, "/jsz?acc=BELAY&streams=true")
			var answer struct {
				Accounts []struct {
					Streams []struct {
						Name  string
						State state
					} `json:"stream_detail"`
				} `json:"account_details"`
			}
			if err := cmp.Or(err, json.Unmarshal(body, &answer)); err != nil {
				return err
			}
			for _, account := range answer.Accounts {
				for _, stream := range account.Streams {
					copies[stream.Name] = append(copies[stream.Name], stream.State)
				}
			}
		}
		var differ []string
		for _, name := range append(bus.StreamNames(), objectStream) {
			if c := copies[name]; len(c) != 3 || c[0] != c[1] || c[1] != c[2] {
				differ = append(differ, fmt.Sprintf("%s has %+v", name, c))
			}
		}
		if len(differ) > 0 {
			return fmt.Errorf("%q", differ)
		}
		return nil
	})
}
