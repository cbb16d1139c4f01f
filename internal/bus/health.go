package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
)

// Dispatch answers on these subjects, as it alone has the rights to try every stream.
const (
	HealthSubject = "belay.api.health"
	RoomSubject   = "belay.api.room"
)

const (
	// probeSubject is in no stream.
	probeSubject = "belay.probe"
	// probeKey is never a family's, which has a dot.
	probeKey = "probe"
)

// Room is the answer on RoomSubject.
type Room struct {
	Usage
	// Ceiling is the servers' max_file_store, NoCeiling, or 0 until dispatch has looked.
	Ceiling int64 `json:"ceiling"`
}

// Health is the answer on HealthSubject. It names no project, as any user may ask.
type Health struct {
	// Problem and Remedy are empty if every stream takes writes.
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
	// TakesCommands is set if the inbox and the journals do, whatever the others.
	TakesCommands bool  `json:"takes_commands"`
	Usage         Usage `json:"usage"`
}

// Err is nil if every stream takes writes.
func (h Health) Err() error {
	if h.Problem == "" {
		return nil
	}
	return fmt.Errorf("%s: %s", h.Problem, h.Remedy)
}

// AskHealth has dispatch try the store.
func AskHealth(ctx context.Context, conn *nats.Conn) (Health, error) {
	return askDispatch[Health](ctx, conn, HealthSubject)
}

// AskRoom has dispatch measure the store.
func AskRoom(ctx context.Context, conn *nats.Conn) (Room, error) {
	return askDispatch[Room](ctx, conn, RoomSubject)
}

func askDispatch[T any](ctx context.Context, conn *nats.Conn, subject string) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, times.AskHealth)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, subject, nil)
	if err == nil {
		err = json.Unmarshal(reply.Data, &answer)
	}
	return answer, err
}

const (
	remedyRestart = "make room on the server's disk, or mend it; " +
		"the server must then restart, which `belay up` and the shipped deployments see to"
	remedyServers = "check that most of the servers are up, with JetStream, and have room on their disks"
)

// Probe finds out whether every stream takes writes, and leaves Usage to its caller.
//
// One write shows that the server has room. But a stream keeps its first write error until
// the server restarts, and answers no publish meanwhile, so each is also asked for that.
func (b *Bus) Probe(ctx context.Context) Health {
	ctx, cancel := context.WithTimeout(ctx, times.Probe)
	defer cancel()
	if h := b.probeStreams(ctx); h.Problem != "" {
		return h
	}
	// The mark of a removed key is nothing to any reader, and replaces the one before it.
	removed := nats.Header{headerOperation: {"DEL"}}
	_, err := b.Publish(ctx, &nats.Msg{Subject: "$KV." + BucketSnapshots + "." + probeKey, Header: removed})
	switch {
	case IsStoreFull(err):
		return Health{Problem: "the store is full", Remedy: "raise its limit in NATS"}
	case err != nil:
		return Health{Problem: fmt.Sprintf("the store did not take a write (%v)", err), Remedy: remedyServers}
	}
	return Health{TakesCommands: true}
}

func (b *Bus) probeStreams(ctx context.Context) Health {
	h, own, failed, cause := Health{TakesCommands: true}, StreamNames(), []string(nil), error(nil)
	fail := func(stream string, err error) {
		h.TakesCommands = h.TakesCommands && stream != contracts.StreamInbox && stream != contracts.StreamEvents
		failed, cause = append(failed, stream), cmp.Or(cause, err)
	}
	lister, absent := b.JS.ListStreams(ctx), slices.Clone(own)
	for info := range lister.Info() {
		name := info.Config.Name
		absent = slices.DeleteFunc(absent, func(stream string) bool { return stream == name })
		if len(projectsAmong(map[string]bool{name: true})) > 0 {
			name = "an object store"
		} else if !slices.Contains(own, name) {
			continue
		}
		if err := b.writeError(ctx, info); err != nil {
			fail(name, err)
		}
	}
	if err := errors.Join(lister.Err(), ctx.Err()); err != nil && cause == nil {
		return Health{Problem: fmt.Sprintf("JetStream does not answer (%v)", err), Remedy: remedyServers}
	}
	for _, stream := range absent {
		fail(stream, errNoLeader)
	}
	if cause != nil {
		h.Problem = fmt.Sprintf("no write works in %s (%v)", strings.Join(slices.Compact(failed), ", "), cause)
		h.Remedy = remedyRestart
	}
	if errors.Is(cause, errNoLeader) {
		h.Remedy = remedyServers
	}
	return h
}

var errNoLeader = errors.New("no server leads it")

// writeError returns the error that a stream has kept. A removal meets it before it finds
// that there is nothing to remove. Work queues get no purge, which disturbs their consumers.
func (b *Bus) writeError(ctx context.Context, info *jetstream.StreamInfo) error {
	if info.Config.Replicas > 1 { // A copy that has an error gives up the lead.
		if info.Cluster == nil || info.Cluster.Leader == "" {
			return errNoLeader
		}
		return nil
	}
	request, body := "STREAM.MSG.DELETE.", fmt.Sprintf(`{"seq":%d,"no_erase":true}`, math.MaxInt64)
	if info.Config.DenyDelete {
		request, body = "STREAM.PURGE.", fmt.Sprintf(`{"filter":%q}`, probeSubject)
	}
	_, err := b.call(ctx, request+info.Config.Name, []byte(body))
	refused, answered := errors.AsType[*jetstream.APIError](err)
	if !answered {
		return err
	}
	// An error of a file reads "write PATH: CAUSE", and the path may name a project.
	// Any other refusal is of the removal itself.
	if text := refused.Description; strings.Contains(text, info.Config.Name) {
		return errors.New(strings.TrimSpace(text[strings.LastIndex(text, ":")+1:]))
	}
	return nil
}
