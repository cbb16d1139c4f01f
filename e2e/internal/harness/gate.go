package harness

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"
)

// Gate keeps back some of the messages that services send over a [Link], and lets all
// others pass. To a sender it is a request that is not answered.
type Gate struct {
	tb   testing.TB
	text []byte
	// reached is closed at the first message that is kept back.
	reached chan struct{}

	mu   sync.Mutex
	open bool
	held []heldMessage
}

type heldMessage struct {
	frame []byte
	to    net.Conn
}

// Withhold keeps back each message that has text in its subject or its body, until the
// gate is opened. A link has one gate at a time.
func (l *Link) Withhold(text string) *Gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gate = &Gate{tb: l.tb, text: []byte(text), reached: make(chan struct{})}
	return l.gate
}

// AwaitArrival waits until a message has been kept back.
func (g *Gate) AwaitArrival() {
	g.tb.Helper()
	select {
	case <-g.reached:
	case <-time.After(Patience):
		g.tb.Fatalf("no message with %q was sent", g.text)
	}
}

// Open delivers what was kept back, in order, and keeps back nothing more.
func (g *Gate) Open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.held {
		_, _ = m.to.Write(m.frame) // Its connection may have ended meanwhile.
	}
	g.open, g.held = true, nil
}

func (g *Gate) keeps(frame []byte, to net.Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open || !isMessage(frame) || !bytes.Contains(frame, g.text) {
		return false
	}
	if len(g.held) == 0 {
		close(g.reached)
	}
	g.held = append(g.held, heldMessage{frame, to})
	return true
}

// gated reads the operations of a client that the link's gate lets pass.
func (l *Link) gated(client, server net.Conn) func() ([]byte, error) {
	from := bufio.NewReader(client)
	return func() ([]byte, error) {
		for {
			frame, err := readFrame(from)
			l.mu.Lock()
			gate := l.gate
			l.mu.Unlock()
			if err != nil || gate == nil || !gate.keeps(frame, server) {
				return frame, err
			}
		}
	}
}

func isMessage(frame []byte) bool {
	return bytes.HasPrefix(frame, []byte("PUB ")) || bytes.HasPrefix(frame, []byte("HPUB "))
}

// readFrame reads one operation of the NATS protocol: a line, and for a message as many
// bytes as the line's last word says, and another end of line.
func readFrame(from *bufio.Reader) ([]byte, error) {
	line, err := from.ReadBytes('\n')
	if err != nil || !isMessage(line) {
		return line, err
	}
	words := bytes.Fields(line)
	size, err := strconv.Atoi(string(words[len(words)-1]))
	if err != nil {
		return line, err
	}
	body := make([]byte, size+len("\r\n"))
	n, err := io.ReadFull(from, body)
	return append(line, body[:n]...), err
}
