package bus

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/internal/times"
)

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
		return c.sound(ctx)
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

// sound finds a single server's limit from the largest stream that it would grant.
func (c *Ceiling) sound(ctx context.Context) (_ int64, err error) {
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
	if c.grantable = low; low == highestCeiling {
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
	_, err := c.bus.JS.CreateStream(ctx, jetstream.StreamConfig{Name: "BELAY_SOUNDING", Subjects: []string{probeSubject, probeSubject}, MaxBytes: size})
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok && (refused.ErrorCode == codeBadConfig || refused.ErrorCode == codeNoStorage) {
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
