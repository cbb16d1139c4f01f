package projection

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

const (
	// worthGivingUp is the size from which a database's texts are.
	worthGivingUp = 4 << 20
	// textRoom is the most that a byte of the journals takes here, with its index and the log.
	textRoom = 6
)

var (
	errCrowds    = errors.New("its disk is nearly full")
	errRoomAgain = fmt.Errorf("%w: its disk has room for the conversations again", errUnusable)
)

// thrift keeps a database that shares the store's disk, as under belay up, from taking the
// room that Stops and deletes need. Nearly all of it is the events and their index. So
// while the disk is nearly full, it is made again without those.
type thrift struct {
	// disk is nil if the store has its own.
	disk func() (bus.Usage, error)
	bus  *bus.Bus
	path string
	// textless is set while the database has no events, or the next is to have none.
	textless bool
}

func (t *thrift) canGiveUp() bool {
	if t.disk == nil || t.textless {
		return false
	}
	var size int64
	for _, suffix := range []string{"", "-wal"} {
		if info, err := os.Stat(t.path + suffix); err == nil {
			size += info.Size()
		}
	}
	return size > worthGivingUp
}

// admit comes before each transaction.
func (t *thrift) admit() error {
	if t.disk == nil {
		return nil
	}
	if usage, err := t.disk(); err == nil && usage.Past(bus.ReserveMark) && t.canGiveUp() {
		return errCrowds
	}
	return nil
}

// givesUp reports whether err calls for a database without texts, which the next one then is.
func (t *thrift) givesUp(err error) bool {
	if helps := errors.Is(err, errCrowds) || lacksRoom(err) && t.canGiveUp(); !helps {
		return false
	}
	t.textless = true
	return true
}

// adopt marks a new database as what is wanted, and takes an old one as it is.
func (t *thrift) adopt(ctx context.Context, s store, isNew bool) error {
	if isNew && t.textless {
		if err := s.exec(ctx, `PRAGMA user_version = 1`); err != nil {
			return err
		}
	}
	_, err := s.lookUp(ctx, `PRAGMA user_version`, nil, &s.textless)
	t.textless = s.textless
	return err
}

// awaitRoom ends a database without texts, once those fit with room for new work left.
func (t *thrift) awaitRoom(ctx context.Context) error {
	for t.disk != nil && !t.fits(ctx) {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil
		}
	}
	return errRoomAgain
}

func (t *thrift) fits(ctx context.Context) bool {
	journals, err := t.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return false
	}
	usage, err := t.disk()
	usage.Used += textRoom * int64(journals.CachedInfo().State.Bytes) //nolint:gosec // No store has 2^60 bytes.
	return err == nil && !usage.Past(bus.WorkMark)
}

// hasTexts refuses what a database without them would answer wrongly.
func (s *source) hasTexts() error {
	if r := s.replica.Load(); r != nil && r.store.textless {
		return contracts.Refuse(contracts.CodeBusy,
			"the disk is nearly full, so conversations cannot be shown or searched here: free some room, as `belay delete` does, or read one with `belay show`")
	}
	return nil
}
