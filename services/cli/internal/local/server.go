//go:build unix

package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
)

// broker is the deployment's NATS server. A stream keeps its first write error until
// the server restarts, so the broker restarts it, on the same port, once a write can
// work again. To the services and the commands that is a short outage.
type broker struct {
	token   string
	log     *slog.Logger
	reserve *reserve
	address *net.TCPAddr
	current atomic.Pointer[server.Server]
	// writeFailed is set when the current server has met a write error.
	writeFailed atomic.Bool

	stopWatching context.CancelFunc
	watching     sync.WaitGroup
}

// startBroker starts NATS on the first of the ports that is free.
func startBroker(ctx context.Context, r *reserve, token string, ports []int, log *slog.Logger) (b *broker, err error) {
	b = &broker{token: token, log: log.With("service", "nats"), reserve: r}
	for _, port := range ports {
		if err = b.listen(port); err == nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	b.address = b.current.Load().Addr().(*net.TCPAddr)
	ctx, b.stopWatching = context.WithCancel(context.WithoutCancel(ctx)) // The services need it to shut down.
	b.watching.Go(func() { b.watchDisk(ctx) })
	return b, nil
}

// InProcessConn connects to whichever server runs now.
func (b *broker) InProcessConn() (net.Conn, error) { return b.current.Load().InProcessConn() }

func (b *broker) close() {
	b.stopWatching()
	b.watching.Wait()
	shutDown(b.current.Load())
}

// awaitCommands gives the commands that are connected a moment to end. A `belay run` has yet to
// ask dispatch about the run that the node's shutdown has ended. A `belay watch` would never leave.
func (b *broker) awaitCommands() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	isCommand := func(c *server.ConnInfo) bool { return c.Name == CommandName }
	_ = poll(ctx, func() bool {
		open, err := b.current.Load().Connz(nil)
		return err != nil || !slices.ContainsFunc(open.Conns, isCommand)
	})
}

func shutDown(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// watchDisk keeps the reserve at its size, and restarts a server whose write has failed.
func (b *broker) watchDisk(ctx context.Context) {
	const lookEvery, restartEvery = 250 * time.Millisecond, time.Second
	for pause := time.Duration(0); retry.Pause(ctx, pause) == nil; {
		pause = lookEvery
		b.reserve.adjust()
		// Until there is room, the old server still answers those who only read.
		if b.writeFailed.Load() && b.reserve.makeRoom() == nil {
			b.restart()
			pause = restartEvery
		}
	}
}

func (b *broker) restart() {
	b.log.Warn("restarting the server, as a write failed and there is room now")
	shutDown(b.current.Load())
	b.writeFailed.Store(false)
	if err := b.listen(b.address.Port); err != nil {
		b.log.Error("the server did not restart, and is tried again", "error", err)
		b.writeFailed.Store(true)
	}
}

func (b *broker) listen(port int) error {
	if port == 0 {
		port = server.RANDOM_PORT
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: port, Authorization: b.token, NoSigs: true,
		JetStream: true, StoreDir: b.reserve.folder.path(storeDir), SyncAlways: true,
		// The gauge watches the disk. The server's own limit would be three quarters of what
		// the store and the free space come to at the start, which a full store is past.
		JetStreamMaxStore: 1 << 60,
	})
	if err != nil {
		return err
	}
	fatal := make(chan error, 1)
	s.SetLogger(serverLog{b.log, fatal, &b.writeFailed}, false, false)
	s.Start()
	select {
	case err = <-fatal:
	default:
		if s.ReadyForConnections(time.Minute) {
			b.current.Store(s)
			return nil
		}
		err = errors.New("it was not ready after a minute")
	}
	shutDown(s)
	return fmt.Errorf("start NATS: %w", err)
}

// serverLog passes on the server's warnings. The server reports a failed start, and
// some failed writes, to its logger and nowhere else.
type serverLog struct {
	log         *slog.Logger
	fatal       chan error
	writeFailed *atomic.Bool
}

func (l serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}

func (l serverLog) Errorf(format string, args ...any) {
	l.noteFailedWrite(format, args)
	l.log.Error("the server reports", "error", fmt.Sprintf(format, args...))
}

func (l serverLog) Warnf(format string, args ...any) {
	l.noteFailedWrite(format, args)
	l.log.Warn("the server reports", "warning", fmt.Sprintf(format, args...))
}

// noteFailedWrite goes by the format and the errors, as other arguments may be a client's
// words. A stream or a consumer that found no room when the server started is missing.
func (l serverLog) noteFailedWrite(format string, args []any) {
	failed := strings.Contains(strings.ToLower(format), "critical write error") ||
		strings.Contains(format, "will be DISABLED")
	for _, arg := range args {
		if err, ok := arg.(error); ok && strings.HasSuffix(err.Error(), syscall.ENOSPC.Error()) {
			failed = true
		}
	}
	if failed {
		l.writeFailed.Store(true)
	}
}

func (serverLog) Noticef(string, ...any) {}
func (serverLog) Debugf(string, ...any)  {}
func (serverLog) Tracef(string, ...any)  {}

const (
	reserveFile = "reserve"
	trialFile   = "reserve.trial"
	// fullShare covers a delete, which rewrites blocks of up to 8 MB by way of a copy,
	// and the grants' 5 MB.
	fullShare = 16 << 20
	// leastRoom is what the server needs to start, and to go on for a while.
	leastRoom = 1 << 20
)

// reserve is room on the folder's disk that no other program can take, because a file
// holds it. The file has two shares. It gives up the first to keep a share of the disk
// free, and the second bit by bit, when writes fail. It grows back when there is room.
type reserve struct {
	folder Folder

	mu sync.Mutex
	// wasFree is what the last look found.
	wasFree int64
}

// disk is the state of the reserve and its disk, in bytes.
type disk struct{ size, free, held int64 }

func (d disk) share() int64 { return min(fullShare, d.size/8) }

// look needs the lock, or it could count the same bytes as held and as free.
func (r *reserve) look() (d disk, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(string(r.folder), &stat); err != nil {
		return d, err
	}
	//nolint:gosec,unconvert // No disk has 2^63 bytes, and the types differ by system.
	d = disk{size: int64(stat.Blocks) * int64(stat.Bsize), free: int64(stat.Bavail) * int64(stat.Bsize)}
	if d.size == 0 {
		return d, errors.New("the file system does not tell its size")
	}
	if info, err := os.Stat(r.folder.path(reserveFile)); err == nil {
		d.held = info.Size()
	}
	return d, nil
}

// usage counts the whole reserve as taken, so that no work can use what it has given up.
func (r *reserve) usage() (bus.Usage, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, err := r.look()
	return bus.DiskUsage(d.size, d.free+d.held-2*d.share()), err
}

// adjust is to be called a few times a second.
func (r *reserve) adjust() {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, err := r.look()
	if err != nil {
		return
	}
	// A program that is still filling the disk would take whatever is given up.
	steady := r.wasFree-d.free < leastRoom/4
	r.wasFree = d.free
	switch share := d.share(); {
	case d.free < share && d.held > share && steady:
		r.shrink(max(share, d.held-(share-d.free)))
	case d.held < 2*share && d.free+d.held >= 3*share+leastRoom:
		r.grow(d.held, 2*share)
	case d.held < share && d.free+d.held >= 2*share+leastRoom:
		r.grow(d.held, share)
	}
}

// makeRoom returns nil if a write works, after giving up a part of the reserve if it did
// not. It tries one, as a quota or a broken disk does not show in the free space.
func (r *reserve) makeRoom() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tryWrite() == nil {
		return nil
	}
	if d, err := r.look(); err == nil {
		r.shrink(max(d.held-max(d.share()/4, 2*leastRoom), 0))
	}
	return r.tryWrite()
}

func (r *reserve) tryWrite() error {
	file, err := os.OpenFile(r.folder.path(trialFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file, 0, leastRoom), file.Close(), os.Remove(file.Name()))
}

// shrink and grow report nothing. The next look shows what came of them.
func (r *reserve) shrink(to int64) { _ = os.Truncate(r.folder.path(reserveFile), to) }

func (r *reserve) grow(from, to int64) {
	file, err := os.OpenFile(r.folder.path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if fill(file, from, to) != nil {
		_ = file.Truncate(from)
	}
}

// fill makes a part of a file take room on the disk.
func fill(file *os.File, from, to int64) error {
	if err := allocate(file, from, to-from); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// Zeros would take no room on a disk that compresses.
	_, err := io.CopyN(io.NewOffsetWriter(file, from), rand.Reader, to-from)
	return err
}
