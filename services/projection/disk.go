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
	// worthDropping is the size from which it helps to rebuild a database without its texts.
	worthDropping = 4 << 20
	// textRoom is the most that a byte of the journals takes here, with its index and the log.
	textRoom = 6
)

var (
	errDiskNearlyFull = errors.New("its disk is nearly full")
	errRoomAgain      = fmt.Errorf("%w: its disk has room for the conversations again", errUnusable)
)

// diskGuard keeps a database that shares the store's disk, as under belay up, from taking the
// room that Stops and deletes need. Nearly all of it is the events and their index. So
// while the disk is nearly full, it is made again without those.
type diskGuard struct {
	// usage is nil if the store has its own disk.
	usage func() (bus.Usage, error)
	bus   *bus.Bus
	path  string
	// textless is set while the database has no events, or the next is to have none.
	textless bool
}

func (g *diskGuard) canDropTexts() bool {
	if g.usage == nil || g.textless {
		return false
	}
	var size int64
	for _, suffix := range []string{"", "-wal"} {
		if info, err := os.Stat(g.path + suffix); err == nil {
			size += info.Size()
		}
	}
	return size > worthDropping
}

// check comes before each transaction.
func (g *diskGuard) check() error {
	if g.usage == nil {
		return nil
	}
	if usage, err := g.usage(); err == nil && usage.Past(bus.ReserveMark) && g.canDropTexts() {
		return errDiskNearlyFull
	}
	return nil
}

// adopt marks a new database as textless if it is to be, and takes an old one as it is.
func (g *diskGuard) adopt(ctx context.Context, db *database, isNew bool) error {
	pragma := tx{db: db, ctx: ctx}
	if isNew && g.textless {
		pragma.exec(`PRAGMA user_version = 1`)
	}
	if pragma.lookUp(`PRAGMA user_version`, nil, &db.textless) {
		g.textless = db.textless
	}
	return pragma.err
}

// awaitRoom ends a database without texts, once those fit with room for new work left.
func (g *diskGuard) awaitRoom(ctx context.Context) error {
	for g.usage != nil && !g.textsFit(ctx) {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil
		}
	}
	return errRoomAgain
}

func (g *diskGuard) textsFit(ctx context.Context) bool {
	journals, err := g.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return false
	}
	usage, err := g.usage()
	usage.Used += textRoom * int64(journals.CachedInfo().State.Bytes) //nolint:gosec // No store has 2^60 bytes.
	return err == nil && !usage.Past(bus.WorkMark)
}
