//go:build unix

package local

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// startServer starts NATS on the first of the ports that is free.
func startServer(folder Folder, token string, ports []int, log *slog.Logger) (s *server.Server, err error) {
	for _, port := range ports {
		if s, err = listen(folder, token, port, log); err == nil {
			break
		}
	}
	return s, err
}

func listen(folder Folder, token string, port int, log *slog.Logger) (*server.Server, error) {
	if port == 0 {
		port = server.RANDOM_PORT
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: port, Authorization: token, NoSigs: true,
		JetStream: true, StoreDir: folder.path(storeDir), SyncAlways: true,
	})
	if err != nil {
		return nil, err
	}
	fatal := make(chan error, 1)
	s.SetLogger(serverLog{log.With("service", "nats"), fatal}, false, false)
	s.Start()
	select {
	case err = <-fatal:
	default:
		if s.ReadyForConnections(time.Minute) {
			return s, nil
		}
		err = errors.New("it was not ready after a minute")
	}
	s.Shutdown()
	s.WaitForShutdown()
	return nil, fmt.Errorf("start NATS: %w", err)
}

// serverLog passes on the server's warnings. The server reports a failed start
// to its logger and nowhere else.
type serverLog struct {
	log   *slog.Logger
	fatal chan error
}

func (l serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}

func (l serverLog) Errorf(format string, args ...any) {
	l.log.Error("the server reports", "error", fmt.Sprintf(format, args...))
}

func (l serverLog) Warnf(format string, args ...any) {
	l.log.Warn("the server reports", "warning", fmt.Sprintf(format, args...))
}

func (serverLog) Noticef(string, ...any) {}
func (serverLog) Debugf(string, ...any)  {}
func (serverLog) Tracef(string, ...any)  {}
