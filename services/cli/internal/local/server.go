//go:build unix

package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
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
	watched      chan struct{}
}

// startBroker starts NATS on the first of the ports that is free.
func startBroker(ctx context.Context, r *reserve, token string, ports []int, log *slog.Logger) (b *broker, err error) {
	b = &broker{token: token, log: log.With("service", "nats"), reserve: r, watched: make(chan struct{})}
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
	go b.watchDisk(ctx)
	return b, nil
}

// InProcessConn connects to whichever server runs now.
func (b *broker) InProcessConn() (net.Conn, error) { return b.current.Load().InProcessConn() }

func (b *broker) close() {
	b.stopWatching()
	<-b.watched
	shutDown(b.current.Load())
}

func shutDown(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// watchDisk keeps the reserve at its size, and restarts a server whose write has failed.
func (b *broker) watchDisk(ctx context.Context) {
	defer close(b.watched)
	const lookEvery, restartEvery = 250 * time.Millisecond, time.Second
	for pause := time.Duration(0); ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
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
