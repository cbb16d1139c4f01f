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
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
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
		if strings.HasPrefix(name, objectStorePrefix) {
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
	request, body := "STREAM.MSG.DELETE.", map[string]any{"seq": int64(math.MaxInt64), "no_erase": true}
	if info.Config.DenyDelete {
		request, body = "STREAM.PURGE.", map[string]any{"filter": probeSubject}
	}
	_, err := b.call(ctx, request+info.Config.Name, body)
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

// The marks, in percent of the store's limit.
const (
	// WorkMark is where `send`, `schedule`, `edit`, `fork` and `rewind` are refused as `busy`. Agents can give their
	// tasks no new work, attachments and checkpoints that would pass it are refused, and cron firings are skipped.
	// Queued messages still run. No refusal is journaled and no dead letter kept, so each has `seq` 0 and is no
	// decision: send the id again. A copy that is still in the inbox may be accepted once there is room.
	WorkMark = 80
	// ReserveMark is where only `stop`, `answer`, `recover`, `remove`, `unschedule` and `delete` are taken. Agents
	// wait for room, while `run_time` and `silence` go on counting, and a large output that would pass it is kept only
	// in its cut form. The rest should hold 1 MiB for each running agent, which a teardown may still report.
	ReserveMark = 90
)

const readEvery = time.Second

// Usage is how much of one limit on storage is taken.
type Usage struct {
	// Of names the limit, as an operator knows it.
	Of    string `json:"of"`
	Used  int64  `json:"used"`
	Limit int64  `json:"limit"`
}

const (
	theDisk = "the disk"
	// diskSpan is the part of a large disk that the marks are set in.
	diskSpan = 1 << 30
)

// DiskUsage is that of a disk which the store shares with others. Only its last diskSpan
// bytes count, as a large disk that is 85% full has room. With more free, Used is negative.
func DiskUsage(size, free int64) Usage {
	span := min(size, diskSpan)
	return Usage{Of: theDisk, Used: span - free, Limit: span}
}

// String says how much room there is.
func (u Usage) String() string {
	if u.Of == theDisk {
		return fmt.Sprintf("with %d MiB free on its disk", max(u.Limit-u.Used, 0)>>20)
	}
	return fmt.Sprintf("at %.0f%% of %s (%d MiB)", u.percent(), u.Of, u.Limit>>20)
}

// Remedy says how to get more room.
func (u Usage) Remedy() string {
	if u.Of == theDisk {
		return "free some room there, as `belay delete` does"
	}
	return "raise that limit or free some room"
}

func (u Usage) percent() float64 {
	if u.Limit <= 0 {
		return 0
	}
	return 100 * float64(u.Used) / float64(u.Limit)
}

// Past reports whether the usage has reached a mark.
func (u Usage) Past(mark int) bool { return u.percent() >= float64(mark) }

// Refusal is the answer to a command that there is no room for.
func (u Usage) Refusal() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy,
		"the store is nearly full, %s: %s, then send the command again with the same id", u, u.Remedy())
}

// nearest returns the usage that is furthest along. One without a limit counts only if all are so.
func nearest(usages ...Usage) (found Usage) {
	for _, u := range usages {
		if found.Limit <= 0 || u.Limit > 0 && u.percent() > found.percent() {
			found = u
		}
	}
	return found
}

// Limits are those that JetStream does not tell an account. Each may be left out.
type Limits struct {
	// Stated is nats.max_store.
	Stated int64
	// Servers finds the servers' max_file_store, or NoCeiling.
	Servers func(context.Context) (int64, error)
	// Disk measures the store's disk, for a process that is on it.
	Disk func() (Usage, error)
}

// Gauge knows how full the store is, without making anyone wait for the server.
//
// Dispatch and the nodes measure the store every second, against the nearest of these limits. At 100% every
// command is refused as `busy`, a Stop too, and agents are killed as in an outage.
//
//   - Under `belay up` and `belay run`, what is free of the disk's last GiB, less a reserve of 32 MiB (a quarter
//     of a disk under 128 MiB). So on a large disk the marks are at 205 and 102 MiB free.
//   - The servers' `max_file_store`, for one copy of the account's data. Belay finds it with the accounts of
//     `belay admin creds`, and on any single server.
//   - The account's storage limit, for every replica; the `max_bytes` of `BELAY_EVENTS`; and `nats.max_store`.
type Gauge struct {
	bus    *Bus
	limits Limits
	// ceiling is what limits.Servers last found, or 0.
	ceiling atomic.Int64
	latest  atomic.Pointer[reading]
	stale   chan struct{}
}

type reading struct {
	Usage
	// sent is how many bytes the connection had sent by then.
	sent uint64
	// replaced is closed when there is a later reading.
	replaced chan struct{}
}

// NewGauge returns a gauge that shows an empty store until it runs.
func NewGauge(b *Bus, limits Limits) *Gauge {
	g := &Gauge{bus: b, limits: limits, stale: make(chan struct{}, 1)}
	g.latest.Store(&reading{replaced: make(chan struct{})})
	return g
}

// Usage returns the latest reading of the limit that is nearest.
func (g *Gauge) Usage() Usage { return g.reading().Usage }

// AwaitBelow returns when the usage is below a mark, or ctx has ended.
func (g *Gauge) AwaitBelow(ctx context.Context, mark int) {
	for r := g.reading(); r.Past(mark); r = g.reading() {
		select {
		case <-r.replaced:
		case <-ctx.Done():
			return
		}
	}
}

// reading asks for an early successor once this process alone may have filled
// another hundredth, because a small store fills in less than readEvery.
func (g *Gauge) reading() *reading {
	r := g.latest.Load()
	if r.Limit > 0 && g.bus.Conn.Stats().OutBytes-r.sent > uint64(r.Limit/100) {
		g.hurry()
	}
	return r
}

func (g *Gauge) hurry() {
	select {
	case g.stale <- struct{}{}:
	default:
	}
}

// Room takes a reading for a caller who can wait for it.
func (g *Gauge) Room(ctx context.Context) Room {
	usage := g.measure(ctx)
	if last := g.latest.Load(); usage.Past(WorkMark) != last.Past(WorkMark) {
		g.hurry()
	}
	return Room{Usage: usage, Ceiling: g.ceiling.Load()}
}

// followCeiling looks again and again, as a server gets a new limit at a restart or a reload.
func (g *Gauge) followCeiling(ctx context.Context) {
	const every, mostPatience = 10 * time.Second, time.Minute
	for retryIn := readEvery / 4; ctx.Err() == nil; {
		pause := every
		if found, err := g.limits.Servers(ctx); err != nil {
			g.bus.log.Debug("the servers' limit was not found", "error", err)
			pause, retryIn = retryIn, min(2*retryIn, mostPatience)
		} else {
			retryIn = readEvery / 4
			if g.ceiling.Swap(found) != found {
				g.hurry()
			}
		}
		_ = retry.Pause(ctx, pause) // The loop ends with ctx.
	}
}

// Run takes readings until ctx ends.
func (g *Gauge) Run(ctx context.Context) error {
	if g.limits.Servers != nil {
		var following sync.WaitGroup
		defer following.Wait()
		following.Go(func() { g.followCeiling(ctx) })
	}
	for {
		sent, last := g.bus.Conn.Stats().OutBytes, g.latest.Load()
		usage := g.measure(ctx)
		g.latest.Store(&reading{Usage: usage, sent: sent, replaced: make(chan struct{})})
		close(last.replaced)
		g.announce(last.Usage, usage)
		select {
		case <-time.After(readEvery):
		case <-g.stale:
		case <-ctx.Done():
			return nil
		}
	}
}

func (g *Gauge) announce(was, is Usage) {
	figures := []any{"limit", is.Of, "used", is.Used, "of", is.Limit}
	switch log := g.bus.log; {
	case is.Past(ReserveMark) && !was.Past(ReserveMark):
		log.Warn("the store is nearly full: new work is refused, and agents wait", figures...)
	case is.Past(WorkMark) && !was.Past(WorkMark):
		log.Warn("the store is nearly full: new work is refused", figures...)
	case was.Past(WorkMark) && !is.Past(WorkMark):
		log.Info("the store has room again")
	}
}

// measure keeps to the last reading for what does not answer.
func (g *Gauge) measure(ctx context.Context) Usage {
	usage, err := g.measureStore(ctx)
	if err != nil {
		g.bus.log.Debug("the store was not measured", "error", err)
		usage = g.latest.Load().Usage
	}
	if g.limits.Disk == nil {
		return usage
	}
	switch disk, err := g.limits.Disk(); {
	case err != nil:
		g.bus.log.Debug("the disk was not measured", "error", err)
		return usage
	case usage.Of == disk.Of:
		return disk
	default:
		return nearest(usage, disk)
	}
}

func (g *Gauge) measureStore(ctx context.Context) (Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, readEvery)
	defer cancel()
	account, err := g.bus.JS.AccountInfo(ctx)
	if err != nil {
		return Usage{}, err
	}
	stream, err := g.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return Usage{}, err
	}
	journals := stream.CachedInfo()
	replicas := int64(max(journals.Config.Replicas, 1))
	tier := account.Tiers[fmt.Sprintf("R%d", replicas)]
	// An account's usage counts every replica, and so does its plain limit. A
	// tier's limit and a server's are for one copy.
	//nolint:gosec // No store has 2^63 bytes.
	return nearest(
		Usage{"the account's storage limit", int64(account.Store), account.Limits.MaxStore},
		Usage{"the account's storage limit", int64(tier.Store) / replicas, tier.Limits.MaxStore},
		Usage{"nats.max_store", int64(account.Store) / replicas, g.limits.Stated},
		Usage{"the servers' max_file_store", int64(account.Store) / replicas, g.ceiling.Load()},
		Usage{"the max_bytes of " + contracts.StreamEvents, int64(journals.State.Bytes), journals.Config.MaxBytes},
	), nil
}

// ServersSubject asks each server for its figures. It is the system account's, and
// `belay admin creds` imports it into Belay's.
const ServersSubject = "$SYS.REQ.SERVER.PING.STATSZ"

// NoCeiling stands for a max_file_store that cannot be learned, or that no disk reaches.
const NoCeiling = -1

const (
	codeNoStorage = 10047
	codeBadConfig = 10052
	// highestCeiling is a pebibyte.
	highestCeiling = 1 << 50
)

// Ceiling finds the servers' max_file_store, which JetStream's API does not tell.
// It is for one goroutine, with dispatch's rights.
type Ceiling struct {
	bus *Bus
	// grantable is the most that a stream could reserve, at the last look.
	grantable int64
}

// NewCeiling returns one that has not looked yet.
func NewCeiling(b *Bus) *Ceiling { return &Ceiling{bus: b} }

// Find returns the least of the servers' limits, or NoCeiling.
func (c *Ceiling) Find(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	told, err := c.askServers(ctx)
	if errors.Is(err, nats.ErrNoResponders) {
		return c.search(ctx)
	}
	return told, err
}

func (c *Ceiling) askServers(ctx context.Context) (least int64, err error) {
	answers, err := c.bus.Conn.SubscribeSync(c.bus.Conn.NewInbox())
	if err != nil {
		return 0, err
	}
	defer func() { _ = answers.Unsubscribe() }()
	if err := c.bus.Conn.PublishRequest(ServersSubject, answers.Subject, nil); err != nil {
		return 0, err
	}
	// Nothing says how many will answer.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for {
		answer, err := answers.NextMsgWithContext(ctx)
		if err != nil && least > 0 {
			return least, nil // The time is up.
		}
		if err != nil {
			return 0, err
		}
		var server struct {
			Statsz struct {
				JetStream struct {
					Config struct {
						MaxStorage int64 `json:"max_storage"`
					}
				}
			}
		}
		_ = json.Unmarshal(answer.Data, &server) // A server without JetStream has no limit either.
		if limit := server.Statsz.JetStream.Config.MaxStorage; limit > 0 && (least == 0 || limit < least) {
			least = limit
		}
	}
}

// search finds a single server's limit from the largest stream that it would grant.
func (c *Ceiling) search(ctx context.Context) (_ int64, err error) {
	// The first two tries show whether it is as it was.
	low, high := int64(0), int64(highestCeiling)+1
	for tries := []int64{c.grantable, c.grantable + 1, highestCeiling}; high-low > 1; {
		size := low + (high-low)/2
		if len(tries) > 0 {
			size, tries = tries[0], tries[1:]
		}
		if size <= low || size >= high {
			continue
		}
		switch granted, err := c.grants(ctx, size); {
		case err != nil:
			return 0, err
		case granted:
			low = size
		default:
			high = size
		}
	}
	c.grantable = low
	if low == highestCeiling {
		return NoCeiling, nil
	}
	account, err := c.bus.JS.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	return low + int64(account.ReservedStore), nil //nolint:gosec // No store has 2^63 bytes.
}

// grants asks for a stream that can never be made, as it names a subject twice. A single
// server first checks whether it has the room. A cluster does not, and so grants any size.
func (c *Ceiling) grants(ctx context.Context, size int64) (bool, error) {
	_, err := c.bus.JS.CreateStream(ctx, jetstream.StreamConfig{
		Name: "BELAY_SOUNDING", Subjects: []string{probeSubject, probeSubject}, MaxBytes: size,
	})
	refused, ok := errors.AsType[*jetstream.APIError](err)
	if ok && (refused.ErrorCode == codeBadConfig || refused.ErrorCode == codeNoStorage) {
		return refused.ErrorCode == codeBadConfig, nil
	}
	return false, errors.Join(errors.New("the server did not say whether it has room"), err)
}

// AskCeiling returns what dispatch has found, for a service that lacks the rights to look.
func (b *Bus) AskCeiling(ctx context.Context) (int64, error) {
	room, err := AskRoom(ctx, b.Conn)
	if err == nil && room.Ceiling == 0 {
		err = errors.New("dispatch has not found it yet")
	}
	return room.Ceiling, err
}
